"""Lets a source be written as ``__init__`` and ``generate``, and nothing more."""

import functools
import inspect
import os
import weakref
from collections.abc import Callable, Mapping
from typing import Any, ParamSpec

import numpy as np
import tensorflow as tf

from tfsynth import arguments, storage
from tfsynth.sources import docstrings
from tfsynth.sources.options import DEFAULTS, IGNORED, Options

P = ParamSpec("P")
Parameter = inspect.Parameter

# Every subclass of Source, under the name that its recipes carry.
defined_classes: "weakref.WeakValueDictionary[str, type[Any]]" = weakref.WeakValueDictionary()


def recipe_name(cls: type) -> str:
    """Our own classes go by their public names, so that their modules are free to move."""
    ours = cls.__module__.startswith("tfsynth.")
    return cls.__name__ if ours else f"{cls.__module__}.{cls.__qualname__}"


def recording(init: Any, inherited: Any, done: Callable[[Any, dict[str, Any]], None]) -> Any:
    """Wrap a constructor, so that the outermost one passes its arguments by name to ``done``."""
    signature = inspect.signature(init)
    named = [p for p in signature.parameters.values() if p.kind is not Parameter.VAR_KEYWORD]
    if [p.kind for p in named[1:]] == [Parameter.VAR_POSITIONAL]:
        # `(self, *args, **kwargs)` hands everything to the base class, which has the names.
        theirs = inspect.signature(inherited).parameters.values()
        named = [
            p for p in theirs if p.kind is not Parameter.VAR_KEYWORD and p.name not in DEFAULTS
        ]
    if any(p.kind in (Parameter.VAR_POSITIONAL, Parameter.POSITIONAL_ONLY) for p in named[1:]):
        raise TypeError(f"{init.__qualname__} must name its arguments, so that it can be copied.")
    takes_options = any(p.kind is Parameter.VAR_KEYWORD for p in signature.parameters.values())
    names = [p.name for p in named[1:]]

    @functools.wraps(init)
    def __init__(self: Any, /, *args: Any, **kwargs: Any) -> None:
        outermost = "_given" not in vars(self)
        if outermost:
            self._given = {}
        try:
            init(self, *args, **kwargs)
        except TypeError:
            # Python reports a misspelled argument as a missing one.
            if any(p.default is p.empty and p.name not in kwargs for p in named[1 + len(args) :]):
                check_keywords(type(self), kwargs)
            raise
        if outermost:
            defaults = {p.name: p.default for p in named[1:]}
            done(self, defaults | dict(zip(names, args)) | kwargs)

    options = [
        Parameter(name, Parameter.KEYWORD_ONLY, default=DEFAULTS[name], annotation=hint)
        for name, hint in Options.__annotations__.items()
        if takes_options and name in DEFAULTS and name not in names
    ]
    __init__.__signature__ = signature.replace(parameters=named + options)  # type: ignore[attr-defined]
    return __init__


def dataset_function(cls: Callable[P, Any], name: str) -> Callable[P, tf.data.Dataset]:
    """The function form of a source: the same arguments, giving a ``tf.data.Dataset``."""

    def function(*args: P.args, **kwargs: P.kwargs) -> tf.data.Dataset:
        return cls(*args, **kwargs).dataset()

    signature = inspect.signature(cls).replace(return_annotation=tf.data.Dataset)
    function.__signature__ = signature  # type: ignore[attr-defined]
    function.__name__ = function.__qualname__ = name
    function.__module__ = cls.__module__
    function.__doc__ = docstrings.for_dataset_form(cls, name)  # type: ignore[arg-type]
    return function


def check_keywords(cls: type, given: Mapping[str, Any]) -> None:
    """Refuse what is neither an option nor an argument of ``cls``."""
    unknown = [name for name in given if name not in DEFAULTS and name not in IGNORED]
    arguments.known_keywords(cls.__name__, unknown, [*inspect.signature(cls).parameters, *DEFAULTS])


def with_paths(structure: Any, path: tuple[Any, ...] = ()) -> list[tuple[tuple[Any, ...], Any]]:
    """The leaves of nested dicts, tuples and lists, each after the keys that lead to it."""
    if not isinstance(structure, dict | tuple | list):
        return [(path, structure)]
    children = structure.items() if isinstance(structure, dict) else enumerate(structure)
    return [leaf for key, child in children for leaf in with_paths(child, (*path, key))]


def as_json(name: str, value: Any) -> Any:
    """An argument as a recipe holds it."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, str | os.PathLike):
        return storage.redacted(os.fspath(value))
    if value is None or isinstance(value, bool | int | float):
        return value
    if recipe_name(type(value)) in defined_classes:
        return value.get_config()
    if isinstance(value, list | tuple | tf.TensorShape):
        return [as_json(name, part) for part in value]
    if isinstance(value, dict) and all(isinstance(key, str) for key in value):
        return {key: as_json(name, part) for key, part in value.items()}
    if isinstance(value, tf.DType | np.dtype) or (
        isinstance(value, type) and issubclass(value, np.generic | bool)
    ):
        return tf.as_dtype(value).name
    raise TypeError(
        f"This source has no recipe, because JSON cannot hold {name}, a {type(value).__name__}. "
        "Use pickle instead."
    )

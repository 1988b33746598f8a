"""Completes what ``help()`` shows for a source and for its Dataset form."""

import inspect
import re

from tfsynth.sources.options import Options


def with_options(cls: type) -> str:
    """The docstring of ``cls``, with every option in place of its ``**options:`` entry."""
    shared = (inspect.getdoc(Options) or "").partition("Args:\n")[2]
    return re.sub(r"^    \*\*options:.*(\n {8}.*)*", shared, inspect.getdoc(cls) or "", flags=re.M)


def for_dataset_form(cls: type, name: str) -> str:
    """The docstring of ``cls``, with an example that calls the function ``name`` instead."""
    text, _, example = (inspect.getdoc(cls) or "").partition("\n\nExample:\n")
    text += f"\n\nReturns:\n    A `tf.data.Dataset` of batches: `{cls.__name__}(...).dataset()`."
    if found := re.match(rf"(.*?>>> )source = {cls.__name__}(\(.*?\))$", example, re.S | re.M):
        text += f"\n\nExample:\n{found[1]}dataset = {name}{found[2]}"
        text += "\n    >>> batch = next(iter(dataset))"
    return text

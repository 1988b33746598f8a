"""What is known about records, beside their values."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from itertools import zip_longest
from typing import Any, TypeVar

from tfsynth.schema import Schema

T = TypeVar("T")

_MOST_SHOWN = 8


@dataclass(frozen=True)
class Input:
    """A file or a table that records are read from.

    Args:
        location: Its absolute path or its URL, without secrets.
        version: Text that changes when its content does, or None if there is none.
        rows: Text that tells which of its rows a view has, or None.
    """

    location: str
    version: str | None = None
    rows: str | None = field(default=None, compare=False)


@dataclass(frozen=True)
class Info:
    """The description that every source has as `.info`, and that a sink stores with the records.

    A field's *name* is its key in a batch, or "x" and "y" for the parts of a tuple. Its *stored
    name* is the one that it has in files.

    Args:
        schema: The fields, by their stored names, if more is known than types and shapes.
        stored_names: The stored name of each field that has another name in a batch.
        classes: What the numbers of a field stand for, by its name.
        label: The name of the field whose classes `class_names` shows.
        units: The NumPy type that a field's integers count in, such as "datetime64[us]", by name.
        payload: The kind of payload that the records were or should be stored as.
        inputs: What the records are read from.
        encoder: The `TableEncoder` that made the records of a table's rows.
        columns: The names of the places along a field's last axis, by its name.

    Example:
        >>> Info(classes={"y": ("cat", "dog")}, label="y").class_names
        ['cat', 'dog']
    """

    schema: Schema | None = None
    stored_names: Mapping[str, str] = field(default_factory=dict)
    classes: Mapping[str, tuple[Any, ...]] = field(default_factory=dict)
    label: str | None = None
    units: Mapping[str, str] = field(default_factory=dict)
    payload: str | None = None
    inputs: tuple[Input, ...] = ()
    encoder: Any = None
    columns: Mapping[str, tuple[str, ...]] = field(default_factory=dict)

    @property
    def class_names(self) -> list[Any] | None:
        """What the label's numbers stand for, or None if that is not known."""
        names = None if self.label is None else self.classes.get(self.label)
        return None if names is None else list(names)

    def with_attributes_of(self, data: Any) -> "Info":
        """Add what data says in its own `schema` and `class_names`, as Keras' Datasets do.

        Args:
            data: Any object.

        Returns:
            This description, with what those two attributes say, if the data has them.

        Example:
            >>> Info().with_attributes_of([1, 2]) == Info()
            True
        """
        schema, names = getattr(data, "schema", None), getattr(data, "class_names", None)
        info = replace(self, schema=schema) if isinstance(schema, Schema) else self
        if not isinstance(names, list | tuple) or list(names) == self.class_names:
            return info
        label = self.label or "y"
        return replace(info, classes={**self.classes, label: tuple(names)}, label=label)

    @classmethod
    def joined(cls, parts: Mapping[str, "Info"]) -> "Info":
        """Describe the records of several parts, taken together.

        Args:
            parts: Each part's description, under the words by which an error calls that part.

        Returns:
            What all parts say alike, and the inputs of them all.

        Raises:
            ValueError: If two parts give one field different class names, units or columns.

        Example:
            >>> Info.joined({"a": Info(payload="example"), "b": Info()}).payload is None
            True
        """
        check_same_meaning(parts)
        infos = list(parts.values())
        return cls(
            schema=_common([info.schema for info in infos]),
            stored_names=_common_entries([info.stored_names for info in infos]),
            classes=_common_entries([info.classes for info in infos], _as_text),
            label=_common([info.label for info in infos]),
            units=_common_entries([info.units for info in infos]),
            payload=_common([info.payload for info in infos]),
            inputs=all_inputs(infos),
            encoder=_common([info.encoder for info in infos]),
            columns=_common_entries([info.columns for info in infos]),
        )


class FromInfo:
    """Shows a part of ``info``. Unlike a property, it lets a subclass assign its own value."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, source: Any, owner: type) -> Any:
        return None if source is None else getattr(source.info, self._name, None)


def all_inputs(infos: Iterable[Info]) -> tuple[Input, ...]:
    """The inputs of them all, each once."""
    return tuple({(each, each.rows): each for info in infos for each in info.inputs}.values())


def info_of(data: Any) -> Info:
    """The description of any data, which is empty if nothing is known."""
    return data.info if is_described(data) else Info().with_attributes_of(data)


def is_described(data: Any) -> bool:
    """Whether it is a source or one of our own Datasets, all of which give batches."""
    return isinstance(getattr(data, "info", None), Info)


def described(dataset: T, info: Info) -> T:
    """The Dataset with ``.info``, and with the short forms of it that a source has too."""
    vars(dataset).update(
        info=info, schema=info.schema, class_names=info.class_names, encoder=info.encoder
    )
    return dataset


def check_same_meaning(parts: Mapping[str, Info]) -> None:
    """Refuse parts in which one number would stand for different things."""
    _check_entries(
        {part: {n: _as_text(c) for n, c in info.classes.items()} for part, info in parts.items()},
        "class names",
        "Number the classes alike: convert the parts together, or give each Sample the first "
        "one's encoder=.",
    )
    _check_entries(
        {part: info.units for part, info in parts.items()},
        "units",
        "Convert them to one unit first.",
    )
    _check_same_columns(parts)


def _check_same_columns(parts: Mapping[str, Info]) -> None:
    first: dict[str, tuple[str, tuple[str, ...]]] = {}
    for part, info in parts.items():
        for name, columns in info.columns.items():
            other, expected = first.setdefault(name, (part, columns))
            for ours, theirs in zip_longest(expected, columns):
                if ours != theirs:
                    raise ValueError(
                        f"The columns of field {name!r} differ: {other} has {ours!r} where {part} "
                        f"has {theirs!r}. Give both the same columns in the same order; for a "
                        "Sample, pass the first one's encoder=."
                    )


def _check_entries(parts: Mapping[str, Mapping[str, Any]], what: str, fix: str) -> None:
    first: dict[str, tuple[str, Any]] = {}
    for part, entries in parts.items():
        for name, value in entries.items():
            other, theirs = first.setdefault(name, (part, value))
            if value != theirs:
                raise ValueError(
                    f"The {what} of field {name!r} differ, so one number would have two meanings: "
                    f"{other} has {_shown(theirs)}, and {part} has {_shown(value)}. {fix}"
                )


def _shown(value: str | tuple[str, ...]) -> str:
    if isinstance(value, str):
        return value
    more = f" and {len(value) - _MOST_SHOWN:,} more" if len(value) > _MOST_SHOWN else ""
    return f"{list(value[:_MOST_SHOWN])}{more}"


def _as_text(classes: tuple[Any, ...]) -> tuple[str, ...]:
    # Files hold class names as text, where a table may have numbers.
    return tuple(map(str, classes))


def _common(values: list[T]) -> T | None:
    return values[0] if all(value == values[0] for value in values) else None


def _common_entries(
    mappings: list[Mapping[str, T]], compared: Callable[[T], Any] = lambda value: value
) -> dict[str, T]:
    return {
        name: value
        for name, value in mappings[0].items()
        if all(name in each and compared(each[name]) == compared(value) for each in mappings)
    }

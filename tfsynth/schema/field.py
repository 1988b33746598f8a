"""The description of one field of a record."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from tfsynth.arguments import flag, integer, one_of, positive, real, suggestion
from tfsynth.display import html_table
from tfsynth.schema import types

_OTHER_NAMES = {"min": "low", "max": "high", "minval": "low", "maxval": "high", "stddev": "std"}
_OTHER_NAMES |= {"values": "choices", "categories": "choices", "probabilities": "weights"}
_RANGE = ("low", "high", "mean", "std", "whole")
_TEXT = ("nbytes", "alphabet", "words", "holds", "header")


@dataclasses.dataclass(frozen=True, repr=False)
class Field:
    """The type and shape of one field, and optionally what its values are like.

    docs/schemas.md explains each key. ``high`` is exclusive; the pairs ``length``, ``steps``,
    ``nbytes`` and ``words`` include both ends. With ``steps``, ``shape`` describes one step.

    >>> Field("int64", length=(1, 20), high=80)
    Field(type='int64', shape=(-1,), high=80, length=(1, 20))
    """

    type: str
    shape: tuple[int, ...] = ()
    low: float | None = None
    high: float | None = None
    mean: float | None = None
    std: float | None = None
    choices: tuple[Any, ...] | None = None
    weights: tuple[float, ...] | None = None
    length: tuple[int, int] | None = None
    length_of: str | None = None
    present: float = 1.0
    image: str | None = None
    steps: tuple[int, int] | str | None = None
    _: dataclasses.KW_ONLY
    image_shape: tuple[int, ...] | None = None
    multiple: int = 1
    count_of: str | None = None
    at_least: str | None = None
    whole: bool = False
    one_hot: bool = False
    nbytes: tuple[int, int] | None = None
    alphabet: str | None = None
    words: tuple[int, int] | None = None
    holds: str | None = None
    header: str | bytes | None = None

    def __post_init__(self) -> None:
        self._set(type=types.type_name(self.type), shape=_shape(shape=self.shape))
        self._set(present=real(0, 1, present=self.present), one_hot=flag(one_hot=self.one_hot))
        self._set(multiple=positive(multiple=self.multiple), whole=flag(whole=self.whole))
        self._check_image()
        self._check_lengths()
        self._check_text()
        self._check_range()
        self._check_choices()
        self._check_derived()

    @classmethod
    def from_dict(cls, keys: Mapping[str, Any]) -> "Field":
        """The field that one entry of a schema's JSON describes."""
        known = [key.name for key in dataclasses.fields(cls)]
        for key in keys:
            if key not in known:
                near = suggestion(_OTHER_NAMES.get(key, key), known)
                raise ValueError(f"there is no key {key!r}.{near}")
        if "type" not in keys:
            raise ValueError('it needs a type, such as {"type": "float32"}.')
        return cls(**{key: keys[key] for key in keys if keys[key] is not None or key == "type"})

    def to_dict(self) -> dict[str, Any]:
        """The keys that differ from their defaults, as JSON values."""
        return {key: types.to_json_value(value) for key, value in self._given().items()}

    def replace(self, **changes: Any) -> "Field":
        """A copy with some keys changed."""
        return self.from_dict(self._given() | changes)

    @property
    def ragged(self) -> bool:
        """Whether batches of this field are generated as ragged tensors."""
        return bool(self.length or self.length_of or self.steps or self.present < 1)

    @property
    def number_type(self) -> str:
        """The type that ``low`` and ``high`` refer to: of the values, or of what they encode."""
        return "uint8" if self.image else self.holds or self.type

    def __repr__(self) -> str:
        return f"Field({', '.join(f'{key}={value!r}' for key, value in self._given().items())})"

    def _repr_html_(self) -> str:
        return html_table("Field", self.to_dict().items())

    def _given(self) -> dict[str, Any]:
        values = ((key, getattr(self, key.name)) for key in dataclasses.fields(self))
        # Until they have been checked, values may be arrays, which do not compare plainly.
        return {
            key.name: value
            for key, value in values
            if getattr(value, "ndim", 0) or value != key.default
        }

    def _set(self, **values: Any) -> None:
        for key, value in values.items():
            object.__setattr__(self, key, value)

    def _refuse(self, keys: Iterable[str], reason: str) -> None:
        given = self._given()
        for key in keys:
            if key in given:
                raise ValueError(f"{key} does not apply to {reason}; leave it out.")

    def _check_image(self) -> None:
        if self.image is None:
            return self._refuse(["image_shape"], 'a field without "image"')
        one_of(("jpeg", "png"), image=self.image)
        if self.type not in (*types.TEXT, "uint8"):
            raise ValueError(f"an encoded image has the type 'bytes', not {self.type!r}.")
        if self.image_shape is None and len(self.shape) > 1:
            self._set(image_shape=self.shape, shape=())
        shape = _shape(image_shape=(32, 32) if self.image_shape is None else self.image_shape)
        shape += (3,) * (len(shape) == 2)
        channels, longest = ((1, 3), 65_500) if self.image == "jpeg" else ((1, 2, 3, 4), 10**6)
        if len(shape) != 3 or min(shape) < 1 or max(shape) > longest or shape[2] not in channels:
            raise ValueError(
                f"a {self.image} image is [height, width, channels], with sides of 1 to "
                f"{longest:,} and channels from {channels}; got {list(shape)}."
            )
        self._set(type="bytes", image_shape=shape)
        self._refuse(["choices", "at_least", *_TEXT], "an image")

    def _check_lengths(self) -> None:
        for key in ("length_of", "count_of", "at_least"):
            if not isinstance(getattr(self, key), str | None):
                raise TypeError(f"{key} must name another field, got {getattr(self, key)!r}.")
        if self.steps is not None and not isinstance(self.steps, str):
            self._set(steps=_pair(steps=self.steps))
        if self.steps and self.shape[:2] == (-1, -1):  # the steps were counted in the shape too
            self._set(shape=self.shape[1:])
        if self.steps:
            self._refuse(["length_of"], "a feature list, whose steps can name another field")
        if self.length is not None:
            self._refuse(["length_of"], "a field with a length of its own")
            self._set(length=_pair(length=self.length))
            if self.type in types.TEXT and not (self.shape or self.image or self.choices):
                self._refuse(["nbytes"], "a single text with a length")
                self._set(nbytes=self.length, length=None)
        if self.length or self.length_of:
            self._set(shape=self.shape or (-1,))
            if -1 not in self.shape:
                raise ValueError(
                    f"a varying length needs -1 in the shape, such as {[-1, *self.shape]}; "
                    f"got {list(self.shape)}."
                )
        elif self.nbytes is None:
            self._refuse(["multiple"], "a field without length, length_of or nbytes")

    def _check_text(self) -> None:
        if self.type not in types.TEXT:
            self._refuse(_TEXT, f"the type {self.type!r}")
        for key in ("nbytes", "words"):
            if getattr(self, key) is not None:
                self._set(**{key: _pair(**{key: getattr(self, key)})})
        if self.holds is not None:
            self._set(holds=one_of(types.NUMBERS, holds=types.type_name(self.holds)))
            if self.type != "bytes":
                raise ValueError("holds needs the type 'bytes', since numbers are not UTF-8.")
            self._refuse(["alphabet", "choices"], "bytes that hold numbers")
        if self.header is not None:
            header = types.choice(self.type, self.header)
            self._set(header=header)
            self._refuse(["choices"], "a field with a header")
        letters = self.alphabet
        if letters is not None and not (isinstance(letters, str) and letters and letters.isascii()):
            raise ValueError(f"alphabet must be ASCII text such as '0123456789', got {letters!r}.")

    def _check_range(self) -> None:
        kind = self.number_type
        if kind not in types.NUMBERS:
            return self._refuse([*_RANGE, "at_least"], f"the type {kind!r}")
        if self.type in types.TEXT:
            self._refuse(["at_least"], f"the type {self.type!r}")
        if self.at_least:
            self._refuse(["mean", "std"], "a field with at_least")
        if self.low is not None:
            self._set(low=types.number(kind, low=self.low))
        if self.high is not None:
            self._set(high=types.number(kind, 1, high=self.high))
            low = types.limits(kind)[0] if self.low is None else self.low
            if low >= self.high:
                raise ValueError(
                    f"high ({self.high}) is exclusive and must be above low ({low}); "
                    f'for a constant, use "choices": [{low}].'
                )
        if self.mean is not None:
            self._set(mean=real(*types.limits(kind), mean=self.mean))
        if self.std is not None:
            self._set(std=real(0, types.limits(kind)[1], std=self.std))

    def _check_choices(self) -> None:
        if self.choices is None:
            return self._refuse(["weights", "words"], "a field without choices")
        if self.type.startswith("complex"):
            self._refuse(["choices"], f"the type {self.type!r}")
        given = _items(choices=self.choices)
        if any(isinstance(item, list | tuple) for item in given):
            choices = tuple(self._row(item) for item in given)
        else:
            choices = tuple(types.choice(self.type, item) for item in given)
        self._set(choices=choices)
        if not choices:
            raise ValueError("choices is empty; list at least one value.")
        if self.weights is not None:
            weights = tuple(real(0, weights=weight) for weight in _items(weights=self.weights))
            self._set(weights=weights)
            if len(weights) != len(choices) or not any(weights):
                raise ValueError(
                    f"weights needs one number for each of the {len(choices)} choices, not all "
                    f"of them zero; got {list(weights)}."
                )
        self._refuse([*_RANGE, "nbytes", "alphabet", "at_least"], "a field with choices")

    def _row(self, given: Any) -> tuple[Any, ...]:
        self._refuse(["words"], "choices that are lists")
        if not isinstance(given, list | tuple) or self.shape[-1:] != (len(given),):
            raise ValueError(
                "choices that are lists must all be as long as the last dimension of the shape "
                f"{list(self.shape)}; got {given!r}."
            )
        return tuple(types.choice(self.type, item) for item in given)

    def _check_derived(self) -> None:
        if self.one_hot:
            if self.type in types.TEXT or not self.shape or self.shape[-1] < 1:
                raise ValueError("one_hot needs numbers, and a shape that ends with the classes.")
            self._refuse([*_RANGE, "choices", "at_least"], "a one-hot field")
        if self.count_of is not None:
            if self.type not in types.INTEGERS or self.shape not in ((), (1,)):
                raise ValueError("count_of needs a field that is a single integer.")
            others = [*_RANGE, "choices", "one_hot", "steps", "present", "at_least"]
            self._refuse(others, "a count")


def _items(**subject: Any) -> Sequence[Any]:
    ((key, value),) = subject.items()
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, str | bytes | Mapping | set | frozenset) or not hasattr(value, "__iter__"):
        raise TypeError(f"{key} must be a list, got {value!r}.")
    return list(value)


def _shape(**subject: Any) -> tuple[int, ...]:
    (key,) = subject
    return tuple(-1 if n is None else integer(-1, **{key: n}) for n in _items(**subject))


def _pair(**subject: Any) -> tuple[int, int]:
    """``(least, most)``. One number stands for both, and -1 for ``seq_length``."""
    ((key, value),) = subject.items()
    ends = _items(**subject) if hasattr(value, "__len__") else [value, value]
    if len(ends) != 2:
        raise ValueError(f"{key} must be [min, max], got {value!r}.")
    least, most = (integer(-1, **{key: end}) for end in ends)
    if most != -1 and not 0 <= least <= most:
        raise ValueError(f"{key} must be [min, max] with 0 <= min <= max, got {value!r}.")
    return least, most

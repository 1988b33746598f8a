"""The description of one field of a record."""

import dataclasses
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from tfsynth.arguments import suggestion
from tfsynth.display import html_table
from tfsynth.schema import types
from tfsynth.schema.draft import Draft

# The kinds of field build on this module, and add their check when the package is imported.
CHECKS: list[Callable[[Draft], None]] = []

_OTHER_NAMES = {"min": "low", "max": "high", "minval": "low", "maxval": "high", "stddev": "std"}
_OTHER_NAMES |= {"values": "choices", "categories": "choices", "probabilities": "weights"}
_OTHER_NAMES |= {"padding": "pad", "pad_value": "pad", "default_value": "default"}


@dataclasses.dataclass(frozen=True, repr=False)
class Field:
    """The type and shape of one field, and optionally what its values are like.

    A pair ``(min, max)`` includes both ends. One number stands for both, and -1 for the source's
    ``seq_length``. ``low``, ``high``, ``mean``, ``std``, ``quantiles``, ``whole`` and ``weights``
    may be lists, with one entry for each place of the last axis.

    Args:
        type: A name such as ``"int64"``, ``"float32"``, ``"string"`` or ``"bytes"``, or a dtype.
        shape: The shape of one record, or with ``steps`` of one step. -1 is an open length.
        low: The least value.
        high: The values stay below this.
        mean: The mean of a normal distribution.
        std: Its standard deviation.
        choices: The only values that occur.
        weights: The relative frequency of each choice, or of each class of ``one_hot``.
        length: The pair within which the first open axis varies. The field is then ragged.
        length_of: Another field, whose length this one has in each record.
        present: The share of records that have the field.
        image: ``"jpeg"`` or ``"png"``, for encoded images.
        steps: A pair, or another field to follow, for a SequenceExample's feature list.
        image_shape: Height, width and channels. A side is a number, a pair, or the name of the
            integer field that states it.
        multiple: The length is a multiple of this.
        count_of: Another field, whose length this integer states.
        at_least: Another field, which this one is never below.
        whole: Whether floats are whole numbers.
        one_hot: Whether the last axis holds a single 1.
        nbytes: The pair within which the size of each text varies.
        alphabet: The ASCII characters that text is made of.
        words: The pair within which the number of choices varies, which are joined by spaces.
        holds: The type of the numbers that bytes hold; with ``tensor_shape``, also ``"string"``.
        header: What each text starts with.
        pad: The value that fills a field of varying length up, which makes it dense.
        pad_left: Whether the padding comes before the values.
        length_quantiles: Lengths at equally spaced probabilities, where they are not uniform.
        mask_of: A padded field. This one is 1 where that is real, and 0 on its padding.
        positions: Whether the last axis counts up from ``low``, or from 0.
        segments: Whether the values are 0 up to a random place, and 1 from there on.
        index_of: Another field. The values are places in it, and so stay below its length.
        copy_of: Another field, whose values this one repeats.
        zipf: The exponent of a power law from ``low`` to ``high``.
        quantiles: Values at equally spaced probabilities, from the least to the greatest.
        boxes: Whether the last axis holds 4 numbers whose first two are below the last two.
        tensor_shape: The bytes are a tensor of this shape from ``tf.io.serialize_tensor``. Its
            first size may be a pair.
        default: What ``read`` gives for a record that lacks the field: one value, or all of them.
        unique: Whether no two records of an epoch have the same integer or text.
        choice_of: Another field. This one has the choice that stands where the other's does.
        correlations: The correlation of the ranks, as normal scores, by the name of another field.
        given: A field with classes, on which this one depends.
        cases: For each of those classes, the keys that this field has in it: a range or
            ``weights``, ``present`` and ``correlations``.
        unit: The NumPy type that integers of time count in, such as ``"datetime64[s]"``.
        class_names: What the numbers 0, 1, 2 and so on stand for.

    Raises:
        ValueError: If a key has an impossible value, or does not go with the others.

    >>> Field("int64", length=(1, 20), high=80)
    Field(type='int64', shape=(-1,), high=80, length=(1, 20))
    """

    # A field that an earlier release pickled finds the keys that it lacks on the class.
    type: str
    shape: tuple[int, ...] = ()
    low: float | tuple[float, ...] | None = None
    high: float | tuple[float, ...] | None = None
    mean: float | tuple[float, ...] | None = None
    std: float | tuple[float, ...] | None = None
    choices: tuple[Any, ...] | None = None
    weights: tuple[Any, ...] | None = None
    length: tuple[int, int] | None = None
    length_of: str | None = None
    present: float = 1.0
    image: str | None = None
    steps: tuple[int, int] | str | None = None
    _: dataclasses.KW_ONLY
    image_shape: tuple[Any, ...] | None = None
    multiple: int = 1
    count_of: str | None = None
    at_least: str | None = None
    whole: bool | tuple[bool, ...] = False
    one_hot: bool = False
    nbytes: tuple[int, int] | None = None
    alphabet: str | None = None
    words: tuple[int, int] | None = None
    holds: str | None = None
    header: str | bytes | None = None
    pad: Any = None
    pad_left: bool = False
    length_quantiles: tuple[int, ...] | None = None
    mask_of: str | None = None
    positions: bool = False
    segments: bool = False
    index_of: str | None = None
    copy_of: str | None = None
    zipf: float | None = None
    quantiles: tuple[Any, ...] | None = None
    boxes: bool = False
    tensor_shape: tuple[Any, ...] | None = None
    default: Any = None
    unique: bool = False
    choice_of: str | None = None
    correlations: Mapping[str, Any] | None = None
    given: str | None = None
    cases: tuple[Mapping[str, Any], ...] | None = None
    unit: str | None = None
    class_names: tuple[str, ...] | None = None

    def __post_init__(self) -> None:
        draft = Draft(_DEFAULTS, vars(self))
        for check in CHECKS:
            check(draft)
        vars(self).update(vars(draft))

    @classmethod
    def from_dict(cls, keys: Mapping[str, Any]) -> "Field":
        """The field that one entry of a schema's JSON describes.

        Args:
            keys: The arguments of ``Field`` by name. None stands for a key's default.

        Returns:
            The field.

        >>> Field.from_dict({"type": "int8", "shape": [3]})
        Field(type='int8', shape=(3,))
        """
        for key in keys:
            if key not in _DEFAULTS:
                near = suggestion(_OTHER_NAMES.get(key, key), _DEFAULTS)
                raise ValueError(f"there is no key {key!r}.{near}")
        if "type" not in keys:
            raise ValueError('it needs a type, such as {"type": "float32"}.')
        return cls(**{key: keys[key] for key in keys if keys[key] is not None or key == "type"})

    def to_dict(self) -> dict[str, Any]:
        """The field as an entry of a schema's JSON.

        Returns:
            The keys that differ from their defaults, as JSON values.

        >>> Field("int8", [3], high=5).to_dict()
        {'type': 'int8', 'shape': [3], 'high': 5}
        """
        return {key: types.to_json_value(value) for key, value in self._given().items()}

    def replace(self, **changes: Any) -> "Field":
        """A copy with some keys changed.

        Args:
            **changes: New values by key. None removes a key.

        Returns:
            The new field.

        >>> Field("int8", low=1, high=5).replace(low=None, high=9)
        Field(type='int8', high=9)
        """
        return self.from_dict(self._given() | changes)

    def is_padding(self, values: np.ndarray) -> np.ndarray:
        """Which values are the field's ``pad`` value.

        Args:
            values: An array of the field's type, with text as bytes.

        Returns:
            A bool for each value; all are False if the field has no ``pad``.

        >>> Field("int8", length=(1, 3), pad=-1).is_padding(np.array([7, -1]))
        array([False,  True])
        """
        if self.pad is None:
            return np.zeros(values.shape, bool)
        if isinstance(self.pad, float) and math.isnan(self.pad):
            return np.isnan(values)
        pad = self.pad.encode() if isinstance(self.pad, str) else self.pad
        return values == np.array(pad, values.dtype)

    @property
    def ragged(self) -> bool:
        """Whether batches of this field are generated as ragged tensors."""
        varies = self.length or self.length_of or self.steps or self.present < 1
        return bool(varies) and self.pad is None

    @property
    def number_type(self) -> str:
        """The type that ``low`` and ``high`` refer to: of the values, or of what they encode."""
        return "uint8" if self.image else self.holds or self.type

    @property
    def per_place(self) -> bool:
        """Whether each place of the last axis has a range of its own."""
        return any(types.is_per_place(key, getattr(self, key)) for key in types.PER_PLACE)

    def __reduce__(self) -> tuple[Any, ...]:
        return Field.from_dict, (self.to_dict(),)

    def __repr__(self) -> str:
        return f"Field({', '.join(f'{key}={value!r}' for key, value in self._given().items())})"

    def _repr_html_(self) -> str:
        return html_table("Field", self.to_dict().items())

    def _given(self) -> dict[str, Any]:
        values = {key: getattr(self, key) for key in _DEFAULTS}
        return {key: value for key, value in values.items() if value != _DEFAULTS[key]}


_DEFAULTS = {key.name: key.default for key in dataclasses.fields(Field)}

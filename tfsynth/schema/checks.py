"""Checks the keys of a field, and brings each into its one stored form."""

import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from types import SimpleNamespace
from typing import Any

from tfsynth.arguments import flag, integer, one_of, positive, real
from tfsynth.schema import types

PER_PLACE = ("low", "high", "mean", "std", "quantiles", "whole")
_RANGE = (*PER_PLACE, "zipf", "boxes")
PATTERNS = ("one_hot", "count_of", "mask_of", "positions", "segments", "index_of", "copy_of")
_TEXT = ("nbytes", "alphabet", "words", "holds", "header", "tensor_shape")


def checked_keys(keys: Mapping[str, Any], defaults: Mapping[str, Any]) -> dict[str, Any]:
    """Every key of a field as hashable Python values, or an error that names the wrong one."""
    field = _Draft(defaults, keys)
    field.type, field.shape = types.type_name(field.type), _shape(field.shape)
    field.present = real(0, 1, present=field.present)
    field.multiple = positive(multiple=field.multiple)
    for key in ("one_hot", "pad_left", "positions", "segments", "boxes"):
        setattr(field, key, flag(**{key: getattr(field, key)}))
    for key in ("length_of", "count_of", "at_least", "mask_of", "index_of", "copy_of"):
        if not isinstance(getattr(field, key), str | None):
            raise TypeError(f"{key} must name another field, got {getattr(field, key)!r}.")
    for check in (_image, _lengths, _padding, _text, _ranges, _choices, _patterns, _default):
        check(field)
    return dict(vars(field))


class _Draft(SimpleNamespace):
    """A field's keys while they are being checked."""

    __slots__ = ("_defaults",)

    def __init__(self, defaults: Mapping[str, Any], keys: Mapping[str, Any]) -> None:
        super().__init__(**keys)
        self._defaults = defaults

    def refuse(self, keys: Iterable[str], reason: str) -> None:
        for key in keys:
            value = getattr(self, key)
            # Until they have been checked, values may be arrays, which do not compare plainly.
            if getattr(value, "ndim", 0) or value != self._defaults[key]:
                raise ValueError(f"{key} does not apply to {reason}; leave it out.")


def _image(field: _Draft) -> None:
    if field.image is None:
        return field.refuse(["image_shape"], 'a field without "image"')
    one_of(("jpeg", "png"), image=field.image)
    if field.type not in (*types.TEXT, "uint8"):
        raise ValueError(f"an encoded image has the type 'bytes', not {field.type!r}.")
    if field.image_shape is None and len(field.shape) > 1:
        field.image_shape, field.shape = field.shape, ()
    given = _items(image_shape=(32, 32) if field.image_shape is None else field.image_shape)
    shape = tuple(side if isinstance(side, str) else _size(image_shape=side) for side in given)
    shape = (*shape, 3) if len(shape) == 2 else shape
    channels = (1, 3) if field.image == "jpeg" else (1, 2, 3, 4)
    longest = types.LONGEST_SIDE[field.image]
    sides = [end for side in shape if not isinstance(side, str) for end in types.ends(side)]
    if len(shape) != 3 or shape[2] not in channels or min(sides) < 1 or max(sides) > longest:
        raise ValueError(
            f"a {field.image} image is [height, width, channels], with sides of 1 to "
            f"{longest:,} and channels from {channels}; got {types.to_json_value(shape)}."
        )
    field.type, field.image_shape = "bytes", shape
    field.refuse(["choices", "at_least", *_TEXT], "an image")


def _lengths(field: _Draft) -> None:
    if field.steps is not None and not isinstance(field.steps, str):
        field.steps = _pair(steps=field.steps)
    if field.steps and field.shape[:2] == (-1, -1):  # the steps were counted in the shape too
        field.shape = field.shape[1:]
    if field.steps:
        field.refuse(["length_of"], "a feature list, whose steps can name another field")
    if field.length_quantiles is not None:
        _length_quantiles(field)
    if field.length is not None:
        field.refuse(["length_of"], "a field with a length of its own")
        field.length = _pair(length=field.length)
        is_list = field.shape or field.image or field.choices or field.pad is not None
        if field.type in types.TEXT and not is_list:
            field.refuse(["nbytes"], "a single text with a length")
            field.nbytes, field.length = field.length, None
    if field.length or field.length_of:
        field.shape = field.shape or (-1,)
        if -1 not in field.shape and field.pad is None:
            raise ValueError(
                f"a varying length needs -1 in the shape, such as {[-1, *field.shape]}, or a pad "
                f"value; got {list(field.shape)}."
            )
    elif field.nbytes is None:
        field.refuse(["multiple"], "a field without length, length_of or nbytes")


def _length_quantiles(field: _Draft) -> None:
    field.refuse(["length_of"], "a field with length_quantiles")
    given = _items(length_quantiles=field.length_quantiles)
    lengths = [integer(-1, length_quantiles=length) for length in given]
    _rising(length_quantiles=[math.inf if length < 0 else length for length in lengths])
    field.length_quantiles = tuple(lengths)
    key = "nbytes" if field.length is None and field.nbytes is not None else "length"
    if getattr(field, key) is None:
        field.length = lengths[0], lengths[-1]
    span = _pair(**{key: getattr(field, key)})
    if span != (lengths[0], lengths[-1]):
        raise ValueError(
            f"length_quantiles must start and end with the ends of {key}, which is {list(span)}; "
            f"or leave {key} out."
        )


def _padding(field: _Draft) -> None:
    if field.pad is None:
        return field.refuse(["pad_left"], "a field without pad")
    field.refuse(["steps", "present", "mask_of"], "a field with pad")
    if not (field.length or field.length_of):
        raise ValueError('pad needs a varying length, such as "length": [1, 128], or length_of.')
    field.pad = types.filler(field.type, pad=field.pad)
    if field.length and -1 not in field.shape and max(field.length) > field.shape[0]:
        raise ValueError(
            f"a length of {max(field.length)} does not fit the shape {list(field.shape)}, whose "
            "first axis is the padded one; put -1 for the axis that varies."
        )


def _text(field: _Draft) -> None:
    if field.type not in types.TEXT:
        field.refuse(_TEXT, f"the type {field.type!r}")
    for key in ("nbytes", "words"):
        if getattr(field, key) is not None:
            setattr(field, key, _pair(**{key: getattr(field, key)}))
    if field.holds is not None:
        held = types.NUMBERS if field.tensor_shape is None else (*types.NUMBERS, "string")
        field.holds = one_of(held, holds=types.type_name(field.holds))
        if field.type != "bytes":
            raise ValueError("holds needs the type 'bytes', since what it describes is not UTF-8.")
        if field.holds != "string":
            field.refuse(["alphabet", "choices"], "bytes that hold numbers")
    if field.tensor_shape is not None:
        _tensor(field)
    if field.header is not None:
        field.header = types.choice(field.type, field.header)
        field.refuse(["choices"], "a field with a header")
    letters = field.alphabet
    if letters is not None and not (isinstance(letters, str) and letters and letters.isascii()):
        raise ValueError(f"alphabet must be ASCII text such as '0123456789', got {letters!r}.")


def _tensor(field: _Draft) -> None:
    if field.holds is None:
        raise ValueError('tensor_shape needs the type of the tensor, such as "holds": "float32".')
    sizes = tuple(_size(tensor_shape=size) for size in _items(tensor_shape=field.tensor_shape))
    is_open = any(-1 in types.ends(size) for size in sizes)
    if is_open or any(isinstance(size, tuple) for size in sizes[1:]):
        raise ValueError(
            "tensor_shape lists fixed sizes, of which only the first may be a pair [min, max]; "
            f"got {types.to_json_value(sizes)}."
        )
    field.tensor_shape = sizes
    field.refuse(["header", "words"], "a serialized tensor")
    if field.holds != "string":
        field.refuse(["nbytes"], "a serialized tensor of numbers")


def _ranges(field: _Draft) -> None:
    kind = "uint8" if field.image else field.holds or field.type
    if kind not in types.NUMBERS:
        return field.refuse([*_RANGE, "at_least"], f"the type {kind!r}")
    if field.type in types.TEXT:
        field.refuse(["at_least", "boxes"], f"the type {field.type!r}")
    if field.quantiles is not None:
        field.quantiles = _items(quantiles=field.quantiles)
        field.refuse(["mean", "std", "zipf"], "a field with quantiles")
    if field.at_least:
        field.refuse(["mean", "std", "zipf", "boxes"], "a field with at_least")
    if field.zipf is not None:
        field.zipf = real(0, 100, zipf=field.zipf)
        field.refuse(["mean", "std", "boxes"], "a field with zipf")
        if kind in types.FLOATS and not field.whole:
            raise ValueError('zipf needs integers, or floats with "whole": true.')
    given = {key: getattr(field, key) for key in PER_PLACE}
    lists = {k: _items(**{k: v}) for k, v in given.items() if types.is_per_place(k, v)}
    vars(field).update(_places(field, kind, given, lists) if lists else _range(kind, **given))
    if field.boxes:
        _boxes(field)


def _places(
    field: _Draft, kind: str, given: dict[str, Any], lists: dict[str, Sequence[Any]]
) -> dict[str, Any]:
    shape = field.image_shape or field.tensor_shape or (() if field.holds else field.shape)
    width = 4 if field.boxes else shape[-1] if shape else -1
    is_padded_axis = field.pad is not None and len(shape) == 1
    for key, values in lists.items():
        if len(values) != width or is_padded_axis:
            raise ValueError(
                f"{key} as a list needs one entry for each place of a last axis of fixed length; "
                f"it has {len(values)}, and the shape is {types.to_json_value(shape)}."
            )
    field.refuse(["zipf", "at_least"], "a field with a range for each place")
    if "whole" in lists and field.quantiles is None:
        raise ValueError("whole may be a list only in a field with quantiles.")
    places = []
    for place in range(width):
        try:
            places.append(_range(kind, **given | {key: lists[key][place] for key in lists}))
        except (TypeError, ValueError) as error:
            raise type(error)(f"at place {place}, {error}") from None
    if len({len(place["quantiles"] or ()) for place in places}) > 1:
        raise ValueError("every place needs the same number of quantiles.")
    found = {key: tuple(place[key] for place in places) for key in lists}
    if with_gaps := [key for key in found if None in found[key]]:
        raise ValueError(f"{with_gaps[0]} needs a value for every place.")
    return places[0] | found


def _range(
    kind: str, low: Any, high: Any, mean: Any, std: Any, quantiles: Any, whole: Any
) -> dict[str, Any]:
    least, greatest = types.limits(kind)
    low = None if low is None else types.number(kind, low=low)
    high = None if high is None else types.number(kind, 1, high=high)
    if high is not None and (start := least if low is None else low) >= high:
        raise ValueError(
            f"high ({high}) is exclusive and must be above low ({start}); "
            f'for a constant, use "choices": [{start}].'
        )
    whole = flag(whole=whole)
    if quantiles is not None:
        values = [types.number(kind, quantiles=value) for value in _items(quantiles=quantiles)]
        quantiles = _rising(quantiles=values)
        if whole and any(value % 1 for value in values):
            raise ValueError(f"the quantiles of whole numbers must be whole, got {values}.")
        top = values[-1] + 1 if whole or kind in types.INTEGERS else values[-1]
        if (low is not None and values[0] < low) or (high is not None and top > high):
            raise ValueError("the quantiles reach beyond low or high; leave low and high out.")
    return {
        "low": low,
        "high": high,
        "mean": None if mean is None else real(least, greatest, mean=mean),
        "std": None if std is None else real(0, greatest, std=std),
        "quantiles": quantiles,
        "whole": whole,
    }


def _boxes(field: _Draft) -> None:
    field.refuse(["mean", "std"], "boxes")
    is_flat = field.shape == (-1,) and (field.multiple % 4 == 0 or field.length_of)
    is_padded_axis = field.pad is not None and len(field.shape) == 1
    if not is_flat and (field.shape[-1:] != (4,) or is_padded_axis):
        raise ValueError(
            f"boxes needs a shape that ends with 4, such as [-1, 4]; got {list(field.shape)}."
        )
    for key in ("low", "high", "quantiles"):
        places = getattr(field, key)
        if types.is_per_place(key, places):
            first, last = places[:2], places[2:]
            if key == "quantiles":
                first, last = ([*itertools.chain(*half)] for half in (first, last))
            if any(a > b for a, b in zip(first, last)):
                raise ValueError(
                    f"in the {key} of boxes, the first two may not exceed the last two."
                )


def _choices(field: _Draft) -> None:
    if field.choices is None:
        return field.refuse(["weights", "words"], "a field without choices")
    if field.type.startswith("complex"):
        field.refuse(["choices"], f"the type {field.type!r}")
    given = _items(choices=field.choices)
    if any(isinstance(item, list | tuple) for item in given):
        field.choices = tuple(_row(field, item) for item in given)
    else:
        field.choices = tuple(types.choice(field.type, item) for item in given)
    if not field.choices:
        raise ValueError("choices is empty; list at least one value.")
    if field.weights is not None:
        field.weights = tuple(real(0, weights=weight) for weight in _items(weights=field.weights))
        if len(field.weights) != len(field.choices) or not any(field.weights):
            raise ValueError(
                f"weights needs one number for each of the {len(field.choices)} choices, not all "
                f"of them zero; got {list(field.weights)}."
            )
    field.refuse([*_RANGE, "nbytes", "alphabet", "at_least"], "a field with choices")


def _row(field: _Draft, given: Any) -> tuple[Any, ...]:
    field.refuse(["words", "tensor_shape"], "choices that are lists")
    if not isinstance(given, list | tuple) or field.shape[-1:] != (len(given),):
        raise ValueError(
            "choices that are lists must all be as long as the last dimension of the shape "
            f"{list(field.shape)}; got {given!r}."
        )
    return tuple(types.choice(field.type, item) for item in given)


def _patterns(field: _Draft) -> None:
    """The keys that settle all of a field's values."""
    pattern = next((key for key in PATTERNS if getattr(field, key) not in (None, False)), None)
    if pattern is None:
        return
    kept = {"positions": ["low"], "index_of": ["low"]}.get(pattern, [])
    others = [*_RANGE, *PATTERNS, "choices", "at_least"]
    field.refuse([key for key in others if key not in (pattern, *kept)], f"a field with {pattern}")
    if field.type in types.TEXT or isinstance(field.low, tuple):
        raise ValueError(f"{pattern} needs numbers, and no range for each place.")
    if pattern in ("mask_of", "positions", "segments"):
        field.shape = field.shape or (-1,)
    match pattern:
        case "one_hot" if not field.shape or field.shape[-1] < 1:
            raise ValueError("one_hot needs numbers, and a shape that ends with the classes.")
        case "count_of" if field.type not in types.INTEGERS or field.shape not in ((), (1,)):
            raise ValueError("count_of needs a field that is a single integer.")
        case "count_of":
            field.refuse(["steps", "present", "pad"], "a count")
        case "mask_of":
            field.refuse(["length", "length_of", "steps", "present"], "a mask")
        case "segments" if len(field.shape) > 1 or field.steps:
            raise ValueError("segments needs a field with one axis.")
        case "positions" if field.type not in types.NUMBERS or (field.low or 0) % 1:
            raise ValueError("positions needs a number type, and a low that is whole.")
        case "index_of" if field.type not in types.INTEGERS or (field.low or 0) < 0:
            raise ValueError("index_of needs an integer type, and no low below 0.")


def _default(field: _Draft) -> None:
    given = field.default.tolist() if hasattr(field.default, "tolist") else field.default
    if isinstance(given, list | tuple):
        if len(given) != math.prod(field.shape) or -1 in field.shape:
            raise ValueError(
                f"default must be one value, or a flat list that fills the shape "
                f"{list(field.shape)}; got {len(given)} values."
            )
        field.default = tuple(types.filler(field.type, default=value) for value in given)
    elif given is not None:
        field.default = types.filler(field.type, default=given)


def _items(**subject: Any) -> Sequence[Any]:
    ((key, value),) = subject.items()
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, str | bytes | Mapping | set | frozenset) or not hasattr(value, "__iter__"):
        raise TypeError(f"{key} must be a list, got {value!r}.")
    return list(value)


def _shape(given: Any) -> tuple[int, ...]:
    return tuple(-1 if n is None else integer(-1, shape=n) for n in _items(shape=given))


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


def _size(**subject: Any) -> int | tuple[int, int]:
    least, most = _pair(**subject)
    return least if least == most else (least, most)


def _rising(**subject: Sequence[Any]) -> tuple[Any, ...]:
    ((key, values),) = subject.items()
    if len(values) < 2 or any(a > b for a, b in itertools.pairwise(values)):
        raise ValueError(f"{key} must be two or more numbers in rising order, got {values}.")
    return tuple(values)

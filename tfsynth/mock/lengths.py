"""``seq_length`` as one length for all open axes, or as one for each."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from tfsynth import arguments

SeqLength: TypeAlias = int | Sequence[int] | Mapping[str, int | Sequence[int]]
Shape: TypeAlias = tuple[Any, ...]

DEFAULT_LENGTH = 128


def default_length(seq_length: SeqLength | None) -> int:
    """The length of the open axes that ``with_lengths`` leaves open."""
    if seq_length is None or isinstance(seq_length, Mapping):
        return DEFAULT_LENGTH
    lengths = _listed(seq_length)
    return lengths[0] if len(lengths) == 1 else DEFAULT_LENGTH


def with_lengths(shapes: Mapping[str, Shape], seq_length: SeqLength | None) -> dict[str, Shape]:
    """The shapes, with the lengths of a list or a dict in place of their None or -1."""
    counts = {name: sum(size in (None, -1) for size in shape) for name, shape in shapes.items()}
    if isinstance(seq_length, Mapping):
        by_name = {}
        for name, given in seq_length.items():
            arguments.one_of([n for n in shapes if counts[n]], **{"a key of seq_length": name})
            lengths = _listed(given)
            by_name[name] = lengths * counts[name] if len(lengths) == 1 else lengths
            if len(by_name[name]) != counts[name]:
                raise _mismatch(lengths, {name: shapes[name]})
    elif seq_length is None or len(lengths := _listed(seq_length)) == 1:
        return dict(shapes)
    elif len(lengths) == max(counts.values(), default=0):
        by_name = dict.fromkeys(shapes, lengths)
    elif len(lengths) == sum(counts.values()):
        in_turn = iter(lengths)
        by_name = {name: [next(in_turn) for _ in range(count)] for name, count in counts.items()}
    else:
        raise _mismatch(lengths, shapes)
    return dict(shapes) | {name: _filled(shapes[name], by_name[name]) for name in by_name}


def _listed(lengths: Any) -> list[int]:
    is_list = isinstance(lengths, list | tuple) and len(lengths) > 0
    return [arguments.positive(seq_length=each) for each in (lengths if is_list else [lengths])]


def _filled(shape: Shape, lengths: Sequence[int]) -> Shape:
    in_turn = iter(lengths)
    return tuple(next(in_turn) if size in (None, -1) else size for size in shape)


def _mismatch(lengths: Sequence[int], shapes: Mapping[str, Shape]) -> ValueError:
    shown = ", ".join(f"{name}: {[n or -1 for n in shape]}" for name, shape in shapes.items())
    return ValueError(
        f"seq_length has {len(lengths)} lengths, but needs one, or one for each axis of -1 in "
        f"these shapes ({shown})."
    )

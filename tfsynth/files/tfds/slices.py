"""Slices of a split, such as ``train[:80%]``, with the records that TFDS gives for them."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

_BORDER = r"(-?\d[\d_]*(?:\.\d*)?)(%|shard|)"
_RANGE = re.compile(rf"\[(?:{_BORDER})?:(?:{_BORDER})?\]")
_ONE_SHARD = re.compile(r"\[(-?\d+)shard\]")


@dataclass(frozen=True)
class Part:
    """The records from ``start`` up to ``stop`` of a file that holds ``count``."""

    path: str
    count: int
    start: int
    stop: int


def sliced(files: dict[str, int], text: str) -> Iterator[Part]:
    """The parts of these files, given with their counts, that a slice such as ``[:80%]`` means."""
    if not text:
        yield from (Part(path, count, 0, count) for path, count in files.items())
        return
    start, stop = _borders(list(files.values()), text)
    for path, count in files.items():
        if max(start, 0) < min(stop, count):
            yield Part(path, count, max(start, 0), min(stop, count))
        start, stop = start - count, stop - count


def _borders(counts: list[int], text: str) -> tuple[int, int]:
    total = sum(counts)
    if one := _ONE_SHARD.fullmatch(text):
        before = counts[: int(one[1])]
        return sum(before), sum(counts[: len(before) + 1])
    found = _RANGE.fullmatch(text)
    units = {found[2], found[4]} - {None, ""} if found else set()
    if not found or len(units) > 1 or ("." in text and units != {"%"}):
        raise ValueError(f"{text} is no slice. Write one as in [:80%], [100:200] or [:4shard].")

    def border(number: str | None, default: int) -> int:
        if number is None:
            return default
        if units == {"shard"}:
            return sum(counts[: int(number)])
        place = round(float(number) * total / 100) if units else int(number)
        if abs(place) > total:
            raise ValueError(f"The slice {text} reaches beyond the split's {total:,} records.")
        return place + total if place < 0 else place

    return border(found[1], 0), border(found[3], total)

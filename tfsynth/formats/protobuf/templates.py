"""A short cut for records that differ only in their values, as most do.

One record is parsed. If the bytes around its values are the same in all the others, their values
lie at the same offsets.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from tfsynth.formats.buffers import Spans, common, windows
from tfsynth.formats.errors import BadRecords
from tfsynth.formats.protobuf.packed import Runs

# By key, a function that finds its values. Keys that nobody reads cost little, and cannot fail.
Located = dict[str, Callable[[], Runs]]
Locate = Callable[[Spans], Located]

_WORD = 8
_FEWEST_RECORDS = 8


@dataclass(frozen=True)
class _Template:
    length: int
    places: np.ndarray  # of the words that cover all but the values
    masks: np.ndarray
    words: np.ndarray
    runs: dict[str, Runs]

    @classmethod
    def of(cls, payload: bytes, locate: Locate) -> "_Template":
        located = {key: find() for key, find in locate(Spans.of([payload])).items()}
        length = len(payload)
        mask = np.full(length, 0xFF, np.uint8)
        for runs in located.values():
            for start, size in zip(runs.spans.starts.tolist(), runs.spans.lengths.tolist()):
                mask[start : start + size] = 0
        places = np.minimum(np.arange(0, length, _WORD), length - _WORD)
        places = places[windows(mask, "<u8")[places] != 0]
        masks = windows(mask, "<u8")[places]
        return cls(length, places, masks, windows(payload, "<u8")[places] & masks, located)

    def fits(self, payloads: Spans) -> bool:
        everywhere, starts = windows(payloads.data, "<u8"), payloads.starts
        step = common(np.diff(starts))
        if step and step > 0 and len(starts) > 100 * len(self.places):
            # Evenly spaced words are a view, and several times faster than a gather.
            return all(
                (everywhere[starts[0] + place :: step][: len(starts)] & mask == word).all()
                for place, mask, word in zip(self.places, self.masks, self.words)
            )
        words = everywhere[starts[:, None] + self.places]
        return bool((words & self.masks == self.words).all())


class Templates:
    """Wraps ``locate``, and remembers the last template."""

    def __init__(self, locate: Locate) -> None:
        self._locate = locate
        self._last: _Template | None = None

    def __call__(self, payloads: Spans) -> Located:
        length = common(payloads.lengths)
        if not length or length < _WORD or len(payloads) < _FEWEST_RECORDS:
            return self._locate(payloads)
        template = self._last
        if not (template and template.length == length and template.fits(payloads)):
            try:
                template = self._last = _Template.of(payloads[:1].to_list()[0], self._locate)
            except BadRecords:
                return self._locate(payloads)
            if not template.fits(payloads):
                return self._locate(payloads)
        return {key: partial(runs.repeated, payloads) for key, runs in template.runs.items()}

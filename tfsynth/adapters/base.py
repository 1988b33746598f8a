"""What every kind of input provides."""

import itertools
from collections.abc import Iterable, Iterator
from typing import Any

from tfsynth.adapters.batching import BatchRule
from tfsynth.adapters.blocks import Blocks
from tfsynth.adapters.declared import Declare
from tfsynth.adapters.structure import batch_length, first_rows, map_leaves, named_leaves, nested
from tfsynth.columns.casting import as_array

_ELEMENTS_THAT_TELL = 7


class Adapter:
    """One input, as batches for a model or as blocks for a sink.

    A batch is a leaf, or tuples and dicts of leaves, whose first axes count the same records. A
    leaf is a NumPy array, a ``tf.RaggedTensor`` or a ``tf.SparseTensor``. A batch does not change
    after it has been given out, so it may be kept.
    """

    num_batches: int | None = None  # in a pass, once that is known
    endless = False
    folder = ""  # where the relative paths in its fields start
    once = False  # whether the first pass uses the input up

    def __init__(self, data: Any, name: str, batched: bool | None = True) -> None:
        self.data, self.name, self.batched = data, name, batched
        self._passes: Iterator[Any] | None = None

    def elements(self) -> Iterable[Any]:
        """One pass over the input's own batches."""
        raise NotImplementedError

    def end_pass(self) -> None:
        """Called when ``batches`` has given out a whole pass."""

    def blocks(self, declare: Declare | None = None) -> Blocks:
        """The records of one pass as columns, for a sink.

        The sink applies ``schema=`` to them. An adapter that would have to guess, or that can skip
        fields, may ask ``declare`` and apply the answer itself.
        """
        raise NotImplementedError

    def batches(self) -> Iterator[Any]:
        """Every batch of a new pass, which is an epoch as in ``model.fit``."""
        count = 0
        for element in self.elements():
            count += 1
            yield self._batch(element)
        if not count:
            fix = "It is an iterator, and is used up." if self.once else "It is empty."
            raise ValueError(f"{self.name} gave no batches. {fix}")
        self.num_batches = count
        self.end_pass()

    def take(self, steps: int) -> Iterator[Any]:
        """The next ``steps`` batches, from as many passes as they need."""
        if self._passes is None:
            self._passes = (batch for _ in itertools.count() for batch in self.batches())
        return itertools.islice(self._passes, steps)

    def head(self, records: int) -> Iterator[Any]:
        """Batches that hold the first records, made as they are asked for. No epoch ends."""
        batches = map(self._batch, self.elements())
        ahead = list(itertools.islice(batches, 1))
        if self.batched is None:  # Only the lengths of several elements can tell.
            ahead += itertools.islice(batches, _ELEMENTS_THAT_TELL)
        for batch in itertools.chain(ahead, batches):
            yield first_rows(batch, records)
            records -= batch_length(batch)
            if records <= 0:
                return

    def _checked(self, elements: Iterable[Any], rule: BatchRule) -> Iterator[Any]:
        """The same elements. Unless ``batched`` is given, the rule must take them for batches."""
        for element in elements:
            if self.batched is None:
                rule.see(named_leaves(element)[1])
                self.batched = rule.settled or None
            yield element

    def _batch(self, element: Any) -> Any:
        batch = map_leaves(as_array, nested(element))
        batch_length(batch)
        return batch

"""How far training has got in a source."""

from dataclasses import dataclass, replace

from tfsynth.sources.batching import Batching


@dataclass(frozen=True, order=True)
class Position:
    """An epoch, and how many of its records are done, counted over all workers.

    The methods take a consumer's ``Batching``, whose own ``skip`` they ignore, and whether the
    source is ``fresh``. One that is not has the same epoch again and again.
    """

    epoch: int = 0
    skip: int = 0

    def rest(self, batching: Batching, fresh: bool) -> tuple["Position", Batching]:
        """Where the consumer's next batch lies, and its batches from there to the epoch's end."""
        rest = replace(batching, skip=self.skip)
        if rest.count > 0:
            return self, rest
        return Position(self.epoch + fresh), replace(batching, skip=0)

    def after(self, batches: int, batching: Batching, fresh: bool) -> "Position":
        """The position once every consumer has taken this many more batches, in any epochs."""
        here, rest = self.rest(batching, fresh)
        if batches >= rest.count:
            epochs, batches = divmod(batches - rest.count, replace(batching, skip=0).count)
            here = Position(here.epoch + (epochs + 1) * fresh)
        return Position(here.epoch, here.skip + batches * batching.batch_size * batching.shards)

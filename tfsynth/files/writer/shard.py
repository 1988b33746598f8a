"""The writing of one shard, in any thread or on any machine."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from tfsynth import storage
from tfsynth.adapters.feeds import Feed
from tfsynth.files.filenames import Target
from tfsynth.files.manifest import ShardInfo
from tfsynth.files.writer.commit import taken_over
from tfsynth.files.writer.output import Output, measure_file
from tfsynth.files.writer.staging import Staging
from tfsynth.formats.base import Destination, Format
from tfsynth.formats.columns import Block, block_length
from tfsynth.formats.fields import Fields

Advance = Callable[[int], object]  # told of each block's records; may raise to stop the write


@dataclass(frozen=True)
class Encoder:
    """How a feed's blocks become a file."""

    format: Format
    fields: Fields
    renames: dict[str, str]

    def renamed(self, block: Block) -> Block:
        return {self.renames[name]: column for name, column in block.items()}

    def write(self, blocks: Iterator[Block], destination: Destination, advance: Advance) -> None:
        def counted() -> Iterator[Block]:
            for block in blocks:
                yield self.renamed(block)
                advance(block_length(block))

        self.format.write(self.fields, counted(), destination)


@dataclass(frozen=True)
class Job:
    """All that the writer of a shard must know beside the data. It can be pickled."""

    target: Target
    id: str
    encoder: Encoder
    names: Sequence[str]
    records: int  # to be shared out; the last shard takes what there is beyond them
    waits: bool  # whether finished shards must wait for the commit, because an old set is there
    resume: bool  # whether finished shards are kept; the source's code may have changed since

    def span(self, number: int) -> tuple[int, int | None]:
        start, stop = (self.records * edge // len(self.names) for edge in (number, number + 1))
        return start, stop if number + 1 < len(self.names) else None

    def write(self, feed: Feed, number: int, advance: Advance = int) -> ShardInfo:
        """Write a shard. Any attempt gives the same bytes."""
        staging, attempts = (
            Staging(self.target, self.id),
            storage.ATTEMPTS if feed.repeatable else 1,
        )
        if self.resume and (finished := staging.receipt(number)):
            advance(finished.records)
            return finished
        with contextlib.ExitStack() as stack:
            data, index = (stack.enter_context(staging.scratch()) for _ in range(2))
            self._check_claim()
            listing = storage.retried(
                lambda: self._encode(feed, number, data, index, advance), attempts
            )
            self._check_claim()
            for scratch, file in zip((data, index), reversed(listing.files)):
                place = staging.waiting(file.name) if self.waits else self.target.beside(file.name)
                publish = functools.partial(staging.publish, scratch, place)
                storage.retried(publish, attempts if storage.is_local(place) else 1)
        if feed.source is not None:
            staging.save_receipt(number, listing)
        return listing

    def _check_claim(self) -> None:
        # The id leads the marker, which also lists every shard and so can be large.
        try:
            with storage.open_read(self.target.beside(self.target.marker_name)) as marker:
                ours = self.id.encode() in marker.read(64)
        except FileNotFoundError:
            ours = False
        if not ours:
            raise taken_over(self.target)

    def _encode(
        self, feed: Feed, number: int, data: str, index: str, advance: Advance
    ) -> ShardInfo:
        format, name, records = self.encoder.format, self.names[number], 0

        def count(more: int) -> None:
            nonlocal records
            records += more
            advance(more)

        try:
            storage.remove(index)
            with contextlib.closing(Output(data)) as output:
                destination = Destination(
                    output, index if format.indexed else None, self.names, number
                )
                self.encoder.write(feed.blocks(*self.span(number)), destination, count)
                listing = ShardInfo(name, *output.finish(), records)
        except OSError as error:
            advance(-records)
            if error.errno and error.filename in (None, data, index):
                error.filename = self.target.beside(name)
            raise
        if format.indexed:
            return dataclasses.replace(
                listing, index=ShardInfo(format.index_name(name), *measure_file(index))
            )
        return listing

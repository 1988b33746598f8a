"""Any records of a set of files, by their numbers."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from tfsynth.columns.block import Block, bounds, join_blocks, take_block
from tfsynth.errors import CorruptRecordError
from tfsynth.files.reader import scan
from tfsynth.files.reader.file_reader import FileReader
from tfsynth.formats.records import File, NotSeekableError, RawRecords

Decode = Callable[[Iterable[RawRecords]], Iterator[Block]]


class IndexedFiles:
    """Any records of a set by their numbers. Neighbouring files of one kind share an index."""

    def __init__(self, files: FileReader, whole: bool) -> None:
        """``whole`` is whether all the records will be read, and not only a worker's share."""
        shards = files.shards
        self.stamps = [shard.stamp() for shard in shards]
        formats = [scan.opened_format(shard, files.dialect) for shard in shards]
        self._indexes, self._formats, sizes = [], [], []
        for _, group in itertools.groupby(zip(formats, shards), lambda e: (e[0], e[0].codec)):
            (format, *_), own = zip(*group)
            listed = [File(s.location, s.size(), s.records, files.damage(s.path)) for s in own]
            try:
                self._indexes.append(format.open_index(listed, whole))
            except NotSeekableError:
                raise NotSeekableError(
                    f"{own[0].path} can only be read from start to end, since it is compressed or "
                    "its format has no random access there. Use read(), or make a plain copy "
                    f"first: tfsynth convert {own[0].path} plain.tfrecord"
                ) from None
            self._formats.append(format)
            sizes += [file.size for file in listed]
        found = [count for index in self._indexes for count in index.counts]
        for shard, count in zip(shards, found):
            if shard.records not in (None, count):
                files.explain(shard)
        #: The numbers of the records that each file gives; a slice of a TFDS split leaves some out.
        self.ranges = [shard.rows or range(count) for shard, count in zip(shards, found)]
        self.record_bytes = sum(sizes) / max(sum(found), 1)
        self._firsts = bounds(np.array(list(map(len, self.ranges))))
        self._first_files = bounds(np.array([len(index.counts) for index in self._indexes]))
        in_index = np.concatenate([bounds(np.array(each.counts))[:-1] for each in self._indexes])
        self._shifts = in_index + [each.start for each in self.ranges] - self._firsts[:-1]

    def __len__(self) -> int:
        return int(self._firsts[-1])

    def take(self, rows: np.ndarray, reader: FileReader, decode: Decode) -> Block:
        """These records, decoded. ``reader`` is of the same files, and knows their payload."""
        runs, places = self.runs(rows, reader)
        block = join_blocks(list(decode(runs)))
        return block if places is None else take_block(block, places)

    def runs(self, rows: np.ndarray, reader: FileReader) -> tuple[list[RawRecords], Any]:
        """These records in runs and, if there are several, the place of each row among them."""
        files = self._firsts.searchsorted(rows, "right") - 1
        groups = self._first_files.searchsorted(files, "right") - 1
        rows, runs = rows + self._shifts[files], []
        try:
            for group in np.flatnonzero(np.bincount(groups)):
                run = self._indexes[group].take(rows[groups == group])
                codec = reader.codec_of(self._formats[group])
                runs.append(replace(run, files=run.files + self._first_files[group], codec=codec))
        finally:
            for file in np.flatnonzero(np.bincount(files)).tolist():
                if reader.shards[file].stamp() != self.stamps[file]:
                    problem = "has been changed or removed since it was opened. Open it again."
                    raise CorruptRecordError(problem, reader.paths[file])
        return runs, groups.argsort(kind="stable").argsort() if runs[1:] else None

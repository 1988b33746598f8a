"""The public functions that give the records of files."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from tfsynth import arguments
from tfsynth.files.fileset import FileSet
from tfsynth.files.reader.file_reader import FileReader
from tfsynth.files.reader.shuffle import Passes
from tfsynth.formats.columns import block_length, cut_block, join_blocks
from tfsynth.formats.fields import restore
from tfsynth.formats.layout import Layout

if TYPE_CHECKING:
    import tensorflow as tf


def read(
    path: Any,
    *,
    batch_size: int = 32,
    label: str | None = None,
    schema: Any = None,
    shuffle: bool = False,
    seed: int = 0,
    shard: tuple[int, int] | None = None,
    dialect: str | None = None,
    on_error: str = "raise",
) -> "tf.data.Dataset":
    """A Dataset of the batches in TFRecord, RecordIO or MindRecord files.

    ``path`` is what the sink was given, or a file, a list, a folder or a glob. With a manifest the
    batches have the structure, types and shapes that were written. Otherwise they are dicts, by
    ``schema`` or by an inferred one. ``label`` makes ``(features, label)``. ``shuffle`` gives each
    pass a new order. ``shard=(index, count)`` keeps batches ``index``, ``index + count`` and so on.
    ``on_error="skip"`` passes over damaged records, and warns of them.

    >>> import tfsynth
    >>> _ = tfsynth.write(tfsynth.Gaussian(4, size=100), "train.tfrecord")
    >>> x, y = next(iter(tfsynth.read("train.tfrecord", batch_size=10)))
    >>> x.shape, y.dtype
    (TensorShape([10, 4]), tf.int64)
    """
    batch_size, shard = arguments.positive(batch_size=batch_size), arguments.shard_pair(shard)
    shuffle, seed = arguments.flag(shuffle=shuffle), arguments.integer(0, 2**64 - 1, seed=seed)
    files = FileReader(path, dialect, on_error)
    files.check_sizes()
    if schema is not None:
        files = files.with_schema(schema)
    files = files.surveyed()
    layout = files.layout
    if (
        layout.record_bytes * min(batch_size, files.records or batch_size)
        > arguments.MAX_BATCH_BYTES
    ):
        most = arguments.MAX_BATCH_BYTES // layout.record_bytes
        raise ValueError(f"A batch may take 8 GiB, so batch_size must be at most {most:,} here.")
    if label is not None:
        layout = _labelled(layout, label)
    import tensorflow as tf

    from tfsynth.files.reader.dataset import dataset_of

    dataset = dataset_of(
        layout, Passes(files, batch_size, shard, seed if shuffle else None), batch_size
    )
    if files.records is not None and not files.skip:
        index, count = shard or (0, 1)
        batches = len(range(index, -(-files.records // batch_size), count))
        dataset = dataset.apply(tf.data.experimental.assert_cardinality(batches))
    dataset.schema = layout.schema  # Sinks keep feature lists and the names of labels by it.
    return dataset


def _labelled(layout: Layout, label: str) -> Layout:
    if label not in layout.fields:
        raise ValueError(
            f"label={label!r} is no field.{arguments.suggestion(label, layout.fields)}"
        )
    if len(layout.fields) == 1:
        raise ValueError(f"label={label!r} is the only field, which leaves no features.")
    if isinstance(layout.structure, tuple) and layout.structure[1:] == (label,):
        return layout
    return Layout(({name: name for name in layout.fields if name != label}, label), layout.fields)


def payloads(path: Any, *, dialect: str | None = None, on_error: str = "raise") -> Iterator[bytes]:
    """The bytes of each record in TFRecord or RecordIO files, or in a pipe or file object.

    >>> import tfsynth
    >>> _ = tfsynth.write([b"ab", b""], "raw.rec")
    >>> list(tfsynth.payloads("raw.rec"))
    [b'ab', b'']
    """
    files = FileReader(path, dialect, on_error, once=True)

    def each() -> Iterator[bytes]:
        for format, records, _ in files.runs():
            if not format.streams:
                raise ValueError(
                    f"{files.paths[0]} is MindRecord, whose rows have no payload; use read()."
                )
            yield from records.parts[0].to_list()

    return each()


def first_block(path: Any, records: int, dialect: str | None = None) -> tuple[FileReader, Any]:
    """The files, and up to ``records`` of their first records as one block."""
    files = FileReader(path, dialect).surveyed(records=records)
    blocks, count = [restore(files.layout.fields, {}, 0)], 0
    for block in files.blocks():
        blocks.append(cut_block(block, 0, records - count))
        count += block_length(blocks[-1])
        if count >= records:
            break
    return files, join_blocks(blocks)


def preview(path: Any, *, records: int = 1000, dialect: str | None = None) -> tuple[FileSet, Any]:
    """The files, and their first records as one batch. With no manifest, only those count."""
    from tfsynth.files.reader.dataset import as_batch

    files, block = first_block(path, arguments.positive(records=records), dialect)
    return files.described(files.records or block_length(block)), as_batch(files.layout, block)

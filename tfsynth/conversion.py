"""Copies records from one format to another."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from tfsynth.adapters.feeds import StreamFeed
from tfsynth.files.fileset import FileSet, describe_conflicts
from tfsynth.files.reader.file_reader import FileReader
from tfsynth.files.writer.sinks import format_for, write
from tfsynth.formats.columns import Block, Column, objects
from tfsynth.formats.layout import RAW_LAYOUT, Layout
from tfsynth.formats.payloads import images
from tfsynth.formats.registry import FORMATS


def convert(
    source: Any,
    path: Any,
    *,
    format: str | None = None,
    source_dialect: str | None = None,
    on_error: str = "raise",
    **options: Any,
) -> FileSet:
    """Write the records of the files at ``source`` to ``path``, as ``write`` would.

    Between TFRecord and RecordIO each payload is copied byte for byte, unless ``payload``,
    ``names`` or ``encoding`` asks for a change. Images are never encoded a second time.

    >>> import tfsynth
    >>> _ = tfsynth.write(tfsynth.Gaussian(4, size=10), "train.tfrecord")
    >>> tfsynth.convert("train.tfrecord", "train.mindrecord").records
    10
    """
    format = format_for(path, format)
    files = FileReader(source, source_dialect, on_error, dialect_option="source_dialect")
    files.check_sizes()
    files = files.surveyed(whole=True, omit_conflicts=True)
    layout = files.layout
    payload = getattr(files.format, "payload", None)
    unchanged = options.get("names") is None and options.get("encoding") is None
    if (
        unchanged
        and payload in getattr(FORMATS[format], "payloads", ())
        and options.get("payload") in (None, payload)
    ):
        feed = StreamFeed(RAW_LAYOUT, _payloads(files))
        feed.payload, feed.contents = payload, None if files.conflicts else layout
    elif files.conflicts:
        raise ValueError(
            f"{files.paths[0]}: {describe_conflicts(files.conflicts)} Pass a schema of the other "
            "fields, or convert to TFRecord or RecordIO, which copies the records as they are."
        )
    else:
        undecoded = {name: _undecoded(field) for name, field in layout.fields.items()}
        files = files.with_layout(Layout(layout.structure, undecoded))
        fields = {
            name: replace(
                field, encoding=field.encoding * (field.encoding == "raw" and payload != "mxnet")
            )
            for name, field in undecoded.items()
        }
        feed = StreamFeed(Layout(layout.structure, fields), files.blocks())
    feed.records = None if files.skip else files.records
    return write(feed, path, format=format, **options)


def _undecoded(field: Any) -> Any:
    """An image as the bytes of its file, since JPEG would lose more if it were encoded again."""
    if field.encoding in images.KINDS:
        return replace(field, type="bytes", shape=(), encoding="bytes")
    return field


def _payloads(files: FileReader) -> Iterator[Block]:
    for records, _ in files.decoded(files.runs(), files.block):
        yield {"payload": Column(objects(records.parts[0].to_list()))}

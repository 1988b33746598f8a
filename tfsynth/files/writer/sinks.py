"""The public functions that write files."""

import dataclasses
import os
from collections.abc import Iterable, Sequence
from typing import Any, BinaryIO

from tfsynth import arguments, storage
from tfsynth.adapters import adapt
from tfsynth.adapters.feeds import Feed
from tfsynth.adapters.iterables import payload_blocks
from tfsynth.adapters.values import are_examples
from tfsynth.files.filenames import Target
from tfsynth.files.fileset import FileSet
from tfsynth.files.writer.naming import Encoding, Names, named
from tfsynth.files.writer.plan import Plan, Settings, write_files, write_stream
from tfsynth.files.writer.shard import Encoder
from tfsynth.formats import registry
from tfsynth.formats.base import Format
from tfsynth.formats.fields import Fields, StoredField
from tfsynth.formats.framed import Framed
from tfsynth.formats.layout import RAW_LAYOUT, Layout
from tfsynth.formats.mindrecord import MindRecord
from tfsynth.formats.recordio import DIALECTS, RecordIO
from tfsynth.formats.tfrecord import TFRecord
from tfsynth.storage.pipes import is_stream

Path = str | os.PathLike[str]


def write_tfrecord(
    data: Any,
    path: Path | BinaryIO,
    *,
    compression: str | None = None,
    index: bool = False,
    payload: str | None = None,
    shards: int = 1,
    shard_size: int | str | None = None,
    names: Names = None,
    encoding: Encoding = None,
    batched: bool | None = None,
    overwrite: bool = False,
    manifest: bool = True,
    resume: bool = False,
    only: Iterable[int] | None = None,
    workers: int | None = None,
    spark: Any = None,
    progress: bool | None = None,
) -> FileSet:
    """Write each row of ``data`` as a ``tf.train.Example`` in TFRecord files.

    ``compression`` is ``"gzip"`` or ``"zlib"``, and a suffix such as ``.gz`` implies it. ``index``
    adds the ``.idx`` files that DALI and ``tfrecord`` use. ``payload="raw"`` stores a single field
    of bytes as it is. ``write`` explains the options that all sinks share.

    >>> import tfsynth
    >>> tfsynth.write_tfrecord(tfsynth.Bits(8, size=100), "data/bits.tfrecord", shards=2).paths
    ['data/bits-00000-of-00002.tfrecord', 'data/bits-00001-of-00002.tfrecord']
    """
    if isinstance(compression, str):
        compression = compression.lower()
    format = TFRecord(
        payload or "example", compression or _implied(path), arguments.flag(index=index)
    )
    return _write(format, locals())


def write_recordio(
    data: Any,
    path: Path | BinaryIO,
    *,
    payload: str | None = None,
    dialect: str = "sagemaker",
    parts: int = 1,
    index: bool = False,
    shards: int = 1,
    shard_size: int | str | None = None,
    names: Names = None,
    encoding: Encoding = None,
    batched: bool | None = None,
    overwrite: bool = False,
    manifest: bool = True,
    resume: bool = False,
    only: Iterable[int] | None = None,
    workers: int | None = None,
    spark: Any = None,
    progress: bool | None = None,
) -> FileSet:
    """Write each row of ``data`` as a record in RecordIO files.

    ``payload`` is ``"example"``, SageMaker's ``"protobuf"``, ``"mxnet"`` (IRHeader) or ``"raw"``.
    It is ``"example"`` unless the data is a ``like`` of files that hold another kind. MXNet
    needs ``dialect="dmlc"``. ``parts`` cuts each record as SageMaker may. ``index`` adds MXNet's
    ``.idx`` files. ``write`` explains the options that all sinks share.

    >>> import tfsynth
    >>> tfsynth.write_recordio(tfsynth.Gaussian(4, size=10), "a.rec", payload="protobuf").records
    10
    """
    arguments.one_of(DIALECTS, dialect=dialect)
    own = arguments.flag(index=index), dialect, arguments.positive(parts=parts)
    return _write(RecordIO(payload or "example", _implied(path), *own), locals())


def write_mindrecord(
    data: Any,
    path: Path,
    *,
    index_fields: Sequence[str] = (),
    version: str = "3.0",
    page_size: int | str | None = None,
    shards: int = 1,
    shard_size: int | str | None = None,
    names: Names = None,
    encoding: Encoding = None,
    batched: bool | None = None,
    overwrite: bool = False,
    manifest: bool = True,
    resume: bool = False,
    only: Iterable[int] | None = None,
    workers: int | None = None,
    spark: Any = None,
    progress: bool | None = None,
) -> FileSet:
    """Write each row of ``data`` to MindRecord files, each with its ``.db`` index.

    ``index_fields`` are scalar fields for MindSpore's ``PKSampler``. ``version`` may be ``"2.0"``.
    ``page_size`` is chosen from the data unless given. ``write`` explains the other options.

    >>> import tfsynth
    >>> tfsynth.write_mindrecord(tfsynth.Bits(8, size=100), "bits.mindrecord", shards=2).paths
    ['bits.mindrecord0', 'bits.mindrecord1']
    """
    if _implied(path):
        raise ValueError(f"MindRecord cannot be compressed, so {path} should not have that suffix.")
    indexed = [index_fields] if isinstance(index_fields, str) else list(index_fields)
    page = None if page_size is None else arguments.byte_count(page_size=page_size)
    return _write(MindRecord(indexed, version, page), locals())


SINKS: dict[str, Any] = {
    "tfrecord": write_tfrecord,
    "recordio": write_recordio,
    "mindrecord": write_mindrecord,
}


def write(
    data: Any, path: Path | BinaryIO, *, format: str | None = None, **options: Any
) -> FileSet:
    """Write ``data`` in ``format``, which by default comes from the suffix of ``path``.

    ``data`` is a Dataset of batches, a Source, a Sequence, a tuple or dict of arrays, or an
    iterable of bytes. ``options`` are those of the format's own function. All of them take:

    - ``shards``, or ``shard_size`` such as ``"256MB"``.
    - ``names``: for a tuple's parts, in place of ``x`` and ``y``; or ``{"old": "new"}``.
    - ``encoding``: ``"raw"``, or ``{name: "raw" | "jpeg" | "png"}``.
    - ``batched=False``: each element of the Dataset is a single record.
    - ``overwrite``: replace an existing set, which survives if the write fails.
    - ``manifest=False``: write no ``_NAME.json``.
    - ``workers``: threads that write shards; ``spark``: a session whose tasks do.
    - ``only``: the numbers of the shards to write now; ``resume``: write the rest and commit.
    - ``progress``: True or False; by default a bar shows in terminals and notebooks.

    >>> import tfsynth
    >>> tfsynth.write(tfsynth.OneHot(4, size=10), "messages.rec").format
    'recordio'
    """
    sink = SINKS[format_for(path, format)]
    arguments.known_keywords(sink.__name__, options, sink.__kwdefaults__)
    return sink(data, path, **options)


def format_for(path: Any, format: str | None) -> str:
    if format is not None:
        return arguments.one_of(SINKS, format=format)
    name = path if isinstance(path, str | os.PathLike) else getattr(path, "name", "")
    if found := registry.by_name(storage.split(str(name))[1]):
        return found.name
    raise ValueError(
        f"The format of {str(name)!r} is not clear from its suffix. End it with .tfrecord, .rec "
        f"or .mindrecord, or pass format={' or '.join(map(repr, SINKS))}."
    )


def _implied(path: Any) -> str | None:
    """The compression that a path's suffix stands for."""
    return None if is_stream(path) else registry.compression_by_name(storage.as_text(path))


def _write(format: Format, given: dict[str, Any]) -> FileSet:
    """``given`` holds a sink's arguments by name."""
    data, path = given["data"], given["path"]
    settings = Settings(
        **{key.name: given[key.name] for key in dataclasses.fields(Settings)}
    ).checked()
    target = None if is_stream(path) else _target(path)
    feed = data if isinstance(data, Feed) else _blocks(format, given)
    if (parallel := settings.parallel_options()) and feed.source is None:
        raise TypeError(
            f"{parallel[0]} needs a Source, whose shards can be made one by one. Use the class "
            "form, such as tfsynth.Gaussian(...) in place of tfsynth.gaussian(...)."
        )
    if isinstance(format, Framed) and feed.payload:
        plan = _plan_payloads(feed, format, given)
    else:
        plan = _plan_fields(feed, format, given)
    if target is None:
        return write_stream(plan, path, settings)
    with storage.naming(str(target)):
        return write_files(plan, target, settings)


def _blocks(format: Format, given: dict[str, Any]) -> Feed:
    batched = given["batched"]
    adapter = adapt(given["data"], batched=batched is None or arguments.flag(batched=batched))
    feed = adapter.blocks()
    as_it_is = format.payloads and not any(given[key] for key in ("names", "encoding", "payload"))
    if as_it_is and _holds_examples(feed):
        strings = (each for block in feed.blocks(0, None) for each in block["x"].values)
        copy = payload_blocks(strings)
        copy.records, copy.endless = feed.records, feed.endless
        return copy
    if batched is None:
        adapter.warn_if_unbatched()
    return feed


def _holds_examples(feed: Feed) -> bool:
    """Whether it is a stream of serialized Examples, as a ``TFRecordDataset`` is."""
    if feed.repeatable or feed.layout != Layout("x", {"x": StoredField("string")}):
        return False
    return any(
        are_examples(block["x"].values[:8].tolist()) for block in feed.glance(True).blocks[:1]
    )


def _plan_fields(feed: Feed, format: Format, given: dict[str, Any]) -> Plan:
    hint, usual = (getattr(given["data"], name, None) for name in ("schema", "payload"))
    layout, renames = named(feed.layout, hint, given["names"], given["encoding"])
    if isinstance(format, Framed) and not given["payload"] and usual in format.payloads:
        format = dataclasses.replace(format, payload=str(usual))
    if (size := layout.record_bytes) > arguments.MAX_RECORD_BYTES:
        raise ValueError(f"A record would take {size:,} bytes, and the limit is 1 GiB. Split it.")
    unplanned = Plan(feed, Encoder(format, {}, renames), format, layout)
    fields = format.plan(layout.fields, layout.structure, unplanned.glance)
    _check_keys(fields)
    return Plan(feed, Encoder(format, fields, renames), format, Layout(layout.structure, fields))


def _plan_payloads(feed: Feed, format: Framed, given: dict[str, Any]) -> Plan:
    if given["names"] is not None or given["encoding"] is not None:
        raise ValueError("Bytes are written as they are, so names and encoding do not apply.")
    raw = dataclasses.replace(format, payload="raw")
    encoder = Encoder(raw, RAW_LAYOUT.fields, {"payload": "payload"})
    described = dataclasses.replace(format, payload=given["payload"] or str(feed.payload))
    if given["payload"] == "raw":
        feed.contents = RAW_LAYOUT
    return Plan(feed, encoder, described, feed.contents or RAW_LAYOUT)


def _check_keys(fields: Fields) -> None:
    keys = [key for field in fields.values() for key in (field.key, *field.length_keys)]
    if len(set(keys)) < len(keys):
        twice = next(key for key in keys if keys.count(key) > 1)
        raise ValueError(f"Two fields would be stored as {twice!r}; rename one with names=.")


def _target(path: Any) -> Target:
    text = storage.as_text(path)
    target = Target.of(text)
    if target.name in ("", ".", "..") or (storage.is_local(text) and storage.is_folder(text)):
        raise IsADirectoryError(f"{text} is a folder; name a file in it, such as train.tfrecord.")
    if (
        not storage.is_local(text)
        and target.folder.endswith("://")
        and not text.startswith(("ram:", "memory:"))
    ):
        raise ValueError(f"{text} names only a bucket; add a file's name, such as /train.tfrecord.")
    return target

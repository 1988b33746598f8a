"""The public functions that write files."""

import dataclasses
import inspect
import os
from collections.abc import Callable, Sequence
from typing import Any, BinaryIO, TypeVar

from tfsynth import arguments, storage
from tfsynth.files.filenames import Target
from tfsynth.files.fileset import FileSet
from tfsynth.files.writer.identity import continued
from tfsynth.files.writer.naming import FieldOptions
from tfsynth.files.writer.plan import Plan, plan_for
from tfsynth.files.writer.writer import Settings, write_files, write_stream
from tfsynth.formats import registry
from tfsynth.formats.base import Format
from tfsynth.formats.mindrecord import MindRecord
from tfsynth.formats.recordio import DIALECTS, RecordIO
from tfsynth.formats.tfrecord import TFRecord
from tfsynth.storage.pipes import is_stream

Path = str | os.PathLike[str]
Sink = TypeVar("Sink", bound=Callable[..., FileSet])

_SHARED = dataclasses.fields(FieldOptions) + dataclasses.fields(Settings)
_DATA_HELP = """\
        data: A Source, a Dataset, a Keras Sequence, a table, a tuple or dict of arrays, or an
            iterable of batches, of records or of bytes. Each row becomes a record.
"""
_SHARED_HELP = """\
        schema: Picks the fields, and gives each its type and shape: a `Schema`, or what that
            takes. A value that does not fit is an error that names the record and the field.
        names: Names for a tuple's parts, in place of "x" and "y"; or `{"old": "new"}`.
        encoding: How to store all fields or, in a dict, some: "raw" for their bytes, "jpeg" or
            "png" for an image file, or "float32".
        floats: "float32" rounds float64 fields to float32, which most parsers expect. By default
            they stay exact, as raw bytes in an Example; "exact" does that without a warning.
        batched: False if each element of a Dataset or an iterable is one record. By default, and
            with True, each is a batch.
        shards: The number of files.
        shard_size: The size of a file, such as "256MB", in place of `shards`.
        shard_name: A template for the files' names, with the fields `name`, `stem`, `suffix`,
            `index` and `count`, such as "{stem}{suffix}-{index:05d}-of-{count:05d}".
        overwrite: Whether to replace an existing set. The old set survives if the write fails.
        manifest: Whether to write `_NAME.json`, which lists the shards and the fields.
        resume: Whether to keep the finished shards of an earlier call, write the rest, and
            commit the set. Only for a Source.
        only: The numbers of the shards to write now, without a commit. Only for a Source.
        workers: The number of threads that write shards. By default one for each core, up to 8.
        spark: A SparkSession whose tasks write the shards. Only for a Source.
        progress: Whether to show a progress bar. By default it shows for slow work in a terminal
            or a notebook.

    Returns:
        A `FileSet` with the paths, the number of records and the schema.

    Raises:
        FileExistsError: The set exists, and `overwrite` is False.
        ValueError: A value cannot be stored exactly. No file is left behind.
"""


def _sink(function: Sink) -> Sink:
    """Shows the options that all sinks share in the function's signature and docstring."""
    signature = inspect.signature(function)
    *own, _ = signature.parameters.values()
    keyword = inspect.Parameter.KEYWORD_ONLY
    shared = [
        inspect.Parameter(f.name, keyword, default=f.default, annotation=f.type) for f in _SHARED
    ]
    function.__signature__ = signature.replace(parameters=own + shared)  # type: ignore[attr-defined]
    return _documented(function)


def _documented(function: Sink) -> Sink:
    text = "\n    ".join(inspect.cleandoc(function.__doc__ or "").split("\n"))
    text = text.replace("        data: As for `write`.\n", _DATA_HELP)
    function.__doc__ = text.replace("        **options: Those of every sink.\n", _SHARED_HELP)
    return function


@_sink
def write_tfrecord(
    data: Any,
    path: Path | BinaryIO,
    *,
    compression: str | None = None,
    index: bool = False,
    payload: str | None = None,
    **options: Any,
) -> FileSet:
    """Write each row of `data` as a `tf.train.Example` in TFRecord files.

    Args:
        data: As for `write`.
        path: A file name or URL, a binary file object, or "-" for standard output.
        compression: "gzip" or "zlib". A suffix such as `.gz` implies it.
        index: Whether to add the `.idx` files that DALI and the `tfrecord` package use.
        payload: "example", or "raw" to store a single field of bytes as it is.
        **options: Those of every sink.

    Example:
        >>> import tfsynth
        >>> tfsynth.write_tfrecord(tfsynth.Bits(8, size=100), "data/bits.tfrecord", shards=2).paths
        ['data/bits-00000-of-00002.tfrecord', 'data/bits-00001-of-00002.tfrecord']
    """
    if isinstance(compression, str):
        compression = compression.lower()
    index = arguments.flag(index=index)
    format = TFRecord(payload or "example", compression or _implied(path), index)
    return _write(data, path, format, payload, options)


@_sink
def write_recordio(
    data: Any,
    path: Path | BinaryIO,
    *,
    payload: str | None = None,
    dialect: str = "sagemaker",
    parts: int = 1,
    index: bool = False,
    **options: Any,
) -> FileSet:
    """Write each row of `data` as a record in RecordIO files.

    Args:
        data: As for `write`.
        path: A file name or URL, a binary file object, or "-" for standard output.
        payload: "example", SageMaker's "protobuf", MXNet's "mxnet" or "raw". The default is
            "example", unless the data is a `like` of files that hold another kind.
        dialect: "sagemaker", or "dmlc" for MXNet.
        parts: Cuts each record into this many parts, as SageMaker may.
        index: Whether to add MXNet's `.idx` files.
        **options: Those of every sink.

    Example:
        >>> import tfsynth
        >>> source = tfsynth.Gaussian(4, size=10)
        >>> tfsynth.write_recordio(source, "a.rec", payload="protobuf", encoding="float32").records
        10
    """
    arguments.one_of(DIALECTS, dialect=dialect)
    index, parts = arguments.flag(index=index), arguments.positive(parts=parts)
    format = RecordIO(payload or "example", _implied(path), index, dialect, parts)
    return _write(data, path, format, payload, options)


@_sink
def write_mindrecord(
    data: Any,
    path: Path,
    *,
    index_fields: Sequence[str] = (),
    version: str = "3.0",
    page_size: int | str | None = None,
    **options: Any,
) -> FileSet:
    """Write each row of `data` to MindRecord files, each with its `.db` index.

    Args:
        data: As for `write`.
        path: A file name or URL.
        index_fields: Fields of one value to put in the index, for MindSpore's `PKSampler`.
        version: The version of the format, "3.0" or "2.0".
        page_size: The size of a page, such as "32MB". By default it is chosen from the data.
        **options: Those of every sink.

    Example:
        >>> import tfsynth
        >>> tfsynth.write_mindrecord(tfsynth.Bits(8, size=100), "bits.mindrecord", shards=2).paths
        ['bits.mindrecord0', 'bits.mindrecord1']
    """
    if _implied(path):
        raise ValueError(
            f"MindRecord cannot be compressed, so {storage.as_text(path)} should not have that "
            "suffix."
        )
    indexed = [index_fields] if isinstance(index_fields, str) else list(index_fields)
    page = None if page_size is None else arguments.byte_count(page_size=page_size)
    return _write(data, path, MindRecord(indexed, version, page), None, options)


SINKS: dict[str, Any] = {
    "tfrecord": write_tfrecord,
    "recordio": write_recordio,
    "mindrecord": write_mindrecord,
}


@_documented
def write(
    data: Any, path: Path | BinaryIO, *, format: str | None = None, **options: Any
) -> FileSet:
    """Write `data` to record files, in the format that the suffix of `path` shows.

    Args:
        data: As for `write`.
        path: A file name or URL, a binary file object, or "-" for standard output.
        format: "tfrecord", "recordio", "mindrecord" or "arrayrecord", unless the suffix shows it.
        **options: The options below, and those of `write_tfrecord`, `write_recordio` or
            `write_mindrecord`, such as `compression`.
        **options: Those of every sink.

    Example:
        >>> import tfsynth
        >>> tfsynth.write(tfsynth.OneHot(4, size=10), "messages.rec").format
        'recordio'
    """
    format = format_for(path, format)
    if format in SINKS:
        return SINKS[format](data, path, **options)
    # A format without a function of its own takes its fields as options.
    kind = registry.FORMATS[format]
    own = {key: options.pop(key) for key in kind().options() if key in options}
    return _write(data, path, kind(**own), own.get("payload"), options)


def options_of(format: str) -> list[str]:
    """The names of the options that a format's sink takes."""
    if format not in SINKS:
        return [*registry.FORMATS[format]().options(), *(field.name for field in _SHARED)]
    return list(inspect.signature(SINKS[format]).parameters)[2:]


def format_for(path: Any, format: str | None) -> str:
    if format is not None:
        return arguments.one_of(registry.FORMATS, format=format)
    name = path if isinstance(path, str | os.PathLike) else getattr(path, "name", "")
    name = storage.protected(str(name))
    if found := registry.by_name(storage.split(name)[1]):
        return found.name
    raise ValueError(
        f"The format of {name!r} is not clear from its suffix. End it with .tfrecord, .rec, "
        f".mindrecord or .array_record, or pass format={' or '.join(map(repr, registry.FORMATS))}."
    )


def _implied(path: Any) -> str | None:
    """The compression that a path's suffix stands for."""
    return None if is_stream(path) else registry.compression_by_name(storage.as_text(path))


def _write(
    data: Any, path: Any, format: Format, payload: str | None, options: dict[str, Any]
) -> FileSet:
    return prepare(data, path, format, payload, options)[1]()


def prepare(
    data: Any, path: Any, format: Format, payload: str | None, options: dict[str, Any]
) -> tuple[Plan, Callable[[], FileSet]]:
    """The checked plan of a write, and the function that runs it.

    ``payload`` is the one that the user asked for, if any.
    """
    arguments.known_keywords(f"write_{format.name}", options, options_of(format.name))
    what = {f.name: options.pop(f.name, f.default) for f in dataclasses.fields(FieldOptions)}
    field_options, settings = FieldOptions(**what).checked(), Settings(**options).checked()
    target = None if is_stream(path) else _target(path)
    earlier = None
    if target and (settings.resume or settings.only is not None) and hasattr(data, "get_config"):
        data, earlier = continued(data, target)
    plan = plan_for(data, format, payload, field_options)
    if (parallel := settings.parallel_options()) and plan.blocks.source is None:
        raise TypeError(
            f"{parallel[0]} needs a Source, whose shards can be made one by one. Use the class "
            "form, such as tfsynth.Gaussian(...) in place of tfsynth.gaussian(...)."
        )

    def run() -> FileSet:
        if target is None:
            return write_stream(plan, path, settings)
        with storage.naming(str(target)):
            return write_files(plan, target, settings, earlier)

    return plan, run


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

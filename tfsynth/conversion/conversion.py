"""``convert`` and ``to_table``."""

import dataclasses
import io
import os
from typing import TYPE_CHECKING, Any

from tfsynth import arguments, storage
from tfsynth.adapters.blocks import StreamBlocks
from tfsynth.adapters.shuffle import random_order, shuffled_blocks
from tfsynth.conversion import records, targets
from tfsynth.conversion.image_folder import ImageFolder, is_image_folder
from tfsynth.extras import require
from tfsynth.files.filenames import Target
from tfsynth.files.fileset import FileSet
from tfsynth.files.reader.discovery import Finder
from tfsynth.files.reader.file_reader import FileReader
from tfsynth.files.writer.naming import FieldOptions
from tfsynth.files.writer.sinks import write
from tfsynth.formats import foreign, registry
from tfsynth.storage.pipes import is_stream
from tfsynth.storage.spool import folder_near
from tfsynth.tables import is_table
from tfsynth.tables.paths import table_paths

if TYPE_CHECKING:
    import pyarrow as pa


def convert(
    source: Any,
    path: Any,
    *,
    format: str | None = None,
    source_dialect: str | None = None,
    on_error: str = "raise",
    split: str | None = None,
    shuffle: bool = False,
    seed: int = 0,
    **options: Any,
) -> FileSet:
    """Write record files, a table or a folder of images to record files, or to a table's file.

    Between TFRecord and RecordIO each payload is copied byte for byte, unless an option asks for
    a change. Images are never encoded a second time.

    Args:
        source: Record files as ``read`` takes them, a table as ``sample`` takes it, or a folder
            of images, with a subfolder for each class if they have classes.
        path: Where to write, as for ``write``.
        format: A format of ``write``, or "parquet", "csv", "jsonl" or "arrow". By default the
            suffix of ``path`` says.
        source_dialect: "sagemaker" or "dmlc", for RecordIO files whose bytes do not tell.
        on_error: "raise", or "skip" to leave out damaged records and images with a warning.
        split: The split to convert, of a TFDS dataset or of images in folders such as ``train``.
        shuffle: Whether to write the records in a random order.
        seed: Picks that order.
        **options: The options of ``write``, such as ``shards``, ``names`` and ``schema``. A table
            takes ``schema``, ``names``, ``floats``, ``overwrite`` and ``progress``. CSV also takes
            ``formulas``, for text that a spreadsheet would run: "raise", "escape" or "keep".

    Returns:
        The ``FileSet`` that was written.

    Raises:
        CorruptRecordError: If a record file is damaged.
        ValueError: If an image is damaged, or the target format cannot hold a field.

    >>> import tfsynth
    >>> _ = tfsynth.write(tfsynth.Gaussian(4, size=10), "train.tfrecord")
    >>> tfsynth.convert("train.tfrecord", "train.mindrecord", shuffle=True).records
    10
    >>> tfsynth.convert("train.tfrecord", "train.parquet").format
    'parquet'
    """
    format = targets.format_for(path, format)
    arguments.known_keywords("convert", options, targets.options_of(format))
    shuffle, seed = arguments.flag(shuffle=shuffle), arguments.integer(0, 2**64 - 1, seed=seed)
    given = _Input(source, source_dialect, on_error, split, seed if shuffle else None)
    if options.get("overwrite"):
        _refuse_earlier_output(source, path)
    if format not in targets.TABLE_FORMATS:
        data, options = given.opened(format, options, folder_near(path))
        return write(data, path, format=format, **options)
    require("pyarrow", "tables", "Writing a table")
    from tfsynth.conversion.table_files import TableFile
    from tfsynth.conversion.tables import save_table

    file = TableFile.at(path, format, options.get("formulas", "raise"))
    overwrite = arguments.flag(overwrite=options.get("overwrite", False))
    if not overwrite and not is_stream(path) and storage.exists(path):
        shown = storage.as_text(path)
        raise FileExistsError(f"{shown} exists. Pass overwrite=True to replace it.")

    def opened() -> tuple[Any, FieldOptions]:
        data, left = given.opened(None, options, folder_near(path))
        return data, _field_options(left)

    return save_table(opened, path, file, options.get("progress"))


def to_table(
    data: Any,
    *,
    schema: Any = None,
    names: Any = None,
    batched: bool | None = None,
    split: str | None = None,
    source_dialect: str | None = None,
    on_error: str = "raise",
) -> "pa.Table":
    """Read all the records into an Arrow table, with a column for each field.

    This undoes ``write`` of a table: nulls, lists, text, dates and zones come back.

    Args:
        data: Whatever ``convert`` reads, such as record files, or whatever a sink takes.
        schema: Picks the fields and gives their types, as for ``write``.
        names: Names for the fields, as for ``write``.
        batched: False if each element of a Dataset or an iterable is one record.
        split: As for ``convert``.
        source_dialect: As for ``convert``.
        on_error: As for ``convert``.

    Returns:
        A ``pyarrow.Table``. Its ``to_pandas`` gives a frame.

    Raises:
        ValueError: If the data is endless.

    >>> import tfsynth
    >>> files = tfsynth.write({"id": [1, None], "tags": [["a"], []]}, "rows.tfrecord")
    >>> tfsynth.to_table(files).to_pydict()
    {'id': [1, None], 'tags': [['a'], []]}
    """
    require("pyarrow", "tables", "Making a table")
    from tfsynth.conversion.tables import as_table

    options = {"schema": schema, "names": names, "batched": batched}
    given = _Input(data, source_dialect, on_error, split, None)
    if _names_files(data) or is_table(data):
        data, options = given.opened(None, options, None)
    else:
        given.refuse_options("data in memory", "split", "source_dialect")
    return as_table(data, _field_options(options))


@dataclasses.dataclass
class _Input:
    """What is to be read. With a ``seed``, its records are shuffled."""

    source: Any
    source_dialect: str | None
    on_error: str
    split: str | None
    seed: int | None
    _files: FileReader | None = None  # which holds a pipe's content, so that it can be read again

    def opened(
        self, format: str | None, options: dict[str, Any], scratch: str | None
    ) -> tuple[Any, dict[str, Any]]:
        """The data for a sink of this format or for a table, and the options left for that."""
        source = self.source
        skip = arguments.one_of(("raise", "skip"), on_error=self.on_error) == "skip"
        if is_image_folder(source):
            self.refuse_options("a folder of images", "source_dialect")
            folder = ImageFolder(source, self.split, skip)
            if self.seed is not None:
                folder.files = [folder.files[i] for i in random_order(len(folder.files), self.seed)]
            blocks = StreamBlocks(folder.layout, folder.blocks())
            blocks.records = None if skip else len(folder.files)
            return blocks, options
        if is_table(source) or _is_text_file(source):
            self.refuse_options("a table", "split", "source_dialect")
            require("pyarrow", "tables", "Converting a table")
            from tfsynth.tables.export import TableAdapter

            return TableAdapter(source, self.seed, scratch, options.get("progress")), options
        if isinstance(source, list) and source and is_table(source[0]):
            raise ValueError(
                'Name the files of a table with one pattern in quotes, as in "data/*.csv".'
            )
        self._files = self._files or FileReader(
            source,
            self.source_dialect,
            self.on_error,
            dialect_option="source_dialect",
            split=self.split,
        )
        blocks, options = records.copied(self._files, format, options)
        return blocks if self.seed is None else shuffled_blocks(blocks, self.seed, scratch), options

    def refuse_options(self, kind: str, *names: str) -> None:
        for name in names:
            if getattr(self, name) is not None:
                raise ValueError(f"{name} does not apply to {kind}. Leave it out.")


def _refuse_earlier_output(source: Any, path: Any) -> None:
    """Refuse a folder or a glob that holds the target beside other inputs, as in a second run."""
    if not isinstance(source, str | os.PathLike) or is_stream(path):
        return
    source, target = storage.as_text(source), Target.of(storage.as_text(path))
    if not (storage.is_pattern(source) or storage.is_folder(source)):
        return
    if not (old := target.shards_among(storage.list_folder(target.folder))):
        return
    try:
        found = table_paths(source) if is_table(source) else Finder().paths(source)
        inputs = set(map(storage.absolute, found))
    except (ValueError, FileNotFoundError):  # It is images or a TFDS dataset, or opening says why.
        return
    outputs = {storage.absolute(target.beside(name)) for name in old}
    if inputs & outputs and inputs - outputs:
        raise ValueError(
            f"{source} also means {target}, whose records would be written again with the others. "
            "Remove it first, or write to another folder."
        )


def _is_text_file(source: Any) -> bool:
    """If such a file is no table either, opening it as one says best what it is."""
    if not isinstance(source, str | os.PathLike) or not os.path.isfile(source):
        return False
    with open(source, "rb") as file:
        head = file.read(registry.HEAD_BYTES)
    return not registry.by_name(os.fspath(source)) and foreign.is_text(head)


def _names_files(data: Any) -> bool:
    places = data if isinstance(data, list | tuple) and data else [data]
    return isinstance(data, io.IOBase) or all(
        isinstance(place, str | os.PathLike | FileSet) for place in places
    )


def _field_options(options: dict[str, Any]) -> FieldOptions:
    return FieldOptions(**{f.name: options.get(f.name) for f in dataclasses.fields(FieldOptions)})

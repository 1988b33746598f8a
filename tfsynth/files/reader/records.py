"""Record files as a source."""

import copy
import functools
import os
from collections.abc import Mapping
from typing import Any, Unpack

from tfsynth import arguments, storage
from tfsynth.files.fileset import FileSet
from tfsynth.files.reader.decoder import Decoder
from tfsynth.files.reader.file_reader import FileReader
from tfsynth.files.reader.indexed import IndexedFiles
from tfsynth.files.reader.layouts import with_padding
from tfsynth.files.reader.store import RecordStore
from tfsynth.formats.layout import sparse_fields
from tfsynth.formats.records import NotSeekableError
from tfsynth.sources.options import DEFAULTS, Options
from tfsynth.storage.pipes import is_stream
from tfsynth.stored.source import StoredSource


class Records(StoredSource):
    """The records of TFRecord, RecordIO, MindRecord or ArrayRecord files, with random access.

    The files need no manifest and no index, but they must not be compressed, and must not change
    while they are in use. `size` defaults to the number of records.

    Args:
        path: What the sink was given, or a file, a list of files, a folder, a glob or a `FileSet`.
            In the folder of a TFDS dataset, the option `split` picks the split.
        label: A field's name, to get `(features, label)` batches.
        schema: The fields to read, with their types and shapes. By default they come from the
            manifest, or are inferred from the first records.
        shuffle: Whether each epoch is a new, exact permutation of all the records.
        holdout: The share of the records that only splits other than `"train"` give.
        task_seed: Picks the records that `holdout` sets aside.
        pooled_holdout: Whether the holdout is dealt over all files as they are listed, as before
            release 2.0, and not within each set.
        pad: A length to which ragged fields are padded, or a dict of lengths for some fields. The
            padding is the value that `schema` declares, or else zero.
        truncate: Whether a row that is longer than `pad` is cut. Otherwise it is an error.
        decode_images: True to decode the fields that hold image files. `(height, width)` also
            resizes them, and `(height, width, channels)` also converts their colours.
        verify: Whether to check RecordIO and MindRecord files against their manifest first, which
            reads them once. The records of the other formats have checksums of their own.
        dialect: `"sagemaker"` or `"dmlc"`, for RecordIO records of several parts.
        **options: The options of every `Source`.

    Attributes:
        paths: The files.
        schema: The fields of a batch. A sparse field is made dense.
        class_names: What the label's numbers stand for, or None if the files do not say.

    Raises:
        ValueError: If the files are empty or compressed, `path` is a pipe, or padding, images or
            a sparse field would take over 2 GiB in a batch.
        CorruptRecordError: If a file is damaged, or changes while it is in use.

    Example:
        >>> import tfsynth
        >>> _ = tfsynth.write({"id": list(range(100))}, "ids.tfrecord", shards=4)
        >>> source = Records("ids.tfrecord", shuffle=True, holdout=0.2, batch_size=10)
        >>> len(source), len(source.replace(split="test")), source[7]["id"].shape
        (8, 2, (10,))
    """

    def __init__(
        self,
        path: Any,
        *,
        label: str | None = None,
        schema: Any = None,
        shuffle: bool = False,
        holdout: float = 0.0,
        task_seed: int = 0,
        pooled_holdout: bool = False,
        pad: int | Mapping[str, int] | None = None,
        truncate: bool = False,
        decode_images: bool | tuple[int, ...] = False,
        verify: bool = True,
        dialect: str | None = None,
        **options: Unpack[Options],
    ) -> None:
        lengths = pad.values() if isinstance(pad, Mapping) else [pad]
        if any(length is True for length in lengths):
            raise ValueError(
                "Records needs a length for pad, such as pad=128, since a record must not depend "
                "on its batch. read() takes pad=True."
            )
        self._schema = schema if schema is None or sparse_fields(schema) else with_padding(schema)
        if isinstance(path, FileSet) and path._split:
            path, own = path._split
            options.setdefault("split", own)

        def open_store() -> RecordStore:
            split, whole = options.get("split", DEFAULTS["split"]), not options.get("shard")
            self._files = OpenFiles.of(path, dialect, split, whole)
            if arguments.flag(verify=verify):
                self._files.reader.verify()
            indexed = self._files.indexed
            if not len(indexed):
                raise ValueError(f"{self._files.reader.paths[0]} holds no records.")
            files = self._files.with_layout(self._schema)
            decoder = Decoder(files, label, pad, truncate, decode_images)
            batch_size = int(options.get("batch_size", DEFAULTS["batch_size"]))
            decoder.check_batch(min(batch_size, len(indexed)), densify=True)
            is_changed = schema is not None or pad or decode_images
            written = None if is_changed else files.layout.fields
            return RecordStore(indexed, decoder, written, densify=True)

        super().__init__(
            open_store,
            shuffle=shuffle,
            holdout=holdout,
            task_seed=task_seed,
            pooled_holdout=pooled_holdout,
            **options,
        )
        self.paths = self._files.reader.paths

    def own_arguments(self) -> dict[str, Any]:
        """The arguments for a copy, which shares the open files."""
        return super().own_arguments() | {"path": self._files, "schema": self._schema}

    def _settable_options(self) -> dict[str, Any]:
        # The split may have come with a FileSet, which a copy is not given.
        split = {"split": self.split} if self._files.reader.split else {}
        return super()._settable_options() | split

    def recipe_arguments(self) -> dict[str, Any]:
        """The arguments as JSON holds them."""
        if sparse_fields(self._schema):
            raise TypeError("A schema with sparse features has no recipe. Use pickle instead.")
        schema = None if self._schema is None else self._schema.to_dict()
        given = super().recipe_arguments() | {"path": self._files.given, "schema": schema}
        # Recipes are compared, so what changes no record stays out.
        return {k: v for k, v in given.items() if k != "verify" and (k != "truncate" or v)}

    def __reduce__(self) -> tuple[Any, ...]:
        return *super().__reduce__(), [each.version for each in self.info.inputs]

    def __setstate__(self, versions: list[str]) -> None:
        """Refuse files that are no longer those that were pickled."""
        if versions != [each.version for each in self.info.inputs]:
            raise ValueError(
                f"The files of {self!r} have changed since it was pickled, so it would give other "
                "records. Make a new Records of them."
            )


class OpenFiles:
    """A user's path, opened. The copies of a source share it, and a pickle holds the path."""

    def __init__(self, path: Any, dialect: str | None, split: str, whole: bool) -> None:
        if is_stream(path):
            raise NotSeekableError(
                "Records needs random access, which a pipe does not give. Use read(), or save the "
                "records first: tfsynth convert - saved.tfrecord"
            )
        self.reader, self._whole = FileReader(path, dialect, default_split=split), whole
        self.reader.check_sizes()
        self.given: Any = self.reader.paths
        self._absolute: Any = [shard.location for shard in self.reader.shards]
        if isinstance(path, str | os.PathLike):
            self.given = storage.as_text(path)
            self._absolute = storage.absolute(self.given)

    @classmethod
    def of(cls, path: Any, dialect: str | None, split: str, whole: bool) -> "OpenFiles":
        """Open a path, unless it is open already."""
        if not isinstance(path, cls):
            return cls(path, dialect, split, whole)
        dataset = path.reader.split
        if path.reader.dialect == dialect and (not dataset or dataset.name == split):
            return path
        return cls(path._absolute, dialect, split, whole)

    @functools.cached_property
    def indexed(self) -> IndexedFiles:
        return IndexedFiles(self.reader, self._whole)

    def with_layout(self, schema: Any) -> FileReader:
        """A reader of the schema's fields, or of all."""
        return self._surveyed if schema is None else self.reader.with_schema(schema)

    @functools.cached_property
    def _surveyed(self) -> FileReader:
        return self.reader.surveyed()

    def __reduce__(self) -> tuple[Any, ...]:
        return copy.copy, (self._absolute,)

    def __repr__(self) -> str:
        return repr(self.given)

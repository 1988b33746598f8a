"""What a column holds, and how a file stores it."""

from dataclasses import dataclass, replace
from typing import Any

from tfsynth.schema.types import TEXT

IMAGE_ENCODINGS = ("jpeg", "png")
# TFDS has two more encodings: "zlib" is compressed raw bytes, and this suffix on that or on "raw"
# says that the key NAME/value has the array's shape beside it, in NAME/shape.
WITH_SHAPE = "+shape"
FLAT_VALUES = "/ragged_flat_values"  # ends the key of nested lists whose row lengths TFDS named


@dataclass(frozen=True)
class StoredField:
    """A field, and how a file holds it."""

    type: str
    shape: tuple[int, ...] = ()  # -1 where records differ
    encoding: str = ""  # the type in the file, or one of ENCODINGS
    key: str = ""  # the name in the file
    optional: bool = False  # left out of a record where it is empty
    feature_list: bool = False  # its first dimension is the steps of a SequenceExample
    default: Any = None  # from a schema: the value, or all values, of a record that has none
    class_names: tuple[str, ...] | None = None  # what a label's numbers stand for
    origin: str | None = None  # "PAYLOAD:NAME", if `convert` took it out of another kind of payload
    filled: bool = False  # an absent string is stored as an empty one, with 0 in KEY_present
    unit: str | None = None  # the NumPy type that integers of time count in: "datetime64[us]"
    # A sparse field is a list of values, so its `shape` is (-1,). This is a record's real shape, or
    # (-1,) if the values fill the first places and so need no indices.
    dense_shape: tuple[int, ...] | None = None
    index_keys: tuple[str, ...] | None = None  # if they are not KEY_index_0 and so on
    upright: bool = False  # it holds photos, which are turned by their EXIF when they are decoded
    # What a table's column was, where the keys above do not tell:
    lists: tuple[int, ...] | None = None  # the size of each level of lists; -1 if it was not fixed
    logical_type: str | None = None  # of the values, in Arrow's words: "timestamp[s, tz=UTC]"

    @property
    def ragged_rank(self) -> int:
        return max((axis + 1 for axis, size in enumerate(self.shape) if size < 0), default=0)

    @property
    def varies(self) -> bool:
        """Whether it can take many more bytes in one record than in another."""
        return self.type in TEXT or -1 in self.shape or self.encoding in IMAGE_ENCODINGS

    @property
    def has_indices(self) -> bool:
        """Whether it is sparse, and each value is stored with its place."""
        return self.dense_shape not in (None, (-1,))

    @property
    def extra_keys(self) -> list[str]:
        """The extra lists of integers: row lengths if several dimensions vary, or indices."""
        if self.has_indices:
            axes = range(len(self.dense_shape or ()))
            return list(self.index_keys or (f"{self.key}_index_{axis}" for axis in axes))
        if self.filled:
            return [f"{self.key}_present"]
        if self.shape.count(-1) < 2 or self.feature_list or self.encoding in IMAGE_ENCODINGS:
            return []
        if self.encoding.endswith(WITH_SHAPE):
            return [f"{self.key.removesuffix('/value')}/shape"]
        if (name := self.key.removesuffix(FLAT_VALUES)) != self.key:
            return [f"{name}/ragged_row_lengths_{level}" for level in range(self.ragged_rank - 1)]
        return [f"{self.key}_lengths_{level}" for level in range(1, self.ragged_rank)]

    def step(self) -> "StoredField":
        """One step of a feature list."""
        return replace(self, shape=self.shape[1:], feature_list=False)

    def undecoded(self) -> "StoredField":
        """For images, the field of their files; a video has a list of them. Otherwise itself."""
        if self.encoding not in IMAGE_ENCODINGS:
            return self
        lists = max(len(self.shape) - 3, self.feature_list)
        return replace(self, type="bytes", shape=self.shape[:lists], encoding="bytes")

    def unplanned(self, payload: str | None) -> "StoredField":
        """The field without the choices that its old format made. Raw bytes by choice stay raw."""
        stays_raw = self.encoding == "raw" and payload != "mxnet"
        if self.origin and self.type in ("float64", "uint64"):  # An Example had no other way.
            stays_raw = False
        encoding, optional = "raw" if stays_raw else "", self.optional or self.filled
        return replace(self, encoding=encoding, optional=optional, filled=False, default=None)


Fields = dict[str, StoredField]

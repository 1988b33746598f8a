"""Image files as pixels."""

import math
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf

from tfsynth.columns.block import Column
from tfsynth.columns.field import StoredField
from tfsynth.formats import graph
from tfsynth.formats.errors import MAX_DENSE_BYTES, BadRecords, Mismatch, Unusable
from tfsynth.formats.images import channels_for
from tfsynth.image_headers import MAX_PIXELS, ImageHeader, as_png, image_format, image_header
from tfsynth.memory import aligned
from tfsynth.threads import usable_cores

# Whether EXIF's orientations 1 to 4 mirror the rows and the columns. 5 to 8 transpose them first.
_MIRRORED = [[False, False], [False, True], [True, True], [True, False]]
_LIMIT = f"the limit is {MAX_PIXELS:,} pixels"
# EXIF's entry for the orientation, in either byte order. \C is any byte.
_ORIENTATION = (
    r"\C*?(?:II\*\x00\C*?\x12\x01\x03\x00\x01\x00{3}|MM\x00\*\C*?\x01\x12\x00\x03\x00{3}\x01\x00)"
    r"([\x01-\x08])\x00\C*|\C*"
)


@dataclass(frozen=True)
class ImageDecoder:
    """Turns the image files of one field into pixels."""

    name: str
    type: str
    shape: tuple[int, ...]  # of one image, with -1 where images differ
    channels: int = 0  # what images are converted to, or 0 to take them as they are
    resizes: bool = False
    upright: bool = False  # whether photos are turned as their EXIF says

    @classmethod
    def for_field(cls, name: str, field: StoredField, size: tuple[int, ...] = ()) -> "ImageDecoder":
        """For a field that a sink stored as images. ``size`` overrules its first dimensions."""
        shape = (*size, *field.shape[len(field.undecoded().shape) + len(size) :])
        return cls(name, field.type, shape, channels_for(shape), bool(size))

    @classmethod
    def for_sample(
        cls, name: str, field: StoredField, files: list[bytes], size: tuple[int, ...]
    ) -> "ImageDecoder | None":
        """For a field of bytes that begins with these values; None unless most are images."""
        headers = [header for header in map(_header, files) if header]
        if 2 * len(headers) <= sum(map(bool, files)):
            return None
        shapes = {_shape_of(header, field.upright) for header in headers}
        sizes, counts = {each[:2] for each in shapes}, {each[2] for each in shapes}
        channels = counts.pop() if len(counts) == 1 else 3
        sides = sizes.pop() if len(sizes) == 1 else (-1, -1)
        shape = (*size, *(*sides, channels)[len(size) :])
        # Grey becomes colour without loss, but colour becomes grey only if that was asked for.
        converted = shape[2] if size[2:] or channels == 3 else 0
        type = "uint16" if all(each.bits == 16 for each in headers) else "uint8"
        return cls(name, type, shape, converted, bool(size), field.upright)

    def column(self, files: Column, owners: np.ndarray) -> Column:
        """The pixels, decoded on all cores. Raises ``BadRecords`` for the rows' ``owners``."""
        per_row = math.prod(files.values.shape[1:])
        owners = owners.repeat(files.counts() * per_row if files.splits else per_row)
        strings = files.values.ravel().tolist()
        headers = self._headers(strings, owners)
        is_dense = -1 not in self.shape
        images: Any = [None] * len(strings)
        if is_dense:
            size = len(strings) * math.prod(self.shape) * np.dtype(self.type).itemsize
            images = aligned(size).view(self.type).reshape(len(strings), *self.shape)

        def decode(places: range) -> None:
            with tf.device("/CPU:0"):
                for place in places:
                    try:
                        images[place] = self._array(strings[place], headers[place])
                    except (ValueError, tf.errors.InvalidArgumentError):
                        raise self._broken(owners[place : place + 1]) from None

        cores = usable_cores()
        with ThreadPoolExecutor(cores, "tfsynth-images") as threads:
            list(threads.map(decode, (range(n, len(strings), cores) for n in range(cores))))
        if is_dense:
            return Column(images.reshape(*files.values.shape, *self.shape), files.splits)
        field = StoredField(self.type, self.shape)
        each = (Column.from_array(image[None], field.ragged_rank) for image in images)
        flat = Column.concatenate([Column.empty(field), *each])
        outer = Column.from_array(files.values, files.values.ndim - 1).splits
        return Column(flat.values, (*files.splits, *outer, *flat.splits))

    def _headers(self, files: list[bytes], owners: np.ndarray) -> list[ImageHeader]:
        """Refuses what cannot be decoded, before it takes any memory."""
        if lacking := [owner for owner, file in zip(owners, files) if not image_format(file)]:
            problem = f"has no image in {self.name!r}. Leave such records out with Records.select."
            raise Unusable(np.unique(lacking), problem)
        headers, total = [], 0
        for file, owner in zip(files, owners[:, None]):
            if not (header := _header(file)):
                raise self._broken(owner)
            headers.append(header)
            total += self._checked_values(header, owner)
            if total > MAX_DENSE_BYTES and -1 in self.shape:  # Other sizes are known in advance.
                raise Mismatch(
                    owner,
                    f"and its neighbours have images in {self.name!r} that together are over the "
                    "limit of 2 GiB. Pass decode_images=(height, width).",
                )
        return headers

    def _checked_values(self, header: ImageHeader, owner: np.ndarray) -> int:
        """The number of values that an image will have, if it fits ``shape``."""
        height, width, channels = _shape_of(header, self.upright)
        if height * width > MAX_PIXELS:
            problem = f"has an image of {height:,} by {width:,} in {self.name!r}; {_LIMIT}."
            raise Unusable(owner, problem)
        sides = self.shape[:2] if self.resizes else (height, width)
        shape = (*sides, self.channels or channels)
        if any(size not in (-1, real) for size, real in zip((*self.shape, 1), shape)):
            raise Mismatch(
                owner,
                f"has an image of shape {list(shape)} in {self.name!r}, not {list(self.shape)}. "
                "Pass decode_images=(height, width, channels) to give all images one shape.",
            )
        return math.prod(shape)

    def _array(self, file: bytes, header: ImageHeader) -> np.ndarray:
        """Its operations run in the calling thread, and so also in a forked child."""
        # For the other formats, TensorFlow's results depend on its version, or are wrong.
        file = file if header.format in ("jpeg", "png") else as_png(file)
        image = self._decoded(tf.constant(file))
        if self.upright and (orientation := header.orientation) > 1:
            turned = np.asarray(image).swapaxes(0, 1) if orientation > 4 else np.asarray(image)
            mirrored = np.flatnonzero(_MIRRORED[(orientation - 1) % 4])
            image = tf.constant(np.flip(turned, tuple(mirrored)))
        if self.resizes:
            image = np.asarray(memoryview(self._resized(image)))[0]
            image = np.rint(image, out=np.empty(image.shape, self.type), casting="unsafe")
        return np.asarray(image) if self.shape[2:] else np.asarray(image)[:, :, 0]

    def _decoded(self, file: tf.Tensor) -> tf.Tensor:
        dtype = tf.as_dtype(self.type)
        return tf.raw_ops.DecodeImage(
            contents=file, channels=self.channels, dtype=dtype, expand_animations=False
        )

    def _resized(self, image: tf.Tensor) -> tf.Tensor:
        """A batch of this one image, as floats."""
        # With anything but tensors for inputs, an eager operation takes a far slower way.
        images = tf.raw_ops.ExpandDims(input=image, axis=0)
        size = tf.constant(np.array(self.shape[:2], np.int32))
        return tf.raw_ops.ResizeBilinear(images=images, size=size, half_pixel_centers=True)

    def _broken(self, owner: np.ndarray) -> BadRecords:
        return BadRecords(owner, f"has an image in {self.name!r} that does not decode.")

    def in_graph(self, files: Any) -> Any:
        """The pixels of a dense or ragged tensor of files, in TensorFlow operations."""
        if graph.is_ragged(files):
            return files.with_flat_values(self.in_graph(files.flat_values))
        strings = self._checked_in_graph(tf.reshape(files, [-1]))
        orientations = tf.ones_like(strings, tf.int32)
        if self.upright:
            found = tf.strings.regex_replace(strings, _ORIENTATION, r"\1", replace_global=False)
            orientations = tf.cast(tf.io.decode_raw(found, tf.uint8, fixed_length=1), tf.int32)[
                :, 0
            ]
        images = graph.map_arrays(self._tensor, (strings, orientations), self.type, self.shape)
        if not graph.is_ragged(images):
            return tf.reshape(images, [-1, *files.shape[1:], *self.shape])
        for size in reversed(files.shape[1:]):
            images = tf.RaggedTensor.from_uniform_row_length(images, size, validate=False)
        return images

    def _checked_in_graph(self, files: tf.Tensor) -> tf.Tensor:
        # Only a PNG can be tiny and yet so large. Its width and its height begin at byte 16.
        words = tf.io.decode_raw(files, tf.int32, little_endian=False, fixed_length=24)
        pixels = tf.reduce_prod(tf.cast(words[:, 4:], tf.int64), 1)
        small = (words[:, 3] != int.from_bytes(b"IHDR")) | (pixels <= MAX_PIXELS)
        problem = f"A record has too large an image in {self.name!r}; {_LIMIT}."
        files = graph.require(files, tf.reduce_all(small), problem)
        # TensorFlow takes the numbers in a BMP of 8 bits for shades, whatever its palette says.
        heads = tf.io.decode_raw(files, tf.uint8, fixed_length=29)
        plain = (heads[:, 0] != ord("B")) | (heads[:, 28] > 8)
        problem = f"A record has a BMP with a palette in {self.name!r}. Leave out native=True."
        return graph.require(files, tf.reduce_all(plain), problem)

    def _tensor(self, file_and_orientation: tuple[tf.Tensor, tf.Tensor]) -> tf.Tensor:
        image, orientation = self._decoded(file_and_orientation[0]), file_and_orientation[1]
        if self.upright:
            turned = tf.cond(orientation > 4, lambda: tf.transpose(image, [1, 0, 2]), lambda: image)
            mirrored = tf.constant(_MIRRORED)[tf.maximum(orientation - 1, 0) % 4]
            image = tf.reverse(turned, tf.where(mirrored)[:, 0])
        if self.resizes:
            image = tf.cast(tf.math.rint(tf.squeeze(self._resized(image), 0)), self.type)
        return image if self.shape[2:] else tf.squeeze(image, 2)


def _shape_of(header: ImageHeader, upright: bool) -> tuple[int, int, int]:
    sides = header.upright_size if upright else (header.height, header.width)
    # A JPEG of four channels is CMYK.
    return *sides, min(header.channels, 3 if header.format == "jpeg" else 4)


def _header(file: bytes) -> ImageHeader | None:
    try:
        return image_header(file, whole=False)
    except ValueError:
        return None

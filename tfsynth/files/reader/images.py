"""The option ``decode_images``: which fields hold image files, and their pixels."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import tensorflow as tf

from tfsynth import arguments
from tfsynth.columns.block import Column
from tfsynth.files.reader.parsing import map_strings
from tfsynth.formats.errors import BadRecords, Mismatch
from tfsynth.formats.fields import Fields, StoredField
from tfsynth.formats.images import KINDS, channels_for
from tfsynth.image_headers import image_header
from tfsynth.threads import usable_cores

_PNG_BITS = 24  # where a PNG file says how many bits a value has


def checked_size(decode_images: Any) -> tuple[int, ...] | None:
    """None to leave images as files, ``()`` to keep their sizes, or the size that was asked for."""
    if isinstance(decode_images, bool | np.bool_):
        return () if decode_images else None
    if not isinstance(decode_images, tuple | list) or len(decode_images) not in (2, 3):
        raise TypeError(
            "decode_images must be True, False, (height, width) or (height, width, channels); got "
            f"{decode_images!r}."
        )
    size = tuple(arguments.positive(decode_images=side) for side in decode_images)
    if size[2:] not in ((), (1,), (3,), (4,)):
        raise ValueError(f"The channels in decode_images must be 1, 3 or 4; got {size[2]}.")
    return size


@dataclass(frozen=True)
class ImageDecoder:
    """Turns the image files of one field into pixels."""

    name: str
    type: str
    shape: tuple[int, ...]  # of one image, with -1 where images differ
    channels: int = 0  # what images are converted to, or 0 to take them as they are
    resizes: bool = False

    @classmethod
    def for_sample(
        cls, name: str, files: list[bytes], size: tuple[int, ...]
    ) -> "ImageDecoder | None":
        """For a field of bytes that begins with these values; None unless most are images."""
        headers = [header for header in map(_header, files) if header]
        if 2 * len(headers) <= sum(map(bool, files)):
            return None
        heights, widths, channel_counts, depths = map(set, zip(*headers))
        sides = (*heights, *widths) if len(heights) == len(widths) == 1 else (-1, -1)
        channels = channel_counts.pop() if len(channel_counts) == 1 else 3
        shape = (*size, *(*sides, channels)[len(size) :])
        # Grey becomes colour without loss, but colour becomes grey only if that was asked for.
        converted = shape[2] if size[2:] or channels == 3 else 0
        return cls(name, "uint16" if depths == {16} else "uint8", shape, converted, bool(size))

    @property
    def ragged_rank(self) -> int:
        return StoredField(self.type, self.shape).ragged_rank

    def pixels(self, file: Any) -> tf.Tensor:
        """One image as ``[height, width, channels]``, in TensorFlow operations."""
        image = tf.io.decode_image(file, self.channels, self.type, expand_animations=False)
        if not self.resizes:
            return image
        resized = tf.raw_ops.ResizeBilinear(
            images=tf.expand_dims(image, 0), size=self.shape[:2], half_pixel_centers=True
        )
        return tf.cast(tf.math.rint(tf.squeeze(resized, 0)), self.type)

    def column(self, files: Column) -> Column:
        """The pixels of a column of files, decoded on all cores. Raises ``BadRecords``."""
        with ThreadPoolExecutor(usable_cores(), "tfsynth-images") as threads:
            images = list(threads.map(self._pixels_or_none, files.values.flat))
        per_row = int(np.prod(files.values.shape[1:]))
        counts = files.counts() * per_row if files.splits else per_row
        owners = np.repeat(np.arange(len(files)), counts)
        if broken := [owner for owner, image in zip(owners, images) if image is None]:
            problem = f"has an image in {self.name!r} that does not decode."
            raise BadRecords(np.unique(broken), problem)
        for owner, image in zip(owners, images):
            if any(size not in (-1, real) for size, real in zip((*self.shape, 1), image.shape)):
                raise Mismatch(
                    np.array([owner]),
                    f"has an image of shape {list(image.shape)} in {self.name!r}, where the first "
                    f"records have {list(self.shape)}. Pass decode_images=(height, width, "
                    "channels) to give all images one shape.",
                )
        return self._joined(images, files)

    def _pixels_or_none(self, file: bytes) -> Any:
        try:
            with tf.device("/CPU:0"):
                return np.asarray(self.pixels(file))
        except tf.errors.InvalidArgumentError:
            return None

    def _joined(self, images: list[np.ndarray], files: Column) -> Column:
        rank = self.ragged_rank
        none = Column.from_array(np.empty((0, *np.maximum(self.shape, 0)), self.type), rank)
        each = [image.reshape(1, *image.shape[: len(self.shape)]) for image in images]
        flat = Column.concatenate([none, *(Column.from_array(image, rank) for image in each)])
        if not rank:
            return Column(flat.values.reshape(*files.values.shape, *self.shape), files.splits)
        outer = Column.from_array(files.values, files.values.ndim - 1).splits
        return Column(flat.values, (*files.splits, *outer, *flat.splits))

    def in_graph(self, files: Any) -> Any:
        """The pixels of a dense or ragged tensor of files, in TensorFlow operations."""
        if isinstance(files, tf.RaggedTensor):
            return files.with_flat_values(self.in_graph(files.flat_values))

        def decode(file: tf.Tensor) -> tf.Tensor:
            return self.pixels(file) if self.shape[2:] else tf.squeeze(self.pixels(file), 2)

        images = map_strings(decode, tf.reshape(files, [-1]), self.type, self.shape)
        if not self.ragged_rank:
            return tf.reshape(images, [-1, *files.shape[1:], *self.shape])
        for size in reversed(files.shape[1:]):
            images = tf.RaggedTensor.from_uniform_row_length(images, size, validate=False)
        return images


def split_images(fields: Fields, size: tuple[int, ...]) -> tuple[Fields, dict[str, ImageDecoder]]:
    """The fields with those that a sink stored as images left as files, and their decoders."""
    files, decoders = dict(fields), {}
    for name, field in fields.items():
        if field.encoding in KINDS:
            steps = max(len(field.shape) - 3, field.feature_list)  # for a list of images
            shape = (*size, *field.shape[steps + len(size) :])
            decoders[name] = ImageDecoder(name, field.type, shape, channels_for(shape), bool(size))
            files[name] = replace(field, type="bytes", shape=field.shape[:steps], encoding="bytes")
    return files, decoders


def _header(file: bytes) -> tuple[int, int, int, int] | None:
    """The height, width, channels and bits of a JPEG or PNG file."""
    try:
        format, height, width, channels, *_ = image_header(file)
    except ValueError:
        return None
    if format == "png":
        return height, width, channels, file[_PNG_BITS]
    return height, width, min(channels, 3), 8  # A JPEG of four channels is CMYK.

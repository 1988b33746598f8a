"""Fields stored as JPEG or PNG files, through TensorFlow's codecs."""

import numpy as np

from tfsynth.columns.block import Column
from tfsynth.formats.errors import BadRecords, Mismatch
from tfsynth.schema.types import numpy_type

KINDS = ("jpeg", "png")
_TYPES = {"jpeg": ("uint8",), "png": ("uint8", "uint16")}
_CHANNELS = {"jpeg": (1, 3), "png": (1, 2, 3, 4)}


def check(name: str, type: str, shape: tuple[int, ...], kind: str) -> None:
    """Refuse a field that this kind of file cannot hold."""
    channels = shape[2:] or (1,)
    if type not in _TYPES[kind] or len(shape) not in (2, 3) or channels[0] not in _CHANNELS[kind]:
        raise ValueError(
            f"Field {name!r} is {type}{list(shape)}, but encoding={kind!r} needs "
            f"{' or '.join(_TYPES[kind])} of shape [height, width] or [height, width, channels] "
            f"with channels from {_CHANNELS[kind]}. Name only the image fields, as in "
            f"encoding={{'x': {kind!r}}}."
        )


def encode(name: str, column: Column, kind: str) -> list[bytes]:
    import tensorflow as tf

    write = tf.io.encode_jpeg if kind == "jpeg" else tf.io.encode_png
    files = []
    for row in range(len(column)):
        image = column.cut(row, row + 1)
        shape = image.dimensions()
        if min(shape) < 1:
            raise ValueError(f"Field {name!r} holds an image that is empty or not rectangular.")
        files.append(write(image.values.reshape(*shape[:2], -1)).numpy())
    return files


def channels_for(shape: tuple[int, ...]) -> int:
    """What to convert images to, since a set of colour photos may hold grey ones. 0 keeps them."""
    return shape[2] if shape[2:] in ((1,), (3,), (4,)) else 0


def decode(
    key: str, files: list[bytes], shape: tuple[int, ...], rank: int, type: str, owners: np.ndarray
) -> Column:
    import tensorflow as tf

    found = [Column.from_array(np.empty((0, *np.maximum(shape, 0)), numpy_type(type)), rank)]
    for row, file in enumerate(files):
        try:
            image = tf.io.decode_image(file, channels_for(shape), type, expand_animations=False)
            image = image.numpy()
        except tf.errors.InvalidArgumentError:
            raise BadRecords(
                owners[[row]], f"has an image in {key!r} that does not decode."
            ) from None
        if any(size not in (-1, real) for size, real in zip((*shape, 1), image.shape)):
            problem = f"has an image of shape {list(image.shape)} in {key!r}, not {list(shape)}."
            raise Mismatch(owners[[row]], problem)
        found.append(Column.from_array(image.reshape(1, *image.shape[: len(shape)]), rank))
    return Column.concatenate(found)

"""Fields stored as JPEG or PNG files, through TensorFlow's codecs."""

from tfsynth.columns.block import Column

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

"""The length and CRC-32C of a file."""

from typing import Any

from fastcrc.crc32 import iscsi as crc32c

from tfsynth.storage.filesystem import open_read


def measure(stream: Any, size: int = 0, crc: int = 0) -> tuple[int, int]:
    """The length and the CRC-32C of a stream, continued from those of what came before."""
    while piece := stream.read(1 << 20):
        size, crc = size + len(piece), crc32c(piece, crc)
    return size, crc


def measure_file(path: str) -> tuple[int, int]:
    with open_read(path) as file:
        return measure(file)

"""Fields that ``schema=`` declares as images, but that hold the paths of their files."""

import dataclasses
import os
from collections.abc import Iterator, Mapping

from tfsynth import storage
from tfsynth.adapters.blocks import BLOCK_BYTES, Blocks
from tfsynth.columns.block import Block, Column, block_length, cut_block, join_blocks, objects
from tfsynth.formats.layout import Layout
from tfsynth.image_headers import image_format, image_header
from tfsynth.schema import Field
from tfsynth.schema.types import TEXT

_LONGEST_PATH = 4096


def with_images(blocks: Blocks, declared: Mapping[str, Field], folder: str) -> Blocks:
    """The records with each such file's content. A relative path may start at ``folder``."""
    fields = dict(blocks.layout.fields)
    texts = [n for n in fields if n in declared and declared[n].image and fields[n].type in TEXT]
    first = blocks.preview(varies=True).blocks if texts else []
    names = [name for name in texts if any(_holds_paths(block[name]) for block in first)]
    if not names:
        return blocks
    for name in names:
        fields[name] = dataclasses.replace(fields[name], type="bytes", upright=True)
    return blocks.replaced(Layout(blocks.layout.structure, fields), _loaded(blocks, names, folder))


def _holds_paths(column: Column) -> bool:
    return any(map(_is_path, column.values.reshape(-1)[:1]))


def _is_path(value: bytes) -> bool:
    return len(value) < _LONGEST_PATH and b"\0" not in value and not image_format(value)


def _loaded(blocks: Blocks, names: list[str], folder: str) -> Iterator[Block]:
    """A block of paths may stand for gigabytes, so its records are loaded one by one."""
    number = 0
    for block in blocks.read(0, None):
        start, size = 0, 0
        images: list[Block] = []
        for row in range(block_length(block)):
            paths = {name: block[name].cut(row, row + 1) for name in names}
            images.append({n: _images(n, paths[n], number + row, folder) for n in names})
            size += sum(column.nbytes for column in images[-1].values())
            if size >= BLOCK_BYTES or row + 1 == block_length(block):
                yield cut_block(block, start, row + 1) | join_blocks(images)
                start, size, images = row + 1, 0, []
        number += block_length(block)


def _images(name: str, paths: Column, record: int, folder: str) -> Column:
    files = []
    for value in paths.values.flat:
        try:
            files.append(_image(os.fsdecode(value), folder) if _is_path(value) else value)
        except ValueError as problem:
            shown = storage.redacted(os.fsdecode(value))[:200]
            raise ValueError(
                f"In record {record:,}, field {name!r} names the image {shown!r}, which {problem}. "
                "Correct the path, or leave that row out."
            ) from None
    return Column(objects(files).reshape(paths.values.shape), paths.splits, paths.absent)


def _image(path: str, folder: str) -> bytes:
    is_relative = bool(path) and storage.is_local(path) and not os.path.isabs(path)
    for place in [storage.join(folder, path)] * is_relative + [path] * bool(path):
        if storage.exists(place) and not storage.is_folder(place):
            content = storage.read_bytes(place) or b""
            image_header(content)
            return content
    raise ValueError("does not exist" + f" in {folder} or the working folder" * bool(folder))

"""Chooses the adapter for a kind of input."""

import sys
from collections.abc import Iterable, Mapping
from typing import Any

from tfsynth.adapters.arrays import ArrayAdapter
from tfsynth.adapters.base import Adapter
from tfsynth.adapters.iterables import IterableAdapter, SequenceAdapter
from tfsynth.adapters.payloads import BYTES
from tfsynth.columns.leaves import HAS_ARROW, is_frame, is_frame_of, is_hugging_face


def adapt(data: Any, name: str = "data", batched: bool | None = True) -> Adapter:
    """The adapter for a Dataset, a Source, a Sequence, arrays, or an iterable of batches.

    Args:
        data: The user's input.
        name: What error messages call it.
        batched: False if each element is one record. None leaves that to ``BatchRule``.

    >>> [(x.tolist(), y.tolist()) for x, y in adapt(([[1], [2]], [0, 1], None)).batches()]
    [([[1], [2]], [0, 1])]
    """
    if isinstance(data, Adapter):
        return data
    # Data of these kinds cannot exist before their modules are imported, which takes seconds.
    tf, keras = sys.modules.get("tensorflow"), sys.modules.get("keras")
    if tf and isinstance(data, tf.data.Dataset):
        from tfsynth.adapters.datasets import DatasetAdapter

        return DatasetAdapter(data, name, batched)
    if keras and isinstance(data, keras.utils.Sequence):
        from tfsynth.adapters.sources import Source, SourceAdapter

        kind = SourceAdapter if isinstance(data, Source) else SequenceAdapter
        return kind(data, name, batched)
    if is_hugging_face(data) or (is_frame(data) and HAS_ARROW):
        from tfsynth.adapters.frames import FrameAdapter, HuggingFaceAdapter

        return (FrameAdapter if is_frame(data) else HuggingFaceAdapter)(data, name)
    if _lists_elements(data):
        return IterableAdapter(data, name, batched)
    if isinstance(data, tuple | list | Mapping) or hasattr(data, "shape"):
        return ArrayAdapter(data, name)
    if isinstance(data, Iterable) and not isinstance(data, str | BYTES):
        return IterableAdapter(data, name, batched)
    raise TypeError(
        f"{name} must be a Dataset, a Source, a Sequence, arrays or an iterable of batches, got "
        f"{type(data).__name__}. Open files with tfsynth.read(path), and tables with "
        "tfsynth.sample(table) or tfsynth.convert. "
        "A sink takes the data first and the path second."
    )


def _lists_elements(data: Any) -> bool:
    """Whether it lists batches or payloads, rather than fields or the rows of one field."""
    if isinstance(data, list | tuple) and data and all(isinstance(item, BYTES) for item in data):
        return True
    if not isinstance(data, list):
        return False
    if not data or isinstance(data[0], tuple | Mapping) or is_frame_of("pyarrow", data[0]):
        return True
    return all(map(_is_listed_batch, data))


def _is_listed_batch(item: Any) -> bool:
    """Whether it is ``[x, y]``, as PyTorch's loaders give a batch."""
    if not isinstance(item, list) or len(item) not in (2, 3):
        return False
    return isinstance(item[0], Mapping) or len(getattr(item[0], "shape", ())) > 1

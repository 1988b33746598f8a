"""Writes cases in the layout of ONNX's backend tests."""

import json
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from onnx import numpy_helper

from tfsynth.arguments import flag
from tfsynth.onnx.conformance.case import Case
from tfsynth.onnx.conformance.catalog import selected
from tfsynth.storage import atomic


def write_cases(
    folder: str | os.PathLike[str], *, cases: Iterable[Case] | None = None, overwrite: bool = False
) -> Path:
    """Write each case as ``test_NAME/`` in ``folder``, as ONNX's backend tests are laid out.

    That is ``model.onnx``, the tolerances in ``data.json``, and ``test_data_set_0/`` with an
    ``input_N.pb`` and ``output_N.pb`` for each tensor. Other files in ``folder`` are left alone.

    Args:
        folder: A local folder, which is made if it is missing.
        cases: The cases to use in place of the built-in ones. To add one of your own to those,
            pass ``[*tfsynth.onnx.cases(), Case.from_keras(...)]``.
        overwrite: Replace files that hold something else.

    Returns:
        The folder.

    Example:
        >>> sorted(path.name for path in (write_cases("cases") / "test_gru_clip").iterdir())
        ['data.json', 'model.onnx', 'test_data_set_0']
    """
    root, overwrite = atomic.local_path(folder=folder), flag(overwrite=overwrite)
    if root.exists() and not root.is_dir():
        raise NotADirectoryError(f"{folder} is a file; name a folder for the cases.")
    contents = {root / path: content for case in selected(cases) for path, content in files(case)}
    for path, content in contents.items():
        atomic.refuse_to_change(path, content, overwrite)
    for path, content in contents.items():
        atomic.save(path, content, sync=False)
    return root


def files(case: Case) -> Iterator[tuple[str, bytes]]:
    """The relative path and content of each file of ``case``."""
    folder = f"test_{case.name}"
    yield f"{folder}/model.onnx", case.model.SerializeToString()
    yield (
        f"{folder}/data.json",
        json.dumps(dict.fromkeys(("rtol", "atol"), case.tolerance)).encode(),
    )
    outputs = zip((output.name for output in case.model.graph.output), case.expected)
    for role, tensors in (("input", case.inputs.items()), ("output", outputs)):
        for index, (name, array) in enumerate(tensors):
            content = numpy_helper.from_array(array, name).SerializeToString()
            yield f"{folder}/test_data_set_0/{role}_{index}.pb", content

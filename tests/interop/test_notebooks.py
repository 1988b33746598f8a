"""The notebooks assert their own conclusions, so running them tests those too."""

import re
import runpy

import nbformat
import pytest
from matplotlib import image

from tests.examples import ROOT
from tests.interop.notebooks import NOTEBOOKS, executed

each_notebook = pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)


def pictures(notebook):
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    return sum("image/png" in output.get("data", {}) for output in outputs)


def test_the_manual_lists_every_notebook():
    listed = re.findall(r"notebooks/([\w-]+\.ipynb)", (ROOT / "docs/tour.md").read_text())
    assert listed == [path.name for path in NOTEBOOKS] != []


@each_notebook
def test_a_notebook_is_saved_small_run_in_order_and_free_of_paths(path):
    notebook = nbformat.read(path, as_version=4)
    counts = [cell.execution_count for cell in notebook.cells if cell.cell_type == "code"]
    assert counts == list(range(1, len(counts) + 1))
    assert path.stat().st_size < 250_000
    assert not re.search(
        r"""[\s"'(]/(tmp|home|root|usr|var|Users)/|site-packages""", path.read_text()
    )


@each_notebook
def test_a_notebook_runs_and_draws_its_pictures(path, monkeypatch):
    monkeypatch.delenv("MPLBACKEND")  # the kernel then draws inline, as it does for a user
    assert pictures(executed(path)) == pictures(nbformat.read(path, as_version=4)) > 0


def test_the_overview_picture_can_be_drawn_again():
    runpy.run_path(ROOT / "notebooks/overview.py")["draw"]().savefig("overview.png")
    saved = image.imread(ROOT / "docs/images/overview.png")
    assert image.imread("overview.png").shape == saved.shape

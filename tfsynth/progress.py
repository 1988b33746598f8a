"""Progress bars, for terminals and notebooks."""

import importlib.util
import sys
from typing import Any


def progress_bar(progress: bool | None, total: int | None, title: str, unit: str) -> Any:
    """A tqdm bar on stderr. With ``progress=None`` it shows only to a person, on slow work."""
    in_notebook = "ipykernel" in sys.modules
    if in_notebook and importlib.util.find_spec("ipywidgets"):
        from tqdm.auto import tqdm
    else:
        from tqdm import tqdm
    watched = in_notebook or (sys.stderr is not None and sys.stderr.isatty())
    return tqdm(
        total=total,
        desc=title,
        unit=f" {unit}",
        unit_scale=True,
        disable=not (watched if progress is None else progress),
        delay=1.0 if progress is None else 0.0,
        leave=bool(progress),
    )

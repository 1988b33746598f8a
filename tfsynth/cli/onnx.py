"""``tfsynth onnx``: export a model, write conformance cases, or check a backend."""

import json
import re
import warnings
import zipfile
from pathlib import Path
from typing import Any

import click

import tfsynth

_BACKENDS = "onnxruntime, openvino, reference, or a module that follows onnx.backend.base"
_SAFE_H5 = (3, 11, 3)  # the first Keras that applies safe mode to .h5 files (CVE-2025-9905)


@click.group("onnx")
def command() -> None:
    """Export Keras models to ONNX, and test ONNX backends."""


@command.command()
@click.argument("model", type=click.Path(dir_okay=False, path_type=Path))
@click.argument("path", type=click.Path())
@click.option("--opset", default=17, show_default=True, help="The ONNX opset to write.")
@click.option(
    "--verify/--no-verify",
    default=None,
    help="Compare with Keras in onnxruntime.  [default: if onnxruntime is installed]",
)
@click.option(
    "--fuse-masks/--no-fuse-masks",
    default=True,
    help="Keep masked layers as native nodes. Turn it off if a backend ignores sequence_lens.",
)
@click.option(
    "--fuse-simple-rnn/--no-fuse-simple-rnn",
    default=True,
    help="Keep SimpleRNN as a native node. Turn it off for large batches in onnxruntime.",
)
def export(model: Path, path: str, opset: int, verify: bool | None, **fusing: bool) -> None:
    """Convert MODEL, a .keras or .h5 file, to the ONNX file PATH.

    The file is loaded in Keras's safe mode, which refuses Python code stored in it.
    """
    _check_format(model)
    if Path(path).exists() and model.samefile(path):
        raise ValueError(f"{path} is the model itself; name another file to write.")
    from tfsynth.onnx.verification import runtime

    verified = runtime(verify) is not None
    proto = tfsynth.onnx.export(_load(model), path, opset=opset, verify=verified, **fusing)
    kinds = [node.op_type for node in proto.graph.node]
    loops = ("LSTM", "GRU", "RNN", "Scan", "Loop")
    counts = "".join(f", {kinds.count(kind)} {kind}" for kind in loops if kind in kinds)
    click.echo(
        f"Wrote {path} (opset {opset}{counts}), {'' if verified else 'not '}verified against Keras."
        f"\ninputs:  {', '.join(entry.name for entry in proto.graph.input)}"
        f"\noutputs: {', '.join(entry.name for entry in proto.graph.output)}",
        err=Path(path).exists() and not Path(path).is_file(),  # the model may be on stdout
    )


def _check_format(model: Path) -> None:
    if not model.exists():
        raise FileNotFoundError(f"There is no file {model}.")
    if model.suffix in (".h5", ".hdf5"):
        import keras

        if tuple(map(int, re.findall(r"\d+", keras.__version__)[:3])) < _SAFE_H5:
            raise ValueError(
                f"Keras {keras.__version__} ignores safe mode for .h5 files, so loading {model} "
                f"could run code from it. Upgrade Keras to {'.'.join(map(str, _SAFE_H5))} or "
                "later. Or, if you trust the file, load it in Python and call tfsynth.onnx.export."
            )
    elif model.suffix != ".keras" or not zipfile.is_zipfile(model):
        raise ValueError(
            f'{model} is not a .keras file or an .h5 file. Save one with model.save("model.keras").'
        )


def _load(path: Path) -> Any:
    import keras

    import tfsynth.channels  # noqa: F401 (it registers our layers with Keras)

    try:
        with warnings.catch_warnings(action="ignore"):
            return keras.saving.load_model(path, compile=False, safe_mode=True)
    except Exception as error:  # a damaged archive raises nearly anything
        cause = str(error).rpartition("Exception encountered: ")[2]
        raise ValueError(
            f"Keras cannot load {path} in safe mode: {' '.join(cause.split())[:300]}\n"
            "If it has Lambda or custom layers and you trust it, load it in Python and call "
            "tfsynth.onnx.export(model, path)."
        ) from error


@command.command()
@click.argument("path", type=click.Path())
@click.option("--backend", help=f"For a .py file: {_BACKENDS}.  [default: onnxruntime]")
@click.option("--overwrite", is_flag=True, help="Replace what is there.")
def cases(path: str, backend: str | None, overwrite: bool) -> None:
    """Write the conformance cases to PATH.

    A PATH that ends in .py becomes one self-contained pytest file. Any other becomes a folder in
    the layout of ONNX's backend tests.
    """
    if path.endswith(".py"):
        tfsynth.onnx.write_pytest(path, backend=backend or "onnxruntime", overwrite=overwrite)
    elif backend:
        raise click.UsageError("--backend is for a pytest file; give a PATH that ends in .py.")
    else:
        tfsynth.onnx.write_cases(path, overwrite=overwrite)
    click.echo(f"Wrote {len(tfsynth.onnx.cases())} cases to {path}.")


@command.command(epilog=f"BACKEND is {_BACKENDS}.")
@click.argument("backend", default="onnxruntime")
@click.option("--only", help="Run the cases whose names match this pattern, such as 'gru_*'.")
@click.option("--timeout", default=60.0, show_default=True, help="Seconds allowed for each case.")
@click.option("--python", help="The interpreter that has the backend.  [default: this one]")
@click.option("--json", "as_json", is_flag=True, help="Print every result as JSON.")
def check(backend: str, as_json: bool, **options: Any) -> None:
    """Run the conformance cases on BACKEND and print where it disagrees.

    Exits 1 if a case fails that is not a known deviation of that backend.
    """
    report = tfsynth.onnx.check_backend(backend, **options)
    click.echo(json.dumps(report.to_dict(), indent=2) if as_json else str(report))
    if report.unexpected:
        raise SystemExit(1)

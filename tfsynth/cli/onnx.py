"""``tfsynth onnx``: export a model, write conformance cases, or check a backend."""

import json
import warnings
from pathlib import Path
from typing import Any

import click

import tfsynth
from tfsynth import storage

_BACKENDS = "onnxruntime, openvino, reference, or a module that follows onnx.backend.base"


@click.group("onnx")
def command() -> None:
    """Export Keras models to ONNX, and test ONNX backends."""


@command.command()
@click.argument("model", type=click.Path())
@click.argument("path", type=click.Path())
@click.option("--opset", default=17, show_default=True, help="The ONNX opset to write.")
@click.option(
    "--streaming",
    is_flag=True,
    help="Add inputs and outputs for the recurrent states, to take a sequence in chunks.",
)
@click.option(
    "--verify/--no-verify",
    default=None,
    help="Compare with Keras, in onnxruntime or else onnx.reference.  [default: if it can run]",
)
@click.option(
    "--fuse-masks/--no-fuse-masks",
    default=True,
    help="Keep masked layers as native nodes. Turn it off to get a Scan.",
)
@click.option(
    "--fuse-simple-rnn/--no-fuse-simple-rnn",
    default=True,
    help="Keep SimpleRNN as a native node. Turn it off for large batches in onnxruntime.",
)
def export(model: str, path: str, opset: int, verify: bool | None, **options: bool) -> None:
    """Convert MODEL, a .keras or .h5 file of Keras 2 or 3, to the ONNX file PATH.

    The file is loaded in Keras's safe mode, which refuses Python code stored in it.
    """
    from tfsynth.onnx.errors import UnverifiedWarning

    with warnings.catch_warnings(record=True, action="always", category=UnverifiedWarning) as seen:
        proto = tfsynth.onnx.export(model, path, opset=opset, verify=verify, **options)
    gaps = [str(each.message) for each in seen if each.category is UnverifiedWarning]
    for gap in gaps:
        click.echo(gap, err=True)
    verified = verify is not False and not gaps
    kinds = [node.op_type for node in proto.graph.node]
    loops = ("LSTM", "GRU", "RNN", "Scan", "Loop")
    counts = "".join(f", {kinds.count(kind)} {kind}" for kind in loops if kind in kinds)
    click.echo(
        f"Wrote {storage.redacted(path)} (opset {opset}{counts}), "
        f"{'' if verified else 'not '}verified against Keras."
        f"\ninputs:  {', '.join(entry.name for entry in proto.graph.input)}"
        f"\noutputs: {', '.join(entry.name for entry in proto.graph.output)}",
        err=Path(path).exists() and not Path(path).is_file(),  # the model may be on stdout
    )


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

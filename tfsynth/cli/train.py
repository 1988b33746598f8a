"""``tfsynth train``: a softmax classifier on a table or on record files."""

import dataclasses
import json
import os
import warnings
from typing import Any

import click

import tfsynth
from tfsynth.arguments import suggestion
from tfsynth.cli import table_options
from tfsynth.display import text_table
from tfsynth.tables import is_table

_TABLES_ONLY = ("holdout", "task_seed", "replacement", "missing", "buffer")
_TRAINER = ("epochs", "steps", "learning_rate", "standardize", "l2")
_POSITIVE = click.IntRange(1)
_MANY_CLASSES = 100


def _number_or_word(context: click.Context, option: click.Parameter, text: str | None) -> Any:
    try:
        return text if text in (None, "raise", "drop") else float(text or "")
    except ValueError:
        raise click.BadParameter("must be raise, drop or a number.") from None


def _keras_file(context: click.Context, option: click.Parameter, path: str | None) -> str | None:
    if path is not None and not path.endswith(".keras"):
        raise click.BadParameter("the name must end in .keras.")
    return path


@click.command("train")
@click.argument("path")
@click.option("--label", help="The column or field to predict. [default: a table's last column]")
@click.option(
    "--holdout",
    type=click.FloatRange(0, 1, max_open=True),
    help="The share of a table's rows to set aside and score the model on.",
)
@click.option("--validation", metavar="PATH", help="Other data to score the model on.")
@click.option(
    "--save", type=click.Path(dir_okay=False), callback=_keras_file, help="A .keras file."
)
@click.option("--onnx", type=click.Path(dir_okay=False), help="An ONNX file to export to.")
@click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
@click.option(
    "--learning-rate",
    type=click.FloatRange(0, min_open=True),
    help="Train by plain SGD. Without it, nothing needs tuning.",
)
@click.option(
    "--epochs", type=_POSITIVE, default=1, show_default=True, help="Passes over the data."
)
@click.option("--steps", type=_POSITIVE, help="Batches in an epoch, in place of one pass.")
@click.option("--batch-size", type=_POSITIVE, default=32, show_default=True, help="Records a step.")
@click.option(
    "--l2",
    type=click.FloatRange(0),
    help="The penalty on the weights. [default: as scikit-learn's C=1]",
)
@click.option("--standardize/--no-standardize", default=True, help="Scale the features first.")
@click.option("--seed", type=click.IntRange(0), default=0, help="Picks the order of the records.")
@click.option("--task-seed", type=click.IntRange(0), help="Picks the rows of the holdout.")
@click.option("--replacement", is_flag=True, default=None, help="Draw rows with replacement.")
@click.option("--missing", callback=_number_or_word, help="Empty cells: raise, drop, or a number.")
@click.option("--buffer", metavar="SIZE", help="Memory for a table's rows. [default: 256MB]")
def command(path: str, as_json: bool, **values: Any) -> None:
    """Train a softmax classifier on a table or on record files, and score it.

    PATH is a CSV or Parquet file, folder or URL, a database with --sql, or record files.
    """
    if values["holdout"] and values["validation"]:
        raise click.UsageError("Give --holdout or --validation, not both.")
    table = table_options.open_table(path, values)
    if is_table(table) or _is_plain_text(path):
        with table_options.errors_in_flags():
            data, validation, facts = _from_table(table, values)
    else:
        data, validation, facts = _from_records(path, values)
    options = {name: values[name] for name in _TRAINER}
    result = tfsynth.train_softmax(data, validation=validation, **options)
    if not (values["holdout"] or values["validation"]):
        result = dataclasses.replace(result, evaluated_on="training")
    if as_json:
        click.echo(json.dumps(facts | _scores(result), default=str))
    else:
        lines = [(name.replace("_", " "), _in_words(fact)) for name, fact in facts.items() if fact]
        click.echo(f"{text_table(lines)}\n\n{result}".lstrip())
    for target in filter(None, (values["save"], values["onnx"])):
        os.makedirs(os.path.dirname(target) or ".", exist_ok=True)
    if values["save"]:
        result.model.save(values["save"])
    if values["onnx"]:
        tfsynth.onnx.export(result.model, values["onnx"])


command.params[2:2] = [
    table_options.list_option("--features", "The columns or fields to learn from. [default: all]")
]
command.params += table_options.OPTIONS


def _is_plain_text(path: str) -> bool:
    """Tables are also saved as .txt or .data. Record files start with control bytes."""
    if not os.path.isfile(path):
        return False
    with open(path, "rb") as file:
        start = file.read(64)
    return start.startswith((b"\xff\xfe", b"\xfe\xff")) or bool(start and min(start) >= ord("\t"))


def _from_table(table: Any, values: dict[str, Any]) -> tuple[Any, Any, dict[str, Any]]:
    names = ("label", "features", "batch_size", "seed", *_TABLES_ONLY)
    given = {name: values[name] for name in names if values[name] is not None}
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*: left out ")  # The result lists them.
        data = tfsynth.Sample(table, one_hot=True, **given)
    classes = data.class_names or []
    if len(classes) < 2 or len(classes) > max(_MANY_CLASSES, data.rows // 10):
        raise ValueError(
            f"The label {data.label!r} has {len(classes):,} different value"
            f"{'s' * (len(classes) > 1)} in {data.rows:,} rows, which are no classes to learn. "
            "Name another column with --label."
        )
    validation = None
    if data.holdout:
        validation = data.replace(split="validation", replacement=False)
    elif values["validation"]:
        other = table_options.open_table(values["validation"], values)
        columns = {"label": data.label, "features": data.feature_names}
        validation = data.replace(table=other, replacement=False, **columns)
        if validation.class_names != classes:
            raise ValueError(
                f"{values['validation']} has the classes {validation.class_names}, but the "
                f"training data has {classes}. Join the two tables, and use --holdout."
            )
    elif data.replacement:
        # Draws with replacement would score some rows twice and others never.
        validation = data.replace(replacement=False)
    facts = {"label": data.label, "features": data.feature_names, "left_out": data.left_out}
    return data, validation, facts


def _from_records(path: str, values: dict[str, Any]) -> tuple[Any, Any, dict[str, Any]]:
    for name in _TABLES_ONLY:
        if values[name] is not None:
            hint = " Name other record files with --validation." * (name == "holdout")
            raise click.UsageError(f"--{name.replace('_', '-')} is only for tables.{hint}")

    def read(path: str, shuffle: bool) -> Any:
        options = {name: values[name] for name in ("label", "batch_size", "seed")}
        data = tfsynth.read(path, shuffle=shuffle, **options)
        if isinstance(data.element_spec, dict):
            fields = ", ".join(data.element_spec)
            raise click.UsageError(f"Name the field to predict with --label: one of {fields}.")
        return data if values["features"] is None else _only(data, values["features"])

    data = read(path, shuffle=True)
    validation = read(values["validation"], shuffle=False) if values["validation"] else None
    spec = data.element_spec[0] if isinstance(data.element_spec, tuple) else None
    features = sorted(spec) if isinstance(spec, dict) else None
    return data, validation, {"label": values["label"], "features": features, "left_out": {}}


def _only(data: Any, features: list[str]) -> Any:
    fields = data.element_spec[0] if isinstance(data.element_spec, tuple) else None
    if not isinstance(fields, dict):
        raise click.UsageError("These records have only one feature; leave out --features.")
    for name in features:
        if name not in fields:
            raise ValueError(f"The records have no feature {name!r}.{suggestion(name, fields)}")
    return data.map(lambda x, *rest: ({name: x[name] for name in features}, *rest))


def _scores(result: Any) -> dict[str, Any]:
    plain = ("accuracy", "loss", "majority", "evaluated_on", "class_names")
    return {name: getattr(result, name) for name in plain} | {
        "records": int(result.confusion.sum()),
        "confusion": result.confusion.tolist(),
    }


def _in_words(fact: Any) -> str:
    if isinstance(fact, dict):
        fact = [f"{name} ({what})" for name, what in fact.items()]
    if isinstance(fact, list):
        return ", ".join(fact[:30]) + f" and {len(fact) - 30:,} more" * (len(fact) > 30)
    return str(fact)

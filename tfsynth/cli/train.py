"""``tfsynth train``: a softmax classifier on a table or on record files."""

import dataclasses
import json
import os
import tempfile
from pathlib import Path
from typing import Any

import click

import tfsynth
from tfsynth import storage
from tfsynth.arguments import suggestion
from tfsynth.cli import table_options
from tfsynth.display import text_table
from tfsynth.extras import require
from tfsynth.formats.records import NotSeekableError
from tfsynth.schema.structure import name_parts
from tfsynth.sources.info import described, info_of
from tfsynth.tables import is_table

_HOLDOUT, _TABLES_ONLY = ("holdout", "task_seed"), ("replacement", "buffer")
_TRAINER = ("epochs", "steps", "learning_rate", "standardize", "l2")
_POSITIVE = click.IntRange(1)
_MANY_CLASSES = 100
_RECORDS_PER_PART = 1024


def _number_or_word(context: click.Context, option: click.Parameter, text: str | None) -> Any:
    try:
        return text if text in (None, "mean", "raise", "drop") else float(text or "")
    except ValueError:
        raise click.BadParameter("must be mean, raise, drop or a number.") from None


def _keras_file(context: click.Context, option: click.Parameter, path: str | None) -> str | None:
    if path is not None and not path.endswith(".keras"):
        raise click.BadParameter("the name must end in .keras.")
    return path


@click.command("train", short_help="Train a softmax classifier on a table or record files.")
@click.argument("path")
@click.option("--label", help="The column or field to predict. [default: a table's last column]")
@click.option(
    "--categorical",
    is_flag=True,
    default=None,
    help="One-hot encode text columns with few different values, and leave out identifiers.",
)
@click.option(
    "--missing",
    callback=_number_or_word,
    help="Empty cells: fill them with the mean or a number, drop their rows, or raise an error. "
    "[default: raise]",
)
@click.option(
    "--holdout",
    type=click.FloatRange(0, 1, max_open=True),
    help="The share of the rows or records to set aside and score the model on.",
)
@click.option("--validation", metavar="PATH", help="Other data to score the model on.")
@click.option(
    "--allow-unknown",
    is_flag=True,
    help="Score that data even if many of its categories are not in the training data.",
)
@click.option("--allow-na-class", is_flag=True, help="Take a label such as NA or ? for a class.")
@click.option(
    "--save",
    type=click.Path(dir_okay=False),
    callback=_keras_file,
    help="A .keras file for the model. How a table was encoded is saved beside it, in "
    "NAME.encoder.json.",
)
@click.option("--onnx", type=click.Path(dir_okay=False), help="An ONNX file to export to.")
@click.option("--overwrite", is_flag=True, help="Replace the files of an earlier model.")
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
@click.option("--buffer", metavar="SIZE", help="Memory for a table's rows. [default: 256MB]")
def command(path: str, as_json: bool, overwrite: bool, **values: Any) -> None:
    """Train a softmax classifier on a table or on record files, and score it.

    PATH is a CSV or Parquet file, folder or URL, a database with --sql, or record files.

    \b
    tfsynth train titanic.csv --label Survived --categorical --missing mean --holdout 0.2
    """
    if values["holdout"] and values["validation"]:
        raise click.UsageError("Give --holdout or --validation, not both.")
    models = [storage.as_text(values[name]) for name in ("save", "onnx") if values[name]]
    _protect(models, overwrite)
    table_options.settle_categorical(values)
    table = table_options.open_table(path, values)
    with table_options.advice_in_flags():
        if is_table(table):
            other = values["validation"] and table_options.open_table(values["validation"], values)
            data, validation, facts = _from_table(table, other, values)
        else:
            data, validation, facts = _from_records(path, values)
    encoders = list(map(_encoder_file, models)) if info_of(data).encoder else []
    _protect(encoders, overwrite)
    options = {name: values[name] for name in _TRAINER}
    result = tfsynth.train_softmax(data, validation=validation, **options)
    if not (values["holdout"] or values["validation"]):
        result = dataclasses.replace(result, evaluated_on="training")
    if as_json:
        click.echo(json.dumps(facts | _scores(result), default=str))
    else:
        lines = [(name.replace("_", " "), _in_words(fact)) for name, fact in facts.items() if fact]
        click.echo(f"{text_table(lines)}\n\n{result}".lstrip())
    # All that can fail comes before the first file is replaced.
    contents = [_keras_bytes(result.model)] if values["save"] else []
    if values["onnx"]:
        contents.append(tfsynth.onnx.export(result.model).SerializeToString())
    for target, content in zip(models, contents):
        storage.save(target, content)
    for target in encoders:
        result.encoder.save(target)


command.params[2:2] = [
    table_options.list_option("--features", "The columns or fields to learn from. [default: all]"),
    table_options.CATEGORICAL_COLUMNS,
]
command.params += table_options.OPTIONS


def _given(values: dict[str, Any], *names: str) -> dict[str, Any]:
    return {name: values[name] for name in names if values[name] is not None}


def _protect(paths: list[str], overwrite: bool) -> None:
    for path in map(storage.as_text, paths):
        if not overwrite and storage.exists(path):
            raise FileExistsError(f"{path} exists. Pass --overwrite to replace it.")


def _encoder_file(model: str) -> str:
    folder, name = storage.split(model)
    return storage.join(folder, f"{os.path.splitext(name)[0]}.encoder.json")


def _keras_bytes(model: Any) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.keras")
        model.save(path)
        return path.read_bytes()


def _from_table(table: Any, other: Any, values: dict[str, Any]) -> tuple[Any, Any, dict[str, Any]]:
    names = "label", "features", "categorical", "missing", "seed", *_HOLDOUT, *_TABLES_ONLY
    choices = _given(values, *names, "allow_na_class")
    data = tfsynth.Sample(table, one_hot=True, batch_size=values["batch_size"], **choices)
    classes = data.class_names or []
    if len(classes) < 2 or len(classes) > max(_MANY_CLASSES, data.rows // 10):
        found = "1 different value" if len(classes) == 1 else f"{len(classes):,} different values"
        raise ValueError(
            f"The label {data.label!r} has {found} in {data.rows:,} rows, so it names no classes "
            "to learn. Name another column with --label."
        )
    validation = None
    if data.holdout:
        validation = data.replace(split="validation", replacement=False)
    elif other is not None:
        options = _given(values, "batch_size", "buffer", "allow_unknown")
        validation = tfsynth.Sample(other, encoder=data.encoder, one_hot=True, **options)
    elif data.replacement:
        # Draws with replacement would score some rows twice and others never.
        validation = data.replace(replacement=False)
    facts = {"label": data.label, "features": data.feature_names, "left_out": data.left_out}
    return data, validation, facts


def _from_records(path: str, values: dict[str, Any]) -> tuple[Any, Any, dict[str, Any]]:
    for name in _TABLES_ONLY:
        if values[name] is not None:
            raise click.UsageError(f"--{name} is only for tables.")

    def read(path: str, shuffle: bool, batch_size: int = values["batch_size"]) -> Any:
        options = {name: values[name] for name in ("label", "seed")}
        data = tfsynth.read(path, shuffle=shuffle, batch_size=batch_size, **options)
        if isinstance(data.element_spec, dict):
            fields = ", ".join(data.element_spec)
            raise click.UsageError(f"Name the field to predict with --label: one of {fields}.")
        return _only(data, values["features"])

    data, other = read(path, shuffle=True), values["validation"]
    needs_table = _needs_encoding(data.element_spec, values)
    validation = read(other, shuffle=False) if other else None
    if values["holdout"] and not needs_table:
        try:
            data, validation = _split_records(path, values)
        except NotSeekableError:
            needs_table = True  # which can be split as it streams by
    if needs_table:
        label = values["label"] or name_parts(data.element_spec)[0][1]
        tables = [
            each and _as_table(each, read(each, False, _RECORDS_PER_PART), label)
            for each in (path, other)
        ]
        choices = {"label": label, "categorical": values["categorical"] or True}
        return _from_table(tables[0], tables[1], values | choices)
    spec = data.element_spec[0] if isinstance(data.element_spec, tuple) else None
    features = sorted(spec) if isinstance(spec, dict) else None
    return data, validation, {"label": values["label"], "features": features, "left_out": {}}


def _split_records(path: str, values: dict[str, Any]) -> list[Any]:
    options = _given(values, "label", "seed", "batch_size", *_HOLDOUT)
    records = tfsynth.Records(path, shuffle=True, **options)
    parts = records, records.replace(split="validation")
    return [_only(part.dataset(), values["features"]) for part in parts]


def _needs_encoding(spec: Any, values: dict[str, Any]) -> bool:
    """Whether records have text or may have gaps, which only a table's encoding handles."""
    if not isinstance(spec, tuple):
        return False
    fields = name_parts(spec)[1].values()
    if values["categorical"] or values["missing"] is not None:
        return True
    return any(field.dtype.name == "string" or hasattr(field, "ragged_rank") for field in fields)


def _as_table(path: str, data: Any, label: str) -> Any:
    require("pyarrow", "tables", "Training on text")
    from tfsynth.tables.backends.records import RecordsTable

    if len(data.element_spec) > 2:
        raise ValueError(
            f"{storage.redacted(path)} has sample weights, which cannot be used with text or gaps. "
            "Name the label with --label, and list the other fields with --features."
        )
    return RecordsTable(path, data.map(lambda x, y: name_parts((x,))[1] | {label: y}))


def _only(data: Any, features: list[str] | None) -> Any:
    if features is None:
        return data
    fields = data.element_spec[0] if isinstance(data.element_spec, tuple) else None
    if not isinstance(fields, dict):
        raise click.UsageError("These records have only one feature; leave out --features.")
    for name in features:
        if name not in fields:
            raise ValueError(f"The records have no feature {name!r}.{suggestion(name, fields)}")
    chosen = data.map(lambda x, *rest: ({name: x[name] for name in features}, *rest))
    return described(chosen, info_of(data))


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
        more = f" and {len(fact) - 30:,} more" if len(fact) > 30 else ""
        return ", ".join(fact[:30]) + more
    return str(fact)

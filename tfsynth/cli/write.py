"""``tfsynth write SOURCE ... PATH``"""

import inspect
from typing import Any

import click

import tfsynth
from tfsynth.cli import sink_options, source_options, table_options


def _sources() -> dict[str, str]:
    """By command, the name of its class: any public class that has a function of its name."""
    classes = {name.lower(): name for name in tfsynth.__all__ if name[0].isupper()}
    # Flags cannot describe the parts of a source that is made of others.
    functions = {name for name in tfsynth.__all__ if name.islower()} - {"mixture", "joint"}
    return {
        name.replace("_", "-"): classes[name.replace("_", "")]
        for name in functions
        if name.replace("_", "") in classes
    }


class _Sources(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(_sources())

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        # Their summaries would cost the import of TensorFlow.
        with formatter.section("Sources"):
            for name in self.list_commands(ctx):
                formatter.write_text(name)

    def get_command(self, ctx: click.Context, name: str) -> click.Command | None:
        if found := _sources().get(name.replace("_", "-")):
            return _command(name, getattr(tfsynth, found))
        if not ctx.resilient_parsing:
            from tfsynth.arguments import suggestion

            raise click.UsageError(f"There is no source {name!r}.{suggestion(name, _sources())}")
        return None


def _sampled(source: type, given: dict[str, Any], settled: dict[str, Any]) -> Any:
    table_options.settle_categorical(given)
    with table_options.advice_in_flags(beside_a_sink=True):
        return source(**given | {"table": table_options.open_table(given["table"], settled)})


def _command(name: str, source: type) -> click.Command:
    own = source_options.parameters(source)
    reads = [parameter.name for parameter in own if isinstance(parameter, click.Argument)]
    table = []
    if reads == ["table"]:
        table = [table_options.CATEGORICAL_COLUMNS, *table_options.options_beside_a_sink()]
    sink = sink_options.OPTIONS
    for option in own:
        if table and option.name == "size" and isinstance(option, click.Option):
            option.help = "Records in an epoch. [default: the number of rows]"
        if table and option.name == "categorical" and isinstance(option, click.Option):
            option.help = "One-hot encode text columns that have few different values."
        if option.name == "schema":  # The source's own keeps its flag, and the sink then has none.
            option.name, option.metavar = "source_schema", "SCHEMA"
            sink = [each for each in sink if each.opts != option.opts]
        elif option.name in [each.name for each in sink]:
            option.name, option.opts = f"source_{option.name}", [f"--source-{option.name}"]

    def run(path: str, **values: Any) -> None:
        options = sink_options.take(values, path)
        settled = table_options.take_beside_a_sink(values) if table else {}
        typed = click.get_current_context().get_parameter_source
        given = {
            k.removeprefix("source_"): v
            for k, v in values.items()
            if typed(k) == click.core.ParameterSource.COMMANDLINE
        }
        try:
            data = _sampled(source, given, settled) if table else source(**given)
        except (TypeError, ValueError) as error:
            if reads:  # then the fault may be the data's
                raise
            raise click.UsageError(str(error)) from None
        with sink_options.spark_session(options.pop("spark", None)) as session:
            files = tfsynth.write(data, path, spark=session, **options)
        sink_options.report(files, path, partial="only" in options)

    parameters = [*own, *table, click.Argument(["path"])]
    parameters += sink + sink_options.PARALLEL_OPTIONS
    summary = (inspect.getdoc(source) or "").partition("\n\n")[0].replace("``", "")
    return click.Command(name, callback=run, params=parameters, help=summary)


@click.group(cls=_Sources, options_metavar="", subcommand_metavar="SOURCE [OPTIONS] PATH")
def command() -> None:
    """Write generated or sampled records to record files.

    The PATH - is standard output. The sources like, from-schema and sample take their input before
    PATH. For from-schema that is a JSON file, or a preset: imagenet, coco, bert or causal-lm.

    \b
    tfsynth write gaussian --dimension 16 --size 1e6 --shards 8 data/train.tfrecord
    tfsynth write from-schema bert --size 1000 bert.tfrecord
    tfsynth write gaussian --help
    """

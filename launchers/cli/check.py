"""`beamload check`."""

import json
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

import click

from beamload.launchers.cli import running
from beamload.launchers.cli.flags import flags, given
from beamload.launchers.cli.load import TO_HELP
from beamload.launchers.cli.output import print_table, say
from beamload.transforms.options.base import flag
from beamload.transforms.options.bigquery import BigQueryOptions
from beamload.transforms.options.reading import ReadOptions
from beamload.transforms.options.teradata import TeradataOptions
from beamload.transforms.options.writing import WriteOptions
from beamload.transforms.records.errors import LoadError, UsageError, plural

_WIDEST_TABLE = 8


@click.command(context_settings=running.SETTINGS)
@click.argument("words", nargs=-1, metavar="SOURCE...")
@click.option("--to", metavar="DESTINATION", help=f"Compare with a table in {TO_HELP}")
@click.option("--table", metavar="NAME", help="Default: the name of the file or folder.")
@click.option("--write-schema", metavar="FILE", help="Save the schema, to edit for --schema.")
@running.running_flags
@flags(ReadOptions, WriteOptions, BigQueryOptions, TeradataOptions)
def check(
    words: Sequence[str],
    to: str | None,
    table: str | None,
    write_schema: str | None,
    runner: str,
    as_json: bool,
    **values: Any,
) -> None:
    """Read files as a load would, and write nothing.

    The exit status is 1 if that load would fail.
    """
    from beamload.transforms import stores

    sources, beam_flags = running.sources_and_beam_flags(words)
    found, access = _run(sources, to, table, given(values), runner, beam_flags)
    click.echo(json.dumps(found)) if as_json else _show(found)
    if write_schema and found["schema"]:
        text = json.dumps(found["schema"], indent=2, ensure_ascii=False)
        stores.write_bytes(write_schema, f"{text}\n".encode(), access)
    if found["error"]:
        raise LoadError(found["error"].replace("nothing was loaded", "a load would fail"))


def _run(
    words: Sequence[str],
    to: str | None,
    table: str | None,
    values: dict[str, Any],
    runner: str,
    beam_flags: Sequence[str],
) -> tuple[dict[str, Any], ReadOptions]:
    from beamload.launchers.loads.own_pipeline import Needs, run_pipeline
    from beamload.transforms import stores
    from beamload.transforms.loading.request import Request, normalized, picked, read_options
    from beamload.transforms.staging.run import Run

    sources, options = normalized(words), read_options(**picked(ReadOptions, values))
    request = Request.of(sources, to, table, **values) if to else None
    if not to and (
        stray := sorted({*values, *["table"] * bool(table)} - {*ReadOptions.names(), "staging"})
    ):
        raise UsageError(f"{flag(stray[0])} needs --to.")
    run = Run.new(None, values.get("staging"))

    def build(pipeline: Any) -> None:
        from beamload.pipelines.check import build

        stack.enter_context(run.held(options))
        build(pipeline, sources, options, request, run.report_uri)

    with ExitStack() as stack, running.progress_bar():
        needs = Needs((*sources, run.root), (), run.root)
        run_pipeline(
            build, needs, runner=runner, beam_flags=beam_flags, known_flags=running.own_flags()
        )
        return json.loads(stores.read_bytes(run.report_uri, options)), options


def _show(found: dict[str, Any]) -> None:
    from beamload.transforms.schema.files import parse_schema

    columns = parse_schema(found["schema"])
    if columns:
        read, files = plural(found["rows_read"], "row"), plural(found["files"], "file")
        say(f"Read {read} from {files}; {found['rows_rejected']:,} would be rejected.")
        for description, uri in found["formats"].items():
            say(f"  {uri}: {description}")
        say()
        whys = {name: f"{name}: {why}" for name, why in found["forced_by"].items() if "." in name}
        print_table(
            ["column", "type", "nulls", "forced by"],
            [
                (
                    c.name,
                    c.type_name,
                    f"{found['nulls'][c.name]:,}",
                    found["forced_by"].get(c.name)
                    or "; ".join(
                        why for name, why in whys.items() if name.startswith(f"{c.name}.")
                    ),
                )
                for c in columns
            ],
        )
    if found["first_rows"]:
        say("\nFirst rows:")
        names = [column.name for column in columns]
        rows = [
            [v and (v if len(v) <= 40 else f"{v[:39]}…") for v in row]
            for row in found["first_rows"]
        ]
        if len(names) <= _WIDEST_TABLE:
            print_table(names, rows)
        else:
            print_table(
                ["column", *(f"row {n + 1}" for n in range(len(rows)))],
                zip(names, *rows, strict=True),
            )
    # The error shows the rejects itself.
    sections = {"Notes": "notes", f"Against {found['table']}": "differences"}
    for title, key in (sections | ({} if found["error"] else {"Rejects": "rejects"})).items():
        if found[key]:
            say(f"\n{title}:")
            for line in found[key]:
                say(f"  {line}")

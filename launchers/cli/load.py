"""`beamload load`."""

from collections.abc import Sequence
from typing import Any

import click

from beamload.launchers.cli import running
from beamload.launchers.cli.flags import flags, given
from beamload.pipelines.options import LOAD_MODELS, WAREHOUSE_MODELS, ReportOptions

TO_HELP = "FILE.duckdb, bigquery://PROJECT/DATASET or teradata://USER@HOST/DATABASE."


@click.command(context_settings=running.SETTINGS)
@click.argument("words", nargs=-1, metavar="SOURCE...")
@click.option("--to", required=True, metavar="DESTINATION", help=TO_HELP)
@click.option("--table", metavar="NAME", help="Default: the name of the file or folder.")
@running.running_flags
@flags(ReportOptions, *LOAD_MODELS, *WAREHOUSE_MODELS)
def load(
    words: Sequence[str],
    to: str,
    table: str | None,
    runner: str,
    as_json: bool,
    report: str | None,
    **values: Any,
) -> None:
    """Load files into a table, exactly and once.

    A SOURCE is a file, a folder or a quoted pattern: on disk, gs://BUCKET/... or
    az://ACCOUNT/CONTAINER/...
    """
    from beamload.launchers.cli.reports import run_and_report
    from beamload.pipelines.table_load import TableLoad

    sources, beam_flags = running.sources_and_beam_flags(words)
    options = given(values)
    place = running.place(runner, beam_flags, options, to)
    run_and_report([TableLoad.of(sources, to, table, **options)], place, report, as_json=as_json)

"""`beamload load`."""

from collections.abc import Sequence
from typing import Any

import click

from beamload.launchers.cli import running
from beamload.launchers.cli.flags import Sectioned, completing, flags, given
from beamload.pipelines.options import LOAD_MODELS, WAREHOUSE_MODELS, ReportOptions

TO_HELP = "FILE.duckdb, bigquery://PROJECT/DATASET or teradata://USER@HOST/DATABASE."


@click.command(cls=Sectioned, context_settings=running.SETTINGS)
@click.argument("words", nargs=-1, metavar="SOURCE...", shell_complete=completing())
@click.option(
    "--to", required=True, metavar="DESTINATION", shell_complete=completing(), help=TO_HELP
)
@click.option("--table", metavar="NAME", help="Default: the name of the file or folder.")
@running.running_flags
@flags(ReportOptions, *LOAD_MODELS, *WAREHOUSE_MODELS)
def load(
    words: Sequence[str],
    to: str,
    table: str | None,
    runner: str,
    as_json: bool,
    **values: Any,
) -> None:
    """Load files into a table, exactly and once.

    \b
    Examples:
      beamload load orders.csv --to shop.duckdb
      beamload load gs://inbox/orders/ --to bigquery://shop/sales
      beamload load 'changes/*.jsonl' --to shop.duckdb --table orders \\
          --if-exists merge --key id
      beamload load inbox/ --to teradata://etl@dw/sales --password env:PW \\
          --max-bad-records 10 --report report.json

    A SOURCE is a file, a folder or a quoted pattern: on disk, gs://BUCKET/... or
    az://ACCOUNT/CONTAINER/... To rehearse a load, use `beamload check`.
    """
    from beamload.launchers import load
    from beamload.launchers.cli.reports import show_reports

    sources, beam_flags = running.sources_and_beam_flags(words)
    options = given(values) | running.place_flags()
    options |= {"runner": runner, "pipeline_options": beam_flags}
    show_reports(lambda: [load(sources, to, table, **options)], as_json=as_json)

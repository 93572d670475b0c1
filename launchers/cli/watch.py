"""`beamload watch`."""

import json
from collections.abc import Sequence
from typing import Any

import click

from beamload.launchers.cli import running
from beamload.launchers.cli.flags import Sectioned, completing, flags, given
from beamload.launchers.cli.load import TO_HELP
from beamload.launchers.cli.output import say
from beamload.pipelines.options import LOAD_MODELS, WAREHOUSE_MODELS, ReportOptions
from beamload.transforms.options.watching import ONLY_FOR_A_LOAD, WatchOptions


@click.command(cls=Sectioned, context_settings=running.SETTINGS)
@click.argument("words", nargs=-1, metavar="SOURCE...", shell_complete=completing())
@click.option("--to", required=True, metavar="DESTINATION", help=TO_HELP)
@click.option("--table", metavar="NAME", help="Default: the name of the file or folder.")
@running.running_flags
@flags(WatchOptions, ReportOptions, *LOAD_MODELS, *WAREHOUSE_MODELS, skip=ONLY_FOR_A_LOAD)
def watch(
    words: Sequence[str], to: str, table: str | None, runner: str, as_json: bool, **values: Any
) -> None:
    """Load files as they arrive, each exactly once, until SIGTERM or Ctrl-C.

    \b
    Example:
      beamload watch gs://inbox/orders/ --to bigquery://shop/sales --every 2m

    Here --if-bad-file and --if-no-files are skip by default, and --min-age is 5s except in GCS.
    """
    from beamload.launchers.loads.watching import run_watch
    from beamload.pipelines.watch import Watch
    from beamload.transforms.loading.watching import line_of

    (sources, beam_flags), options = running.sources_and_beam_flags(words), given(values)
    place = running.place(runner, beam_flags, options, to)

    def show(report: Any) -> None:
        if as_json:
            click.echo(json.dumps(report.as_json()))
        elif not running.is_quiet() or report.files_set_aside:
            say(line_of(report))

    run_watch(Watch.of(sources, to, table, **options), place, show)

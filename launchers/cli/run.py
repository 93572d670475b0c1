"""`beamload run`."""

from collections.abc import Sequence
from typing import Any

import click

from beamload.launchers.cli import running
from beamload.launchers.cli.flags import Sectioned, completing, flags, given
from beamload.pipelines.options import JobOptions


@click.command(cls=Sectioned, context_settings=running.SETTINGS)
@click.argument("words", nargs=-1, metavar="JOB.yaml", shell_complete=completing())
@running.running_flags
@flags(JobOptions)
def run(words: Sequence[str], runner: str, as_json: bool, **values: Any) -> None:
    """Run a job file: several loads in one pipeline, then SQL."""
    from beamload.launchers.cli.reports import run_and_report
    from beamload.pipelines.job_file import read_job

    files, beam_flags = running.sources_and_beam_flags(words) if words else ([], [])
    if len(files) != 1:
        raise click.UsageError("Give one job file.")
    options = JobOptions.of(**given(values))
    loads = read_job(files[0], options.var, options.only_access())
    run_and_report(loads, running.place(runner, beam_flags, {}), options.report, as_json=as_json)

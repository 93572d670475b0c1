"""Runs loads, waits for them, and prints their reports."""

import json
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from typing import Any

import click

from beamload.launchers.cli import running
from beamload.launchers.cli.output import say
from beamload.launchers.loads.own_pipeline import Needs, is_direct, run_pipeline
from beamload.pipelines.ending import Ending
from beamload.pipelines.table_load import TableLoad
from beamload.transforms import stores
from beamload.transforms.loading.pushdown import push_down
from beamload.transforms.records.errors import LoadError, plural
from beamload.transforms.schema.files import parse_schema
from beamload.transforms.staging.run import Run

_MOST_COLUMNS = 30
_MOST_NOTES = 40


def run_and_report(
    loads: Sequence[TableLoad],
    *,
    runner: str,
    beam_flags: Sequence[str],
    report: str | None,
    as_json: bool,
) -> None:
    started, access = time.monotonic(), loads[0].request.reading
    kept = [stores.normalize(report)] if report else []
    runs: list[Run] = []

    def start(new_runs: Sequence[Run]) -> list[str]:
        for load, run in zip(loads, new_runs, strict=True):
            # Only a run in this process is sure to end with it.
            if is_direct(runner):
                stack.enter_context(run.held(load.request.reading))
        runs.extend(new_runs)
        return [runs[0].report_uri, *kept]

    def build(pipeline: Any) -> None:
        from beamload.pipelines.load import build
        from beamload.transforms.write import new_run

        new_runs = [new_run(load.request.warehouse, pipeline) for load in loads]
        build(pipeline, loads, start(new_runs), new_runs)

    def push_down_here() -> None:
        uris = start([Run.new(load.request.warehouse.options.load_id, None) for load in loads])
        pairs = zip(loads, runs, strict=True)
        Ending.of(loads, uris)([push_down(load.request, run) for load, run in pairs])

    def show() -> None:
        for line in stores.read_bytes(runs[0].report_uri, access).decode().splitlines():
            if as_json:
                click.echo(line)
            else:
                _summarize(json.loads(line), time.monotonic() - started)
        runs[0].clean_up(access)

    needs_no_beam = all(load.request.ledger.pushdown for load in loads) and not beam_flags
    with ExitStack() as stack:
        try:
            if needs_no_beam and is_direct(runner):
                return push_down_here()
            with running.progress_bar():
                return run_pipeline(
                    build,
                    Needs.of(loads, report),
                    runner=runner,
                    beam_flags=beam_flags,
                    known_flags=running.own_flags(),
                )
        finally:
            # If there is no report, the error on its way says why.
            with suppress(LoadError):
                if runs:
                    show()


def _summarize(report: dict[str, Any], seconds: float) -> None:
    table, skipped = report["table"], report["files_skipped"]
    if report["status"] == "failed":
        return
    if report["status"] == "skipped":
        say(f"Nothing new to load into {table}.")
    else:
        rows, files = plural(report["rows_loaded"], "row"), plural(report["files_loaded"], "file")
        say(f"Loaded {rows} from {files} into {table} in {seconds:.1f} s.")
        columns = parse_schema(report["schema"])
        width = max((len(column.name) for column in columns[:_MOST_COLUMNS]), default=0)
        say_some([f"  {c.name:{width}}  {c.type_name}" for c in columns], _MOST_COLUMNS, "column")
    if skipped:
        say(f"Skipped {plural(skipped, 'file')} loaded before.")
    if report["rows_rejected"]:
        say(f"Rejected {plural(report['rows_rejected'], 'record')}.")
    say_some(report["notes"], _MOST_NOTES, "note")
    if report["job_id"]:
        say(f"Job {report['job_id']} {report['job_url'] or ''}".rstrip())


def say_some(lines: Sequence[str], most: int, noun: str) -> None:
    for line in lines[:most]:
        say(line)
    if len(lines) > most:
        say(f"... and {plural(len(lines) - most, f'more {noun}')}; --json shows all.")

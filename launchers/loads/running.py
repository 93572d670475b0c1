"""Runs loads and checks to their end, and gives what they report."""

import json
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from typing import Any

from beamload.launchers.loads.own_pipeline import Place, run_pipeline
from beamload.launchers.loads.placement import Needs
from beamload.launchers.programs.signals import signals_as_exits
from beamload.pipelines.ending import Ending
from beamload.pipelines.table_load import TableLoad
from beamload.transforms import stores
from beamload.transforms.loading import sequence
from beamload.transforms.loading.checking import Check
from beamload.transforms.records.errors import BeamloadError, LoadError
from beamload.transforms.records.report import LoadReport
from beamload.transforms.staging.run import Run


def run_loads(loads: Sequence[TableLoad], place: Place, report: str | None) -> list[LoadReport]:
    """If any load fails, the error has the reports of all. A job that is only written has none."""
    access, runs = loads[0].request.reading, list[Run]()
    kept = [report] if report else []

    def start(temporary: str | None) -> list[str]:
        for load in loads:
            options = load.request.warehouse.options
            runs.append(Run.new(options.load_id, options.staging or temporary))
            # Only a run in this process is sure to end with it.
            if place.is_direct:
                stack.enter_context(runs[-1].held(options))
        return [runs[0].report_uri, *kept]

    def build(pipeline: Any) -> None:
        from beamload.pipelines.load import build

        options = pipeline.options.get_all_options()
        uris = kept if options["template_location"] else start(options["temp_location"])
        build(pipeline, loads, uris, runs)

    def reports() -> list[LoadReport]:
        # If there is no report, the error on its way says why.
        with suppress(LoadError):
            lines = stores.read_bytes(runs[0].report_uri, access).splitlines() if runs else []
            for run in runs[:1]:
                run.clean_up(access)
            return [LoadReport.from_json(json.loads(line)) for line in lines]
        return []

    with ExitStack() as stack:
        try:
            if place.needs_beam:
                run_pipeline(build, Needs.of(loads, report), place)
                return reports()
            with signals_as_exits():
                steps = [(load.request, load.mappings()) for load in loads]
                ending = Ending.of(loads, start(None))
                pairs = zip(steps, runs, strict=True)
                return ending([sequence.load(request, run, maps) for (request, maps), run in pairs])
        except BeamloadError as error:
            error.reports = reports()
            raise


def run_check(check: Check, place: Place, staging: str | None) -> dict[str, Any]:
    runs: list[Run] = []

    def start(temporary: str | None) -> Run:
        load_id = check.request.warehouse.options.load_id if check.request else None
        runs.append(Run.new(load_id, staging or temporary))
        stack.enter_context(runs[0].held(check.options))
        return runs[0]

    def build(pipeline: Any) -> None:
        from beamload.pipelines.check import build

        build(pipeline, check, start(pipeline.options.get_all_options()["temp_location"]))

    with ExitStack() as stack:
        if not place.needs_beam:
            with signals_as_exits():
                return check.here(start(None))
        tables = (check.request.warehouse.destination,) if check.request else ()
        run_pipeline(build, Needs(check.sources, tables, (staging,)), place)
        found: dict[str, Any] = json.loads(stores.read_bytes(runs[0].report_uri, check.options))
        return found

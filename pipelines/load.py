"""The ready-made batch pipelines: loads with their SQL and reports, and a check."""

import json
from collections.abc import Sequence
from functools import partial
from itertools import chain, zip_longest
from typing import Any

import apache_beam as beam
from apache_beam.pvalue import AsSingleton, PBegin, PCollection

from beamload.pipelines.ending import Ending
from beamload.pipelines.table_load import TableLoad
from beamload.transforms import stores
from beamload.transforms.graph.executor import Composite, OnBeam, collection_of, start
from beamload.transforms.loading import checking, sequence
from beamload.transforms.loading.request import Request
from beamload.transforms.mapping.mapper import Mapping
from beamload.transforms.records.report import LoadReport
from beamload.transforms.staging.run import Run


def build(
    pipeline: beam.Pipeline,
    loads: Sequence[TableLoad],
    report_uris: Sequence[str] = (),
    runs: Sequence[Run] = (),
) -> PCollection:
    """Gives one list of reports. A table that fails does not stop the others.

    Without `runs`, the graph may be stored, and each run of it names itself.
    """
    reports = []
    for number, (load, run) in enumerate(zip_longest(loads, runs), 1):
        label = f"Load {load.request.warehouse.table}"
        if number > 1:
            label += f" ({number})"
        reports.append(pipeline | label >> Composite(partial(_load, load, run)))
    ending = Ending.of(loads, report_uris)
    end = beam.Map(lambda *reports: ending([*chain(*reports)]), *map(AsSingleton, reports[1:]))
    return reports[0] | "Report" >> end.with_output_types(list[LoadReport])


def build_check(
    pipeline: beam.Pipeline, request: Request, run: Run, functions: Sequence[Mapping]
) -> None:
    """Saves the summary of a check as the run's report."""

    def save(summary: dict[str, Any]) -> None:
        stores.write_bytes(run.report_uri, json.dumps(summary).encode(), request.read_options)

    on = OnBeam(pipeline, run)
    collection_of(on.once("Save", save, checking.check(on, request, functions)))


def _load(load: TableLoad, run: Run | None, begin: PBegin) -> PCollection:
    options = load.request.warehouse.options
    on = OnBeam(begin.pipeline, run or start(begin.pipeline, options.load_id, options.staging))
    return collection_of(sequence.load(on, load.request, load.mappings()))

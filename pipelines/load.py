"""The load pipeline: one or more tables, then SQL, then the report."""

from collections.abc import Sequence
from itertools import zip_longest
from typing import Any

import apache_beam as beam
from apache_beam.pvalue import PBegin, PCollection

from beamload.pipelines.ending import Ending
from beamload.pipelines.table_load import TableLoad
from beamload.transforms.graph.load import load
from beamload.transforms.graph.mapping import Apply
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
    reports = [
        pipeline
        | f"Load {one.request.warehouse.table}{f' ({place + 1})' * bool(place)}" >> _Load(one, run)
        for place, (one, run) in enumerate(zip_longest(loads, runs))
    ]
    others = map(beam.pvalue.AsSingleton, reports[1:])
    return reports[0] | "Report" >> beam.Map(_end, Ending.of(loads, report_uris), *others)


class _Load(beam.PTransform):
    def __init__(self, one: TableLoad, run: Run | None) -> None:
        super().__init__()
        self._one, self._run = one, run

    def expand(self, begin: PBegin) -> PCollection:
        transforms = [Apply(mapping) for mapping in self._one.mappings()]
        return load(begin.pipeline, self._one.request, transforms, self._run)


def _end(first: LoadReport, ending: Ending, *others: Any) -> list[LoadReport]:
    return ending([first, *others])

"""The load pipeline: one or more tables, then SQL, then the report."""

from collections.abc import Sequence
from typing import Any

import apache_beam as beam
from apache_beam.pvalue import PBegin, PCollection

from beamload.pipelines.ending import Ending
from beamload.pipelines.table_load import TableLoad
from beamload.pipelines.user_code import UserFunction
from beamload.transforms.load import load
from beamload.transforms.records.report import LoadReport
from beamload.transforms.staging.run import Run
from beamload.transforms.write import new_run


def build(
    pipeline: beam.Pipeline,
    loads: Sequence[TableLoad],
    report_uris: Sequence[str] = (),
    runs: Sequence[Run] = (),
) -> PCollection:
    """Gives one list of reports. A table that fails does not stop the others."""
    runs = runs or [new_run(one.request.warehouse, pipeline) for one in loads]
    reports = [
        pipeline
        | f"Load {one.request.warehouse.table}{f' ({place + 1})' * bool(place)}" >> _Load(one, run)
        for place, (one, run) in enumerate(zip(loads, runs, strict=True))
    ]
    others = map(beam.pvalue.AsSingleton, reports[1:])
    return reports[0] | "Report" >> beam.Map(_end, Ending.of(loads, report_uris), *others)


class _Load(beam.PTransform):
    def __init__(self, one: TableLoad, run: Run) -> None:
        super().__init__()
        self._one, self._run = one, run

    def expand(self, begin: PBegin) -> PCollection:
        return load(begin, self._one.request, _transform(self._one), self._run)


def _transform(one: TableLoad) -> Any:
    options, reading = one.options, one.request.reading
    if not options.transform:
        return None
    from beamload.transforms.maps import MapBatches, MapRows

    function = UserFunction.fetch(options.transform, reading)
    batches = options.transform_on == "batches" if options.transform_on else function.takes_batches
    return (MapBatches if batches else MapRows)(
        function,
        schema=options.transform_schema,
        truncate_nanoseconds=reading.truncate_nanoseconds,
        **reading.only_access().given(),
    )


def _end(first: LoadReport, ending: Ending, *others: Any) -> list[LoadReport]:
    return ending([first, *others])

"""The writers."""

from collections.abc import Iterable, Iterator, Sequence
from os import fspath
from typing import Any, ClassVar

import apache_beam as beam
from apache_beam.options.pipeline_options import GoogleCloudOptions
from apache_beam.pvalue import AsIter, AsList, AsSingleton, PCollection, TaggedOutput
from apache_beam.transforms.window import GlobalWindows

from beamload.transforms.graph.steps import (
    Merge,
    Step,
    batches_of,
    in_one_window,
    is_ours,
    mark,
    origins_above,
    tagged,
)
from beamload.transforms.loading import publishing
from beamload.transforms.loading.planning import Draft, plan_load
from beamload.transforms.loading.request import Location
from beamload.transforms.options.writing import WriteOptions
from beamload.transforms.records.errors import UsageError
from beamload.transforms.records.rejects import Reject
from beamload.transforms.records.report import LoadReport
from beamload.transforms.records.tally import Tally
from beamload.transforms.staging.fitting import fit
from beamload.transforms.staging.intake import Intake
from beamload.transforms.staging.receipt import Receipt
from beamload.transforms.staging.run import Run
from beamload.transforms.warehouses import Warehouse, warehouse_class
from beamload.transforms.warehouses.folder import Folder


class _Write(Step):
    warehouse: Warehouse

    def expand(self, given: Any) -> PCollection:
        batches = batches_of(given)
        return raised(write(batches, self.warehouse, new_run(self.warehouse, batches.pipeline)))


class _WriteToWarehouse(_Write):
    """Takes a `Reading` or a PCollection of batches, and gives one `LoadReport`.

    `options` are the writing options, and the warehouse's own.
    """

    example: ClassVar[str]

    def __init__(self, to: Location, table: str, **options: Any) -> None:
        kind = warehouse_class(self.example)
        if warehouse_class(fspath(to)) is not kind:
            raise UsageError(f"{type(self).__name__} takes a destination such as {self.example}.")
        self.warehouse = kind(fspath(to), table, kind.Options.of(**options))
        super().__init__(self.warehouse.options, to=self.warehouse.destination, table=table)


class WriteToBigQuery(_WriteToWarehouse):
    example = "bigquery://PROJECT/DATASET"


class WriteToTeradata(_WriteToWarehouse):
    example = "teradata://USER@HOST/DATABASE"


class WriteToDuckDB(_WriteToWarehouse):
    example = "FILE.duckdb"


class StageParquet(_Write):
    """Writes Parquet files of one schema into a folder, once every check has passed."""

    def __init__(self, folder: Location, **options: Any) -> None:
        self.warehouse = Folder(fspath(folder), "", WriteOptions.of(**options))
        super().__init__(self.warehouse.options, to=self.warehouse.destination)


def new_run(warehouse: Warehouse, pipeline: beam.Pipeline) -> Run:
    """Named while the graph is built, so that every retry of any step has the same names."""
    staging = warehouse.staging if isinstance(warehouse, Folder) else warehouse.options.staging
    temporary = pipeline.options.view_as(GoogleCloudOptions).temp_location
    return Run.new(warehouse.options.load_id, staging or temporary)


def raised(reports: PCollection) -> PCollection:
    return mark(
        reports | "Raise" >> beam.Map(LoadReport.raised).with_output_types(LoadReport), None
    )


def write(
    batches: PCollection,
    warehouse: Warehouse,
    run: Run,
    receipts: Sequence[PCollection] = (),
    sources: PCollection | None = None,
) -> PCollection:
    """Gives one report, which may be of a failure. It answers for all rejects upstream.

    The names of files go one by one, so that no element grows with their number.
    """
    origins, options = origins_above(batches), warehouse.options
    gates = [origin.gate for origin in origins]
    limit = max([options.max_bad_records, *(gate.max_bad_records for gate in gates)])
    rejects_uri = options.rejects or next((gate.rejects for gate in gates if gate.rejects), None)
    for gate in gates:
        gate.claimed, gate.max_bad_records = True, limit

    stage = _Stage(warehouse, run, limit, trusted=is_ours(batches))
    staged = in_one_window(batches) | "Stage" >> beam.ParDo(stage).with_outputs(
        "rejects", "files", main="receipts"
    )
    listed = () if sources is None else AsIter(sources)
    draft = (
        (staged.receipts, *receipts, *(origin.counts for origin in origins))
        | "AllReceipts" >> beam.Flatten()
        | "MergeReceipts" >> beam.CombineGlobally(Merge(Receipt))
        | "Plan" >> beam.Map(plan_load, listed, warehouse, run, limit)
    )
    fitted = (
        staged.files
        | "SpreadStaged" >> beam.Reshuffle()
        | "Fit"
        >> beam.FlatMap(_fit, AsSingleton(draft), warehouse, run, limit).with_outputs(
            "rejects", "counts", main="files"
        )
    )
    files = AsIter(fitted.files)
    checked = draft | "Gate" >> beam.Map(publishing.gate, AsIter(fitted.counts), warehouse, limit)
    prepared: Any = ()
    if warehouse.slots:
        prepared = AsList(
            checked
            | "Shares" >> beam.FlatMap(publishing.shares, files, warehouse.slots)
            | "BySlot" >> beam.GroupByKey()
            | "Prepare" >> beam.Map(_prepare, AsSingleton(checked), warehouse)
        )
    rejects = (staged.rejects, fitted.rejects, *(origin.rejects for origin in origins))
    everything = AsIter(rejects | "AllRejects" >> beam.Flatten())
    return (
        checked
        | "Publish"
        >> beam.Map(
            publishing.publish, files, listed, everything, prepared, warehouse, run, rejects_uri
        )
        # So that a retry of the clean-up never publishes again from files that it has removed.
        | "Settle" >> beam.Reshuffle()
        | "CleanUp" >> beam.Map(publishing.finish, warehouse, run)
    )


class _Stage(beam.DoFn):
    def __init__(self, warehouse: Warehouse, run: Run, limit: int, *, trusted: bool) -> None:
        self._settings = warehouse, run, limit, trusted

    def start_bundle(self) -> None:
        self._intake = Intake(*self._settings)

    def process(self, batch: Any) -> Iterator[Any]:
        for reject in self._intake.add(batch):
            yield TaggedOutput("rejects", reject)

    def finish_bundle(self) -> Iterator[Any]:
        receipt, files = self._intake.finish()
        yield GlobalWindows.windowed_value(receipt)
        yield from (TaggedOutput("files", GlobalWindows.windowed_value(file)) for file in files)


def _fit(staged: Any, draft: Draft, warehouse: Warehouse, run: Run, limit: int) -> Iterator[Any]:
    for item in fit(staged, draft, warehouse, run, limit):
        yield tagged(item, rejects=Reject, counts=Tally)


def _prepare(share: tuple[int, Iterable[Any]], draft: Draft, warehouse: Warehouse) -> Any:
    return publishing.prepare(share[1], draft, warehouse)

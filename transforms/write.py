"""The writers."""

from os import PathLike, fspath
from typing import Any, ClassVar

from apache_beam.pvalue import PCollection

from beamload.transforms.graph.executor import CONTEXT, Envelope, OnBeam, collection_of, start
from beamload.transforms.graph.steps import Step
from beamload.transforms.graph.writing import raised, staged
from beamload.transforms.loading import sequence
from beamload.transforms.loading.drafting import Draft
from beamload.transforms.loading.request import Location, located
from beamload.transforms.loading.routing import TablePattern
from beamload.transforms.options.writing import WriteOptions
from beamload.transforms.records.errors import UsageError
from beamload.transforms.rows import writable
from beamload.transforms.staging.intake import Writer
from beamload.transforms.warehouses import Warehouse, warehouse_class
from beamload.transforms.warehouses.folder import Folder


class _Write(Step):
    warehouse: Warehouse
    schema: Any = None
    pattern: TablePattern | None = None

    def build(self, given: Any) -> PCollection:
        options = self.warehouse.options
        apart = self.pattern.columns if self.pattern else ()
        batches = writable(given, options, self.schema, apart)
        run = start(batches.pipeline, options.load_id, options.staging or self.warehouse.staging)
        on = OnBeam(batches.pipeline, run)
        writer = Writer(self.warehouse, options.reject_limit, options.rejects)
        drafts = on.start("Draft", lambda run: Envelope("", CONTEXT, Draft(run, writer)))
        receipts = staged(on, batches, collection_of(drafts), writer, self.pattern)
        return raised(sequence.write(on, receipts))


class _WriteToWarehouse(_Write):
    """Takes batches, dicts, named tuples or Rows, and gives a `LoadReport` for each table.

    Args:
        to: The destination.
        table: Its name. Braces let each row choose its table by a column: "events_{kind}".
        schema: The types of rows' columns. Those that it leaves out are derived from the values.
        **options: The writing options, and the warehouse's own.
    """

    example: ClassVar[str]

    def __init__(self, to: Location, table: str, *, schema: Any = None, **options: Any) -> None:
        kind = warehouse_class(self.example)
        if not isinstance(to, str | PathLike) or warehouse_class(fspath(to)) is not kind:
            raise UsageError(f"{type(self).__name__} takes a destination such as {self.example}.")
        self.pattern = TablePattern.of(table)
        self.schema = located({"schema": schema})["schema"]
        name = self.pattern.stem if self.pattern else table
        self.warehouse = kind(fspath(to), name, kind.Options.of(**located(options)))
        super().__init__(self.warehouse.options, to=self.warehouse.destination, table=table)


class WriteToBigQuery(_WriteToWarehouse):
    example = "bigquery://PROJECT/DATASET"


class WriteToTeradata(_WriteToWarehouse):
    example = "teradata://USER@HOST/DATABASE"


class WriteToDuckDB(_WriteToWarehouse):
    example = "FILE.duckdb"


class StageParquet(_Write):
    """Writes Parquet files of one schema into a folder, once every check has passed."""

    def __init__(self, folder: Location, *, schema: Any = None, **options: Any) -> None:
        self.schema = located({"schema": schema})["schema"]
        self.warehouse = Folder(fspath(folder), "", WriteOptions.of(**located(options)))
        super().__init__(self.warehouse.options, to=self.warehouse.destination)

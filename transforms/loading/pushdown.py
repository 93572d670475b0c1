"""A load in which the warehouse parses the files itself. It needs no pipeline."""

from dataclasses import replace

from beamload.transforms.loading.planning import Draft
from beamload.transforms.loading.publishing import settle
from beamload.transforms.loading.request import Request
from beamload.transforms.loading.surveying import survey
from beamload.transforms.records.errors import UsageError
from beamload.transforms.records.report import LoadReport
from beamload.transforms.staging.receipt import Receipt
from beamload.transforms.staging.run import Run
from beamload.transforms.warehouses.base import Warehouse
from beamload.transforms.warehouses.ledger import FileRecord, Load


def check_pushdown(request: Request, *, transformed: bool) -> None:
    if not request.ledger.pushdown:
        return
    if type(request.warehouse).push_down is Warehouse.push_down:
        raise UsageError("--pushdown needs a BigQuery or Teradata destination.")
    refused = {
        "--transform": transformed,
        "--rejects": request.reading.rejects,
        "--source-columns": request.reading.source_columns,
        "--if-changed replace": request.ledger.if_changed == "replace",
    }
    for name, given in refused.items():
        if given:
            raise UsageError(f"With --pushdown beamload sees no rows, so {name} cannot work.")


def push_down(request: Request, run: Run) -> LoadReport:
    """The warehouse reads, stages and publishes. The other steps are those of any load."""
    warehouse, found = request.warehouse, survey(request, run)
    draft = Draft(run, Receipt(found.tally))
    with draft.tally.catching():
        if found.files and not draft.tally.failures:
            action, files = warehouse.options.if_exists, tuple(map(FileRecord.of, found.files))
            load = Load(run.load_id, action, files=files, reading=found.reading)
            draft.landed = warehouse.push_down(load, request.reading, found.seen)
            counts, load = draft.tally.counts, draft.landed.load
            counts.files, counts.reader_rejected = len(files), load.rows_rejected
            counts.read = load.rows_loaded + load.rows_rejected
            draft.tally.note("Not exact: the warehouse parsed the files by its own rules.")
        if table := warehouse.describe() if draft.landed else found.standing.table:
            draft.schema = table.columns
    return replace(settle(draft, request.writer()), exact=False)

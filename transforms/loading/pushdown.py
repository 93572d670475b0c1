"""A load in which the warehouse parses the files itself. It needs no pipeline."""

from beamload.transforms.loading.choosing import Survey, choose
from beamload.transforms.loading.request import Request
from beamload.transforms.records.errors import UsageError
from beamload.transforms.records.report import LoadReport
from beamload.transforms.staging.receipt import Receipt
from beamload.transforms.staging.run import Run
from beamload.transforms.warehouses.base import Warehouse
from beamload.transforms.warehouses.ledger import Load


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
    warehouse, receipt = request.warehouse, Receipt()
    report = LoadReport(warehouse.name, "skipped", run.load_id, exact=False)
    with receipt.tally.catching():
        survey = Survey(request, run.load_id, run.staging, receipt)
        if survey.landed:
            receipt.tally.note(f"The load {run.load_id} has landed before, so nothing was changed.")
        sources = choose(list(survey.candidates()), request, receipt, may_read=False)
        if sources and not receipt.tally.failures:
            load = Load(
                run.load_id,
                warehouse.options.if_exists,
                files=tuple(source.file for source in sources),
                reading=receipt.reading,
                fresh=survey.table is None or warehouse.replaces_table,
            )
            landed = warehouse.push_down(load, request.reading, receipt.seen)
            report.take(landed, len(sources))
            report.rows_rejected = landed.load.rows_rejected
            report.rows_read = report.rows_loaded + report.rows_rejected
            report.notes.append("Not exact: the warehouse parsed the files by its own rules.")
        table = warehouse.describe()
        report.schema = [column.as_json() for column in table.columns] if table else []
    report.files_skipped = receipt.tally.counts["files skipped"]
    report.notes[:0] = receipt.tally.note_lines()
    if failure := receipt.tally.failure:
        report.status, report.failure = "failed", failure
    return report

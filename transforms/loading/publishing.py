"""Publish: the one change to the table. Settle: the clean-up, and the report."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace

from beamload.transforms.loading.planning import Draft, Fitted, approve, in_order
from beamload.transforms.loading.rejects import save_rejects
from beamload.transforms.records.errors import BeamloadError, LoadError, UnavailableError
from beamload.transforms.records.report import LoadReport
from beamload.transforms.staging.intake import Writer
from beamload.transforms.staging.receipt import Receipt
from beamload.transforms.warehouses.base import Landed, Plan, Warehouse


def publish(results: Iterable[Fitted | Draft], writer: Writer) -> Draft:
    draft = approve(results, writer)
    if draft.plan and not draft.tally.failures:
        with draft.tally.catching():
            draft.landed = _land(draft, draft.plan, writer.warehouse)
    return draft


def settle(draft: Draft, writer: Writer) -> LoadReport:
    """Cleans up whatever happened. A failure here must not hide what did."""
    warehouse = writer.warehouse
    report = _report(draft, warehouse)
    try:
        draft.run.clean_up(warehouse.options)
        if draft.plan:
            warehouse.sweep(draft.run.scratch)
    except BeamloadError as error:
        report.notes.append(f"The clean-up is left to a later run: {error}")
    return report


def _land(draft: Draft, plan: Plan, warehouse: Warehouse) -> Landed:
    """Rejects go first, so that no crash leaves rows loaded and their rejects unrecorded."""
    run, rejects, saved = draft.run, draft.receipt.rejects, {}
    if rejects and (load := warehouse.landed(run.load_id)):
        return Landed(load)
    try:
        for address, receipt in rejects.items():
            saved[address] = save_rejects(receipt, address, warehouse, run)
        landed = warehouse.publish(plan, in_order(draft.receipt.files), draft.prepared)
    except LoadError as error:
        # The rejects of a load that surely has not landed would come again with the next try.
        if saved and not isinstance(error, UnavailableError):
            with suppress(LoadError):
                for address in () if warehouse.landed(run.load_id) else saved:
                    save_rejects(Receipt(), address, warehouse, run)
        raise
    for place in saved.values():
        draft.tally.note(f"The rejected records are in {place}.")
    return landed


def _report(draft: Draft, warehouse: Warehouse) -> LoadReport:
    tally, counts = draft.tally, draft.tally.counts
    report = LoadReport(
        table=warehouse.name,
        status="failed" if tally.failures else "skipped",
        load_id=draft.run.load_id,
        rows_read=counts.rows_read,
        rows_rejected=counts.rejected,
        files_skipped=counts.files_skipped,
        schema=[column.as_json() for column in draft.schema],
        notes=tally.note_lines(),
        failure=tally.failure,
    )
    if (landed := draft.landed) is None:
        return report
    if landed.load.action == "merge":
        load = landed.load
        applied = [
            count or 0 for count in (load.rows_inserted, load.rows_updated, load.rows_deleted)
        ]
        report.rows_inserted, report.rows_updated, report.rows_deleted = applied
        report.rows_stale = load.rows_loaded - sum(applied)
    rejected = (f"Rejected {reject}" for reject in tally.examples)
    return replace(
        report,
        status="loaded",
        rows_loaded=landed.load.rows_loaded,
        files_loaded=counts.files,
        job_id=landed.load.job_id,
        job_url=landed.job_url,
        notes=[*report.notes, *draft.changes, *landed.notes, *rejected],
    )

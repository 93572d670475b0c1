"""The last steps of a load: the gate, the one change to the table, and the clean-up."""

import copy
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import cycle
from typing import Any

from beamload.transforms.loading.planning import Draft
from beamload.transforms.loading.rejects import save_to_file, save_to_table
from beamload.transforms.loading.sources import Listing, gathered
from beamload.transforms.records.errors import BeamloadError, LoadError
from beamload.transforms.records.rejects import Reject
from beamload.transforms.records.report import LoadReport
from beamload.transforms.records.tally import Tally, miscount_error
from beamload.transforms.staging.run import Run
from beamload.transforms.warehouses.base import StagedFile, Warehouse


def gate(
    draft: Draft, refits: Iterable[Tally], warehouse: Warehouse, max_bad_records: int
) -> Draft:
    """Takes in the counts of the refitted files, and drops the plan unless every check passes."""
    plan, draft = draft.plan, _own(draft)
    receipt, draft.plan = draft.receipt, None
    if plan is None:
        return draft
    for refit in refits:
        receipt.tally.absorb(refit)
    with receipt.tally.catching():
        receipt.tally.check(max_bad_records)
        rows, options = receipt.tally.counts["staged"], warehouse.options
        filled = plan.existing and not plan.existing.empty
        if options.if_exists == "replace" and filled and not rows and not options.allow_empty:
            raise LoadError(
                f"The input has no rows, so the replace would leave {warehouse.name} empty. "
                "Pass --allow-empty if that is meant."
            )
        load = replace(plan.load, rows_loaded=rows, rows_rejected=receipt.tally.rejected)
        draft.plan = replace(plan, load=load)
    return draft


def shares(
    draft: Draft, files: Iterable[StagedFile], slots: int
) -> Iterator[tuple[int, StagedFile]]:
    """Deals the files out."""
    return zip(cycle(range(slots)), files if draft.plan else ())


def prepare(files: Iterable[StagedFile], draft: Draft, warehouse: Warehouse) -> tuple[Any, Tally]:
    assert draft.plan
    tally = Tally()
    with tally.catching():
        return warehouse.prepare(draft.plan, _in_order(files)), tally
    return None, tally


def publish(
    draft: Draft,
    files: Iterable[StagedFile],
    sources: Listing,
    rejects: Iterable[Reject],
    prepared: Sequence[tuple[Any, Tally]],
    warehouse: Warehouse,
    run: Run,
    rejects_uri: str | None,
) -> Draft:
    """Names every file, so that the rows and the ledger change together."""
    draft = _own(draft)
    plan, tally = draft.plan, draft.receipt.tally
    for _, other in prepared:
        tally.absorb(other)
    if plan is None or tally.failures:
        return draft
    with tally.catching():
        files = _in_order(files)
        if (rows := sum(file.rows for file in files)) != plan.load.rows_loaded:
            raise miscount_error(f"{plan.load.rows_loaded} staged, but {rows} in the files")
        if tally.rejected:
            # First, so that no crash leaves rows loaded and their rejects unrecorded.
            if rejects_uri := rejects_uri or warehouse.rejects_folder:
                place = save_to_file(rejects, rejects_uri, run.load_id, warehouse.options)
            else:
                place = save_to_table(rejects, warehouse.rejects_table(), run)
            tally.note(f"The rejected records are in {place}.")
        results = [result for result, _ in prepared]
        loaded, replaced = gathered(sources)
        named = replace(plan, load=replace(plan.load, files=loaded), replaced_files=replaced)
        landed = warehouse.publish(named, files, results)
        draft.landed = replace(landed, load=replace(landed.load, files=()))
    return draft


def finish(draft: Draft, warehouse: Warehouse, run: Run) -> LoadReport:
    """Cleans up whatever happened. A failure here must not hide what did."""
    report = _report(draft, warehouse, run)
    try:
        run.clean_up(warehouse.options)
        if draft.plan:
            warehouse.sweep(run.token)
    except BeamloadError as error:
        report.notes.append(f"The clean-up is left to a later run: {error}")
    return report


def _report(draft: Draft, warehouse: Warehouse, run: Run) -> LoadReport:
    tally, landed = draft.receipt.tally, draft.landed
    counts = tally.counts
    # Without a reader of ours, the rows are counted where we first see them.
    first_seen = (
        counts["writer received"] + counts["transform received"] - counts["transform emitted"]
    )
    report = LoadReport(
        table=warehouse.name,
        status="failed" if tally.failures else "skipped",
        load_id=run.load_id,
        rows_read=counts["read"] - counts["blank"] if counts["files"] else first_seen,
        rows_rejected=tally.rejected,
        files_skipped=counts["files skipped"],
        schema=[column.as_json() for column in draft.schema],
        notes=tally.note_lines(),
        failure=tally.failure,
    )
    if landed:
        report.notes += draft.changes
        report.take(landed, counts["files"])
        report.notes += (f"Rejected {reject}" for reject in tally.examples)
    return report


def _in_order(files: Iterable[StagedFile]) -> list[StagedFile]:
    """The input's order, and the same on every try."""
    return sorted(files, key=lambda file: (file.order, file.rank, file.uri))


def _own(draft: Draft) -> Draft:
    """A copy to change, since a step must leave its input as it was."""
    receipt = replace(draft.receipt, tally=copy.deepcopy(draft.receipt.tally))
    return replace(draft, receipt=receipt)

"""Stages PCollections of batches, with the rejects of the readers and maps above them."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import apache_beam as beam
from apache_beam.pvalue import PCollection
from apache_beam.transforms.window import GlobalWindows

from beamload.transforms.graph.executor import (
    Envelope,
    OnBeam,
    collected,
    collection_of,
    flat,
    flow_from,
    mapped,
)
from beamload.transforms.graph.rejects import (
    common_address,
    is_ours,
    is_reshaped,
    mark_answered,
    origins_above,
)
from beamload.transforms.graph.steps import in_one_window
from beamload.transforms.loading.drafting import Draft
from beamload.transforms.loading.executor import Flow, Work
from beamload.transforms.loading.routing import Router, TablePattern, TableReceipt, by_table
from beamload.transforms.records.amounts import Amount
from beamload.transforms.records.rejects import Reject
from beamload.transforms.records.report import LoadReport
from beamload.transforms.records.tally import Counts, Tally
from beamload.transforms.staging.intake import Intake, Writer
from beamload.transforms.staging.receipt import Receipt


def staged(
    on: OnBeam,
    batches: PCollection,
    envelopes: PCollection,
    writer: Writer,
    pattern: TablePattern | None = None,
) -> Flow[Work[Draft, Receipt]]:
    """Stages the batches, and answers for every reader and map above them.

    `envelopes` hold the draft that the receipts are to join.
    """
    origins = origins_above(batches)
    limits = [writer.max_bad_records, *(origin.max_bad_records for origin in origins)]
    writer = replace(
        writer.after(is_reshaped(batches)),
        max_bad_records=Amount.highest(*limits),
        rejects=writer.rejects or common_address(origins),
    )
    rows = _Route(pattern, writer) if pattern else _Intake(writer, trusted=is_ours(batches))
    receipts = [envelopes, in_one_window(batches) | "Stage" >> beam.ParDo(rows, on.run)]
    feeding = origins_above(batches, side_inputs=False)
    for number, origin in enumerate(origins, 1):
        origin.answered_by(writer.most_rejects)
        rejects = beam.ParDo(_Intake(writer, origin.address), on.run)
        receipts.append(origin.rejects | f"Rejects {number}" >> rejects)
        counted = _counted if origin in feeding else _counted_rejects
        receipts.append(origin.counts | f"Counts {number}" >> mapped(counted))
    works = collected(*receipts) | "Tables" >> flat(partial(_by_table, writer, pattern))
    return flow_from(mark_answered(works))


def raised(reports: Flow[list[LoadReport]]) -> PCollection:
    """Gives the reports, or fails the pipeline with the errors among them."""
    return collection_of(reports) | "Raise" >> flat(_raised).with_output_types(LoadReport)


def _raised(reports: Any) -> Any:
    failed = [report for report in reports if report.failure]
    if not failed:
        return reports
    if len(reports) == 1:
        failed[0].raised()
    lines = [f"{report.table}: {report.failure}" for report in failed[:10]]
    lines.append(
        f"{len(failed)} of {len(reports)} tables failed. Run the pipeline again with "
        f"load_id={failed[0].load_id!r} to load only those."
    )
    raise type(failed[0].failure)("\n".join(lines))


def _counted(tally: Tally) -> Envelope:
    return Envelope("", 0, TableReceipt("", Receipt(tally)))


def _counted_rejects(tally: Tally) -> Envelope:
    """Leaves out the good rows of a side input, which are none of the load's."""
    rejected = tally.counts.rejected
    counts = Counts(read=rejected, reader_rejected=rejected, abandoned=tally.counts.abandoned)
    return _counted(replace(tally, counts=counts))


def _by_table(
    writer: Writer, pattern: TablePattern | None, work: Work[Draft, TableReceipt]
) -> Iterator[Work[Draft, Receipt]]:
    return by_table(pattern, replace(work, context=replace(work.context, writer=writer)))


class _Intake(beam.DoFn):
    """Stages the batches, or else the rejects, of one bundle."""

    def __init__(self, writer: Writer, address: str | None = None, *, trusted: bool = True) -> None:
        self._writer = writer
        self._address = address
        self._trusted = trusted

    def start_bundle(self) -> None:
        self._intake: Intake | None = None

    def process(self, element: Any, run: Any) -> Any:
        self._intake = self._intake or Intake(self._writer, run, trusted=self._trusted)
        if isinstance(element, Reject):
            self._intake.keep([element], self._address)
        else:
            self._intake.add(element)

    def finish_bundle(self) -> Iterator[Any]:
        if self._intake:
            receipt = TableReceipt("", self._intake.finish())
            yield GlobalWindows.windowed_value(Envelope("", 0, receipt))


class _Route(beam.DoFn):
    """Stages the batches of one bundle, each row for the table that it chooses."""

    def __init__(self, pattern: TablePattern, writer: Writer) -> None:
        self._pattern = pattern
        self._writer = writer

    def start_bundle(self) -> None:
        self._router: Router | None = None

    def process(self, batch: Any, run: Any) -> Any:
        self._router = self._router or Router(self._pattern, self._writer, run)
        self._router.add(batch)

    def finish_bundle(self) -> Iterator[Any]:
        if self._router:
            for receipt in self._router.finish():
                yield GlobalWindows.windowed_value(Envelope("", 0, receipt))

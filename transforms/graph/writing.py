"""The Stage and Publish composites."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import apache_beam as beam
from apache_beam.pvalue import PCollection
from apache_beam.transforms.window import GlobalWindows

from beamload.transforms.graph.rejects import (
    Origin,
    common_address,
    is_ours,
    is_reshaped,
    mark_settled,
    origins_above,
)
from beamload.transforms.graph.steps import Gather, each, flat, in_one_window, spread
from beamload.transforms.loading.planning import approve, fit, plan
from beamload.transforms.loading.publishing import publish, settle
from beamload.transforms.records.rejects import Reject
from beamload.transforms.records.report import LoadReport
from beamload.transforms.staging.intake import Intake, Writer
from beamload.transforms.staging.run import Run


def stage(
    batches: PCollection, facts: PCollection, writer: Writer, run: Any, label: str = "Stage"
) -> tuple[PCollection, Writer]:
    """Gives the approved draft, and the writer with the terms of the steps that it answers for.

    `facts` is not to be empty.
    """
    origins = origins_above(batches)
    writer = replace(
        writer.after(is_reshaped(batches)),
        max_bad_records=max([writer.max_bad_records, *(o.max_bad_records for o in origins)]),
        rejects=writer.rejects or common_address(origins),
    )
    for origin in origins:
        origin.answered_by(writer.most_rejects)
    return mark_settled((batches, facts) | label >> Stage(origins, writer, run)), writer


def raised(reports: PCollection) -> PCollection:
    raising = beam.Map(LoadReport.raised).with_output_types(LoadReport)
    return reports | "Raise" >> raising


class Stage(beam.PTransform):
    """Stages rows and rejects, plans the load, and fits the staged files to the table."""

    def __init__(self, origins: Sequence[Origin], writer: Writer, run: Any) -> None:
        super().__init__()
        self._origins, self._writer, self._run = origins, writer, run

    def expand(self, given: Any) -> PCollection:
        (batches, facts), writer, run = given, self._writer, self._run
        rows = _intake(writer, run, trusted=is_ours(batches))
        receipts = [in_one_window(batches) | "Rows" >> rows]
        for number, origin in enumerate(self._origins, 1):
            own = _intake(replace(writer, rejects=origin.address or writer.rejects), run)
            receipts += origin.counts, origin.rejects | f"Rejects {number}" >> own
        shares = (*receipts, facts) | Gather() | "Plan" >> flat(plan, writer, run)
        fitted = spread(shares, "SpreadShares") | "Fit" >> each(fit, writer)
        return fitted | "GatherShares" >> Gather() | "Approve" >> each(approve, writer)


class Publish(beam.PTransform):
    def __init__(self, writer: Writer) -> None:
        super().__init__()
        self._writer = writer

    def expand(self, draft: PCollection) -> PCollection:
        # So that a retry of the clean-up never publishes again from files that it has removed.
        kept = spread(draft | "Commit" >> each(publish, self._writer), "Checkpoint")
        return kept | "Settle" >> each(settle, self._writer)


def _intake(writer: Writer, run: Any, *, trusted: bool = True) -> beam.PTransform:
    return beam.ParDo(_Intake(writer, trusted=trusted), run).with_output_types(Any)


class _Intake(beam.DoFn):
    def __init__(self, writer: Writer, *, trusted: bool) -> None:
        self._writer, self._trusted = writer, trusted

    def start_bundle(self) -> None:
        self._intake: Intake | None = None

    def process(self, item: Any, run: Run) -> None:
        self._intake = self._intake or Intake(self._writer, run, trusted=self._trusted)
        if isinstance(item, Reject):
            self._intake.keep([item])
        else:
            self._intake.add(item)

    def finish_bundle(self) -> Iterator[Any]:
        if self._intake:
            yield GlobalWindows.windowed_value(self._intake.finish())

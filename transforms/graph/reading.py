"""Reads resolved splits into PCollections, for a user's own transforms to take."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import apache_beam as beam
from apache_beam.pvalue import PCollection, TaggedOutput

from beamload.transforms.graph.executor import (
    CONTEXT,
    Composite,
    Spread,
    collected,
    envelopes_of,
    flow_from,
)
from beamload.transforms.graph.rejects import Origin, mark
from beamload.transforms.graph.steps import Reading
from beamload.transforms.loading.drafting import Draft
from beamload.transforms.loading.executor import Flow, Work
from beamload.transforms.loading.handing_on import EarlyReader
from beamload.transforms.loading.route import ScanResult
from beamload.transforms.loading.routing import TableReceipt
from beamload.transforms.loading.surveying import Survey
from beamload.transforms.reading.decoding import SplitReader
from beamload.transforms.reading.resolving import BoundSplit
from beamload.transforms.reading.splits import Split
from beamload.transforms.records.rejects import Rows
from beamload.transforms.schema.columns import arrow_schema
from beamload.transforms.staging.receipt import Receipt


class EarlyRows:
    """Scans splits, and keeps the rows and rejects of those that can be read at once."""

    batches: PCollection
    rejects: PCollection

    def __init__(self, origin: Origin) -> None:
        self._limits = origin.limits

    def __call__(self, splits: Flow[Work[Survey, Split]]) -> Flow[Work[Survey, ScanResult]]:
        def steps(envelopes: PCollection) -> tuple[PCollection, ...]:
            scan = beam.ParDo(_Scan(self._limits))
            outputs = scan.with_outputs("rejects", "scans", main="batches")
            made = envelopes | Spread() | "Call" >> outputs
            return made.batches, made.rejects, collected(made.scans)

        self.batches, self.rejects, scans = envelopes_of(splits) | "Scan" >> Composite(steps)
        return flow_from(scans)


def decoded(
    works: Flow[Work[Draft, BoundSplit]], origin: Origin, early: EarlyRows | None = None
) -> tuple[Reading, PCollection]:
    """Takes a `Work` of a draft and its splits. Gives their rows, and envelopes for the writer.

    The envelopes hold the draft and the checksums. All that was counted is in the `Reading`.
    """
    decode = beam.ParDo(_Decode(origin.limits))
    outputs = decode.with_outputs("rejects", "schema", "counts", "envelopes", main="batches")
    made = envelopes_of(works) | Spread() | "Decode" >> outputs
    batches = made.batches
    rejects = made.rejects
    if early:
        batches = (early.batches, batches) | "Batches" >> beam.Flatten()
        rejects = (early.rejects, rejects) | "Rejects" >> beam.Flatten()
    origin.rejects = rejects
    origin.counts = made.counts
    reading = Reading(mark(batches, origin), rejects, made.schema, made.counts)
    return reading, made.envelopes


def _outputs(rows: Iterable[Rows]) -> Iterator[Any]:
    for batch, rejects in rows:
        yield from (TaggedOutput("rejects", reject) for reject in rejects)
        if batch is not None:
            yield batch


class _Scan(beam.DoFn):
    def __init__(self, limits: Sequence[float]) -> None:
        self._limits = limits

    def process(self, envelope: Any) -> Iterator[Any]:
        if envelope.place != CONTEXT:
            reader = EarlyReader(envelope.content, max(self._limits))
            yield from _outputs(reader)
            envelope = envelope._replace(content=reader.result)
        yield TaggedOutput("scans", envelope)


class _Decode(beam.DoFn):
    def __init__(self, limits: Sequence[float]) -> None:
        self._limits = limits

    def process(self, envelope: Any) -> Iterator[Any]:
        if envelope.place == CONTEXT:
            draft = envelope.content
            yield TaggedOutput("schema", arrow_schema(draft.resolution.columns))
            yield TaggedOutput("counts", draft.tally)
            uncounted = replace(draft, receipt=Receipt())
            yield TaggedOutput("envelopes", envelope._replace(content=uncounted))
            return
        reader = SplitReader(envelope.content, max(self._limits))
        yield from _outputs(reader)
        yield TaggedOutput("counts", reader.tally)
        receipt = TableReceipt("", Receipt(checksums=reader.checksums))
        yield TaggedOutput("envelopes", envelope._replace(content=receipt))

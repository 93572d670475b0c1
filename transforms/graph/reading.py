"""The Read composite."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import apache_beam as beam
from apache_beam.metrics import Metrics
from apache_beam.pvalue import PCollection

from beamload.transforms.graph.rejects import Origin, mark
from beamload.transforms.graph.steps import Gather, Reading, each, flat, spread, tagged
from beamload.transforms.reading.decoding import read
from beamload.transforms.reading.resolving import Resolution, resolve
from beamload.transforms.reading.scanning import scan
from beamload.transforms.reading.splits import pieces
from beamload.transforms.records.rejects import Reject
from beamload.transforms.records.tally import Tally
from beamload.transforms.schema.columns import arrow_schema


class Outputs(NamedTuple):
    batches: PCollection
    rejects: PCollection
    schema: PCollection
    counts: PCollection
    facts: PCollection
    """The `Resolution`, and the terms of checksums."""

    @property
    def reading(self) -> Reading:
        return Reading(*self[:4])


class Read(beam.PTransform):
    """Takes one `Listing`: scans, proves the ranges, settles the schema, and reads."""

    def __init__(self, origin: Origin, scanning: beam.PTransform | None = None) -> None:
        super().__init__()
        self._origin, self._scanning = origin, scanning or each(scan)

    def expand(self, listing: PCollection) -> Any:
        origin = self._origin
        scanned = (
            spread(listing | "Split" >> flat(pieces), "SpreadPieces") | "Scan" >> self._scanning
        )
        splits = spread(scanned | Gather() | "Resolve" >> flat(resolve), "SpreadSplits")
        decode = beam.ParDo(_Decode(origin.limits))
        made = splits | "Decode" >> decode.with_outputs(*Outputs._fields[1:], main="batches")
        origin.rejects, origin.counts = made.rejects, made.counts
        return Outputs(mark(made.batches, origin), *(made[tag] for tag in Outputs._fields[1:]))


class _Decode(beam.DoFn):
    def __init__(self, limits: Sequence[float]) -> None:
        self._limits = limits

    def process(self, work: Any) -> Iterator[Any]:
        for item in read(work, max(self._limits)):
            yield tagged(item, {Reject: "rejects", Tally: "counts"})
            if isinstance(item, Resolution):
                yield tagged(arrow_schema(item.columns), {}, "schema")
            elif isinstance(item, Tally) and not isinstance(work, Resolution):
                Metrics.counter("beamload", "rows_emitted").inc(item.counts.emitted)
                Metrics.counter("beamload", "rows_rejected").inc(item.counts.reader_rejected)

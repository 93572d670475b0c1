"""The whole load: choose files by the ledger, read, transform, write."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import apache_beam as beam
from apache_beam.pvalue import PBegin, PCollection, TaggedOutput

from beamload.transforms.formats.base import Context
from beamload.transforms.graph.steps import Gate, Step, batches_of
from beamload.transforms.loading.choosing import Candidate, Survey, choose, table_context
from beamload.transforms.loading.pushdown import check_pushdown, push_down
from beamload.transforms.loading.request import Location, Request, Sources
from beamload.transforms.read import read_parts
from beamload.transforms.reading.scanning import Findings
from beamload.transforms.reading.splits import grouped, parts_of
from beamload.transforms.records.errors import UsageError
from beamload.transforms.staging.receipt import Receipt
from beamload.transforms.staging.run import Run
from beamload.transforms.write import new_run, raised, write


class LoadFiles(Step):
    """Loads files into a table, each exactly once, and gives one `LoadReport`.

    `transform` goes between reading and writing: a MapBatches or a MapRows, or any PTransform
    from a `Reading` to batches. `options` are the reading, writing and ledger options.
    """

    def __init__(
        self,
        sources: Sources,
        to: Location,
        table: str | None = None,
        *,
        transform: beam.PTransform | None = None,
        **options: Any,
    ) -> None:
        self.request, self.between = Request.of(sources, to, table, **options), transform
        check_pushdown(self.request, transformed=transform is not None)
        warehouse = self.request.warehouse
        super().__init__(warehouse.options, to=warehouse.destination, table=warehouse.table)

    def display_data(self) -> dict[str, str]:
        reading = {name: str(value) for name, value in self.request.reading.given().items()}
        return {"sources": ", ".join(self.request.sources[:10])} | reading | super().display_data()

    def expand(self, begin: Any) -> PCollection:
        if isinstance(begin, PCollection):
            raise UsageError("LoadFiles starts a pipeline: write `pipeline | LoadFiles(...)`.")
        run = new_run(self.request.warehouse, begin.pipeline)
        return raised(load(begin, self.request, self.between, run))


def load(begin: PBegin, request: Request, transform: Any, run: Run) -> PCollection:
    """Gives one report, which may be of a failure."""
    start = begin | beam.Impulse()
    if request.ledger.pushdown:
        return start | "PushDown" >> beam.Map(lambda _: push_down(request, run))
    tags = "context", "findings", "receipts"
    surveyed = start | "Survey" >> beam.FlatMap(
        _survey, request, run, transform is not None
    ).with_outputs(*tags, main="files")
    chosen = (
        surveyed.files
        | "SpreadFiles" >> beam.Reshuffle()
        | "Choose"
        >> beam.FlatMap(_choose, request).with_outputs(*tags[1:], "sources", main="parts")
    )
    findings = surveyed.findings, chosen.findings
    read = read_parts(chosen.parts, surveyed.context, findings, Gate.of(request.reading))
    batches = batches_of(read.reading | transform if transform else read.reading)
    sources = (chosen.sources, read.checksums) | "AllSources" >> beam.Flatten()
    return write(batches, request.warehouse, run, (surveyed.receipts, chosen.receipts), sources)


def _survey(_: bytes, request: Request, run: Run, transformed: bool) -> Iterator[Any]:
    receipt, context = Receipt(), Context(request.reading)
    with receipt.tally.catching():
        survey = Survey(request, run.load_id, run.staging, receipt)
        context = table_context(request, survey.table, transformed=transformed)
        groups = grouped(survey.candidates(), lambda c: c.file.size, request.reading.split_size)
        yield from ((group, split_size, receipt.reading) for group, split_size in groups)
    yield TaggedOutput("context", replace(context, checksums=True))
    yield from _outcome(receipt)


def _choose(work: tuple[list[Candidate], int, str], request: Request) -> Iterator[Any]:
    candidates, split_size, reading = work
    receipt = Receipt(reading=reading)
    sources = choose(candidates, request, receipt)
    yield from parts_of([source.file for source in sources], split_size)
    yield from (TaggedOutput("sources", source) for source in sources)
    yield from _outcome(receipt)


def _outcome(receipt: Receipt) -> Iterator[Any]:
    """A failure goes by way of the reader, which then reads nothing."""
    findings = Findings()
    findings.tally.failures, receipt.tally.failures = receipt.tally.failures, []
    yield TaggedOutput("findings", findings)
    yield TaggedOutput("receipts", receipt)

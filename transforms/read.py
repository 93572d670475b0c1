"""The readers."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, ClassVar, NamedTuple

import apache_beam as beam
from apache_beam.metrics import Metrics
from apache_beam.pvalue import AsList, AsSingleton, PBegin, PCollection, TaggedOutput

from beamload.transforms.formats.base import Context, Part
from beamload.transforms.graph.steps import (
    Gate,
    Merge,
    Origin,
    Reading,
    Step,
    bounded,
    guard,
    in_one_window,
    mark,
    tagged,
    typed,
)
from beamload.transforms.loading.choosing import plain_context
from beamload.transforms.loading.request import Sources, normalized, read_options
from beamload.transforms.options.reading import ReadOptions
from beamload.transforms.reading.decoding import read_split
from beamload.transforms.reading.resolving import Resolution, resolve
from beamload.transforms.reading.scanning import Findings, Guess, Scanner, Split
from beamload.transforms.reading.splits import grouped, matched_files, parts_of
from beamload.transforms.records.errors import UsageError
from beamload.transforms.records.rejects import Reject
from beamload.transforms.records.tally import Tally
from beamload.transforms.schema.columns import arrow_schema
from beamload.transforms.stores.checksums import Term


class ReadFiles(Step):
    """Reads files into Arrow batches; the format is told from each file's content or extension.

    `sources` are paths, folders or patterns. Leave them out to read a PCollection of those.
    `options` are the reading options. The result is a `Reading`.
    """

    format: ClassVar[str | None] = None

    def __init__(self, sources: Sources | None = None, **options: Any) -> None:
        self.sources = () if sources is None else normalized(sources)
        self.reading = read_options(**({"format": self.format} if self.format else {}) | options)
        super().__init__(self.reading, **({"source": self.sources[0]} if self.sources else {}))

    def expand(self, given: Any) -> Any:  # A `Reading`, which Beam cannot take as a hint.
        piped = isinstance(given, PCollection)
        if piped == bool(self.sources):
            raise UsageError("Give a reader its sources, or a PCollection of them, and not both.")
        sources = AsList(in_one_window(bounded(given))) if piped else self.sources
        matched = (
            PBegin(given.pipeline)
            | beam.Impulse()
            | "Match"
            >> beam.FlatMap(match, sources, self.reading).with_outputs(
                "context", "findings", main="parts"
            )
        )
        gate = Gate.of(self.reading)
        reading = read_parts(matched.parts, matched.context, [matched.findings], gate).reading
        guard(Origin(gate, reading.rejects, reading.counts), self.reading)
        return reading


class ReadCsv(ReadFiles):
    format = "csv"


class ReadJson(ReadFiles):
    format = "json"


class ReadAvro(ReadFiles):
    format = "avro"


class ReadParquet(ReadFiles):
    format = "parquet"


class PartsRead(NamedTuple):
    reading: Reading
    resolution: PCollection
    checksums: PCollection
    """Of `Term`, if the context asks for them."""


def read_parts(
    parts: PCollection, context: PCollection, findings: Sequence[PCollection], gate: Gate
) -> PartsRead:
    """Scans, proves the ranges, settles the schema, and reads."""
    known = AsSingleton(context)
    scanned = (
        parts
        | "SpreadParts" >> beam.Reshuffle()
        | "Scan" >> beam.ParDo(_Scan(), known).with_outputs("guesses", "findings", main="splits")
    )
    proven = (
        scanned.guesses
        | "ByFile" >> beam.GroupByKey()
        | "Prove" >> beam.FlatMap(_prove, known).with_outputs("findings", main="splits")
    )
    resolved = (
        (*findings, scanned.findings, proven.findings)
        | "AllFindings" >> beam.Flatten()
        | "MergeFindings" >> beam.CombineGlobally(Merge(Findings)).without_defaults()
        | "Resolve"
        >> beam.FlatMap(_resolve, known).with_outputs("schema", "counts", main="resolution")
    )
    read = (
        (scanned.splits, proven.splits)
        | "AllSplits" >> beam.Flatten()
        | "SpreadSplits" >> beam.Reshuffle()
        | "Read"
        >> beam.ParDo(_Read(gate), AsSingleton(resolved.resolution)).with_outputs(
            "rejects", "counts", "checksums", main="batches"
        )
    )
    counts = (resolved.counts, read.counts) | "AllCounts" >> beam.Flatten()
    batches = mark(typed(read.batches), Origin(gate, read.rejects, counts))
    reading = Reading(batches, read.rejects, resolved.schema, counts)
    return PartsRead(reading, resolved.resolution, read.checksums)


def match(
    _: bytes, sources: Iterable[str], options: ReadOptions, context: Context | None = None
) -> Iterator[Any]:
    findings = Findings()
    with findings.tally.catching():
        context = context or plain_context(options)
        files = matched_files(sorted(sources), options, findings.tally)
        for group, split_size in grouped(files, lambda file: file.size, options.split_size):
            yield from parts_of(group, split_size)
    yield TaggedOutput("context", context or Context(options))
    yield TaggedOutput("findings", findings)


class _Scan(beam.DoFn):
    def start_bundle(self) -> None:
        self._scanner: Scanner | None = None

    def process(self, parts: Sequence[Part], context: Context) -> Iterator[Any]:
        self._scanner = self._scanner or Scanner(context)
        if parts[0].is_whole:
            split, findings = self._scanner.scan_files(parts)
            yield split
            yield TaggedOutput("findings", findings)
        else:
            yield TaggedOutput("guesses", (parts[0].file.uri, self._scanner.guess(parts[0])))


def _prove(guesses: tuple[str, Iterable[Guess]], context: Context) -> Iterator[Any]:
    findings = Findings()
    yield from Scanner(context).prove(guesses[1], findings)
    yield TaggedOutput("findings", findings)


def _resolve(findings: Findings, context: Context) -> Iterator[Any]:
    resolution = resolve(findings, context)
    yield resolution
    yield TaggedOutput("schema", arrow_schema(resolution.columns))
    yield TaggedOutput("counts", resolution.tally)


class _Read(beam.DoFn):
    def __init__(self, gate: Gate) -> None:
        self._gate = gate

    def process(self, split: Split, resolution: Resolution) -> Iterator[Any]:
        tally = Tally()
        for item in read_split(split, resolution, tally, self._gate.max_bad_records):
            yield tagged(item, rejects=Reject, checksums=Term)
        for name in ("emitted", "rejected"):
            Metrics.counter("beamload", f"rows_{name}").inc(tally.counts[name])
        yield TaggedOutput("counts", tally)

"""Takes the rows of one split from the reader, through the user's mappings, to staged files."""

import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial

import pyarrow as pa

from beamload.transforms.formats.spool import READ_ALONG
from beamload.transforms.loading.reading_along import ReadAlong
from beamload.transforms.loading.request import Request
from beamload.transforms.mapping import mapper
from beamload.transforms.reading.decoding import SplitReader
from beamload.transforms.reading.inputs import Held
from beamload.transforms.reading.listing import Listing
from beamload.transforms.reading.resolving import BoundSplit, Ranges, bind, bound_splits
from beamload.transforms.reading.scanning import (
    Findings,
    Scanned,
    ScannedFiles,
    ScannedRange,
    Scanner,
    scan,
)
from beamload.transforms.reading.splits import Split
from beamload.transforms.records.amounts import Amount
from beamload.transforms.records.rejects import Rows
from beamload.transforms.records.tally import Tally
from beamload.transforms.schema.binding import find
from beamload.transforms.staging.copying import noted
from beamload.transforms.staging.intake import Intake, Writer
from beamload.transforms.staging.receipt import Preview, Receipt
from beamload.transforms.staging.run import Run
from beamload.transforms.stores import is_local
from beamload.transforms.warehouses.nowhere import Nowhere

_MOST_CHANGES = 3
"""A worker stops reading early once the types have changed with so many splits in a row."""
_guessing = threading.Lock()


@dataclass(frozen=True)
class Route:
    """What the rows of a load go through, and where they end."""

    mappings: tuple[mapper.Mapping, ...]
    writer: Writer

    @classmethod
    def of(
        cls, request: Request, functions: Sequence[mapper.Mapping] = (), *, rehearses: bool = False
    ) -> "Route":
        """The user's functions follow the request's SQL. The highest limit of any step holds."""
        mappings = (*request.mappings, *functions)
        writer = request.writer(rehearses=rehearses)
        limits = [writer.max_bad_records, *(step.options.reject_limit for step in mappings)]
        writer = replace(writer, max_bad_records=Amount.highest(*limits))
        return cls(mappings, writer.after(request.hides()))

    @property
    def calls_functions(self) -> bool:
        return not all(mapping.is_sql for mapping in self.mappings)

    def _may_copy(self, split: BoundSplit, run: Run) -> bool:
        """Tells whether the rows reach the table as they are read, with nothing added."""
        warehouse = self.writer.warehouse
        if self.mappings or warehouse.options.load_columns or self.writer.rehearses:
            return False
        # A merge, and replacing partitions, look into the staged files and expect our own types.
        is_plain = warehouse.options.if_exists in ("append", "replace", "fail")
        return warehouse.takes_originals and is_plain and _suits_a_copy(split, run)

    def without_table(self) -> "Route":
        """Returns the route that only counts the rows and rejects of the files and of the SQL."""
        nowhere = Nowhere(self.writer.warehouse.options)
        sql = tuple(mapping for mapping in self.mappings if mapping.is_sql)
        return Route(sql, replace(self.writer, warehouse=nowhere, rehearses=True))

    def stage(self, split: BoundSplit, run: Run) -> Receipt:
        """Reads a split, and stages its rows and rejects."""
        return self.stage_from(split, self.writer.most_rejects, None, run)

    def stage_from(
        self, split: BoundSplit, most_rejects: float, held: Held | None, run: Run
    ) -> Receipt:
        reader = SplitReader(split, most_rejects, held)
        if self._may_copy(split, run) and (originals := reader.originals()):
            read = Receipt(reader.tally, checksums=reader.checksums)
            return Receipt.total([read, noted(originals, reader.schema)])
        hides = any(mapping.hides(reader.inputs) for mapping in self.mappings)
        intake = Intake(self.writer.after(hides), run)
        mapped = Tally()
        batches = _kept(iter(reader), intake, None)
        if self.writer.rehearses:
            batches = _previewed(batches, intake.receipt.preview)
        address = None
        for mapping in self.mappings:
            # A step's rejects go to its own address, else to that of the steps above it.
            address = mapping.options.rejects or address
            step = mapper.Mapper(mapping, self.writer.most_rejects)
            batches = _kept(_mapped(batches, step, mapped), intake, address)
        for batch in batches:
            intake.add(batch)
        read = Receipt(reader.tally, checksums=reader.checksums)
        return Receipt.total([read, Receipt(mapped), intake.finish()])


@dataclass(frozen=True)
class ScanResult:
    """What the scan of one split hands on."""

    scanned: Scanned
    staged: Mapping[str, Receipt] = field(default_factory=dict)
    """What was staged from the same bytes, by the digest of the split as it was guessed to be."""
    handed_on: Mapping[Ranges, Tally] = field(default_factory=dict)
    """The counts of the rows that a reader has handed on from the same bytes."""


def scan_only(split: Split, run: Run) -> ScanResult:
    return ScanResult(scan(split))


class OnePass:
    """Scans a split, and then reads and stages it from the same bytes.

    Staged rows count only once they are published, so the split may go by where its first record
    seems to start, and by the types that this worker has seen so far. The resolve step keeps the
    result if the whole load bears those out, and else has the split read again.
    """

    def __init__(self, route: Route) -> None:
        self._route = route
        self._seen = Findings()
        self._types: list[str] | None = None
        self._changes = 0

    def __call__(self, split: Split, run: Run) -> ScanResult:
        if self._changes >= _MOST_CHANGES:
            return scan_only(split, run)
        with closing(Held()) as held:
            # Past the start of a file the numbers of its lines are not known yet. A reject must
            # have its line, so there the first one ends the attempt.
            knows_lines = split.parts[0].start == 0
            most_rejects = self._route.writer.most_rejects if knows_lines else 0

            def stage(guess: BoundSplit) -> Receipt:
                return self._route.stage_from(guess, most_rejects, held, run)

            along = held.memo[READ_ALONG] = ReadAlong(split, partial(self._guesses, split), stage)
            scanned = scan(split, held)
            held.filling = False
            staged = {}
            for guess in self._guesses(split, scanned):
                receipt = along.staged.get(guess.digest) or stage(guess)
                if knows_lines or not _is_troubled(receipt.tally):
                    staged[guess.digest] = receipt
            return ScanResult(scanned, staged)

    def _guesses(self, split: Split, scanned: Scanned) -> list[BoundSplit]:
        """Binds a split by what this worker has seen so far."""
        listing = split.listing
        if not isinstance(scanned, ScannedRange):
            return self._bound(listing, scanned)
        needs_lines = listing.context.options.source_columns
        if not scanned.scan or (scanned.part.start and needs_lines):
            return []
        alone = Scanner(listing).prove([scanned], scanned.scan.first)
        with _guessing:
            # A key that only other ranges have shown is one of this file's columns too.
            self._seen.absorb(Findings(layouts=alone.findings.layouts))
            layouts = {uri: self._seen.layouts[uri] for uri in alone.findings.layouts}
        return self._bound(
            listing, alone._replace(findings=replace(alone.findings, layouts=layouts))
        )

    def _bound(self, listing: Listing, scanned: ScannedFiles) -> list[BoundSplit]:
        own = scanned.findings
        if not scanned.splits or own.tally.failures:
            return []
        with _guessing:
            self._seen.absorb(Findings(own.profiles))
            so_far = replace(self._seen, layouts=own.layouts, tally=Tally())
            resolution = bind(listing, so_far)
            types = [f"{column.name} {column.type_name}" for column in resolution.columns]
            if self._types in (None, types):
                self._changes = 0
            else:
                self._changes += 1
            self._types = types
        if so_far.tally.failures or self._changes >= _MOST_CHANGES:
            return []
        return list(bound_splits(listing, scanned, resolution.rules))


def _suits_a_copy(split: BoundSplit, run: Run) -> bool:
    # Whether the table must change for another type depends on what staging sees of the values.
    for rule in split.rules:
        known = find(split.context.table, rule.column.name)
        if known and known.type_name != rule.column.type_name:
            return False
    # Any other file would be downloaded a second time.
    in_gcs = run.staging.startswith("gs://")
    return all(is_local(uri) or (in_gcs and uri.startswith("gs://")) for uri, _, _ in split.ranges)


def _kept(rows: Iterator[Rows], intake: Intake, address: str | None) -> Iterator[pa.RecordBatch]:
    """Stages the rejects, and hands on the batches."""
    for batch, rejects in rows:
        intake.keep(rejects, address)
        if batch is not None:
            yield batch


def _mapped(batches: Iterator[pa.RecordBatch], step: mapper.Mapper, tally: Tally) -> Iterator[Rows]:
    for batch in batches:
        yield from step(batch, tally)


def _previewed(batches: Iterator[pa.RecordBatch], preview: Preview) -> Iterator[pa.RecordBatch]:
    for batch in batches:
        preview.absorb(Preview.of(batch))
        yield batch


def _is_troubled(tally: Tally) -> bool:
    return bool(tally.counts.rejected or tally.failures or tally.left_out)

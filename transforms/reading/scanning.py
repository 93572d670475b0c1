"""The scan: where each range's records really start, and what the columns hold."""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, groupby
from typing import NamedTuple

from beamload.transforms.formats import extension, format_of
from beamload.transforms.formats.base import Format, Input, OddValues, Part, Scan
from beamload.transforms.reading.inputs import Held, opened
from beamload.transforms.reading.listing import Layouts, Listing
from beamload.transforms.reading.splits import Piece
from beamload.transforms.records.errors import LoadError, UnavailableError
from beamload.transforms.records.tally import Tally
from beamload.transforms.schema.profile import Profile
from beamload.transforms.stores import StoredFile


class Stretch(NamedTuple):
    """Whole files of one format, or one proven range."""

    format: Format
    parts: tuple[Part, ...]
    regular: bool
    counted: bool
    """The scan counted its records."""


class Guess(NamedTuple):
    """A range, scanned from where its first record seemed to start."""

    part: Part
    format: Format | None
    scan: Scan | None
    """None if that failed, which a wrong start can cause too."""


@dataclass
class Findings:
    profiles: dict[Hashable, Profile] = field(default_factory=dict)
    formats: dict[str, str] = field(default_factory=dict)
    """Each description, with the first file that it fits."""
    layouts: dict[str, tuple[str, ...]] = field(default_factory=dict)
    decimal_commas: bool = False
    odd_values: OddValues = field(default_factory=OddValues)
    tally: Tally = field(default_factory=Tally)

    def absorb(self, other: "Findings") -> None:
        self._take(other.profiles, other.layouts)
        for description, uri in other.formats.items():
            self.formats[description] = min(uri, self.formats.get(description, uri))
        self.decimal_commas |= other.decimal_commas
        self.odd_values.absorb(other.odd_values)
        self.tally.absorb(other.tally)

    def take_scan(self, scan: Scan, lines_before: int = 0) -> None:
        self.odd_values.absorb(scan.odd_values, lines_before)
        self.decimal_commas |= scan.decimal_commas
        self._take(scan.profiles, scan.columns)
        self.tally.absorb(scan.tally)
        self.tally.counts.read += scan.records or 0

    def take_files(self, kind: Format, parts: Sequence[Part]) -> None:
        uri = min(part.file.uri for part in parts)
        self.absorb(Findings(formats={kind.describe(): uri}))
        self.tally.counts.files += len(parts)
        for note in kind.notes():
            self.tally.note(note, uri, len(parts))

    def _take(self, profiles: dict[Hashable, Profile], layouts: Layouts) -> None:
        for uri, keys in layouts.items():
            known = self.layouts.setdefault(uri, keys)
            self.layouts[uri] = known if known == keys else tuple(dict.fromkeys(known + keys))
        for key, profile in profiles.items():
            self.profiles.setdefault(key, Profile(profile.first)).merge(profile)


class Scanned(NamedTuple):
    """Whole files, or all the proven ranges of one."""

    splits: list[tuple[Stretch, ...]]
    findings: Findings

    @property
    def files(self) -> list[StoredFile]:
        parts = (part for split in self.splits for stretch in split for part in stretch.parts)
        return list(dict.fromkeys(part.file for part in parts))


def scan(work: Piece | Listing, held: Held | None = None) -> Scanned | Guess | Listing:
    if isinstance(work, Listing):
        return work
    scanner, parts = Scanner(work.listing, held), work.parts
    return (
        scanner.scan_files([p.file for p in parts])
        if parts[0].is_whole
        else scanner.guess(parts[0])
    )


class Scanner:
    def __init__(self, listing: Listing, held: Held | None = None) -> None:
        self.context, self._sets_aside, self._held = listing.context, listing.sets_aside, held
        self._last: tuple[StoredFile, Format] | None = None

    def scan_files(self, files: Sequence[StoredFile]) -> Scanned:
        findings, stretches, tally = Findings(), [], Tally()
        with tally.catching(files[0].uri if self._sets_aside else None):
            parts = [Part(file, 0, file.size) for file in files]
            for kind, inputs in groupby(self._opened(parts), self._format_of):
                taken: list[Part] = []
                scan = kind.scan(_noting(inputs, taken), self.context)
                # A format need not look at files that it knows to be empty.
                taken += (source.part for source in inputs)  # noqa: B031
                findings.take_scan(scan)
                findings.take_files(kind, taken)
                stretches.append(_stretch(kind, taken, scan))
        if tally.left_out and len(files) > 1:
            # Halving finds the damaged ones.
            findings, stretches, middle = Findings(), [], len(files) // 2
            for half in map(self.scan_files, (files[:middle], files[middle:])):
                findings.absorb(half.findings)
                stretches += chain(*half.splits)
        elif tally.left_out or tally.failures:
            return Scanned([], Findings(tally=tally))
        return Scanned([tuple(stretches)] if stretches else [], findings)

    def guess(self, part: Part) -> Guess:
        kind = None
        try:
            source = next(self._opened([part]))
            kind = self._format_of(source)
            return Guess(
                part, kind, self._scan(kind, source) if kind.splittable or not part.start else None
            )
        except UnavailableError:
            raise
        except LoadError:
            return Guess(part, kind, None)

    def prove(self, guesses: Sequence[Guess], position: int | None = 0) -> Scanned:
        """A range counts only if it starts where the one before it stopped; else it is redone."""
        line, findings, splits, tally = 1, Findings(), list[tuple[Stretch, ...]](), Tally()
        with tally.catching(guesses[0].part.file.uri if self._sets_aside else None):
            for guessed, kind, scan in sorted(guesses, key=lambda guess: guess.part.start):
                if position is None or position >= guessed.end:
                    continue
                part = Part(guessed.file, position, guessed.end, line)
                lines_before = line - 1
                if kind is None or scan is None or scan.first != position:
                    lines_before = 0
                    source = next(self._opened([part]))
                    kind = self._format_of(source)
                    scan = self._scan(kind, source)
                if not position:
                    findings.take_files(kind, [part])
                findings.take_scan(scan, lines_before)
                position, line = scan.next if kind.splittable else None, line + scan.lines
                # The proven ranges lie end to end, and cover the file.
                size = part.file.size
                end = size if position is None else min(position, size)
                splits.append((_stretch(kind, [replace(part, end=end)], scan),))
            return Scanned(splits, findings)
        return Scanned([], Findings(tally=tally))

    def _scan(self, kind: Format, source: Input) -> Scan:
        part = _whole_unless_splittable(kind, source.part)
        return kind.scan([source._replace(part=part)], self.context)

    def _opened(self, parts: Sequence[Part]) -> Iterator[Input]:
        return opened(parts, self.context.options, "scanned", self._held)

    def _format_of(self, source: Input) -> Format:
        file = source.part.file
        if self._last:
            other, kind = self._last
            alike = extension(file.uri) == extension(other.uri)
            if file == other or (alike and kind.also_fits(source.stream)):
                return kind
        self._last = file, format_of(file, source.stream, self.context)
        return self._last[1]


def _stretch(kind: Format, parts: Sequence[Part], scan: Scan) -> Stretch:
    return Stretch(kind, tuple(parts), scan.regular, scan.records is not None)


def _whole_unless_splittable(kind: Format, part: Part) -> Part:
    return part if kind.splittable else replace(part, end=part.file.size)


def _noting(inputs: Iterable[Input], taken: list[Part]) -> Iterator[Input]:
    for source in inputs:
        taken.append(source.part)
        yield source

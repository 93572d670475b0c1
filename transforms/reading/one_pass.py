"""Reads and stages a piece right after its scan, from the same bytes.

Staged rows count only once they are published, so the piece may go by its own start, and by the
types that its worker has seen so far. `resolve` keeps the result if the whole load bears those out,
and else has the piece read again.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any

from beamload.transforms.reading.decoding import read
from beamload.transforms.reading.inputs import Held
from beamload.transforms.reading.listing import Listing
from beamload.transforms.reading.resolving import Done, Split, resolve
from beamload.transforms.reading.scanning import Findings, Guess, Scanned, Scanner, scan
from beamload.transforms.reading.splits import Piece
from beamload.transforms.records.tally import Tally
from beamload.transforms.schema.binding import find

_MOST_CHANGES = 3
"""It is in vain once the types have changed with so many pieces in a row."""


@dataclass
class OnePass:
    """For one worker and one load."""

    stage: Callable[[Iterator[Any]], Iterator[Any]]
    most_rejects: float
    guesses_types: bool = True
    """A user's function must see no types but those that are declared or the table's."""
    in_vain: bool = False
    """Pieces are only scanned, since most would be read again."""

    def __post_init__(self) -> None:
        self._seen, self._lock = Findings(), threading.Lock()
        self._types: list[str] = []
        self._changes = -1

    def __call__(self, work: Piece | Listing) -> list[Scanned | Guess | Done | Listing]:
        if isinstance(work, Listing) or self.in_vain:
            return [scan(work)]
        with closing(Held()) as held:
            found = scan(work, held)
            held.filling = False
            return [found, *self._read(found, work.listing, held)]

    def _read(self, found: Any, listing: Listing, held: Held) -> Iterator[Done]:
        # Past the start of a file, the numbers of its lines are not known yet.
        ranged = isinstance(found, Guess)
        blind = ranged and found.part.start > 0
        if isinstance(found, Guess):
            if not found.scan or (blind and listing.context.options.source_columns):
                return
            found = Scanner(listing).prove([found], found.scan.first)
        for split in self._splits(found, listing, ranged):
            # A reject must have its line, so the first one ends a blind reading.
            facts = list(self.stage(read(split, 0 if blind else self.most_rejects, held)))
            tallies = (getattr(fact, "tally", fact) for fact in facts)
            if not (blind and any(_is_troubled(t) for t in tallies if isinstance(t, Tally))):
                yield Done(split.place, split.reading, facts)

    def _splits(self, found: Scanned, listing: Listing, ranged: bool) -> list[Split]:
        own, seen = found.findings, self._seen
        with self._lock:
            layouts = own.layouts if ranged else {}
            seen.absorb(Findings(own.profiles, layouts=layouts, decimal_commas=own.decimal_commas))
            findings = replace(
                own,
                profiles=seen.profiles,
                formats=own.formats or {"": ""},
                layouts={uri: seen.layouts.get(uri, keys) for uri, keys in own.layouts.items()},
                decimal_commas=seen.decimal_commas,
                tally=Tally(replace(own.tally.counts, files=1), failures=own.tally.failures),
            )
            works = resolve([found._replace(findings=findings), listing])
            splits = [work for work in works if isinstance(work, Split)]
            columns = [rule.column for split in splits for rule in split.rules]
            types = [f"{column.name} {column.type_name}" for column in columns]
            self._changes, self._types = (self._changes + 1) * (types != self._types), types
            known = *listing.context.declared, *listing.context.table
            allowed = self.guesses_types or all(find(known, column.name) for column in columns)
            self.in_vain |= self._changes >= _MOST_CHANGES or not allowed
            return [] if self.in_vain else splits


def _is_troubled(tally: Tally) -> bool:
    return bool(tally.counts.rejected or tally.failures or tally.left_out)

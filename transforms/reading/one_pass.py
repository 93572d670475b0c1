"""Reads and stages a piece right after its scan, from the same bytes.

Staged rows count only once they are published, so the piece may go by its own start and types.
`resolve` keeps the result if the whole load bears those out, and else has the piece read again.
"""

from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any

from beamload.transforms.reading.decoding import read
from beamload.transforms.reading.inputs import Held
from beamload.transforms.reading.listing import Listing
from beamload.transforms.reading.resolving import Done, Split, resolve
from beamload.transforms.reading.scanning import Guess, Scanned, Scanner, scan
from beamload.transforms.reading.splits import Piece
from beamload.transforms.records.tally import Tally
from beamload.transforms.schema.binding import find


@dataclass
class OnePass:
    """For one worker and one load."""

    stage: Callable[[Iterator[Any]], Iterator[Any]]
    most_rejects: float
    guesses_types: bool = True
    """A user's function must see no types but those that are declared or the table's."""
    in_vain: bool = False
    """Two pieces have differed, say, so most would be read again."""
    _usual: tuple[str, ...] | None = None

    def __call__(self, work: Piece | Listing) -> list[Scanned | Guess | Done | Listing]:
        if isinstance(work, Listing) or self.in_vain:
            return [scan(work)]
        with closing(Held()) as held:
            found = scan(work, held)
            held.filling = False
            return [found, *self._read(found, work.listing, held)]

    def _read(self, found: Any, listing: Listing, held: Held) -> Iterator[Done]:
        # Past the start of a file, the numbers of its lines are not known yet.
        blind = isinstance(found, Guess) and found.part.start > 0
        if isinstance(found, Guess):
            if not found.scan or (blind and listing.context.options.source_columns):
                return
            found = Scanner(listing).prove([found], found.scan.first)
        findings = replace(found.findings, formats=found.findings.formats or {"": ""})
        findings.tally = Tally(
            replace(findings.tally.counts, files=1), failures=findings.tally.failures
        )
        for split in resolve([found._replace(findings=findings), listing]):
            if isinstance(split, Split):
                types = tuple(f"{rule.column.name} {rule.column.type_name}" for rule in split.rules)
                self._usual = self._usual or types
                known = *listing.context.declared, *listing.context.table
                allowed = self.guesses_types or all(find(known, r.column.name) for r in split.rules)
                if types != self._usual or not allowed:
                    self.in_vain = True
                    return
                # A reject must have its line, so the first one ends a blind reading.
                facts = list(self.stage(read(split, 0 if blind else self.most_rejects, held)))
                tallies = (getattr(fact, "tally", fact) for fact in facts)
                if not (blind and any(_is_troubled(t) for t in tallies if isinstance(t, Tally))):
                    yield Done(split.place, split.reading, facts)


def _is_troubled(tally: Tally) -> bool:
    return bool(tally.counts.rejected or tally.failures or tally.left_out)

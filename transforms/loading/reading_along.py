"""Stages a file that can be neither divided nor kept, such as a large gzip, as its scan goes on.

Such a file would otherwise be unpacked and parsed twice. Its first blocks give the rules. Each
later block is scanned before it is read, and the attempt ends with the first that changes them.
"""

import pickle
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from beamload.transforms.formats.base import Format, Input, Scan
from beamload.transforms.formats.spool import offer
from beamload.transforms.reading.resolving import BoundSplit
from beamload.transforms.reading.scanning import ScannedRange
from beamload.transforms.reading.splits import Split
from beamload.transforms.schema.binding import Rule
from beamload.transforms.staging.receipt import Receipt


@dataclass
class ReadAlong:
    split: Split
    guesses: Callable[[ScannedRange], list[BoundSplit]]
    stage: Callable[[BoundSplit], Receipt]
    staged: dict[str, Receipt] = field(default_factory=dict)
    """The result, if there is one, by the digest of the split as it was guessed to be."""

    def __call__(self, source: Input, kind: Format, scan: Scan, blocks: Iterator[object]) -> None:
        """Takes the scan so far, and all its blocks. Asking for more of those carries it on."""
        if kind.splittable or [part.file for part in self.split.parts] != [source.part.file]:
            return
        scanned = ScannedRange(self.split.parts[0], kind, scan)

        def guess() -> BoundSplit | None:
            # A word among numbers is not in the profile yet.
            has_words = any(scan.odd_values.values())
            return None if has_words else next(iter(self.guesses(scanned)), None)

        if (first := guess()) is None:
            return
        holds = True

        def while_it_holds() -> Iterator[object]:
            nonlocal holds
            known = b""
            for block in blocks:
                # Few blocks show anything new, and to find that out is quicker than to bind.
                found = pickle.dumps((scan.profiles, scan.columns, scan.odd_values))
                holds = found == known or _reads_alike(first, guess())
                if not holds:
                    return
                known = found
                yield block

        offer(source, while_it_holds())
        receipt = self.stage(first)
        if holds:
            self.staged[first.digest] = receipt


def _reads_alike(one: BoundSplit, other: BoundSplit | None) -> bool:
    if other is None or one.digest != other.digest:
        return False
    return _proofs(one.rules) == _proofs(other.rules)


def _proofs(rules: Sequence[Rule]) -> list[object]:
    """Returns what the rules take as proven of the values, which a digest leaves out."""
    return [(rule.spelling, _proofs(rule.children)) for rule in rules]

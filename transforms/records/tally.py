"""What a step has to tell the last one. It travels as data, since metrics are not reliable."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from beamload.transforms.records.errors import BeamloadError, LoadError, plural
from beamload.transforms.records.rejects import Reject

_EXAMPLES = 5
_MOST_NOTES = 2000


@dataclass
class Tally:
    counts: Counter[str] = field(default_factory=Counter)
    """Records `read`, `emitted`, `blank` and `rejected` by readers, and so on."""
    notes: dict[str, tuple[int, str]] = field(default_factory=dict)
    """Each note, with the number of files that it is about and the first of them."""
    failures: list[BeamloadError] = field(default_factory=list)
    examples: list[Reject] = field(default_factory=list)
    """The first few rejects."""

    def absorb(self, other: "Tally") -> None:
        self.counts.update(other.counts)
        for text, (count, file) in other.notes.items():
            self.note(text, file, count)
        failures = {str(failure): failure for failure in self.failures + other.failures}
        self.failures = [failures[message] for message in sorted(failures)[:_EXAMPLES]]
        self._keep(other.examples)

    def note(self, text: str, file: str = "", count: int = 1) -> None:
        if text in self.notes or len(self.notes) < _MOST_NOTES:
            before, first = self.notes.get(text, (0, file))
            self.notes[text] = before + count, min(first, file)

    def reject(self, rejects: list[Reject], count_as: str = "rejected") -> None:
        self.counts[count_as] += len(rejects)
        self._keep(rejects)

    @contextmanager
    def catching(self) -> Iterator[None]:
        """Records an expected failure, so that the graph goes on to the step that cleans up."""
        try:
            yield
        except BeamloadError as failure:
            self.failures.append(type(failure)(str(failure)))

    @property
    def rejected(self) -> int:
        return sum(count for name, count in self.counts.items() if name.endswith("rejected"))

    def note_lines(self) -> list[str]:
        lines = []
        for text, (count, file) in self.notes.items():
            others = f" and {plural(count - 1, 'more file')}" if count > 1 else ""
            lines.append(f"{file}{others}: {text}" if file else text)
        if blank := self.counts["blank"]:
            lines.append(f"Skipped {plural(blank, 'blank row')}.")
        given, made = self.counts["transform received"], self.counts["transform emitted"]
        if change := made + self.counts["transform rejected"] - given:
            verb = "added" if change > 0 else "dropped"
            lines.append(f"The transform {verb} {plural(abs(change), 'row')}.")
        return lines

    @property
    def failure(self) -> BeamloadError | None:
        messages = "\n".join(dict.fromkeys(map(str, self.failures)))
        return type(self.failures[0])(messages) if self.failures else None

    def check(self, max_bad_records: int) -> None:
        """The gate before publishing."""
        if self.failure:
            raise self.failure
        if self.rejected > max_bad_records:
            some = "At least " * bool(self.counts["abandoned"]) + plural(self.rejected, "record")
            raise LoadError(
                f"{some} could not be loaded exactly, so nothing was loaded. Mend the input, or "
                f"raise --max-bad-records (now {max_bad_records}) to load the rest and keep "
                "these aside.\n" + "\n".join(f"  {reject}" for reject in self.examples)
            )
        counts = self.counts
        for taken, given in [
            ("read", ["emitted", "rejected", "blank"]),
            ("writer received", ["staged", "writer rejected"]),
        ]:
            if counts[taken] != sum(counts[name] for name in given):
                parts = " + ".join(f"{counts[name]} {name}" for name in given)
                raise miscount_error(f"{counts[taken]} {taken}, but {parts}")

    def _keep(self, rejects: list[Reject]) -> None:
        if rejects:
            self.examples = sorted(self.examples + rejects, key=lambda r: r.order)[:_EXAMPLES]


def miscount_error(counts: str) -> LoadError:
    return LoadError(
        f"The counts do not add up ({counts}), so nothing was loaded. This is a fault in beamload "
        "or the runner; please report it."
    )

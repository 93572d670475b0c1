"""What all the PTransforms share: the reader's tuple, and how rejects find their writer."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import apache_beam as beam
import pyarrow as pa
from apache_beam.pvalue import AsIter, PCollection, TaggedOutput

import beamload.transforms.graph.coders  # noqa: F401
from beamload.transforms.loading.rejects import save_to_file
from beamload.transforms.options.access import Access
from beamload.transforms.options.base import Options
from beamload.transforms.options.writing import RejectOptions
from beamload.transforms.records.errors import UsageError
from beamload.transforms.records.rejects import Reject
from beamload.transforms.records.tally import Tally
from beamload.transforms.staging.run import Run

_MARK = "_beamload_origin"


class Reading(NamedTuple):
    """What a reader or a map gives. beamload's transforms take it whole."""

    batches: PCollection
    """Of `pyarrow.RecordBatch`."""
    rejects: PCollection
    """Of `Reject`."""
    schema: PCollection
    """One `pyarrow.Schema`."""
    counts: PCollection
    """Of `Tally`, which add up to the whole."""

    def __or__(self, transform: Any) -> Any:
        first = getattr(transform, "transform", transform)
        while parts := getattr(first, "_parts", None):
            first = getattr(parts[0], "transform", parts[0])
        maker = getattr(first, "_fn", type(first))
        if maker.__module__.startswith("apache_beam."):
            raise UsageError(
                f"{first.label} is not one of beamload's transforms, so it cannot take a reader's "
                "whole result. Give it `.batches`, or put ToRows() before it."
            )
        return transform.__ror__(self)


@dataclass
class Gate:
    """A step's terms for rejects. A writer changes them while the graph is being built."""

    max_bad_records: int
    rejects: str | None
    claimed: bool = False
    """A writer downstream enforces the limit, and cleans up before it fails."""

    @classmethod
    def of(cls, options: RejectOptions) -> "Gate":
        return cls(options.max_bad_records, options.rejects)


class Origin(NamedTuple):
    """The rejects and counts of one step."""

    gate: Gate
    rejects: PCollection
    counts: PCollection


class Merge(beam.CombineFn):
    """Combines anything that has `absorb`."""

    def __init__(self, empty: Callable[[], Any]) -> None:
        self._empty = empty

    def create_accumulator(self) -> Any:
        return self._empty()

    def add_input(self, total: Any, item: Any) -> Any:
        total.absorb(item)
        return total

    def merge_accumulators(self, totals: Iterable[Any]) -> Any:
        totals = iter(totals)
        total = next(totals)
        for other in totals:
            total.absorb(other)
        return total

    def extract_output(self, total: Any) -> Any:
        return total


class Step(beam.PTransform):
    """A transform of ours, whose options show in the runner's console."""

    options: Options
    shown: dict[str, str]

    def __init__(self, options: Options, **shown: str) -> None:
        super().__init__()
        self.options, self.shown = options, shown

    def default_label(self) -> str:
        # With what it reads or writes, so that two uses do not clash.
        details = ", ".join(text.rstrip("/").rpartition("/")[2] for text in self.shown.values())
        return f"{type(self).__name__}({details})" if details else type(self).__name__

    def display_data(self) -> dict[str, str]:
        return self.shown | {name: str(value) for name, value in self.options.given().items()}


def batches_of(given: Any) -> PCollection:
    batches = given.batches if isinstance(given, Reading) else given
    if not isinstance(batches, PCollection):
        raise UsageError("This transform takes a reader's result, or a PCollection of batches.")
    return bounded(batches)


def bounded(collection: PCollection) -> PCollection:
    if not collection.is_bounded:
        raise UsageError(
            "The input is unbounded, and a load lands once, when its input has ended. Write the "
            "stream to files, and load those on a schedule."
        )
    return collection


def in_one_window(collection: PCollection) -> PCollection:
    if collection.windowing.is_default():
        return collection
    return collection | "OneWindow" >> beam.WindowInto(beam.window.GlobalWindows())


def tagged(item: Any, **kinds: type) -> Any:
    """For the output that is named for its type, else for the main one."""
    tags = (TaggedOutput(tag, item) for tag, kind in kinds.items() if isinstance(item, kind))
    return next(tags, item)


def typed(batches: PCollection) -> PCollection:
    batches.element_type = pa.RecordBatch
    return batches


def mark(collection: PCollection, origin: Origin | None) -> PCollection:
    """None says that a writer has settled everything upstream."""
    setattr(collection, _MARK, origin)
    return collection


def is_ours(batches: PCollection) -> bool:
    """Whether they come straight from a step of ours, and so need no second look."""
    return getattr(batches, _MARK, None) is not None


def origins_above(collection: PCollection) -> list[Origin]:
    """Every step of ours that the rows depend on, through any transforms and side inputs."""
    origins, waiting, seen = [], [collection], set()
    while waiting:
        current = waiting.pop()
        if id(current) in seen or not (producer := getattr(current, "producer", None)):
            continue
        seen.add(id(current))
        origin = getattr(current, _MARK, False)
        if isinstance(origin, Origin):
            origins.append(origin)
        if origin is not None:
            waiting += [*producer.inputs, *(side.pvalue for side in producer.side_inputs)]
    return origins


def guard(origin: Origin, access: Access) -> None:
    """Fails the pipeline for a step whose rows go to no writer of ours."""
    # With the counts as a second side input, Flink's scheduler deadlocks.
    total = origin.counts | "Count" >> beam.CombineGlobally(Merge(Tally)).without_defaults()
    _ = total | "Guard" >> beam.ParDo(_Guard(origin.gate, access), AsIter(origin.rejects))


class _Guard(beam.DoFn):
    def __init__(self, gate: Gate, access: Access) -> None:
        self._gate, self._access, self._load_id = gate, access, Run.new(None, None).load_id

    def process(self, tally: Tally, rejects: Iterable[Reject]) -> None:
        if not self._gate.claimed:
            tally.check(self._gate.max_bad_records)
            if tally.rejected and self._gate.rejects:
                save_to_file(rejects, self._gate.rejects, self._load_id, self._access)

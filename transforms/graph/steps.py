"""What all the PTransforms share: the reader's tuple, labels, shuffles and the run's id."""

import gc
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import count
from typing import Any, NamedTuple

import apache_beam as beam
import pyarrow as pa
from apache_beam.options.pipeline_options import GoogleCloudOptions, PortableOptions
from apache_beam.pvalue import AsSingleton, PCollection, TaggedOutput

from beamload.transforms.graph.coders import Fact
from beamload.transforms.options.base import Options
from beamload.transforms.records.errors import UsageError
from beamload.transforms.staging.run import Run

_RECOMPUTING = ("FlinkRunner", "SparkRunner", "PortableRunner")
_USES = defaultdict[str, Iterator[int]](lambda: count(1))

# Workers import this too. With Beam's 2,000 modules loaded, collecting at Python's usual pace
# takes a third of the time of a load with many files or columns.
if 0 < gc.get_threshold()[0] < 50_000:
    gc.set_threshold(50_000)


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


class Step(beam.PTransform):
    """A transform of ours, whose options show in the runner's console."""

    options: Options
    shown: dict[str, str]

    def __init__(self, options: Options, **shown: str) -> None:
        # Beam takes a slash for a level of nesting, and refuses a label that stands twice.
        names = ", ".join(text.rstrip("/").rpartition("/")[2] for text in shown.values())
        label = f"{type(self).__name__}({names})"
        number = next(_USES[label])
        super().__init__(f"{label} {number}" if number > 1 else label)
        self.options, self.shown = options, shown

    def display_data(self) -> dict[str, str]:
        return self.shown | {name: str(value) for name, value in self.options.given().items()}


class Gather(beam.PTransform):
    """Brings the elements of one or more collections to one worker, as one iterable.

    The graph is a chain of steps with one output each, and what a later step needs is handed
    along it. Side inputs and further outputs would each take a share of Flink's network buffers.
    """

    def expand(self, facts: Any) -> PCollection:
        facts = facts | beam.Flatten() if isinstance(facts, tuple) else facts
        keyed = facts | "Key" >> each(lambda fact: (0, fact))
        keyed.element_type = beam.typehints.KV[int, Fact]
        return keyed | beam.GroupByKey() | "Facts" >> each(lambda pair: pair[1])


def spread(works: PCollection, label: str) -> PCollection:
    """Deals the elements out among the workers, and keeps them for retries."""
    works.element_type = Fact
    return works | label >> beam.Reshuffle()


def each(step: Callable[..., Any], *arguments: Any) -> beam.PTransform:
    """`beam.Map`, but Beam is not to derive coders from the step's annotations."""
    return beam.Map(lambda item, *rest: step(item, *rest), *arguments).with_output_types(Any)


def flat(step: Callable[..., Iterable[Any]], *arguments: Any) -> beam.PTransform:
    return beam.FlatMap(lambda item, *rest: step(item, *rest), *arguments).with_output_types(Any)


def once(step: Callable[..., Any], *arguments: Any) -> beam.PTransform:
    """Starts a chain with what one call gives."""
    return beam.Impulse() | "Call" >> each(lambda _, *rest: step(*rest), *arguments)


def new_run(pipeline: beam.Pipeline, load_id: str | None, staging: str | None) -> Run:
    return Run.new(load_id, staging or pipeline.options.view_as(GoogleCloudOptions).temp_location)


def start(pipeline: beam.Pipeline, load_id: str | None = None, staging: str | None = None) -> Any:
    """The run, as a step's argument: new each time that the graph runs, and kept by its retries.

    Flink and Spark compute a lost result again, and the id must outlive that. So there it is made
    with the graph, which is built for each job unless it is written to a jar.
    """
    run = new_run(pipeline, load_id, staging)
    stored = pipeline.options.view_as(PortableOptions).output_executable_path
    if type(pipeline.runner).__name__ in _RECOMPUTING and not stored:
        return run
    return AsSingleton(pipeline | "Start" >> once(Run.new, load_id, run.root))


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


def tagged(item: Any, kinds: Mapping[type, str], rest: str = "facts") -> Any:
    """A batch goes to the main output, and anything else to the one for its type."""
    is_batch = isinstance(item, pa.RecordBatch)
    return item if is_batch else TaggedOutput(kinds.get(type(item), rest), item)

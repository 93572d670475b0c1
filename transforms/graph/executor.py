"""Carries out the order of steps as a Beam graph."""

import gc
import pickle
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import apache_beam as beam
from apache_beam.options.pipeline_options import GoogleCloudOptions, PortableOptions
from apache_beam.pvalue import AsSingleton, PCollection

from beamload.transforms.loading.executor import Executor, Flow, Work
from beamload.transforms.staging.run import Run

A = TypeVar("A")
B = TypeVar("B")
C = TypeVar("C")

CONTEXT = -1
"""The place of an envelope that holds a work's context, and not one of its items."""
_RECOMPUTING = ("FlinkRunner", "SparkRunner", "PortableRunner")
_GC_THRESHOLD = 50_000


class Envelope(NamedTuple):
    """One item of a `Work`, or its context, on the way through a shuffle.

    The context travels with the items, so that the graph is a chain of steps with one output each.
    Side inputs and further outputs would each take a share of Flink's network buffers.
    """

    key: str
    place: int
    content: Any


@dataclass(frozen=True)
class Chain:
    """What a `Flow` holds on Beam: a PCollection, and the steps that are yet to be applied to it.

    Steps that follow each other on one worker become one DoFn, under the last one's label. Beam
    takes some 20 ms of CPU time to set up each DoFn.
    """

    source: PCollection
    label: str = ""
    steps: tuple[Callable[[Any], Any], ...] = ()

    def then(self, label: str, step: Callable[[Any], Any]) -> "Chain":
        return Chain(self.source, label, (*self.steps, step))

    def applied(self, label: str, outputs: Callable[[Any], Iterable[Any]]) -> PCollection:
        """Adds the DoFn, which gives the `outputs` of each result. `label` is for want of one."""
        steps = self.steps

        def call_all(value: Any) -> Iterable[Any]:
            for step in steps:
                value = step(value)
            return outputs(value)

        return self.source | (self.label or label) >> flat(call_all)


def flow_from(values: PCollection) -> Flow[Any]:
    return Flow(Chain(values))


def collection_of(flow: Flow[Any]) -> PCollection:
    """Adds a flow's last steps to the graph, and returns what they give."""
    chain: Chain = flow.values
    return chain.applied("Values", lambda value: [value]) if chain.steps else chain.source


class OnBeam(Executor):
    """Adds steps to a pipeline. `run` is a `Run`, or a side input that gives one.

    A flow must end in `collection_of`, or its last steps are left out.
    """

    def __init__(self, pipeline: beam.Pipeline, run: Run | AsSingleton) -> None:
        self._pipeline = pipeline
        self.run = run

    def start(self, label: str, step: Callable[[Run], A]) -> Flow[A]:
        return flow_from(self._pipeline | label >> call(step, self.run))

    def once(self, label: str, step: Callable[[A], B], flow: Flow[A]) -> Flow[B]:
        return Flow(flow.values.then(label, step))

    def each(
        self, label: str, step: Callable[[A, Run], B], flow: Flow[Work[C, A]]
    ) -> Flow[Work[C, B]]:
        def for_item(envelope: Envelope, run: Run) -> tuple[str, Envelope]:
            if envelope.place != CONTEXT:
                envelope = envelope._replace(content=step(envelope.content, run))
            return envelope.key, envelope

        def steps(envelopes: PCollection) -> PCollection:
            return _grouped(envelopes | Spread() | "Call" >> mapped(for_item, self.run))

        groups = envelopes_of(flow) | label >> Composite(steps)
        return Flow(Chain(groups).then(f"{label} results", _work))

    def where(
        self,
        label: str,
        test: Callable[[A], bool],
        steps: Callable[[Flow[A]], Flow[A]],
        flow: Flow[A],
    ) -> Flow[A]:
        def branch(values: PCollection) -> PCollection:
            chosen = values | "Chosen" >> flat(lambda value: [value] if test(value) else [])
            others = values | "Others" >> flat(lambda value: [] if test(value) else [value])
            return (collection_of(steps(flow_from(chosen))), others) | beam.Flatten()

        return flow_from(collection_of(flow) | label >> Composite(branch))

    def gather(self, label: str, flow: Flow[A]) -> Flow[list[A]]:
        keyed = flow.values.applied(f"{label} values", lambda value: [("", value)])
        groups = keyed | label >> Composite(_grouped)
        return Flow(Chain(groups).then(f"{label} list", lambda group: list(group[1])))


class Composite(beam.PTransform):
    """Groups under one label the steps that a function adds."""

    def __init__(self, steps: Callable[[Any], Any]) -> None:
        super().__init__()
        self._steps = steps

    def expand(self, given: Any) -> Any:
        return self._steps(given)

    def __getstate__(self) -> dict[str, Any]:
        # Beam pickles some composites into the graph, and this function may hold the pipeline.
        return {**vars(self), "_steps": None}


def envelopes_of(works: Flow[Work[Any, Any]]) -> PCollection:
    """Gives the context and each item of a `Work` in an envelope."""
    return works.values.applied("Envelopes", _envelopes)


class Spread(beam.Reshuffle):
    """Deals envelopes out among the workers.

    Runners know a Reshuffle, and may put their own in its place. For the others, this one has half
    the DoFns of Beam's, since envelopes have no times or windows to keep.
    """

    def expand(self, envelopes: PCollection) -> PCollection:
        keyed = envelopes | "Key" >> mapped(lambda one: (f"{one.key} {one.place}", one))
        return _grouped(keyed) | "Values" >> flat(lambda group: group[1])


def collected(*envelopes: PCollection) -> PCollection:
    """Brings envelopes together, as one `Work` for each key."""
    keyed = (
        envelopes
        | "Collect" >> beam.Flatten()
        | "Key" >> mapped(lambda envelope: (envelope.key, envelope))
    )
    return _grouped(keyed) | "Work" >> mapped(_work)


def mapped(step: Callable[..., Any], *arguments: Any) -> beam.PTransform:
    return flat(lambda *given: [step(*given)], *arguments)


def flat(step: Callable[..., Iterable[Any]], *arguments: Any) -> beam.PTransform:
    """Does as `beam.FlatMap`, but Beam is not to derive coders from the step's annotations."""
    return beam.ParDo(_Call(step), *arguments).with_output_types(_pickled())


class _Call(beam.DoFn):
    def __init__(self, step: Callable[..., Iterable[Any]]) -> None:
        self._step = step

    def process(self, element, *arguments):  # type: ignore[no-untyped-def]
        # Beam would spend longer on checking annotations here than most steps take.
        with few_collections():
            return list(self._step(element, *arguments))


def call(step: Callable[..., Any], *arguments: Any) -> beam.PTransform:
    """Starts a chain with what one call gives."""
    return beam.Impulse() | "Call" >> mapped(lambda _, *rest: step(*rest), *arguments)


def new_run(pipeline: beam.Pipeline, load_id: str | None, staging: str | None) -> Run:
    return Run.new(load_id, staging or pipeline.options.view_as(GoogleCloudOptions).temp_location)


def start(
    pipeline: beam.Pipeline, load_id: str | None = None, staging: str | None = None
) -> Run | AsSingleton:
    """Returns the run as a step's argument: new each time that the graph runs, and kept by retries.

    Flink and Spark compute a lost result again, and the id must outlive that. So there it is made
    with the graph, which is built for each job unless it is written to a jar.
    """
    run = new_run(pipeline, load_id, staging)
    stored = pipeline.options.view_as(PortableOptions).output_executable_path
    if type(pipeline.runner).__name__ in _RECOMPUTING and not stored:
        return run
    runs = pipeline | "Start" >> call(Run.new, load_id, run.root)
    runs.element_type = Run
    return AsSingleton(runs)


def _grouped(pairs: PCollection) -> PCollection:
    pairs.element_type = beam.typehints.KV[str, _pickled()]
    return pairs | beam.GroupByKey()


def _envelopes(work: Work[Any, Any]) -> Iterator[Envelope]:
    yield Envelope(work.key, CONTEXT, work.context)
    for place, item in enumerate(work.items):
        yield Envelope(work.key, place, item)


def _work(group: tuple[str, Iterable[Envelope]]) -> Work[Any, Any]:
    key, envelopes = group
    context, *items = sorted(envelopes, key=lambda envelope: envelope.place)
    return Work(context.content, [item.content for item in items], key)


class _Pickled:
    """Stands, as an element type, for whatever one step of a load hands to the next."""


class _PickleCoder(beam.coders.Coder):
    """Beam's own coder would pickle each element again at every edge, to show its size."""

    def encode(self, value: Any) -> bytes:
        return pickle.dumps(value, pickle.HIGHEST_PROTOCOL)

    def decode(self, encoded: bytes) -> Any:
        return pickle.loads(encoded)

    def estimate_size(self, value: Any) -> int:
        return 1000

    def to_type_hint(self) -> type:
        return _Pickled


def _pickled() -> type:
    beam.coders.registry.register_coder(_Pickled, _PickleCoder)
    return _Pickled


_gc_lock = threading.Lock()
_gc_thresholds: list[int] = []
"""The threshold that each running step found. The first is the host's own."""


@contextmanager
def few_collections() -> Iterator[None]:
    """Collects garbage seldom while a step is built or run, and leaves the process as it was.

    With Beam's 2,000 modules loaded, Python's usual pace takes a third of the time of a load with
    many files or columns.
    """
    with _gc_lock:
        _gc_thresholds.append(gc.get_threshold()[0])
        if 0 < _gc_thresholds[-1] < _GC_THRESHOLD:
            gc.set_threshold(_GC_THRESHOLD)
    try:
        yield
    finally:
        with _gc_lock:
            gc.set_threshold(_gc_thresholds.pop())

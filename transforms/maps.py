"""Users' code between a reader and a writer."""

from collections.abc import Callable, Iterator
from typing import Any

import apache_beam as beam
import pyarrow as pa
from apache_beam.pvalue import PCollection, TaggedOutput

from beamload.transforms.graph.steps import (
    Gate,
    Origin,
    Reading,
    Step,
    batches_of,
    guard,
    in_one_window,
    is_ours,
    mark,
    typed,
)
from beamload.transforms.loading.request import with_schema
from beamload.transforms.mapping.batches import Settled, from_arrow
from beamload.transforms.mapping.functions import BatchFunction, RowFunction, map_batch, map_rows
from beamload.transforms.options.writing import MapOptions
from beamload.transforms.records.errors import UsageError
from beamload.transforms.records.origins import Origins, order_of, origins_of, with_origins
from beamload.transforms.records.tally import Tally
from beamload.transforms.schema.arrow_types import columns_of
from beamload.transforms.schema.columns import Schema, arrow_schema
from beamload.transforms.schema.evolution import unify
from beamload.transforms.schema.files import load_schema
from beamload.transforms.staging.intake import as_batches


class _Map(Step):
    def __init__(
        self, work: Callable[..., Iterator[Settled]], function: Any, options: dict[str, Any]
    ) -> None:
        if not callable(function):
            raise UsageError(f"{type(self).__name__} takes a function.")
        self.work, self.function = work, function
        self.mapping = MapOptions.of(**with_schema(options))
        super().__init__(
            self.mapping, function=getattr(function, "__name__", type(function).__name__)
        )

    def expand(self, given: Any) -> Any:  # A `Reading`, which Beam cannot take as a hint.
        batches = batches_of(given)
        apply = _Apply(self.mapping, self.work, self.function, trusted=is_ours(batches))
        return settle(in_one_window(batches), apply, given)


class MapBatches(_Map):
    """Calls `function(batch)` on each `pyarrow.RecordBatch`.

    It returns a batch, a table, several of them, or None. `schema=` declares the result's types.
    """

    def __init__(self, function: BatchFunction, **options: Any) -> None:
        super().__init__(map_batch, function, options)


class MapRows(_Map):
    """Calls `function(row)` on each row, as a dict. A row for which it raises is a reject.

    It returns a dict, several, or None to drop the row. `schema=` declares the result's types.
    """

    def __init__(self, function: RowFunction, **options: Any) -> None:
        super().__init__(map_rows, function, options)


class Settle(beam.DoFn):
    """Turns what `results` makes of each element into the outputs of a `Reading`."""

    def __init__(self, options: MapOptions) -> None:
        self.options, self.gate = options, Gate.of(options)
        self._declared: Schema | None = None

    def start_bundle(self) -> None:
        self._rejected, self._schema = 0, None

    def results(self, element: Any, declared: Schema, tally: Tally) -> Iterator[Settled]:
        raise NotImplementedError

    def process(self, element: Any) -> Iterator[Any]:
        tally = Tally()
        order = order_of(element) if isinstance(element, pa.RecordBatch) else ("", 0)
        with tally.catching():
            if self._declared is None:
                self._declared = load_schema(self.options.schema_, self.options)
            hopeless = self._rejected > self.gate.max_bad_records
            tally.counts["abandoned"] += hopeless
            for batch, origins, rejects in (
                () if hopeless else self.results(element, self._declared, tally)
            ):
                tally.reject(rejects, "transform rejected")
                tally.counts["transform emitted"] += len(batch)
                self._rejected += len(rejects)
                if self._rejected <= self.gate.max_bad_records:
                    yield from (TaggedOutput("rejects", reject) for reject in rejects)
                if batch.num_columns:
                    if batch.schema != self._schema:
                        self._schema = batch.schema
                        yield TaggedOutput("schemas", batch.schema)
                    yield with_origins(batch, origins, order)
        yield TaggedOutput("counts", tally)


class _Apply(Settle):
    def __init__(self, options: MapOptions, work: Any, function: Any, *, trusted: bool) -> None:
        super().__init__(options)
        self._work, self._function, self._trusted = work, function, trusted

    def results(self, element: Any, declared: Schema, tally: Tally) -> Iterator[Settled]:
        truncate = self.options.truncate_nanoseconds
        for batch in as_batches(element):
            tally.counts["transform received"] += len(batch)
            origins = origins_of(batch) if self._trusted else Origins.unknown(len(batch))
            if not self._trusted and self._work is map_rows:
                # Python has no value for some of what Arrow holds.
                batch, origins, rejects = from_arrow(batch, origins, (), truncate=truncate)
                yield Settled(pa.record_batch([]), origins[:0], rejects)
            yield from self._work(self._function, batch, origins, declared, truncate)


def settle(elements: PCollection, step: Settle, given: Any = None) -> Reading:
    """`rejects` and `counts` go on from those of `given`, if that is a `Reading`."""
    made = elements | "Apply" >> beam.ParDo(step).with_outputs(
        "rejects", "schemas", "counts", main="batches"
    )
    origin = Origin(step.gate, made.rejects, made.counts)
    guard(origin, step.options)
    rejects, counts = made.rejects, made.counts
    if isinstance(given, Reading):
        rejects = (given.rejects, rejects) | "AllRejects" >> beam.Flatten()
        counts = (given.counts, counts) | "AllCounts" >> beam.Flatten()
    schema = made.schemas | "Unify" >> beam.CombineGlobally(_unified)
    return Reading(mark(typed(made.batches), origin), rejects, schema, counts)


def _unified(schemas: list[pa.Schema]) -> pa.Schema:
    return arrow_schema(
        unify(columns_of(schema, keep_required=True) for schema in schemas if schema)
    )

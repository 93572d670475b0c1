"""A mapping as a step of the graph."""

from collections.abc import Iterator, Sequence
from typing import Any

import apache_beam as beam
import pyarrow as pa
from apache_beam.pvalue import PCollection

from beamload.transforms.graph.rejects import (
    Origin,
    common_address,
    guard,
    is_ours,
    is_reshaped,
    mark,
    origins_above,
)
from beamload.transforms.graph.steps import Reading, Step, batches_of, in_one_window, tagged
from beamload.transforms.mapping.mapper import Mapper, Mapping
from beamload.transforms.records.rejects import Reject
from beamload.transforms.schema.arrow_types import columns_of
from beamload.transforms.schema.columns import arrow_schema
from beamload.transforms.schema.evolution import unify


class Apply(Step):
    """The result's `rejects` and `counts` go on from those of the input, if that is a `Reading`."""

    def __init__(self, mapping: Mapping) -> None:
        self.mapping = mapping
        super().__init__(mapping.options, function=mapping.name)

    def expand(self, given: Any) -> Any:  # A `Reading`, which Beam cannot take as a hint.
        return apply(self.mapping, batches_of(given), given)


def apply(mapping: Mapping, rows: PCollection, given: Any = None) -> Reading:
    options = mapping.options
    above = origins_above(rows)
    reshapes = (mapping.reshapes and bool(above)) or is_reshaped(rows)
    origin = Origin(options.max_bad_records, options.rejects or common_address(above), reshapes)
    step = beam.ParDo(_Apply(mapping, origin.limits, trusted=is_ours(rows)))
    made = in_one_window(rows) | "Apply" >> step.with_outputs(
        "rejects", "schemas", "counts", main="batches"
    )
    rejects, counts = origin.rejects, origin.counts = made.rejects, made.counts
    guard(origin, options)
    if isinstance(given, Reading):
        rejects = (given.rejects, rejects) | "AllRejects" >> beam.Flatten()
        counts = (given.counts, counts) | "AllCounts" >> beam.Flatten()
    schema = made.schemas | "Unify" >> beam.CombineGlobally(_unified)
    return Reading(mark(made.batches, origin), rejects, schema, counts)


class _Apply(beam.DoFn):
    def __init__(self, mapping: Mapping, limits: Sequence[float], *, trusted: bool) -> None:
        self._mapping, self._limits, self._trusted = mapping, limits, trusted

    def start_bundle(self) -> None:
        self._mapper = Mapper(self._mapping, max(self._limits), trusted=self._trusted)
        self._schema = None

    def process(self, element: Any) -> Iterator[Any]:
        for item in self._mapper(element):
            yield tagged(item, {Reject: "rejects"}, "counts")
            if isinstance(item, pa.RecordBatch) and item.schema != self._schema:
                self._schema = item.schema
                yield tagged(item.schema.remove_metadata(), {}, "schemas")


def _unified(schemas: list[pa.Schema]) -> pa.Schema:
    return arrow_schema(
        unify(columns_of(schema, keep_required=True) for schema in schemas if schema)
    )

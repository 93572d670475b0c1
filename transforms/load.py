"""The whole load: choose files by the ledger, read, transform, write."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import apache_beam as beam
from apache_beam.pvalue import PCollection

from beamload.transforms.graph.executor import OnBeam, start
from beamload.transforms.graph.mapping import Apply, mappings_of
from beamload.transforms.graph.reading import decoded
from beamload.transforms.graph.rejects import Origin
from beamload.transforms.graph.steps import Step
from beamload.transforms.graph.writing import raised, staged
from beamload.transforms.loading import sequence
from beamload.transforms.loading.drafting import Draft
from beamload.transforms.loading.executor import Flow, Work
from beamload.transforms.loading.pushdown import check_pushdown
from beamload.transforms.loading.request import Location, Request, Sources
from beamload.transforms.mapping.mapper import Mapping
from beamload.transforms.reading.resolving import BoundSplit
from beamload.transforms.records.errors import UsageError
from beamload.transforms.rows import writable
from beamload.transforms.staging.receipt import Receipt


class LoadFiles(Step):
    """Loads files into a table, each exactly once, and gives one `LoadReport`.

    `transform` goes between reading and writing: a MapBatches or a MapRows, or any PTransform
    from a `Reading` to batches or rows. `options` are the reading, writing and ledger options.
    """

    def __init__(
        self,
        sources: Sources,
        to: Location,
        table: str | None = None,
        *,
        transform: beam.PTransform | None = None,
        **options: Any,
    ) -> None:
        self.request = Request.of(sources, to, table, **options)
        self._transform = transform
        self._functions: Sequence[Mapping] | None = mappings_of(transform)
        check_pushdown(self.request, transformed=transform is not None)
        warehouse = self.request.warehouse
        super().__init__(warehouse.options, to=warehouse.destination, table=warehouse.table)

    def display_data(self) -> dict[str, str]:
        given = {name: str(value) for name, value in self.request.read_options.given().items()}
        return {"sources": ", ".join(self.request.sources[:10])} | given | super().display_data()

    def build(self, begin: Any) -> PCollection:
        if isinstance(begin, PCollection):
            raise UsageError("LoadFiles starts a pipeline: write `pipeline | LoadFiles(...)`.")
        writing = self.request.warehouse.options
        on = OnBeam(begin.pipeline, start(begin.pipeline, writing.load_id, writing.staging))
        if self._functions is not None:
            reports = sequence.load(on, self.request, self._functions)
        else:
            request = replace(self.request, transform=type(self._transform).__name__)
            reports = sequence.load(on, request, detour=partial(self._through_transform, on))
        return raised(reports)

    def _through_transform(
        self, on: OnBeam, splits: Flow[Work[Draft, BoundSplit]]
    ) -> Flow[Work[Draft, Receipt]]:
        options = self.request.read_options
        rows, envelopes = decoded(splits, Origin(options.reject_limit, options.rejects))
        for mapping in self.request.mappings:
            rows |= Apply(mapping)
        writer = self.request.writer()
        return staged(
            on, writable(rows | self._transform, writer.warehouse.options), envelopes, writer
        )

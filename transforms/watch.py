"""Loads files as they arrive, in a streaming pipeline."""

from typing import Any

from apache_beam.pvalue import PCollection

from beamload.transforms.graph.mapping import Apply
from beamload.transforms.graph.steps import Step
from beamload.transforms.graph.watching import watch
from beamload.transforms.loading.request import Location, Request, Sources, normalized, picked
from beamload.transforms.loading.watching import Watcher, unattended
from beamload.transforms.options.watching import WatchOptions
from beamload.transforms.records.errors import UsageError


class WatchFiles(Step):
    """Loads each new file once, and gives a `LoadReport` for each batch, failed ones too.

    `transform` is a MapBatches or a MapRows. `options` are those of `LoadFiles`, with `every` and
    `batch_files`. One worker loads each batch, on all its cores.
    """

    def __init__(
        self,
        sources: Sources,
        to: Location,
        table: str | None = None,
        *,
        transform: Any = None,
        **options: Any,
    ) -> None:
        if not isinstance(transform, Apply | None):
            raise UsageError("WatchFiles takes a MapBatches or a MapRows as its transform.")
        self._mappings = [transform.mapping] if transform else []
        own = picked(WatchOptions, options)
        options = unattended(
            normalized(sources), {k: v for k, v in options.items() if k not in own}
        )
        request = Request.of(sources, to, table, **options)
        digest = "".join(m.digest for m in self._mappings)
        self._watcher = Watcher(request, WatchOptions.of(**own), digest)
        warehouse = request.warehouse
        super().__init__(warehouse.options, to=warehouse.destination, table=warehouse.table)

    def expand(self, begin: Any) -> PCollection:
        if isinstance(begin, PCollection):
            raise UsageError("WatchFiles starts a pipeline: write `pipeline | WatchFiles(...)`.")
        return watch(begin.pipeline, self._watcher, self._mappings)

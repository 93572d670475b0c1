"""Users' code between a reader and a writer."""

from typing import Any

from beamload.transforms.graph.mapping import Apply
from beamload.transforms.loading.request import located
from beamload.transforms.mapping.functions import BatchFunction, RowFunction, mapping_of
from beamload.transforms.options.writing import MapOptions
from beamload.transforms.records.errors import UsageError


class _Map(Apply):
    def __init__(self, function: Any, options: dict[str, Any], *, on_batches: bool) -> None:
        if not callable(function):
            raise UsageError(f"{type(self).__name__} takes a function.")
        terms = MapOptions.of(**located(options))
        super().__init__(mapping_of(function, terms, on_batches=on_batches))


class MapBatches(_Map):
    """Calls `function(batch)` on each `pyarrow.RecordBatch`.

    It returns a batch, a table, several of them, or None. `schema=` declares the result's types.
    """

    def __init__(self, function: BatchFunction, **options: Any) -> None:
        super().__init__(function, options, on_batches=True)


class MapRows(_Map):
    """Calls `function(row)` on each row, as a dict. A row for which it raises is a reject.

    It returns a dict, several, or None to drop the row. `schema=` declares the result's types.
    """

    def __init__(self, function: RowFunction, **options: Any) -> None:
        super().__init__(function, options, on_batches=False)

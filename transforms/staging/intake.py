"""A writer's first step: takes batches, whoever made them, and stages them."""

from typing import Any

import pyarrow as pa

from beamload.transforms.mapping.batches import from_arrow
from beamload.transforms.records.errors import UsageError
from beamload.transforms.records.origins import Origins, order_of, origins_of
from beamload.transforms.records.rejects import Reject
from beamload.transforms.schema.arrow_types import columns_of
from beamload.transforms.staging.receipt import Receipt
from beamload.transforms.staging.run import Run
from beamload.transforms.staging.stager import Staged, Stager, null_keys
from beamload.transforms.values.rejecting import rows_as_json, set_aside
from beamload.transforms.warehouses.base import Warehouse


class Intake:
    def __init__(self, warehouse: Warehouse, run: Run, most_rejects: int, trusted: bool) -> None:
        """`trusted` batches come straight from a step of ours, with true origins."""
        self._options, self._most_rejects, self._trusted = warehouse.options, most_rejects, trusted
        self._receipt = Receipt()
        self._stager = Stager(warehouse, run, self._receipt)

    def add(self, given: Any) -> list[Reject]:
        tally, rejects = self._receipt.tally, []
        with tally.catching():
            for batch in as_batches(given):
                if tally.failures or tally.rejected > self._most_rejects:
                    tally.counts["abandoned"] += 1
                    break
                rejects += self._stage(batch)
        return rejects if tally.rejected <= self._most_rejects else []

    def finish(self) -> tuple[Receipt, list[Staged]]:
        with self._receipt.tally.catching():
            self._stager.close()
        return self._receipt, self._stager.files

    def _stage(self, batch: pa.RecordBatch) -> list[Reject]:
        tally, order = self._receipt.tally, order_of(batch)
        tally.counts["writer received"] += len(batch)
        if self._trusted:
            origins, rejects = origins_of(batch), list[Reject]()
        else:
            truncate = self._options.truncate_nanoseconds
            batch, origins, rejects = from_arrow(
                batch, Origins.unknown(len(batch)), (), truncate=truncate
            )
        columns = columns_of(batch.schema, keep_required=True)
        problems = null_keys(batch, columns, self._options.key)
        batch, origins, keyless = set_aside(batch, origins, problems, rows_as_json(batch))
        tally.reject(rejects + keyless, "writer rejected")
        self._stager.add(batch, columns, origins, order)
        return rejects + keyless


def as_batches(given: Any) -> list[pa.RecordBatch]:
    if isinstance(given, pa.Table):
        return given.to_batches() or [pa.RecordBatch.from_pylist([], given.schema)]
    if not isinstance(given, pa.RecordBatch):
        raise UsageError(
            f"This transform takes pyarrow.RecordBatch elements, and got a {type(given).__name__}. "
            "For rows, put FromRows before it."
        )
    return [given]

"""A writer's first step: takes batches, whoever made them, and rejects, and stages them."""

import math
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa

from beamload.transforms.records.origins import Origins, lacks_of, order_of, origins_of
from beamload.transforms.records.rejects import REJECT_FIELDS, TELLING, Reject
from beamload.transforms.schema.arrow_types import columns_of
from beamload.transforms.schema.binding import find
from beamload.transforms.schema.columns import SOURCE_FILE, Column, Schema, arrow_schema
from beamload.transforms.staging.changes import as_given, marked, missing_values
from beamload.transforms.staging.receipt import Receipt
from beamload.transforms.staging.run import Run
from beamload.transforms.staging.stager import Stager
from beamload.transforms.values.batches import as_batches, from_arrow
from beamload.transforms.values.rejecting import rows_as_json, set_aside
from beamload.transforms.warehouses.base import Warehouse

REJECT_COLUMNS = tuple(Column(*field) for field in REJECT_FIELDS.items())
LOAD_COLUMNS = (Column("_load_id", "STRING"), Column("_loaded_at", "TIMESTAMP"))
_REJECTS_AT_ONCE = 10_000


@dataclass(frozen=True)
class Writer:
    """A table, and the terms on which it takes rows."""

    warehouse: Warehouse
    max_bad_records: int = 0
    rejects: str | None = None
    """The address for rejects, if they are not to go into a table."""
    rehearses: bool = False
    """It is for `check`: it counts every reject, and leaves the warehouse as it is."""
    withholds: bool = False
    """The rows are not the source's, whose values must then go nowhere but to a named file."""
    sets_aside: bool = False
    """Bad files are left out, so a load goes on past any number of rejects."""

    def after(self, reshaped: bool) -> "Writer":
        withholds = reshaped and not (self.rehearses or self.warehouse.options.reject_values)
        return replace(self, withholds=withholds)

    @property
    def most_rejects(self) -> float:
        """Past so many the load is sure to fail, and enough is known to say why."""
        return math.inf if self.rehearses or self.sets_aside else max(self.max_bad_records, TELLING)


class Intake:
    def __init__(self, writer: Writer, run: Run, *, trusted: bool = True) -> None:
        """`trusted` batches come straight from a step of ours, with true origins."""
        self._writer, self._run, self._trusted = writer, run, trusted
        self.receipt, self._rejected = Receipt(), Receipt()
        self.stager = Stager(writer.warehouse, run, self.receipt)
        self._reject_stager = Stager(writer.warehouse, run, self._rejected)
        self._waiting: list[Reject] = []

    @property
    def hopeless(self) -> bool:
        tally = self.receipt.tally
        return bool(tally.failures) or tally.counts.rejected > self._writer.most_rejects

    def add(self, given: Any) -> None:
        with self.receipt.tally.catching():
            for batch in as_batches(given):
                if self.hopeless:
                    self.receipt.tally.counts.abandoned += 1
                else:
                    self._stage(batch)

    def reject(self, rejects: list[Reject]) -> None:
        """Those of the writer itself."""
        self.receipt.tally.count_rejects(rejects)
        self.receipt.tally.counts.writer_rejected += len(rejects)
        self.keep(rejects)

    def keep(self, rejects: list[Reject]) -> None:
        """Those that a step has counted already."""
        kept = self._rejected.tally.counts.writer_received + len(self._waiting)
        if not self._writer.rehearses and kept < self._writer.most_rejects:
            self._waiting += rejects
        if len(self._waiting) >= _REJECTS_AT_ONCE:
            self._stage_rejects()

    def finish(self) -> Receipt:
        self._stage_rejects()
        for stager in (self.stager, self._reject_stager):
            with self.receipt.tally.catching():
                stager.close()
        if self._rejected.files:
            self.receipt.rejects[self._writer.rejects] = self._rejected
        return self.receipt

    def _stage(self, batch: pa.RecordBatch) -> None:
        options, order, lacks = self._writer.warehouse.options, order_of(batch), lacks_of(batch)
        self.receipt.tally.counts.writer_received += len(batch)
        if self._trusted:
            origins, rejects = origins_of(batch), list[Reject]()
        else:
            batch, origins, rejects = from_arrow(
                batch, Origins.unknown(len(batch)), (), truncate=options.truncate_nanoseconds
            )
        self.reject(rejects)
        self._note_sources(batch)
        if options.load_columns:
            batch = stamped(batch, self._run)
        if not options.key:
            return self.stager.add(batch, _columns(batch), origins, order)
        for some, where in as_given(batch, origins, lacks):
            columns = _columns(some)
            key = tuple(filter(None, (find(columns, name) for name in options.key)))
            problems = missing_values(some, key)
            some, where, keyless = set_aside(some, where, problems, rows_as_json(some))
            self.reject(keyless)
            some = marked(some, columns, options) if options.delete_when else some
            self.stager.add(some, _columns(some), where, order)
        return None

    def _note_sources(self, batch: pa.RecordBatch) -> None:
        if SOURCE_FILE in batch.column_names and None not in self.receipt.source_files:
            values, seen = batch[SOURCE_FILE], self.receipt.source_files
            seen.update(values.unique().to_pylist() if values.type == pa.string() else [None])

    def _stage_rejects(self) -> None:
        values = bool(self._writer.rejects) or not self._writer.withholds
        rows = [reject.as_row(self._run.load_id, values=values) for reject in self._waiting]
        self._waiting = []
        if rows:
            self._rejected.tally.counts.writer_received += len(rows)
            batch = pa.RecordBatch.from_pylist(rows, arrow_schema(REJECT_COLUMNS))
            order = rows[0]["file"] or "", rows[0]["line"] or 0
            with self.receipt.tally.catching():
                self._reject_stager.add(batch, REJECT_COLUMNS, Origins.unknown(len(rows)), order)


def stamped(batch: pa.RecordBatch, run: Run) -> pa.RecordBatch:
    """With the load's own columns, in place of any that the input has."""
    batch = batch.drop_columns([name for name in batch.column_names if find(LOAD_COLUMNS, name)])
    for column, value in zip(LOAD_COLUMNS, (run.load_id, run.started), strict=True):
        values = pa.repeat(pa.scalar(value, column.arrow_type), len(batch))
        batch = batch.append_column(column.arrow_field, values)
    return batch


def _columns(batch: pa.RecordBatch) -> Schema:
    return columns_of(batch.schema, keep_required=True)

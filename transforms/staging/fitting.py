"""Makes staged files fit the table. Only those that differ are written again."""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from beamload.transforms.records.origins import ORIGINS_KEY, Origins
from beamload.transforms.schema.binding import find, rules_for
from beamload.transforms.schema.columns import Schema, arrow_schema
from beamload.transforms.schema.evolution import aligned
from beamload.transforms.staging.changes import check_order, missing_values
from beamload.transforms.staging.intake import LOAD_COLUMNS, Intake, Writer, stamped
from beamload.transforms.staging.receipt import Receipt, Staged
from beamload.transforms.staging.run import Run
from beamload.transforms.staging.stager import batches, opened
from beamload.transforms.values.casting import cast_columns
from beamload.transforms.values.parsing import Problems, problems_where
from beamload.transforms.values.rejecting import rows_as_json, set_aside
from beamload.transforms.warehouses.base import Plan, Warehouse
from beamload.transforms.warehouses.merging import GONE, LAYOUT, layout_of
from beamload.transforms.warehouses.rules import among


def refit(staged: Staged, plan: Plan, writer: Writer, run: Run) -> Receipt:
    """The file, or else those that take its place, their rejects and the change in the counts."""
    intake, fitter = Intake(writer, run), _Fitter(staged, plan, writer.warehouse, run)
    with intake.receipt.tally.catching():
        if fitter.fits():
            return Receipt(files=[staged])
        fitter.rewrite(intake)
    receipt = intake.finish()
    receipt.files = [
        Staged(new._replace(rank=staged.file.rank + new.rank), plan.columns)
        for new, _ in receipt.files
    ]
    return receipt


@dataclass
class _Fitter:
    staged: Staged
    plan: Plan
    warehouse: Warehouse
    run: Run

    def __post_init__(self) -> None:
        plan, merge = self.plan, self.plan.merge
        self._picky = tuple(filter(self.warehouse.is_picky, plan.columns))
        self._key, self._order = (merge.key, merge.order) if merge else ((), ())
        self._aligned = aligned(self.staged.columns, plan.columns)
        given = among(plan.table_columns, self._aligned) if merge else ()
        self._required = tuple(column for column in given if column.mode == "REQUIRED")

    def fits(self) -> bool:
        if not self.staged.columns == self.plan.columns == self._aligned:
            return False
        texts = (column for column in self._order if column.type == "STRING")
        marks = (GONE,) if self._required and GONE in self.plan.columns else ()
        names = [*dict.fromkeys(c.name for c in (*self._picky, *texts, *self._required, *marks))]
        some = batches(opened(self.staged.file, self.warehouse.options), names) if names else ()
        return not any(self._problems(batch, ()) for batch in some)

    def rewrite(self, intake: Intake) -> None:
        (file, given), columns, options = self.staged, self.plan.columns, self.warehouse.options
        parquet, start, rules = opened(file, options), 0, None
        lines = (parquet.metadata.metadata or {}).get(ORIGINS_KEY, b"").splitlines()
        origins = Origins.concat([*map(Origins.decode, lines)] or [Origins.unknown(file.rows)])
        origins = replace(origins, lines=origins.lines + file.lines_above * (origins.lines > 0))
        intake.receipt.tally.count_staged(origins, -1)
        for original in batches(parquet):
            where, batch = origins[start : start + len(original)], original
            start += len(original)
            added: Schema = ()
            if not options.load_columns and all(find(columns, c.name) for c in LOAD_COLUMNS):
                batch, added = stamped(batch, self.run), LOAD_COLUMNS
            if LAYOUT in columns:
                layout = np.full(len(batch), layout_of((*self._aligned, *LOAD_COLUMNS)))
                batch = batch.append_column(LAYOUT.arrow_field, pa.array(layout))
                added += (LAYOUT,)
            source = (*(column for column in given if not find(added, column.name)), *added)
            rules = rules or rules_for(source, columns, truncate=options.truncate_nanoseconds)
            arrays, problems = cast_columns(batch.columns, batch.schema, rules, len(batch))
            fitted = pa.RecordBatch.from_arrays(arrays, schema=arrow_schema(columns))
            problems = self._problems(fitted, self._key) | problems
            fitted, where, rejects = set_aside(fitted, where, problems, rows_as_json(original))
            intake.reject(rejects)
            if intake.hopeless:
                intake.receipt.tally.counts.abandoned += 1
                return
            intake.stager.add(fitted, columns, where, file.order)

    def _problems(self, batch: pa.RecordBatch, key: Schema) -> Problems:
        check_order(batch, self._order)
        missing = missing_values(batch, key, self._required)
        return _refused(batch, self._picky, self.warehouse) | missing


def _refused(batch: pa.RecordBatch, columns: Schema, warehouse: Warehouse) -> Problems:
    problems: Problems = {}
    for column in columns:
        for mask, reason in warehouse.refusals(column, batch[column.name]):
            problems = problems_where(mask, batch[column.name], column, reason) | problems
    return problems

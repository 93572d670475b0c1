"""Makes staged files fit the table. Only those that differ are written again."""

import pyarrow as pa

from beamload.transforms.records.origins import ORIGINS_KEY, Origins
from beamload.transforms.schema.binding import rules_for
from beamload.transforms.schema.columns import Schema, arrow_schema
from beamload.transforms.staging.intake import Intake, Writer
from beamload.transforms.staging.receipt import Receipt, Staged
from beamload.transforms.staging.run import Run
from beamload.transforms.staging.stager import batches, null_keys, opened
from beamload.transforms.values.casting import cast_columns
from beamload.transforms.values.parsing import Problems, problems_where
from beamload.transforms.values.rejecting import rows_as_json, set_aside
from beamload.transforms.warehouses.base import Warehouse


def refit(staged: Staged, columns: Schema, writer: Writer, run: Run) -> Receipt:
    """The file, or else those that take its place, their rejects and the change in the counts."""
    intake = Intake(writer, run)
    with intake.receipt.tally.catching():
        if staged.columns == columns and not _any_refused(staged, columns, writer.warehouse):
            return Receipt(files=[staged])
        intake.receipt.tally.counts.staged -= staged.file.rows
        _rewrite(staged, columns, writer.warehouse, intake)
    receipt = intake.finish()
    receipt.files = [
        Staged(new._replace(rank=staged.file.rank + new.rank), columns) for new, _ in receipt.files
    ]
    return receipt


def _rewrite(staged: Staged, columns: Schema, warehouse: Warehouse, intake: Intake) -> None:
    parquet, start, options = opened(staged.file, warehouse.options), 0, warehouse.options
    lines = (parquet.metadata.metadata or {}).get(ORIGINS_KEY, b"").splitlines()
    origins = Origins.concat([*map(Origins.decode, lines)] or [Origins.unknown(staged.file.rows)])
    rules = rules_for(staged.columns, columns, truncate=options.truncate_nanoseconds)
    for batch in batches(parquet):
        where, start = origins[start : start + len(batch)], start + len(batch)
        arrays, problems = cast_columns(batch.columns, batch.schema, rules, len(batch))
        fitted = pa.RecordBatch.from_arrays(arrays, schema=arrow_schema(columns))
        keyless = null_keys(fitted, columns, options.key)
        problems = _refused(fitted, columns, warehouse) | keyless | problems
        fitted, where, rejects = set_aside(fitted, where, problems, rows_as_json(batch))
        intake.reject(rejects)
        if intake.hopeless:
            intake.receipt.tally.counts.abandoned += 1
            return
        intake.stager.add(fitted, columns, where, staged.file.order)


def _any_refused(staged: Staged, columns: Schema, warehouse: Warehouse) -> bool:
    if not (picky := tuple(filter(warehouse.is_picky, columns))):
        return False
    some = batches(opened(staged.file, warehouse.options), [column.name for column in picky])
    return any(_refused(batch, picky, warehouse) for batch in some)


def _refused(batch: pa.RecordBatch, columns: Schema, warehouse: Warehouse) -> Problems:
    problems: Problems = {}
    for column in filter(warehouse.is_picky, columns):
        for mask, reason in warehouse.refusals(column, batch[column.name]):
            problems = problems_where(mask, batch[column.name], column, reason) | problems
    return problems

"""Makes staged files fit the table. Only those that differ are written again."""

from collections.abc import Iterator, Sequence

import pyarrow as pa
import pyarrow.parquet as pq

from beamload.transforms import stores
from beamload.transforms.loading.planning import Draft
from beamload.transforms.records.origins import ORIGINS_KEY, Origins
from beamload.transforms.records.rejects import Reject
from beamload.transforms.records.tally import Tally
from beamload.transforms.schema.binding import Rule, rules_for
from beamload.transforms.schema.columns import Schema, arrow_schema
from beamload.transforms.staging.receipt import Receipt
from beamload.transforms.staging.run import Run
from beamload.transforms.staging.stager import Staged, Stager, null_keys
from beamload.transforms.values.casting import cast_columns
from beamload.transforms.values.parsing import Problems, problems_where
from beamload.transforms.values.rejecting import rows_as_json, set_aside
from beamload.transforms.warehouses.base import StagedFile, Warehouse


def fit(
    staged: Staged, draft: Draft, warehouse: Warehouse, run: Run, most_rejects: int
) -> Iterator[StagedFile | Reject | Tally]:
    """The file, or else those that take its place, their rejects and the change in the counts."""
    if draft.plan is None:
        return
    columns, receipt = draft.plan.columns, Receipt()
    with receipt.tally.catching():
        if staged.columns == columns and not _any_refused(staged, columns, warehouse):
            yield staged.file
            return
        receipt.tally.counts["staged"] -= staged.file.rows
        stager = Stager(warehouse, run, receipt)
        for batch, origins, rejects in _refitted(staged, columns, warehouse):
            receipt.tally.reject(rejects, "writer rejected")
            if receipt.tally.rejected > most_rejects:
                receipt.tally.counts["abandoned"] += 1
                break
            yield from rejects
            stager.add(batch, columns, origins, staged.file.order)
        stager.close()
        yield from (new._replace(rank=staged.file.rank + new.rank) for new, _ in stager.files)
    yield receipt.tally


def _refitted(
    staged: Staged, columns: Schema, warehouse: Warehouse
) -> Iterator[tuple[pa.RecordBatch, Origins, list[Reject]]]:
    parquet, start = _opened(staged, warehouse), 0
    lines = (parquet.metadata.metadata or {}).get(ORIGINS_KEY, b"").splitlines()
    origins = Origins.concat([*map(Origins.decode, lines)] or [Origins.unknown(staged.file.rows)])
    rules = rules_for(staged.columns, columns, truncate=warehouse.options.truncate_nanoseconds)
    for batch in _batches(parquet, None):
        where, start = origins[start : start + len(batch)], start + len(batch)
        fitted, problems = fitted_batch(batch, rules, warehouse)
        yield set_aside(fitted, where, problems, rows_as_json(batch))


def fitted_batch(
    batch: pa.RecordBatch, rules: Sequence[Rule], warehouse: Warehouse
) -> tuple[pa.RecordBatch, Problems]:
    """The rows in the table's types, and those of them that it cannot hold."""
    columns = tuple(rule.column for rule in rules)
    arrays, problems = cast_columns(batch.columns, batch.schema, rules, len(batch))
    fitted = pa.RecordBatch.from_arrays(arrays, schema=arrow_schema(columns))
    keyless = null_keys(fitted, columns, warehouse.options.key)
    return fitted, _refused(fitted, columns, warehouse) | keyless | problems


def _any_refused(staged: Staged, columns: Schema, warehouse: Warehouse) -> bool:
    if not (picky := tuple(filter(warehouse.is_picky, columns))):
        return False
    batches = _batches(_opened(staged, warehouse), [column.name for column in picky])
    return any(_refused(batch, picky, warehouse) for batch in batches)


def _refused(batch: pa.RecordBatch, columns: Schema, warehouse: Warehouse) -> Problems:
    problems: Problems = {}
    for column in filter(warehouse.is_picky, columns):
        for mask, reason in warehouse.refusals(column, batch[column.name]):
            problems = problems_where(mask, batch[column.name], column, reason) | problems
    return problems


def _opened(staged: Staged, warehouse: Warehouse) -> pq.ParquetFile:
    stored = stores.require(staged.file.uri, warehouse.options)
    return pq.ParquetFile(stores.open_file(stored, warehouse.options))


def _batches(parquet: pq.ParquetFile, names: list[str] | None) -> Iterator[pa.RecordBatch]:
    for group in range(parquet.num_row_groups):
        yield from parquet.iter_batches(row_groups=[group], columns=names, use_threads=False)

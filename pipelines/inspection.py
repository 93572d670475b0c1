"""What `beamload check` finds: the same reading as a load's, and nothing written."""

from collections import Counter
from dataclasses import dataclass, field, replace
from typing import Any

import pyarrow as pa

from beamload.transforms.loading.planning import check_table, table_columns
from beamload.transforms.loading.request import Request
from beamload.transforms.reading.resolving import Resolution
from beamload.transforms.records.origins import Order, order_of, origins_of
from beamload.transforms.records.tally import Tally
from beamload.transforms.schema.binding import find, rules_for
from beamload.transforms.schema.columns import Schema
from beamload.transforms.schema.evolution import changes
from beamload.transforms.staging.fitting import fitted_batch
from beamload.transforms.staging.stager import with_facts
from beamload.transforms.values.casting import python_values
from beamload.transforms.values.json_text import to_text
from beamload.transforms.values.rejecting import rejects_for, rows_as_json
from beamload.transforms.warehouses.base import Table

_FIRST_ROWS = 5


@dataclass
class Inspection:
    tally: Tally = field(default_factory=Tally)
    nulls: Counter[str] = field(default_factory=Counter)
    rows: list[tuple[tuple[Order, str, int], list[str | None]]] = field(default_factory=list)
    """The first few, each with its place in the input."""

    def absorb(self, other: "Inspection | Tally") -> None:
        other = Inspection(other) if isinstance(other, Tally) else other
        self.tally.absorb(other.tally)
        self.nulls.update(other.nulls)
        self.rows = sorted(self.rows + other.rows, key=lambda row: row[0])[:_FIRST_ROWS]


def inspect(
    batch: pa.RecordBatch, resolution: Resolution, request: Request | None, table: Table | None
) -> Inspection:
    found, origins = Inspection(), origins_of(batch)
    found.nulls.update(
        {name: c.null_count for name, c in zip(batch.column_names, batch.columns, strict=True)}
    )
    first = zip(*map(python_values, batch.slice(0, _FIRST_ROWS).columns), strict=True)
    for row, values in enumerate(first):
        texts = [None if value is None else to_text(value) for value in values]
        found.rows.append(((order_of(batch), *origins.at(row)), texts))
    if request:
        with found.tally.catching():
            incoming = tuple(map(with_facts, resolution.columns, pa.table(batch).columns))
            columns = table_columns(request.warehouse, table, incoming)
            target = tuple(filter(None, (find(columns, column.name) for column in incoming)))
            rules = rules_for(incoming, target, truncate=request.reading.truncate_nanoseconds)
            _, problems = fitted_batch(batch, rules, request.warehouse)
            found.tally.reject(
                rejects_for(problems, origins, rows_as_json(batch)), "refused, so rejected"
            )
    return found


def summary(
    found: Inspection, resolution: Resolution, request: Request | None, table: Table | None
) -> dict[str, Any]:
    """As JSON. `error` is what a load with these options would fail with."""
    tally, columns, differences = Tally(), resolution.columns, []
    tally.absorb(found.tally)
    with tally.catching():
        if request and not tally.failures:
            check_table(request.warehouse, table)
            differences = _differences(request, table, columns, found.nulls)
        tally.check(resolution.context.options.max_bad_records)
    return {
        "table": request and request.warehouse.name,
        "status": "failed" if tally.failures else "ok",
        "files": tally.counts["files"],
        "formats": resolution.formats,
        "rows_read": tally.counts["read"] - tally.counts["blank"],
        "rows_rejected": tally.rejected,
        "schema": [column.as_json() for column in columns],
        "forced_by": resolution.whys,
        "nulls": {column.name: found.nulls[column.name] for column in columns},
        "first_rows": [texts for _, texts in found.rows],
        "rejects": [str(reject) for reject in tally.examples],
        "differences": differences,
        "notes": tally.note_lines(),
        "error": tally.failure and str(tally.failure),
    }


def _differences(
    request: Request, table: Table | None, columns: Schema, nulls: Counter[str]
) -> list[str]:
    incoming = tuple(replace(column, has_nulls=nulls[column.name] > 0) for column in columns)
    after = table_columns(request.warehouse, table, incoming)
    if table is None:
        return ["The table does not exist, and would be created.", *changes(incoming, after)]
    absent = [column.name for column in after if not find(incoming, column.name)]
    return changes(table.columns, after) + [
        f"The input lacks the column {name}." for name in absent
    ]

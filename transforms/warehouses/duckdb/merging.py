"""A merge in DuckDB, which also vets the keys of staged files for other warehouses."""

import glob
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

import duckdb
import pyarrow as pa

from beamload.transforms import stores
from beamload.transforms.options.writing import WriteOptions
from beamload.transforms.warehouses.base import StagedFile
from beamload.transforms.warehouses.duckdb.connection import Connection
from beamload.transforms.warehouses.duckdb.tables import DuckTable
from beamload.transforms.warehouses.duckdb.types import quoted
from beamload.transforms.warehouses.merging import (
    GONE,
    NEW,
    OLD,
    SEQUENCE,
    TOMBSTONES,
    Merge,
    duplicate_keys_error,
)

STAGED = "_beamload_staged"
_CHANGES = "_beamload_changes"


@contextmanager
def staged_view(
    database: Connection, files: Sequence[StagedFile], options: WriteOptions, select: str = "*"
) -> Iterator[None]:
    with ExitStack() as stack:
        copies = [stack.enter_context(stores.local_copy(file.uri, options)) for file in files]
        paths = [glob.escape(str(path)) for path in copies]
        rows = database.read_parquet(paths, hive_partitioning=False)
        database.register(STAGED, rows.project(select))
        yield


def check_keys(files: Sequence[StagedFile], merge: Merge, options: WriteOptions) -> None:
    # DuckDB would round these, so they are left to the warehouse.
    if files and not any(pa.types.is_decimal256(c.arrow_type) for c in (*merge.key, *merge.order)):
        with duckdb.connect() as database, staged_view(database, files, options):
            _are_unique(database, merge, options)


def merge_into(
    table: DuckTable, merge: Merge, options: WriteOptions, sequence: int, era: int
) -> dict[str, int]:
    """Applies the view `STAGED`, and gives the counts for the ledger."""
    database, gone = table.database, f"{NEW}.{GONE.name}"
    unique = _are_unique(database, merge, options)
    tombstones = DuckTable(database, table.schema, TOMBSTONES + table.name)
    kept = tombstones.describe()
    if kept and not tombstones.row(
        f"FROM {tombstones.sql} WHERE {SEQUENCE.name} >= ? LIMIT 1", era
    ):
        # They are of a table since dropped or replaced, whose types may have been others.
        database.execute(f"DROP TABLE {tombstones.sql}")
        kept = None
    if kept and merge.order:
        tombstones.alter(kept.columns, kept.columns, merge.tombstone_columns(kept.columns))
    elif merge.leaves_tombstones:
        tombstones.create(merge.tombstone_columns(()))
    dead = tombstones.sql if kept else None
    changes = merge.changes(STAGED, table.sql, dead, era, quoted, unique=unique)
    # DuckDB changes rows many times faster in the order in which it holds them.
    database.execute(
        f"CREATE TEMPORARY TABLE {_CHANGES} AS SELECT {NEW}.*, {OLD}.rowid AS _beamload_row FROM "
        f"(SELECT *, row_number() OVER () AS _beamload_number FROM ({changes})) AS {NEW} "
        f"LEFT JOIN {table.sql} AS {OLD} ON {merge.same_key(OLD, quoted)} "
        "ORDER BY _beamload_row NULLS LAST, _beamload_number"
    )
    names = [quoted(column.name) for column in (*merge.key, *merge.values)]
    settings = ", ".join(f"{name} = {value}" for name, value in merge.assignments(quoted).items())
    database.execute(
        f"MERGE INTO {table.sql} AS {OLD} USING {_CHANGES} AS {NEW} "
        f"ON {OLD}.rowid = {NEW}._beamload_row WHEN MATCHED AND {gone} = 1 THEN DELETE "
        + f"WHEN MATCHED THEN UPDATE SET {settings} "
        * bool(settings)
        + f"WHEN NOT MATCHED AND {gone} = 0 THEN INSERT ({', '.join(names)}) "
        f"VALUES ({', '.join(f'{NEW}.{name}' for name in names)})"
    )
    if merge.leaves_tombstones:
        database.execute(merge.remember(_CHANGES, tombstones.sql, sequence, quoted))
    cases = {
        "rows_inserted": f"{gone} = 0 AND _beamload_row IS NULL",
        "rows_updated": f"{gone} = 0 AND _beamload_row IS NOT NULL",
        "rows_deleted": f"{gone} = 1 AND _beamload_row IS NOT NULL",
    }
    counts = (f"count(DISTINCT _beamload_number) FILTER ({case})" for case in cases.values())
    found = table.row(f"SELECT {', '.join(counts)} FROM {_CHANGES} AS {NEW}")
    return dict(zip(cases, found, strict=True))


def _are_unique(database: Connection, merge: Merge, options: WriteOptions) -> bool:
    """Raises unless each key has one winner."""
    keys = ", ".join(quoted(column.name) for column in merge.key)
    repeated = f"SELECT 1 FROM {STAGED} GROUP BY {keys} HAVING count(*) > 1 LIMIT 1"
    if not database.execute(repeated).fetchall():
        return True
    content = f"row({', '.join(f'{NEW}.{quoted(column.name)}' for column in merge.compared)})"
    for query in merge.conflicts(STAGED, content, quoted):
        shown = f"SELECT COLUMNS(*)::VARCHAR FROM ({query} ORDER BY ALL LIMIT 5)"
        if examples := database.execute(shown).fetchall():
            raise duplicate_keys_error(options, examples)
    return False

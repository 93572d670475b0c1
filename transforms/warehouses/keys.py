"""Whether each key of a merge has one winning row."""

import glob
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from typing import Any

import pyarrow as pa

from beamload.transforms import stores
from beamload.transforms.options.writing import WriteOptions
from beamload.transforms.records.errors import LoadError, excerpt
from beamload.transforms.schema.binding import find
from beamload.transforms.schema.columns import Column, Schema
from beamload.transforms.warehouses.base import StagedFile

STAGED = "read_parquet($files, hive_partitioning = false)"


def quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def check_keys(files: Sequence[StagedFile], columns: Schema, options: WriteOptions) -> None:
    """Looks at the staged files on this machine, whatever the warehouse."""
    import duckdb

    named = (find(columns, name) for name in filter(None, (*options.key, options.order_by)))
    # DuckDB would round these, so they are left to the warehouse.
    if not files or any(pa.types.is_decimal256(c.arrow_type) for c in named if c):
        return
    with ExitStack() as stack:
        copies = [stack.enter_context(stores.local_copy(file.uri, options)) for file in files]
        database = stack.enter_context(duckdb.connect())
        staged = {"files": [glob.escape(str(path)) for path in copies]}
        winners(database, f"FROM {STAGED}", staged, columns, options)


def winners(
    database: Any, rows: str, staged: dict[str, Any], columns: Schema, options: WriteOptions
) -> str:
    """DuckDB's query for the one row of each key."""

    def named(name: str) -> str:
        return quoted((find(columns, name) or Column(name, "STRING")).name)

    key = [named(name) for name in options.key]
    keys = ", ".join(key)
    if options.order_by:
        window = f"PARTITION BY {keys} ORDER BY {named(options.order_by)} DESC NULLS LAST"
        rows = f"SELECT DISTINCT * FROM ({rows}) QUALIFY rank() OVER ({window}) = 1"
    shown = ", ".join(f"{name}::VARCHAR" for name in key)
    repeated = f"SELECT {shown} FROM ({rows}) GROUP BY {keys} HAVING count(*) > 1"
    if examples := database.execute(f"{repeated} ORDER BY {keys} LIMIT 5", staged).fetchall():
        raise duplicate_keys_error(options, examples)
    return rows


def duplicate_keys_error(options: WriteOptions, examples: Iterable[Sequence[Any]]) -> LoadError:
    """For a merge whose input has no single winner for these key values."""
    keys = "; ".join(
        ", ".join(f"{n}={excerpt(v)}" for n, v in zip(options.key, example, strict=True))
        for example in examples
    )
    if options.order_by:
        return LoadError(
            f"Different rows share a key and the greatest {options.order_by}: {keys}. "
            "Give --order-by a column that tells them apart."
        )
    return LoadError(
        f"The input has several rows for one key: {keys}. Remove them, or name the column that "
        "picks the winner with --order-by."
    )

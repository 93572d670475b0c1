"""A merge: the input's one row for each key, and the statements that apply them."""

from collections.abc import Sequence

from beamload.transforms.options.teradata import TeradataOptions
from beamload.transforms.records.errors import LoadError
from beamload.transforms.schema.binding import find
from beamload.transforms.schema.columns import Schema
from beamload.transforms.warehouses.base import Plan
from beamload.transforms.warehouses.merging import duplicate_keys_error
from beamload.transforms.warehouses.teradata.bulk import (
    DIGEST,
    IS_DATA,
    NUMBER,
    Share,
    count_error,
    scratch_columns,
    widest,
)
from beamload.transforms.warehouses.teradata.catalog import Catalog, Layout
from beamload.transforms.warehouses.teradata.sql import names, quoted
from beamload.transforms.warehouses.teradata.types import LOBS, Native

_EXAMPLES = 5
_RANK = quoted("_beamload_rank")


def comparable(columns: Schema, wanted: Sequence[str], option: str) -> list[str]:
    """The columns' own spelling of the names that an option gives."""
    result = []
    for name in wanted:
        column = find(columns, name)
        if column is None:
            known = ", ".join(column.name for column in columns)
            raise LoadError(f"{option} names {name}, which is not among the columns: {known}.")
        if (kind := Native.of(column).name) in LOBS:
            raise LoadError(
                f"{option} names {name}, a {kind} column, which Teradata cannot compare or index. "
                "Choose another."
            )
        result.append(column.name)
    return result


def winners(
    catalog: Catalog, plan: Plan, shares: Sequence[Share], options: TeradataOptions
) -> Share:
    """All shares in one table, spread by the key, with one row left for each."""
    session, widths = catalog.session, widest(shares)
    key = comparable(plan.columns, options.key, "--key")
    columns = scratch_columns(plan.columns, widths, options.order_by)
    table, rows = catalog.scratch(plan.run, columns, key), 0
    others, number = names(c.name for c in columns if c.name != NUMBER), quoted(NUMBER)
    for share in shares:
        rows += session.run(
            f"INSERT INTO {table} ({number}, {others}) "
            f"SELECT {number} + {rows}, {others} FROM {share.table} WHERE {IS_DATA}"
        )
    if rows != plan.load.rows_loaded:
        raise count_error(catalog.name, plan.load.rows_loaded, rows)
    keys = names(key)
    clashes = f"{table} GROUP BY {keys} HAVING COUNT(*) > 1"
    if options.order_by:
        order = names(comparable(plan.columns, [options.order_by], "--order-by"))
        window = f"OVER (PARTITION BY {keys} ORDER BY {order} DESC NULLS LAST) AS {_RANK}"
        digest = quoted(DIGEST)
        clashes = (
            f"(SELECT {keys}, {digest}, RANK() {window} FROM {table}) AS r "
            f"WHERE {_RANK} = 1 GROUP BY {keys} HAVING MIN({digest}) <> MAX({digest})"
        )
    if examples := session.rows(f"SELECT TOP {_EXAMPLES} {keys} FROM {clashes} ORDER BY {keys}"):
        raise duplicate_keys_error(options, examples)
    if options.order_by:
        rows -= session.run(
            f"DELETE FROM {table} WHERE {number} IN (SELECT {number} FROM "
            f"(SELECT {number}, ROW_NUMBER() {window} FROM {table}) AS r WHERE {_RANK} > 1)"
        )
    return Share(table, rows, widths, tuple(note for share in shares for note in share.notes))


def upsert(target: str, layout: Layout, source: str, columns: Schema, key: list[str]) -> list[str]:
    """Columns that the input lacks keep their values in the rows that it updates."""
    given = [column.name for column in columns]
    changed = [name for name in given if name not in key]
    settings = ", ".join(f"{quoted(name)} = s.{quoted(name)}" for name in changed)
    listed, values = names(given), names(given, "s.")
    if _allows_merge(layout, key):
        update = f" WHEN MATCHED THEN UPDATE SET {settings}" * bool(changed)
        return [
            f"MERGE INTO {target} AS t USING {source} AS s ON {_same_key(key, 't')}{update} "
            f"WHEN NOT MATCHED THEN INSERT ({listed}) VALUES ({values})"
        ]
    insert = f"INSERT INTO {target} ({listed}) SELECT {values} FROM {source} AS s"
    if len(given) == len(layout.columns):
        matching = f"SELECT 1 FROM {source} AS s WHERE {_same_key(key, target)}"
        return [f"DELETE FROM {target} WHERE EXISTS ({matching})", insert]
    same = _same_key(key, "t")
    update = f"UPDATE t FROM {target} AS t, {source} AS s SET {settings} WHERE {same}"
    insert += f" WHERE NOT EXISTS (SELECT 1 FROM {target} AS t WHERE {same})"
    return [update, insert] if changed else [insert]


def _allows_merge(layout: Layout, key: Sequence[str]) -> bool:
    """MERGE must match on the whole primary index, and on the partitioning columns too."""
    index = {name.lower() for name in layout.primary_index}
    return bool(index) and index <= {name.lower() for name in key} and not layout.partitioned


def _same_key(key: Sequence[str], table: str) -> str:
    return " AND ".join(f"{table}.{quoted(name)} = s.{quoted(name)}" for name in key)

"""DuckDB's types and ours, in both directions."""

import re
from collections.abc import Iterator
from typing import Any

import duckdb
import pyarrow as pa

from beamload.transforms.schema.columns import DECIMALS, Column, decimal_column
from beamload.transforms.schema.copying import replace

_SQL_TYPES = {
    "STRING": "VARCHAR",
    "BYTES": "BLOB",
    "INT64": "BIGINT",
    "FLOAT64": "DOUBLE",
    "BOOL": "BOOLEAN",
    "DATE": "DATE",
    "TIME": "TIME",
    "DATETIME": "TIMESTAMP",
    "TIMESTAMP": "TIMESTAMP WITH TIME ZONE",
    "JSON": "JSON",
}
_OURS = {sql: ours for ours, sql in _SQL_TYPES.items()} | {
    **dict.fromkeys(
        ["TINYINT", "SMALLINT", "INTEGER", "UTINYINT", "USMALLINT", "UINTEGER"], "INT64"
    ),
    **dict.fromkeys(["TIMESTAMP_S", "TIMESTAMP_MS", "TIMESTAMP_NS"], "DATETIME"),
    "FLOAT": "FLOAT64",
}
_WIDE_INTEGERS = ("UBIGINT", "HUGEINT", "UHUGEINT")
_ROUNDING = re.compile(r"\b(U?(TINY|SMALL|BIG|HUGE)INT|U?INTEGER|DECIMAL\([\d, ]+\))(?=[\[,)])")
MOST_DIGITS = 38


def quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def sql_type(column: Column, *, native: bool = True) -> str:
    """A table made by hand may have a narrower `native` type than the one we would choose."""
    if column.mode == "REPEATED":
        return f"{sql_type(column.element, native=native)}[]"
    if column.type == "STRUCT":
        members = (
            f"{quoted(child.name)} {sql_type(child, native=native)}" for child in column.fields
        )
        return f"STRUCT({', '.join(members)})"
    if native and column.native:
        return column.native
    return (
        "DECIMAL({},{})".format(*column.digits)
        if column.type in DECIMALS
        else _SQL_TYPES[column.type]
    )


def column_for(name: str, kind: Any) -> Column:
    text = str(kind)
    if kind.id == "list" and (item := column_for(name, kind.children[0][1])).mode != "REPEATED":
        return replace(item, mode="REPEATED")
    if kind.id == "struct":
        return Column(name, "STRUCT", fields=tuple(column_for(*child) for child in kind.children))
    if kind.id == "decimal" or text in _WIDE_INTEGERS:
        precision, scale = (n for _, n in kind.children) if kind.id == "decimal" else (38, 0)
        if (precision, scale) == DECIMALS["NUMERIC"]:
            return Column(name, "NUMERIC")
        ours = decimal_column(name, precision - scale, scale).type
        return Column(name, ours, precision=precision, scale=scale, native=text)
    nested = kind.id in ("list", "array", "map", "union", "variant")
    return Column(name, _OURS.get(text, "JSON" if nested else "STRING"), native=text)


def storable(column: Column) -> Column:
    """DuckDB would turn a number of more than 38 digits into a DOUBLE, so that is text."""
    if column.type == "GEOGRAPHY" or (column.type in DECIMALS and column.digits[0] > MOST_DIGITS):
        column = replace(column, type="STRING", precision=None, scale=None)
    elif column.type in DECIMALS:
        stored = column_for("", duckdb.decimal_type(*column.digits))
        column = replace(column, type=stored.type, precision=stored.precision, scale=stored.scale)
    fields = (replace(c, mode="NULLABLE") if c.mode == "REQUIRED" else c for c in column.fields)
    return replace(column, max_length=None, fields=tuple(map(storable, fields)))


def refusals(column: Column, values: pa.Array) -> Iterator[tuple[pa.Array, str]]:
    """The values that do not come back from the column's own type as they went in."""
    native, ours = sql_type(column), sql_type(column, native=False)
    # 0.1 is not the same number in four bytes, but it is what the user of a FLOAT means.
    shown = native.replace("FLOAT", "VARCHAR") if column.type in ("FLOAT64", "STRUCT") else native
    stored = f"TRY_CAST(v AS {native})"
    test = f"TRY_CAST(TRY_CAST({stored} AS {shown}) AS {ours}) IS DISTINCT FROM v"
    if column.type in ("STRING", "JSON") and column.mode != "REPEATED":
        # On their way into a MAP or a list of lists, DuckDB rounds fractions.
        stored, wide = f"TRY_CAST(v::{ours} AS {native})", _ROUNDING.sub("DOUBLE", native)
        rounded = f"TRY_CAST({stored} AS {wide}) IS DISTINCT FROM TRY_CAST(v::{ours} AS {wide})"
        test = f"v IS NOT NULL AND ({stored} IS NULL OR {rounded})"
    with duckdb.connect(config={"autoinstall_known_extensions": False}) as database:
        database.register("given", pa.table({"v": values}))
        result = database.sql(f"SELECT {test} FROM given").to_arrow_table()
    yield result.column(0).combine_chunks(), f"does not fit the column's type, {native}"

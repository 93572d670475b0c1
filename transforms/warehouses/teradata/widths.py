"""A row's declared width, which Teradata limits however short the values are."""

from collections.abc import Collection, Mapping
from dataclasses import replace

from beamload.transforms.schema.columns import Column, Schema
from beamload.transforms.warehouses.teradata.types import LOBS, VARYING, Native, as_lob

SMALL_ROW, LARGE_ROW = 64_000, 1_000_000
"""Bytes, less the row's header, on a system without rows of 1 MB and on one with them."""
MOST_LOBS = 32

# Of a large object the row holds a pointer, and of JSON the start too. No other type is wider.
_FIXED = {"CLOB": 48, "BLOB": 48, "JSON": 4096, "OTHER": 48, "DECIMAL": 16, "NUMBER": 20}
_FIXED |= {"BYTEINT": 1, "SMALLINT": 2, "INTEGER": 4, "DATE": 4, "BIGINT": 8, "FLOAT": 8}


def row_width(columns: Schema) -> int:
    return sum(map(_width, columns))


def narrowed(columns: Schema, room: int, least: Mapping[str, int], new: Collection[str]) -> Schema:
    """Columns within `room` if that can be done.

    Those in `least` give up headroom, down to that size. Then the widest of the `new` ones become
    large objects.
    """

    def cut(column: Column, share: float) -> Column:
        native = Native.of(column)
        spare = max(native.size - least.get(column.name, native.size), 0)
        return replace(native, size=native.size - spare + int(spare * share)).on(column)

    tight = {column.name: cut(column, 0) for column in columns}
    width, lobs = row_width(tuple(tight.values())), sum(Native.of(c).name in LOBS for c in columns)
    large: dict[str, Column] = {}
    for column in sorted((tight[name] for name in new), key=_width, reverse=True):
        lob = as_lob(Native.of(column)).on(column)
        if width > room and lobs + len(large) < MOST_LOBS and _width(lob) < _width(column):
            large[column.name], width = lob, width - _width(column) + _width(lob)
    roomy = row_width(tuple(large.get(column.name, column) for column in columns))
    share = min(max(room - width, 0) / max(roomy - width, 1), 1)
    return tuple(large.get(column.name) or cut(column, share) for column in columns)


def _width(column: Column) -> int:
    """With its offset, if its length varies."""
    native = Native.of(column)
    if native.name in _FIXED or column.type not in VARYING:
        return _FIXED.get(native.name, 12)
    return native.size * (1 if native.latin or column.type == "BYTES" else 2) + 2

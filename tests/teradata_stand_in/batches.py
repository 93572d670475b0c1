"""Bound rows: the driver's rules for their types and sizes, and FastLoad's own."""

import re
from datetime import datetime
from decimal import Decimal

import pyarrow as pa

from tests.teradata_stand_in.errors import Refused
from tests.teradata_stand_in.tables import quoted

REQUEST_BYTES = 1 << 20
"""Newer releases take 7 MB."""
_INLINE_BYTES = 64_000
_BEYOND_UNICODE_6 = re.compile("[\ufffd-\U0010ffff]")
_NONCHARACTER = re.compile("[\ufdd0-\ufdef\ufffe\uffff]")


def _size(value):
    if isinstance(value, str | bytes):
        return len(value.encode() if isinstance(value, str) else value) + 2
    return 18 if isinstance(value, Decimal) else 8


def bind_types(rows, columns, *, pass_through):
    """Each column's type in this batch. Nulls take the type of the rest, else VARCHAR."""
    if any(len(row) != len(columns) for row in rows):
        raise Refused(3706, "the number of values differs from that of the markers")
    types = []
    for column, values in zip(columns, zip(*rows, strict=True), strict=True):
        kinds = {(type(v), _size(v) > _INLINE_BYTES) for v in values if v is not None}
        if len(kinds) > 1:
            raise Refused(502, column.name)
        kind, deferred = next(iter(kinds), (str, False))
        if (kind is bytes) != column.is_binary:
            raise Refused(3532, column.name)
        texts = list(filter(None, values)) if kind is str else []
        if not pass_through and any(map(_BEYOND_UNICODE_6.search, texts)):
            raise Refused(6706, column.name)
        if column.type in ("DECIMAL", "NUMBER", "FLOAT") and texts:
            # Whether text with an exponent, or for a FLOAT, keeps every digit is not documented.
            plain = (
                re.fullmatch(r"-?\d*\.?\d+", t) and len(re.sub(r"\D", "", t)) <= 38 for t in texts
            )
            if column.type == "FLOAT" or not all(plain):
                raise Refused(2620, column.name)
        if column.is_time and column.size < 6:
            finer = re.compile(rf"\.\d{{{column.size + 1}}}")
            if kind is datetime or any(map(finer.search, texts)):
                raise Refused(5404, column.name)
        types.append((kind, deferred))
    return types


def check_request_size(rows):
    sizes = (_size(value) for row in rows for value in row)
    if sum(size for size in sizes if size <= _INLINE_BYTES) > REQUEST_BYTES:
        raise Refused(8028)


def insert(database, table, columns, rows):
    def stored(value):
        if isinstance(value, Decimal):
            if len(value.as_tuple().digits) > 40:
                raise Refused(2616)
            return f"{value:f}"
        return _NONCHARACTER.sub("\ufffd", value) if isinstance(value, str) else value

    arrays = [pa.array(map(stored, values)) for values in zip(*rows, strict=True)]
    database.duckdb.register("bound", pa.table(arrays, [f"c{n}" for n in range(len(arrays))]))
    names = ", ".join(quoted(column.name) for column in columns)
    return database.write(table, f"INSERT INTO {table.storage} ({names}) FROM bound")


class FastLoad:
    """Bad rows do not stop it, and each batch or commit clears the messages of the last."""

    def __init__(self, request, table, columns):
        self.request, self.table, self.columns = request, table, columns
        self.rows, self.types, self.errors, self.warnings = [], None, "", ""

    def add(self, database, rows, types):
        first = bind_types(rows[:1], self.columns, pass_through=True) if not self.types else None
        self.types = self.types or first
        if types != self.types or any(deferred for _, deferred in types):
            raise Refused(502, "the first row of the first batch fixes the types")
        if max(sum(map(_size, row)) for row in rows) > _INLINE_BYTES:
            raise Refused(512, "a row is too long")
        good = [row for row in rows if self._fits(row)]
        good = good[: len(good) - database.fastload_diverts]
        self.errors = str(Refused(2620)) if len(good) < len(rows) else ""
        self.rows += good[: len(good) - database.fastload_loses]

    def apply(self, database):
        self.rows = [tuple(map(database.fastload_changes, row)) for row in self.rows]
        rows = list(dict.fromkeys(map(tuple, self.rows))) if self.table.index else self.rows
        dropped = len(self.rows) - len(rows)
        self.errors, self.warnings = "", f"Found {dropped} duplicate row(s)" * bool(dropped)
        if rows:
            insert(database, self.table, self.columns, rows)

    def _fits(self, row):
        pairs = zip(self.columns, row, strict=True)
        return all(len(v) <= c.size for c, v in pairs if v and (c.is_text or c.is_binary))

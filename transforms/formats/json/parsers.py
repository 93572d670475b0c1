"""The native parsers of blocks of JSON records."""

import json
from functools import cache
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.json

from beamload.transforms.formats.blocks import Block

_PARSE_SIZE = 1 << 20
_DUCKDB_TYPES = {
    pa.string(): "VARCHAR",
    pa.int64(): "BIGINT",
    pa.float64(): "DOUBLE",
    pa.bool_(): "BOOLEAN",
    pa.date32(): "DATE",
}


class Parser:
    """DuckDB takes half of Arrow's time, so it reads for as long as it can.

    That is until a record lacks a key, since its one mode that refuses a repeated key refuses that
    too. It would convert a scalar of another type, so `Lanes` must have cleared the records.
    """

    def __init__(self, schema: pa.Schema) -> None:
        self._schema, self._structure = schema, _structure(pa.struct(schema))

    def parse(self, block: Block) -> pa.Table | None:
        """None if any record is refused."""
        if self._structure:
            try:
                return self._with_duckdb(block)
            # DuckDB's message quotes the record, and may cut it inside a character.
            except (duckdb.InvalidInputException, UnicodeDecodeError):
                self._structure = None
        return self._with_arrow(block)

    def _with_duckdb(self, block: Block) -> pa.Table:
        records = pa.table({"record": block.records.view(pa.string())})
        structure = duckdb.ConstantExpression(json.dumps(self._structure))
        call = duckdb.FunctionExpression(
            "from_json_strict", duckdb.ColumnExpression("record"), structure
        )
        with _database().cursor() as cursor:
            parsed = cursor.from_arrow(records).select(call).to_arrow_table().column(0)
        return pa.Table.from_struct_array(parsed.cast(pa.struct(self._schema)))

    def _with_arrow(self, block: Block) -> pa.Table | None:
        size = max(_PARSE_SIZE, 2 * int(np.diff(block.offsets).max()))
        schema = pa.schema(_with_dates_as_text(pa.struct(self._schema)))
        try:
            table = pyarrow.json.read_json(
                pa.BufferReader(block.content),
                pyarrow.json.ReadOptions(use_threads=False, block_size=size),
                pyarrow.json.ParseOptions(
                    explicit_schema=schema, unexpected_field_behavior="ignore"
                ),
            )
        except pa.ArrowInvalid:
            return None
        return table if table.num_rows == len(block) else None


@cache
def _database() -> duckdb.DuckDBPyConnection:
    """It has no threads of its own: each query runs on its caller's."""
    return duckdb.connect(config={"threads": 1, "enable_external_access": False})


def _structure(kind: pa.DataType) -> Any:
    """The type as `from_json` takes it. None for a decimal, which DuckDB reads through a float."""
    if pa.types.is_list(kind):
        return (item := _structure(kind.value_type)) and [item]
    if pa.types.is_struct(kind):
        fields = {field.name: _structure(field.type) for field in kind}
        # DuckDB takes names that differ only in case for the same.
        distinct = len({name.lower() for name in fields}) == len(fields)
        return fields if fields and distinct and all(fields.values()) else None
    return _DUCKDB_TYPES.get(kind)


def _with_dates_as_text(kind: pa.DataType) -> pa.DataType:
    """Arrow's parser reads a date only from a number."""
    if pa.types.is_list(kind):
        return pa.list_(_with_dates_as_text(kind.value_type))
    if pa.types.is_struct(kind):
        return pa.struct([field.with_type(_with_dates_as_text(field.type)) for field in kind])
    return pa.string() if kind == pa.date32() else kind

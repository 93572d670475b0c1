"""Tells whether a Parquet file can go to a warehouse as it is, without being written again.

That holds if it has just the columns that we would have written, in types that the warehouses'
manuals list, and if no value in it would be rejected. An INT32 will do for an INT64, say, and a
DECIMAL(15, 2) for a NUMERIC.
"""

import json
from collections.abc import Sequence
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from beamload.transforms.formats.base import Input, Part
from beamload.transforms.formats.parquet import ParquetPart, explained
from beamload.transforms.formats.typed import Raw, check_calendar, repeated_size
from beamload.transforms.records.origins import Origins
from beamload.transforms.schema.arrow_types import columns_of
from beamload.transforms.schema.binding import Rule
from beamload.transforms.schema.columns import Column, arrow_schema
from beamload.transforms.schema.profile import profile_of
from beamload.transforms.values.casting import cast_columns, note_null_items

_CODECS = {"UNCOMPRESSED", "SNAPPY", "GZIP", "ZSTD"}
_ENCODINGS = {"PLAIN", "PLAIN_DICTIONARY", "RLE_DICTIONARY", "RLE", "BIT_PACKED"}
_BARE_TYPES = {
    "BOOLEAN": "BOOL",
    "INT32": "INT64",
    "INT64": "INT64",
    "FLOAT": "FLOAT64",
    "DOUBLE": "FLOAT64",
    "BYTE_ARRAY": "BYTES",
}
_ALWAYS_FIT = {"BOOL", "INT64", "FLOAT64", "NUMERIC", "STRING", "BYTES"}
"""Any valid value of a file's column of such a type fits the table's."""


class Original(NamedTuple):
    """A part of a source file whose rows can all be loaded as they are."""

    part: Part
    rows: int
    rows_in_file: int
    width: int
    """The bytes that one of its rows takes in memory, on average."""
    layout: str
    """Its Parquet schema. The files of one BigQuery job must all have the same."""


def as_original(source: Input, rules: Sequence[Rule]) -> Original | None:
    """Reads and checks every value of a part. Returns None if it has to be written again."""
    columns = [rule.column for rule in rules]
    with explained(source.part.file):
        file = ParquetPart(source)
        if not (_has_columns(file, columns) and _is_plainly_stored(file)):
            return None
        doubtful = [rule for rule in rules if _may_reject(rule.column)]
        profile = profile_of(columns_of(file.schema))
        file.read_ahead()
        rows = 0
        size = 0
        repeated = 0
        for batch, _ in file.batches(None, spelled_out=False):
            try:
                batch.validate(full=True)
            except pa.ArrowInvalid:
                return None
            check_calendar(Raw(batch, Origins.run(file.uri, 1, 1), {}), file.notes)
            _, problems = cast_columns(batch.columns, batch.schema, doubtful, len(batch))
            note_null_items(profile, batch.to_struct_array())
            if problems or any(place.has_nulls for place in profile.walk()):
                return None
            if not rows:
                repeated = repeated_size(batch.columns) // len(batch)
            rows += len(batch)
            size += batch.get_total_buffer_size()
    layout = [(leaf.physical_type, leaf.length, str(leaf.logical_type)) for leaf in file.leaves]
    width = size // max(rows, 1) + repeated
    return Original(source.part, rows, file.metadata.num_rows, width, repr(layout))


def _has_columns(file: ParquetPart, columns: Sequence[Column]) -> bool:
    """Compares the file's schema with that of an empty file in these columns."""
    written = pa.BufferOutputStream()
    pq.write_metadata(arrow_schema(tuple(columns)), written)
    ours = list(map(_outline, pq.read_metadata(pa.BufferReader(written.getvalue())).schema))
    if ours != list(map(_outline, file.leaves)) or not all(kind for *_, kind in ours):
        return False
    # Arrow's own notes in the file may give a column another meaning, such as a duration.
    return list(map(_types, columns_of(file.schema))) == list(map(_types, columns))


def _outline(leaf: pq.ColumnSchema) -> tuple[str, int, int, str | None]:
    return leaf.path, leaf.max_definition_level, leaf.max_repetition_level, _listed_type(leaf)


def _listed_type(leaf: pq.ColumnSchema) -> str | None:
    """Returns the type that a warehouse gives this column, or None if that is not documented."""
    logical = json.loads(leaf.logical_type.to_json())
    match logical:
        case {"Type": "None"}:
            return _BARE_TYPES.get(leaf.physical_type)
        case {"Type": "Int", "isSigned": True}:
            return "INT64"
        case {"Type": "String" | "Date" as name}:
            return str(name).upper()
        case {"Type": "Decimal"} if leaf.scale <= 9 and leaf.precision - leaf.scale <= 29:
            return "NUMERIC"
        case {"Type": "Timestamp", "isAdjustedToUTC": True, "timeUnit": "milliseconds"}:
            return "TIMESTAMP"
        case {"Type": "Timestamp", "timeUnit": "microseconds"}:
            return "TIMESTAMP" if logical["isAdjustedToUTC"] else "DATETIME"
    return None


def _types(column: Column) -> list[str]:
    return [column.type, *(kind for field in column.fields for kind in _types(field))]


def _is_plainly_stored(file: ParquetPart) -> bool:
    # BigQuery looks for GeoParquet's notes, and would then take some columns for GEOGRAPHY.
    if b"geo" in file.notes:
        return False
    for number in file.groups:
        group = file.metadata.row_group(number)
        for chunk in map(group.column, range(group.num_columns)):
            if chunk.compression not in _CODECS or not _ENCODINGS.issuperset(chunk.encodings):
                return False
    return True


def _may_reject(column: Column) -> bool:
    """Tells whether a value may be rejected for anything but a null in an array."""
    if column.type == "STRUCT":
        return any(map(_may_reject, column.fields))
    return bool(column.max_length or column.precision or column.type not in _ALWAYS_FIT)

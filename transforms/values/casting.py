"""Arrow arrays and Python values to a rule's column, without loss or with a problem."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from beamload.transforms.records.errors import message_of
from beamload.transforms.records.messages import excerpt
from beamload.transforms.schema.arrow_types import is_list
from beamload.transforms.schema.binding import Rule
from beamload.transforms.schema.columns import DECIMALS, Column
from beamload.transforms.schema.inference import MOMENT_TYPES, NUMBER_TYPES, Spelling
from beamload.transforms.schema.names import source_keys
from beamload.transforms.schema.profile import Profile
from beamload.transforms.values.arrow_text import (
    as_text,
    is_json_field,
    json_texts,
    replaced,
    unwrapped,
)
from beamload.transforms.values.json_text import parse_json, to_json, to_text
from beamload.transforms.values.parsing import (
    NANOSECONDS,
    Problem,
    Problems,
    localized,
    outside_the_calendar,
    parse_texts,
    problems_where,
)

Cast = tuple[pa.Array, Problems]
BEYOND_ASCII = (
    r"(?:[\xc2-\xdf]|\xe0[\xa0-\xbf]|[\xe1-\xec\xee\xef][\x80-\xbf]|\xed[\x80-\x9f]"
    r"|(?:\xf0[\x90-\xbf]|[\xf1-\xf3][\x80-\xbf]|\xf4[\x80-\x8f])[\x80-\xbf])[\x80-\xbf]"
)
"""The bytes of any other character in UTF-8."""
_UNBOUNDED = {"STRING", "BYTES", "INT64", "FLOAT64", "BOOL"}
"""They hold every value of their Arrow types."""
_NULL_ITEM = "holds a null, which an ARRAY cannot; declare the column as JSON"


def cast_columns(
    arrays: Sequence[pa.Array], fields: Sequence[pa.Field], rules: Sequence[Rule], rows: int
) -> tuple[list[pa.Array], Problems]:
    """Returns an array for each rule, and each row's first problem."""
    places = {key: place for place, key in enumerate(source_keys(f.name for f in fields))}
    results: list[pa.Array] = []
    problems: Problems = {}
    for rule in rules:
        place = next((places[key] for key in rule.sources if key in places), None)
        if place is None:
            array, found = cast_array(pa.nulls(rows), rule)
        else:
            array, found = cast_array(arrays[place], rule, is_json=is_json_field(fields[place]))
        results.append(array)
        problems = found | problems
    return results, problems


def cast_array(values: pa.Array, rule: Rule, *, is_json: bool = False) -> Cast:
    """Converts an array of any type to the rule's column. With `is_json` its text is JSON."""
    column = rule.column
    if column.type in _UNBOUNDED and column.mode != "REPEATED" and values.type == column.arrow_type:
        return checked(values, {}, column)
    values = unwrapped(values)
    if pa.types.is_null(values.type):
        return checked(pa.nulls(len(values), column.arrow_type), {}, column)
    cast = _cast_in_arrow(values, rule, is_json)
    if cast is None:
        return cast_values(python_values(values, is_json=is_json), rule)
    return checked(*cast, column)


def _cast_in_arrow(values: pa.Array, rule: Rule, is_json: bool) -> Cast | None:
    """Returns None where the values have another shape than the column, as text for a STRUCT."""
    column = rule.column
    kind = values.type
    if column.mode == "REPEATED":
        return _cast_list(values, rule) if is_list(kind) else None
    if column.type == "STRUCT":
        return _cast_struct(values, rule) if pa.types.is_struct(kind) else None
    if not pa.types.is_nested(kind) and not pa.types.is_interval(kind):
        # Only CSV and `is_json` text is JSON already; other values are written out as JSON.
        is_text = kind in (pa.string(), pa.binary()) and _only_text(rule)
        if column.type != "JSON" or is_json or is_text:
            return cast_scalars(values, column, rule.spelling)
    if column.type == "JSON" or (column.type == "STRING" and pa.types.is_nested(kind)):
        return json_texts(values, is_json=is_json), {}
    return None


def cast_values(values: Sequence[object], rule: Rule) -> Cast:
    """Converts Python values, as `cast_array` does. It is slow, so for what Arrow cannot carry."""
    column = rule.column
    nested = column.mode == "REPEATED" or column.type == "STRUCT"
    is_json = column.type == "JSON" and bool(rule.profile.types) and _only_text(rule)
    shaped: list[Any] = []
    problems: Problems = {}
    for row, value in enumerate(values):
        try:
            if value is None:
                shaped.append(None)
            elif nested:
                shaped.append(_container(value, column))
            else:
                shaped.append(_scalar_text(value, rule, is_json))
        except ValueError as error:
            shaped.append(None)
            problems[row] = Problem(column.name, excerpt(_shown(value)) + " " + message_of(error))
    if not nested:
        texts = pa.array(shaped, pa.string())
        spelling = replace(rule.spelling, proven=column.type == "JSON")
        array, found = parse_texts(texts, column, spelling)
        return checked(array, found | problems, column)
    absent = pa.array([value is None for value in shaped], pa.bool_())
    if column.mode == "REPEATED":
        items = cast_values([item for value in shaped for item in value or ()], rule.element)
        lengths = np.array([len(value or ()) for value in shaped], np.int64)
        array, found = as_list(items, lengths, absent, column)
    else:
        array, found = as_struct(*cast_members(shaped, rule.children), absent, column)
    return checked(array, found | problems, column)


def cast_members(
    records: Sequence[Mapping[str, Any] | None], rules: Sequence[Rule]
) -> tuple[list[pa.Array], Problems]:
    """Converts dicts to an array for each rule, as `cast_columns` does."""
    results: list[pa.Array] = []
    problems: Problems = {}
    for rule in rules:
        values: list[Any] = [None] * len(records)
        for key in rule.sources:
            values = [r[key] if r and key in r else v for r, v in zip(records, values, strict=True)]
        array, found = cast_values(values, rule)
        results.append(array)
        problems = found | problems
    return results, problems


def python_values(values: pa.Array, *, is_json: bool = False) -> list[Any]:
    """Returns the values as JSON has them: times as text, since Python has no nanoseconds."""
    return [text and parse_json(text) for text in json_texts(values, is_json=is_json).to_pylist()]


def note_null_items(profile: Profile, values: pa.Array) -> None:
    """Marks the arrays that hold a null. Their type alone does not tell."""
    if profile.items is None and not profile.fields:
        return
    values = unwrapped(values)
    if profile.items is not None and is_list(values.type):
        items = values.flatten()
        profile.items.has_nulls |= items.null_count > 0
        note_null_items(profile.items, items)
    elif profile.fields and pa.types.is_struct(values.type):
        keys = source_keys(field.name for field in values.type)
        for key, member in zip(keys, values.flatten(), strict=True):
            if key in profile.fields:
                note_null_items(profile.fields[key], member)


def valid_utf8(data: pa.Array) -> pa.Array:
    return pc.match_substring_regex(data, rf"^(?:[\x00-\x7f]|{BEYOND_ASCII})*$")


def cast_scalars(values: pa.Array, column: Column, spelling: Spelling) -> Cast:
    kind = values.type
    target = column.arrow_type
    if kind == pa.string():
        if spelling.proven and spelling.separator == "," and column.type in NUMBER_TYPES:
            values = replaced(values, ",", ".")
        if not (spelling.proven and spelling.float_scale is not None and column.type in DECIMALS):
            return parse_texts(values, column, spelling)
        return _decimals(values.cast(pa.float64()), spelling.float_scale, target), {}
    if kind == pa.binary():
        if column.type == "BYTES":
            return values, {}
        if column.type == "GEOGRAPHY":
            return _shapes(values, column)
        valid = valid_utf8(values)
        texts = pc.if_else(valid, values, None).cast(pa.string())
        array, problems = parse_texts(texts, column, replace(spelling, proven=False))
        return array, problems | problems_where(pc.invert(valid), values, column, "is not UTF-8")
    if _is_same_kind_of_time(kind, column):
        times, problems = _cast_times(values, column, spelling.truncate)
        if column.type != "TIMESTAMP" or kind.tz:
            return times, problems
        is_bad = np.isin(np.arange(len(times)), list(problems))
        local = pc.if_else(is_bad, None, times.view(pa.timestamp("us")))
        instants, found = localized(local, local, column, spelling)
        return instants, outside_the_calendar(instants, column) | found | problems
    if kind == target or _always_fits(kind, column):
        return values.cast(target, safe=False), {}
    if kind == pa.float64() and spelling.float_scale is not None:
        return _decimals(values, spelling.float_scale, target), {}
    if column.type == "BYTES":
        problems = problems_where(values.is_valid(), values, column, "is not BYTES")
        return pa.nulls(len(values), target), problems
    # Through text, so that there is one judge of what fits.
    strict = spelling.strict and column.type not in NUMBER_TYPES
    plain = replace(spelling, separator="", proven=False, float_scale=None, strict=strict)
    return parse_texts(as_text(values), column, plain)


def _shapes(values: pa.Array, column: Column) -> Cast:
    """Writes shapes in well-known binary, as GeoParquet has them, as well-known text."""
    import duckdb

    with duckdb.connect(config={"threads": 1, "autoinstall_known_extensions": False}) as database:
        database.register("shapes", pa.table({"shape": values}))
        # Bytes that start with no mark of byte order may be the text already.
        text = r"IF(shape < '\x02'::BLOB, ST_AsText(ST_GeomFromWKB(shape)), decode(shape))"
        query = f"SELECT TRY({text}) FROM shapes"
        texts = database.sql(query).to_arrow_table()[0].combine_chunks().cast(pa.string())
    unread = pc.and_(values.is_valid(), texts.is_null())
    return texts, problems_where(unread, values, column, "is not a shape in WKB or WKT")


def _decimals(floats: pa.Array, scale: int, target: pa.DataType) -> pa.Array:
    """Recovers the decimals, of up to 15 digits, that the floats were parsed from.

    The parser and the product each err by a part in 2**53: under a quarter of a unit in all.
    """
    filled = floats.fill_null(0) if floats.null_count else floats
    units = np.rint(filled.to_numpy() * float(10**scale)).astype(np.int64)
    short = pa.array(units, mask=_nulls(floats))
    factor = 10 ** (target.scale - scale)
    if target.bit_width != 128 or int(abs(units).max(initial=1)) * factor >= 2**63:
        return short.view(pa.decimal64(18, scale)).cast(target, safe=False)
    # The low word and the sign, in a fraction of the time that the cast takes.
    words = np.stack([units * factor, units >> 63], axis=1)
    return pa.Array.from_buffers(target, len(short), [short.buffers()[0], pa.py_buffer(words)])


def _nulls(values: pa.Array) -> NDArray[np.bool_] | None:
    return values.is_null().to_numpy(zero_copy_only=False) if values.null_count else None


def _always_fits(kind: pa.DataType, column: Column) -> bool:
    if column.type == "FLOAT64":
        return bool(pa.types.is_floating(kind))
    if column.type == "INT64":
        return bool(pa.types.is_integer(kind) and kind != pa.uint64())
    if column.type not in DECIMALS:
        return False
    precision, scale = column.digits
    if pa.types.is_decimal(kind):
        return bool(kind.scale <= scale and kind.precision - kind.scale <= precision - scale)
    return bool(pa.types.is_integer(kind) and precision - scale >= 20)


def _is_same_kind_of_time(kind: pa.DataType, column: Column) -> bool:
    if pa.types.is_timestamp(kind):
        return column.type == "TIMESTAMP" or (column.type == "DATETIME" and not kind.tz)
    return bool(
        (column.type == "TIME" and pa.types.is_time(kind))
        or (column.type == "DATE" and kind == pa.date32())
    )


def _cast_times(values: pa.Array, column: Column, truncate: bool) -> Cast:
    if column.type == "DATE":
        return values, outside_the_calendar(values, column)
    counts = values.view(pa.int32() if values.type.bit_width == 32 else pa.int64())
    numbers = counts.fill_null(0).to_numpy().astype(np.int64, copy=False)
    problems: Problems = {}
    if values.type.unit == "ns":
        if not truncate:
            problems = problems_where(pa.array(numbers % 1000 != 0), values, column, NANOSECONDS)
        numbers = numbers // 1000
    elif values.type.unit != "us":
        factor = 1000 if values.type.unit == "ms" else 1_000_000
        # Clipped, so that a far value stays out of range instead of wrapping round into it.
        numbers = numbers.clip(-(2**62) // factor, 2**62 // factor) * factor
    result = pa.array(numbers, mask=_nulls(values)).view(column.arrow_type)
    if column.type == "TIME":
        outside = pa.array((numbers < 0) | (numbers >= 86_400_000_000))
        return result, problems | problems_where(outside, counts, column, "is not a time of day")
    return result, problems | outside_the_calendar(result, column)


def _cast_struct(values: pa.StructArray, rule: Rule) -> Cast:
    members = cast_columns(values.flatten(), list(values.type), rule.children, len(values))
    return as_struct(*members, values.is_null(), rule.column)


def _cast_list(values: pa.Array, rule: Rule) -> Cast:
    items = cast_array(values.flatten(), rule.element, is_json=_holds_json(rule))
    lengths = pc.list_value_length(values).fill_null(0).to_numpy()
    return as_list(items, lengths, values.is_null(), rule.column)


def as_list(
    items: Cast, lengths: NDArray[np.integer], absent: pa.Array | None, column: Column
) -> Cast:
    """Gathers converted items into arrays. An item's problem becomes its row's."""
    array, problems = items
    nulls = pc.indices_nonzero(array.is_null()).to_pylist() if array.null_count else []
    problems = {item: Problem(column.name, f"the array {_NULL_ITEM}") for item in nulls} | problems
    offsets = np.concatenate([[0], np.cumsum(lengths)]).astype(np.int32)
    rows = np.searchsorted(offsets, list(problems), side="right") - 1
    result = pa.ListArray.from_arrays(offsets, array, column.arrow_type, mask=absent)
    return result, dict(zip(rows.tolist(), problems.values(), strict=True))


def as_struct(
    arrays: list[pa.Array], problems: Problems, absent: pa.Array | None, column: Column
) -> Cast:
    """Gathers converted fields into objects, and names each problem by its path."""
    # Parquet's writer refuses a null in a REQUIRED field even where the whole STRUCT is null.
    arrays = [
        _without_nulls(array) if child.mode == "REQUIRED" and array.null_count else array
        for array, child in zip(arrays, column.fields, strict=True)
    ]
    result = pa.StructArray.from_arrays(arrays, type=column.arrow_type, mask=absent)
    return result, {
        row: Problem(f"{column.name}.{problem.column}", problem.reason)
        for row, problem in problems.items()
        if absent is None or not absent[row].as_py()
    }


def _without_nulls(array: pa.Array) -> pa.Array:
    if pa.types.is_struct(array.type):
        children = [array.field(index) for index in range(array.type.num_fields)]
        return pa.StructArray.from_arrays(children, type=array.type)
    buffers = [None, *array.buffers()[1:]]
    return pa.Array.from_buffers(array.type, len(array), buffers, 0, array.offset)


def checked(array: pa.Array, problems: Problems, column: Column) -> Cast:
    """Adds the problems of values that are too long for the column, or missing from it."""
    if column.max_length and column.mode != "REPEATED":
        length = pc.utf8_length if column.type == "STRING" else pc.binary_length
        long = pc.greater(length(array), column.max_length)
        problems = (
            problems_where(long, array, column, f"is too long for {column.type_name}") | problems
        )
    if column.mode == "REQUIRED" and array.null_count:
        missing = Problem(column.name, "the value is missing, and the column is REQUIRED")
        problems = (
            dict.fromkeys(pc.indices_nonzero(array.is_null()).to_pylist(), missing) | problems
        )
    return array, problems


def _container(value: object, column: Column) -> object:
    """Returns a list for an ARRAY and a mapping for a STRUCT. Text is taken to be JSON."""
    if type(value) is str:
        value = parse_json(value) if value.strip() else None
    if column.mode == "REPEATED":
        if not isinstance(value, list | tuple | None):
            raise ValueError("is not an array")
    elif not isinstance(value, Mapping | None):
        raise ValueError("is not an object")
    return value


def _scalar_text(value: object, rule: Rule, is_json: bool) -> str:
    """Returns the text that `parse_texts` reads as this value of the rule's column."""
    column = rule.column
    is_bytes = isinstance(value, bytes | bytearray) or type(value) is str
    if column.type == "BYTES" and not is_bytes:
        raise ValueError("is not BYTES")
    if column.type in MOMENT_TYPES and isinstance(value, Mapping | list):
        raise ValueError(f"is not a {column.type}")
    if is_json and type(value) is str:
        value = parse_json(value)
    text = to_json(value) if column.type == "JSON" else to_text(value)
    if rule.spelling.separator == "," and column.type in NUMBER_TYPES and type(value) is not str:
        text = text.replace(".", ",")
    if not text.isascii() and re.search("[\ud800-\udfff]", text):
        raise ValueError("has half of a surrogate pair, which is no character")
    return text


def _shown(value: object) -> str:
    try:
        return to_text(value)
    except ValueError:
        return repr(value)


def _holds_json(rule: Rule) -> bool:
    return any(column.type == "JSON" for column in rule.profile.types)


def _only_text(rule: Rule) -> bool:
    """Tells whether strings or bytes are all that the column has, and so are meant as JSON text."""
    profile = rule.profile
    return not (profile.strings or profile.items or profile.fields is not None) and all(
        column.type in ("STRING", "BYTES") for column in profile.types
    )

"""Columns as the fields of a table resource, and how those may change."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from beamload.transforms.records.errors import RaceError
from beamload.transforms.schema.columns import ARROW_TYPES, DECIMALS, Column, Schema
from beamload.transforms.warehouses.bigquery.names import quoted
from beamload.transforms.warehouses.bigquery.service import Resource

Fields = Sequence[Resource]

_STANDARD = {"INTEGER": "INT64", "FLOAT": "FLOAT64", "BOOLEAN": "BOOL", "RECORD": "STRUCT"}
_SIZES = ("precision", "scale", "maxLength")
_NUMBERS = ["INT64", "NUMERIC", "BIGNUMERIC"]
_FIXED = "fixed"
"""`native` of a column that partitions or clusters the table, and so keeps its type."""
_DEEPEST = 15


def fields_of(table: Resource | None) -> Fields:
    fields: Fields = (table or {}).get("schema", {}).get("fields", [])
    return fields


def named(fields: Fields, name: str) -> Resource | None:
    return by_name(fields).get(name.lower())


def by_name(fields: Fields) -> dict[str, Resource]:
    return {field["name"].lower(): field for field in fields}


def kind(field: Resource) -> str:
    return _STANDARD.get(field["type"], str(field["type"]))


def columns_of(fields: Fields, fixed: Iterable[str] = ()) -> Schema:
    lowered = {name.lower() for name in fixed}
    columns = map(_column, fields)
    return tuple(replace(c, native=_FIXED) if c.name.lower() in lowered else c for c in columns)


def _column(field: Resource) -> Column:
    precision, scale, length = (int(field[key]) if key in field else None for key in _SIZES)
    # RANGE and INTERVAL travel as text.
    foreign = kind(field) not in (*ARROW_TYPES, *DECIMALS, "STRUCT")
    return Column(
        field["name"],
        "STRING" if foreign else kind(field),
        field.get("mode") or "NULLABLE",
        columns_of(field.get("fields", ())),
        precision=precision,
        scale=None if precision is None else scale or 0,
        max_length=length,
        description=field.get("description"),
        native=sql_type(field | {"mode": None}) if foreign else None,
        has_default="defaultValueExpression" in field,
    )


def is_foreign(column: Column) -> bool:
    """A RANGE or an INTERVAL."""
    return column.native not in (None, _FIXED)


def sql_type(field: Resource, *, sized: bool = False) -> str:
    """As a CAST spells it, or with its sizes as a column's definition does."""
    text = kind(field)
    if text == "STRUCT":
        members = (f"{quoted(f['name'])} {sql_type(f, sized=sized)}" for f in field["fields"])
        text = f"STRUCT<{', '.join(members)}>"
    elif text == "RANGE":
        text = f"RANGE<{field['rangeElementType']['type']}>"
    elif sized and (sizes := [str(int(field[key])) for key in _SIZES if key in field]):
        text += f"({', '.join(sizes)})"
    return f"ARRAY<{text}>" if field.get("mode") == "REPEATED" else text


def defaults(fields: Fields) -> dict[str, str]:
    given = (field for field in fields if field.get("defaultValueExpression"))
    return {f["name"]: f"CAST({f['defaultValueExpression']} AS {sql_type(f)})" for f in given}


def new_fields(columns: Schema, old: Fields = ()) -> list[Resource]:
    """Fields for these columns, keeping what the `old` ones that they replace were given."""
    known = by_name(old)
    return [_new_field(column, known.get(column.name.lower(), {})) for column in columns]


def _new_field(column: Column, old: Resource) -> Resource:
    field = column.as_json()
    if column.fields:
        field["fields"] = new_fields(column.fields, old.get("fields", ()))
    elif is_foreign(column):
        field["type"], _, element = str(column.native).rstrip(">").partition("<")
        field |= {"rangeElementType": {"type": element}} if element else {}
    if old and kind(old) == kind(field):
        return {key: value for key, value in old.items() if key not in _SIZES} | field
    lasting = ["description"] if column.fields else ["description", "policyTags"]
    return {key: old[key] for key in lasting if key in old} | field


def evolved(fields: Fields, before: Schema, after: Schema, table: str) -> list[Resource]:
    """The table's present fields, with the changes that lead from `before` to `after`."""
    was, wanted = ({c.name.lower(): c for c in columns} for columns in (before, after))
    # A column that takes its first type is dropped and added again, and so moves to the end.
    result, again = [], []
    for field in fields:
        now, old = _column(field), was.get(field["name"].lower())
        if new := wanted.pop(field["name"].lower(), None):
            if _type(now) not in (_type(new), old and _type(old)):
                raise RaceError(
                    f"The column {now.name} of {table} became {now.type_name} while this load "
                    "ran, so the load changed nothing. Run it again."
                )
            if old and old.untyped:
                if _type(now) != _type(new):
                    again.append(new)
                    continue
                field = field | ({"description": new.description} if new.description else {})
            if _type(now) != _type(new):
                field = _new_field(new, field)
            if now.mode == "REQUIRED":
                field = field | {"mode": new.mode}
            if now.fields:
                children = evolved(field["fields"], old.fields if old else (), new.fields, table)
                field = field | {"fields": children}
        result.append(field)
    added = new_fields((*again, *wanted.values()))
    return result + [f | {"mode": "NULLABLE"} if f["mode"] == "REQUIRED" else f for f in added]


def _type(column: Column) -> tuple[Any, ...]:
    digits = column.digits if column.type in DECIMALS else None
    return column.type, column.mode == "REPEATED", digits, column.max_length


def retyped(old: Fields, new: Fields) -> list[Resource]:
    """The top-level fields of `new` that have another type in `old`."""
    types = {column.name: _type(column) for column in columns_of(old)}
    return [f for f in new if f["name"] in types and types[f["name"]] != _type(_column(f))]


def paths(fields: Fields, prefix: str = "") -> Iterator[str]:
    for field in fields:
        yield prefix + field["name"].lower()
        yield from paths(field.get("fields", ()), f"{prefix}{field['name'].lower()}.")


def shape(fields: Fields) -> list[Any]:
    """Equal for fields that differ only in how they are spelled."""
    return [
        (
            (field["name"], kind(field), field.get("mode") or "NULLABLE"),
            [int(field.get(key) or 0) for key in _SIZES],
            (field.get("description") or None, field.get("policyTags", {}).get("names") or None),
            shape(field.get("fields", ())),
        )
        for field in fields
    ]


def as_staged(fields: Fields) -> list[Resource]:
    """The fields with STRING for each type that a load job cannot take from Parquet."""
    result = []
    for field in fields:
        if kind(field) in ("JSON", "RANGE", "INTERVAL"):
            kept = {key: field[key] for key in ("name", "mode", "policyTags") if key in field}
            field = kept | {"type": "STRING"}
        elif field.get("fields"):
            field = field | {"fields": as_staged(field["fields"])}
        result.append(field)
    return result


def untagged(fields: Fields) -> list[Resource]:
    """Without policy tags, which only a table's owners may state."""
    kept = [{key: part for key, part in field.items() if key != "policyTags"} for field in fields]
    return [f | {"fields": untagged(f["fields"])} if "fields" in f else f for f in kept]


def is_tagged(fields: Fields) -> bool:
    return shape(untagged(fields)) != shape(fields)


def storable(column: Column) -> Column:
    if _depth(column) <= _DEEPEST:
        return column
    return Column(column.name, "JSON", description=column.description)


def _depth(column: Column) -> int:
    return 1 + max(map(_depth, column.fields)) if column.fields else 0


def widened(column: Column, wider: Column, nested: bool = False) -> Column | None:
    """What ALTER COLUMN can do without loss: a number to a wider number."""
    if nested or column.native or column.mode == "REPEATED" or _type(column) == _type(wider):
        return None
    if column.type not in _NUMBERS or wider.type not in DECIMALS:
        return None
    widest = max(column.type, wider.type, key=_NUMBERS.index)
    return replace(column, type=widest, precision=None, scale=None)

"""What the ledger remembers of a table's columns: their sources, and which have no type yet."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import replace

from beamload.transforms.schema.columns import Schema
from beamload.transforms.warehouses.base import Warehouse
from beamload.transforms.warehouses.ledger import LONGEST_TEXT
from beamload.transforms.warehouses.rules import Table

Facts = Mapping[str, str]


def recalled(table: Table | None, facts: Facts, warehouse: Warehouse) -> Table | None:
    if table is None:
        return None
    texts = (column.name for column in table.columns if column.type == "STRING")
    names = [name for name in texts if facts.get(f"untyped:{name}")]
    # Someone may have filled one by hand.
    untyped = warehouse.without_values(names) if names else set()
    columns = (replace(column, untyped=column.name in untyped) for column in table.columns)
    return replace(table, columns=_sourced(tuple(columns), facts, ""))


def news(columns: Schema, facts: Facts) -> dict[str, str]:
    """The facts that differ from those that are known."""
    return {
        name: value
        for name, value in _facts_of(columns, "")
        if value != facts.get(name, "") and max(len(name), len(value)) <= LONGEST_TEXT
    }


def _sourced(columns: Schema, facts: Facts, path: str) -> Schema:
    return tuple(
        replace(
            column,
            source_name=json.loads(facts.get(f"source:{path}{column.name}") or "null"),
            fields=_sourced(column.fields, facts, f"{path}{column.name}."),
        )
        for column in columns
    )


def _facts_of(columns: Schema, path: str) -> Iterator[tuple[str, str]]:
    for column in columns:
        name, renamed = path + column.name, column.source_name not in (None, column.name)
        # As JSON, since the key of a repeated name has a NUL in it.
        yield f"source:{name}", json.dumps(column.source_name, ensure_ascii=False) * renamed
        yield f"untyped:{name}", "true" * column.untyped
        yield from _facts_of(column.fields, f"{name}.")

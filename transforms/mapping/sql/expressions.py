"""Users' expressions as DuckDB parses them. What looks beyond one row is refused."""

import json
import re
from collections.abc import Iterator
from functools import cache
from typing import Any

import duckdb

from beamload.transforms.mapping.sql.engine import connection
from beamload.transforms.records.errors import UsageError
from beamload.transforms.schema.columns import Schema

_BEYOND_A_ROW = {"WINDOW": "a window", "SUBQUERY": "a subquery", "PARAMETER": "a parameter"}
_QUOTED_NAME = re.compile(rb'"((?:[^"]|"")+)"')
Tree = dict[str, Any]


def items_of(text: str, option: str) -> list[Tree]:
    tree = _parsed(text)
    if tree["error"]:
        raise UsageError(f"{option} is not valid SQL: {tree['error_message']}.")
    items: list[Tree] = tree["statements"][0]["node"].get("select_list", [])
    if _frame(tree) != _frame(_parsed("1")):
        raise UsageError(
            f"{option} takes only expressions, with no DISTINCT, FROM or other clause."
        )
    for node in nodes_of(items):
        name = node.get("function_name", "").lower()
        many = name.isidentifier() and name in _of_many_rows() and name
        if what := _BEYOND_A_ROW.get(node.get("class", "")) or many:
            raise UsageError(
                f"{option} sees one row at a time, so it cannot use {what}. Do that with "
                "--after-sql."
            )
    return items


def sql_of(item: Tree) -> str:
    tree = _parsed("1")
    tree["statements"][0]["node"]["select_list"] = [item]
    found = connection().execute("SELECT json_deserialize_sql(?::JSON)", [json.dumps(tree)])
    return str(found.fetchall()[0][0]).removeprefix("SELECT ").rpartition(" FROM ")[0]


def nodes_of(value: Any) -> Iterator[Tree]:
    if isinstance(value, dict):
        yield value
    for child in value.values() if isinstance(value, dict) else value:
        yield from nodes_of(child) if isinstance(child, dict | list) else ()


def names_in(node: Tree) -> list[str]:
    replaced = (entry["key"] for entry in node.get("replace_list", ()))
    renamed = (entry["key"]["column"] for entry in node.get("rename_list", ()))
    return [*node.get("column_names", ()), *node.get("exclude_list", ()), *replaced, *renamed]


def with_legal_names(text: str, columns: Schema) -> str:
    """In double quotes, a column may be named as its files spell it."""

    def sources(columns: Schema) -> dict[str, str]:
        nested = {source: name for c in columns for source, name in sources(c.fields).items()}
        return nested | {c.source_name or c.name: c.name for c in columns}

    data, legal = text.encode(), sources(columns) | {c.name: c.name for c in columns}
    for start, _ in reversed(duckdb.tokenize(text)):
        found = _QUOTED_NAME.match(data, start)
        if found and (name := legal.get(found[1].decode().replace('""', '"'))):
            data = data[: found.start(1)] + name.encode() + data[found.end(1) :]
    return data.decode()


def _parsed(select: str) -> Tree:
    query = f"SELECT {select}\nFROM input"
    ((text,),) = connection().execute("SELECT json_serialize_sql(?)", [query]).fetchall()
    return dict(json.loads(text))


def _frame(value: Any) -> Any:
    """A query without its expressions."""
    if isinstance(value, dict):
        return {
            k: _frame(v) for k, v in value.items() if k not in ("select_list", "query_location")
        }
    return list(map(_frame, value)) if isinstance(value, list) else value


@cache
def _of_many_rows() -> set[str]:
    """Aggregates, what makes rows, and the macros that call those."""
    functions = "SELECT function_name, function_type, macro_definition FROM duckdb_functions()"
    listed = connection().execute(functions).fetchall()
    names = {"unnest", "unlist"} | {name for name, kind, _ in listed if kind == "aggregate"}
    bodies = [(name, set(re.findall(r"(\w+)\"?\(", body))) for name, _, body in listed if body]
    while more := {name for name, calls in bodies if calls & names} - names:
        names |= more
    return names

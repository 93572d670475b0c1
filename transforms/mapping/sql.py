"""--select, --where and --require: DuckDB's expressions over each batch, one row at a time."""

import json
import re
import threading
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa

from beamload.transforms.mapping.mapper import Mapping
from beamload.transforms.options.shaping import ShapeOptions
from beamload.transforms.options.writing import MapOptions
from beamload.transforms.records.errors import LoadError, UsageError, excerpt
from beamload.transforms.records.origins import Origins
from beamload.transforms.schema.arrow_types import columns_of
from beamload.transforms.schema.binding import find
from beamload.transforms.schema.columns import Column, Schema
from beamload.transforms.values.batches import Settled, from_arrow
from beamload.transforms.values.parsing import Problem, Problems
from beamload.transforms.values.rejecting import rejects_for, rows_as_json, set_aside

_CLOSED = {
    "threads": 1,
    "enable_external_access": False,
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "python_enable_replacements": False,
}
_OF_A_ROW = (duckdb.DataError, duckdb.InvalidInputException, duckdb.NotImplementedException)
_BEYOND_A_ROW = {"WINDOW": "a window", "SUBQUERY": "a subquery", "PARAMETER": "a parameter"}
_thread = threading.local()

Tree = dict[str, Any]


def sql_mapping(shape: ShapeOptions, options: MapOptions) -> Mapping:
    """Refuses what is not an expression over one row."""
    for option, texts in [("--where", [shape.where]), ("--require", shape.require)]:
        for text in filter(None, texts):
            if len(_items(text, option)) > 1:
                raise UsageError(f"{option} takes one condition. Join several with AND.")
    if shape.select:
        _items(shape.select, "--select")
    source, reshapes = shape.model_dump_json(), bool(shape.select)
    return Mapping("SQL", _Shaper(shape), options, source=source, reshapes=reshapes, filters=True)


@dataclass(frozen=True)
class _Shaper:
    shape: ShapeOptions

    def __call__(
        self, batch: pa.RecordBatch, origins: Origins, declared: Schema, truncate: bool
    ) -> Iterator[Settled]:
        """A batch in which an expression fails is halved, down to the rows at fault."""
        waiting = [(batch, origins)]
        while waiting:
            rows, where = waiting.pop()
            try:
                yield self._shaped(rows, where, truncate)
            except _OF_A_ROW as error:
                if len(rows) > 1:
                    half = len(rows) // 2
                    waiting += [(rows[half:], where[half:]), (rows[:half], where[:half])]
                    continue
                kind, _, cause = str(error).partition("\n")[0].partition(": ")
                if not len(rows):
                    raise LoadError(f"The SQL fails on any row: {cause}.") from None
                problem = Problem("", f"the SQL gives a {kind}: {excerpt(cause, 200)}")
                rejects = rejects_for({0: problem}, where, rows_as_json(rows))
                yield Settled(pa.record_batch([]), where[:0], rejects)
            except duckdb.Error as error:
                cause = (
                    str(error).partition("\n")[0].partition(": ")[2].translate({34: "`", 39: "`"})
                )
                columns = ", ".join(f"{c.name} {c.type_name}" for c in columns_of(rows.schema)[:30])
                raise UsageError(
                    f"--select, --where or --require does not fit the input: {cause} The input "
                    f"has {columns}; --schema can give a column another type."
                ) from None

    def _shaped(self, batch: pa.RecordBatch, origins: Origins, truncate: bool) -> Settled:
        shape = self.shape
        if shape.where:
            keep = _truths(batch, [shape.where])[0]
            batch, origins = (batch, origins) if keep.all() else (batch.filter(keep), origins[keep])
        problems: Problems = {}
        for text, truths in zip(shape.require, _truths(batch, shape.require), strict=True):
            # Quotes would pass for a value.
            problem = Problem("", f"it fails --require {text}".translate({34: "`", 39: "`"}))
            problems = dict.fromkeys(np.flatnonzero(~truths).tolist(), problem) | problems
        batch, origins, rejects = set_aside(batch, origins, problems, rows_as_json(batch))
        if not shape.select:
            return Settled(batch, origins, rejects)
        result = from_arrow(_selected(batch, shape.select), origins, (), truncate=truncate)
        return result._replace(rejects=rejects + result.rejects)


def _truths(batch: pa.RecordBatch, conditions: Sequence[str]) -> list[Any]:
    tests = ", ".join(f"({text}\n) IS TRUE" for text in conditions)
    return [c.to_numpy() for c in _run(f"SELECT {tests} FROM input", batch)] if conditions else []


def _selected(batch: pa.RecordBatch, select: str) -> pa.RecordBatch:
    """A column that only passes through never enters DuckDB, which has no type for some."""
    outputs = _outputs(select, batch.schema.remove_metadata().serialize().to_pybytes())
    places = ", ".join(f"#{n}" for n, (_, source) in enumerate(outputs, 1) if source is None)
    query = f"SELECT {places} FROM (SELECT {select}\nFROM input)"
    computed = iter(_run(query, batch) if places else ())
    columns, fields, arrays = columns_of(batch.schema, keep_required=True), [], []
    for name, source in outputs:
        if source is None:
            arrays.append(next(computed).combine_chunks())
            fields.append(pa.field(name, arrays[-1].type))
        else:
            column = columns[source]
            renamed = (
                column if name == column.name else replace(column, name=name, source_name=None)
            )
            arrays.append(batch.column(source))
            fields.append(renamed.arrow_field)
    return pa.RecordBatch.from_arrays(arrays, schema=pa.schema(fields))


@cache
def _outputs(select: str, schema: bytes) -> list[tuple[str, int | None]]:
    """Each output's name, and the place of the input column that it merely is."""
    empty = pa.RecordBatch.from_pylist([], pa.ipc.read_schema(pa.py_buffer(schema)))
    columns, sources = columns_of(empty.schema), list[int | None]()
    places = pa.record_batch([[n] for n in range(len(columns))], names=empty.column_names)
    for item in _items(select, "--select"):
        path = item.get("column_names", [])
        if item["class"] == "STAR" and item["relation_name"] in ("", "input"):
            # Over a row that holds each column's place, a star shows which ones it stands for.
            replaced = {find(columns, entry["key"]) for entry in item["replace_list"]}
            found = [c[0].as_py() for c in _run(_query_of(item | {"replace_list": []}), places)]
            sources += [None if columns[place] in replaced else place for place in found]
        elif len(path) == 1 and (column := find(columns, path[0])):
            sources.append(columns.index(column))
        else:
            # COLUMNS(…) inside an expression makes several.
            several = any(node.get("class") == "STAR" for node in _nodes(item))
            sources += [None] * (len(_run(_query_of(item), empty)) if several else 1)
    database = _connection()
    database.register("input", _readable(empty))
    described = database.execute(f"DESCRIBE SELECT {select}\nFROM input").fetchall()
    names = [row[0] for row in described]
    if twice := [name for name, times in Counter(map(str.lower, names)).items() if times > 1]:
        raise UsageError(
            f"--select gives two columns the name {twice[0]}. To change one, write "
            f"* REPLACE (… AS {twice[0]})."
        )
    return list(zip(names, sources, strict=True))


def _run(query: str, batch: pa.RecordBatch) -> list[pa.ChunkedArray]:
    database = _connection()
    database.register("input", _readable(batch))
    table: Any = database.sql(query).to_arrow_table()
    return list(table.columns)


def _readable(batch: pa.RecordBatch) -> pa.Table:
    """To an expression, a number of over 38 digits is text, and a column with no type is NULL."""

    def narrowed(column: Column) -> Column:
        if pa.types.is_decimal256(column.element.arrow_type):
            return Column(column.name, "STRING", column.mode)
        return replace(column, fields=tuple(map(narrowed, column.fields)))

    arrays = [
        pa.nulls(len(values)) if column.untyped else values.cast(narrowed(column).arrow_type)
        for column, values in zip(columns_of(batch.schema), batch.columns, strict=True)
    ]
    return pa.table(arrays, names=batch.column_names)


def _connection() -> duckdb.DuckDBPyConnection:
    if not hasattr(_thread, "database"):
        _thread.database = duckdb.connect(config=dict[str, Any](_CLOSED))
        _thread.database.execute("SET TimeZone = 'UTC'; SET lock_configuration = true")
    database: duckdb.DuckDBPyConnection = _thread.database
    return database


def _parsed(select: str) -> Tree:
    query = f"SELECT {select}\nFROM input"
    ((text,),) = _connection().execute("SELECT json_serialize_sql(?)", [query]).fetchall()
    return dict(json.loads(text))


def _query_of(item: Tree) -> str:
    tree = _parsed("1")
    tree["statements"][0]["node"]["select_list"] = [item]
    found = _connection().execute("SELECT json_deserialize_sql(?::JSON)", [json.dumps(tree)])
    return str(found.fetchall()[0][0])


def _items(text: str, option: str) -> list[Tree]:
    tree = _parsed(text)
    if tree["error"]:
        raise UsageError(f"{option} is not valid SQL: {tree['error_message']}.")
    items: list[Tree] = tree["statements"][0]["node"].get("select_list", [])
    if _frame(tree) != _frame(_parsed("1")):
        raise UsageError(
            f"{option} takes only expressions, with no DISTINCT, FROM or other clause."
        )
    for node in _nodes(items):
        name = node.get("function_name", "").lower()
        many = name.isidentifier() and name in _of_many_rows() and name
        if what := _BEYOND_A_ROW.get(node.get("class", "")) or many:
            raise UsageError(
                f"{option} sees one row at a time, so it cannot use {what}. Do that with "
                "--after-sql."
            )
    return items


def _frame(value: Any) -> Any:
    """A query without its expressions."""
    if isinstance(value, dict):
        return {
            k: _frame(v) for k, v in value.items() if k not in ("select_list", "query_location")
        }
    return list(map(_frame, value)) if isinstance(value, list) else value


def _nodes(value: Any) -> Iterator[Tree]:
    if isinstance(value, dict):
        yield value
    for child in value.values() if isinstance(value, dict) else value:
        yield from _nodes(child) if isinstance(child, dict | list) else ()


@cache
def _of_many_rows() -> set[str]:
    """Aggregates, what makes rows, and the macros that call those."""
    functions = "SELECT function_name, function_type, macro_definition FROM duckdb_functions()"
    listed = _connection().execute(functions).fetchall()
    names = {"unnest", "unlist"} | {name for name, kind, _ in listed if kind == "aggregate"}
    bodies = [(name, set(re.findall(r"(\w+)\"?\(", body))) for name, _, body in listed if body]
    while more := {name for name, calls in bodies if calls & names} - names:
        names |= more
    return names

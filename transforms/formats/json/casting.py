"""JSON values to the rules' columns."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beamload.transforms.formats.json.values import (
    ARRAY,
    NESTED,
    NULL,
    NUMBER,
    OBJECT,
    STRING,
    Values,
)
from beamload.transforms.schema.binding import Rule
from beamload.transforms.schema.columns import Column
from beamload.transforms.schema.inference import NUMBER_TYPES
from beamload.transforms.values.casting import (
    Cast,
    as_list,
    as_struct,
    cast_scalars,
    cast_values,
    checked,
)
from beamload.transforms.values.json_text import parse_json
from beamload.transforms.values.parsing import Problems, problems_where


class Sparse(NamedTuple):
    """A column's values, without room for the rows that have none."""

    rows: Any
    values: pa.Array
    problems: Problems
    """By the place in `values`."""

    def dense(self, start: int, stop: int, column: Column) -> Cast:
        """These rows of the whole column."""
        first, last = self.rows.searchsorted((start, stop)).tolist()
        if first == last:
            return checked(pa.nulls(stop - start, self.values.type), {}, column)
        array, rows = self.values[first:last], self.rows[first:last] - start
        problems = {int(rows[n - first]): p for n, p in self.problems.items() if first <= n < last}
        if len(rows) < stop - start:
            array = _spread(array, rows, stop - start)
        return checked(array, problems, column)


def _spread(array: pa.Array, rows: Any, size: int) -> pa.Array:
    """With nulls between. Plain values are put in place, since `take` would visit every null."""
    valid, kind = np.zeros(size, bool), array.type
    valid[rows] = array.is_valid() if array.null_count else True
    buffers = [pa.py_buffer(np.packbits(valid, bitorder="little"))]
    own = slice(array.offset, array.offset + len(array))
    if kind == pa.string():
        _, offsets, data = array.buffers()
        bounds = np.frombuffer(offsets, np.int32, own.stop + 1)[own.start :]
        spread = np.repeat(bounds, np.diff(rows, prepend=-1, append=size))
        return pa.Array.from_buffers(kind, size, [*buffers, pa.py_buffer(spread), data])
    if pa.types.is_nested(kind) or kind in (pa.bool_(), pa.binary(), pa.null()):
        return array.take(_spread(pa.array(np.arange(len(rows), dtype=np.int32)), rows, size))
    cells = np.zeros(size, f"V{kind.byte_width}")
    cells[rows] = np.frombuffer(array.buffers()[1], cells.dtype, own.stop)[own]
    return pa.Array.from_buffers(kind, size, [*buffers, pa.py_buffer(cells)])


def cast_objects(objects: Values, rules: Sequence[Rule]) -> list[Sparse]:
    members, columns = objects.members, []
    for rule in rules:
        parts = [_sparse(*members[key], rule) for key in rule.sources if key in members]
        columns.append(_merged(parts) if len(parts) > 1 else parts[0] if parts else _absent(rule))
    return columns


def densely(
    columns: Sequence[Sparse], rules: Sequence[Rule], start: int, stop: int
) -> tuple[list[pa.Array], Problems]:
    """An array for each rule, and each row's first problem."""
    casts = [c.dense(start, stop, rule.column) for c, rule in zip(columns, rules, strict=True)]
    problems = {row: problem for _, found in reversed(casts) for row, problem in found.items()}
    return [array for array, _ in casts], problems


def _absent(rule: Rule) -> Sparse:
    return Sparse(np.arange(0), pa.nulls(0, rule.column.arrow_type), {})


def _sparse(rows: Any, values: Values, rule: Rule) -> Sparse:
    if values.found & NULL:
        rows, values = rows[values.kinds != NULL], values.only(~NULL & 255)
    if not len(values):
        return _absent(rule)
    column = rule.column
    wanted = ARRAY if column.mode == "REPEATED" else OBJECT if column.type == "STRUCT" else 0
    if not wanted:
        return Sparse(rows, *_cast_scalars(values, rule))
    if values.found != wanted:
        fits = values.kinds == wanted
        # A string may hold the JSON, and anything else gets its reason.
        odd = cast_values(list(map(parse_json, values[~fits].as_json().to_pylist())), rule)
        return _merged([_sparse(rows[fits], values[fits], rule), Sparse(rows[~fits], *odd)])
    if wanted == OBJECT:
        arrays, problems = densely(
            cast_objects(values, rule.children), rule.children, 0, len(values)
        )
        return Sparse(rows, *as_struct(arrays, problems, None, column))
    items, counts = values.items
    element = rule.element
    cast = _sparse(np.arange(len(items)), items, element).dense(0, len(items), element.column)
    return Sparse(rows, *as_list(cast, counts, None, column))


def _cast_scalars(values: Values, rule: Rule) -> Cast:
    column, spelling = rule.column, rule.spelling
    if column.type == "JSON":
        return values.as_json(), {}
    values = values.unwrapped()
    texts = values.texts
    if values.found & NESTED:
        spelling = replace(spelling, proven=False)
    if spelling.separator == "," and column.type in NUMBER_TYPES and values.found & NUMBER:
        texts = pc.if_else(values.kinds == NUMBER, pc.replace_substring(texts, ".", ","), texts)
    array, problems = cast_scalars(texts, column, spelling)
    if column.type == "BYTES":
        problems |= problems_where(pa.array(values.kinds != STRING), texts, column, "is not BYTES")
    return array, problems


def _merged(parts: list[Sparse]) -> Sparse:
    rows = np.concatenate([part.rows for part in parts])
    order = np.argsort(rows, kind="stable")
    problems = {
        int(np.searchsorted(rows, part.rows[place], sorter=order)): problem
        for part in parts
        for place, problem in part.problems.items()
    }
    values = pa.concat_arrays([part.values for part in parts])
    return Sparse(rows[order], values.take(order), problems)

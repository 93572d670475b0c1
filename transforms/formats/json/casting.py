"""Casts JSON values to the columns that the rules describe."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beamload.transforms.formats.blocks import Integers, offsets_of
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

    rows: Integers
    values: pa.Array
    problems: Problems
    """These are numbered by the place in `values`."""

    def dense(self, start: int, stop: int, column: Column) -> Cast:
        """Returns these rows of the whole column."""
        first, last = self.rows.searchsorted((start, stop)).tolist()
        if first == last:
            return checked(pa.nulls(stop - start, self.values.type), {}, column)
        array = self.values[first:last]
        rows = self.rows[first:last] - start
        problems = {
            int(rows[place - first]): problem
            for place, problem in self.problems.items()
            if first <= place < last
        }
        if len(rows) < stop - start:
            array = _spread(array, rows, stop - start)
        return checked(array, problems, column)


def _spread(array: pa.Array, rows: Integers, size: int) -> pa.Array:
    """Returns the values at these rows, with nulls between.

    Plain values are put in place, since `take` would visit every null.
    """
    kind = array.type
    if pa.types.is_nested(kind) or kind in (pa.bool_(), pa.binary(), pa.null()):
        places = pa.array(np.arange(len(rows), dtype=np.int32))
        return array.take(_spread(places, rows, size))
    valid = np.zeros(size, bool)
    valid[rows] = array.is_valid() if array.null_count else True
    validity = pa.py_buffer(np.packbits(valid, bitorder="little"))
    if kind == pa.string():
        offsets = np.repeat(offsets_of(array), np.diff(rows, prepend=-1, append=size))
        buffers = [validity, pa.py_buffer(offsets), array.buffers()[2]]
        return pa.Array.from_buffers(kind, size, buffers)
    cells = np.zeros(size, f"V{kind.byte_width}")
    skipped = array.offset * kind.byte_width
    cells[rows] = np.frombuffer(array.buffers()[1], cells.dtype, len(array), skipped)
    return pa.Array.from_buffers(kind, size, [validity, pa.py_buffer(cells)])


def cast_objects(objects: Values, rules: Sequence[Rule]) -> list[Sparse]:
    """Returns a column of the objects' members for each rule."""
    members = objects.members
    columns = []
    for rule in rules:
        parts = [_sparse(*members[key], rule) for key in rule.sources if key in members]
        columns.append(_merged(parts) if parts else _absent(rule))
    return columns


def densely(
    columns: Sequence[Sparse], rules: Sequence[Rule], start: int, stop: int
) -> tuple[list[pa.Array], Problems]:
    """Returns these rows as an array for each rule, and each row's first problem."""
    arrays = []
    problems: Problems = {}
    for sparse, rule in zip(columns, rules, strict=True):
        array, found = sparse.dense(start, stop, rule.column)
        arrays.append(array)
        for row, problem in found.items():
            problems.setdefault(row, problem)
    return arrays, problems


def _absent(rule: Rule) -> Sparse:
    return Sparse(np.arange(0), pa.nulls(0, rule.column.arrow_type), {})


def _sparse(rows: Integers, values: Values, rule: Rule) -> Sparse:
    """Casts the values that these rows have."""
    if values.found & NULL:
        rows = rows[values.kinds != NULL]
        values = values.only(~NULL)
    if not len(values):
        return _absent(rule)
    if rule.column.mode == "REPEATED":
        wanted = ARRAY
    elif rule.column.type == "STRUCT":
        wanted = OBJECT
    else:
        return Sparse(rows, *_cast_scalars(values, rule))
    if values.found != wanted:
        fits = values.kinds == wanted
        # A string may hold the JSON, and anything else gets its reason.
        odd = cast_values(list(map(parse_json, values[~fits].as_json().to_pylist())), rule)
        return _merged([_sparse(rows[fits], values[fits], rule), Sparse(rows[~fits], *odd)])
    if wanted == OBJECT:
        return Sparse(rows, *_cast_structs(values, rule))
    return Sparse(rows, *_cast_arrays(values, rule))


def _cast_structs(objects: Values, rule: Rule) -> Cast:
    members = cast_objects(objects, rule.children)
    arrays, problems = densely(members, rule.children, 0, len(objects))
    return as_struct(arrays, problems, None, rule.column)


def _cast_arrays(arrays: Values, rule: Rule) -> Cast:
    element = rule.element
    pieces: list[pa.Array] = []
    problems: Problems = {}
    for items in arrays.items():
        sparse = _sparse(np.arange(len(items)), items, element)
        values, found = sparse.dense(0, len(items), element.column)
        before = sum(len(piece) for piece in pieces)
        problems |= {before + place: problem for place, problem in found.items()}
        pieces.append(values)
    values = pieces[0] if len(pieces) == 1 else pa.concat_arrays(pieces)
    return as_list((values, problems), arrays.item_counts, None, rule.column)


def _cast_scalars(values: Values, rule: Rule) -> Cast:
    column = rule.column
    if column.type == "JSON":
        return values.as_json(), {}
    values = values.unwrapped()
    spelling = rule.spelling
    # The scan has mostly parsed these already.
    if spelling.proven and (column.type, values.found) == ("INT64", NUMBER) and values.integers:
        return values.integers, {}
    if spelling.proven and (column.type, values.found) == ("DATE", STRING) and values.dates:
        return values.dates, {}
    texts = values.texts
    if values.found & NESTED:
        spelling = replace(spelling, proven=False)
    elif values.found == NUMBER:
        # JSON has said that 1e3 and -0 are numbers.
        spelling = replace(spelling, strict=False)
    if spelling.separator == "," and column.type in NUMBER_TYPES and values.found & NUMBER:
        # The strings have decimal commas, but JSON's own numbers never do.
        texts = pc.if_else(values.kinds == NUMBER, pc.replace_substring(texts, ".", ","), texts)
    array, problems = cast_scalars(texts, column, spelling)
    if column.type == "BYTES":
        problems |= problems_where(pa.array(values.kinds != STRING), texts, column, "is not BYTES")
    return array, problems


def _merged(parts: list[Sparse]) -> Sparse:
    """Joins the parts of one column, of which no two have a value for the same row."""
    if len(parts) == 1:
        return parts[0]
    rows = np.concatenate([part.rows for part in parts])
    order = np.argsort(rows, kind="stable")
    problems = {
        int(np.searchsorted(rows, part.rows[place], sorter=order)): problem
        for part in parts
        for place, problem in part.problems.items()
    }
    values = pa.concat_arrays([part.values for part in parts])
    return Sparse(rows[order], values.take(order), problems)

"""JSON Lines, a JSON array of objects, and indented objects one after another."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any, BinaryIO, Literal

import numpy as np
import pyarrow as pa

from beamload.transforms.formats.base import (
    BLOCK_SIZE,
    Context,
    Decoded,
    Format,
    Input,
    Scan,
    Skipped,
)
from beamload.transforms.formats.blocks import Block, joined, until
from beamload.transforms.formats.json.documents import document_blocks
from beamload.transforms.formats.json.parsers import Parser
from beamload.transforms.formats.json.patterns import Lanes
from beamload.transforms.formats.json.profile import JsonProfiler, parse_record
from beamload.transforms.formats.text import Text, next_line_start
from beamload.transforms.records.errors import LoadError, shown_name
from beamload.transforms.schema.binding import Rule
from beamload.transforms.stores import StoredFile
from beamload.transforms.values.casting import cast_columns, cast_members
from beamload.transforms.values.parsing import Problem, Problems
from beamload.transforms.values.rejecting import rejects_for

_LAYOUTS = {"lines": "JSON Lines", "array": "a JSON array", "documents": "JSON objects"}
_FEW_ROWS = 32

Piece = tuple[Any, list[pa.Array], Problems]
"""Some rows of a block, by their numbers in it, and their values."""


@dataclass(frozen=True)
class Json(Format):
    text: Text
    layout: Literal["lines", "array", "documents"]

    @classmethod
    def of(cls, file: StoredFile, stream: BinaryIO, context: Context) -> "Json":
        text = Text.of(file, stream, context.options)
        head = text.head(file, stream)[0].lstrip()
        if b"\0" in head[:4] or head.startswith(b"```"):
            fix = "starts with a code fence (```). Remove both fences"
            if head[:1] != b"`":
                fix = f"is not {text.encoding}. Name its encoding, as in --encoding utf-16-le"
            raise LoadError(f"{file.uri}, line 1: the file {fix}.")
        if head.startswith(b"["):
            return cls(text, "array")
        return cls(text, "documents" if _spans_lines(head) else "lines")

    @property
    def splittable(self) -> bool:
        return self.text.seekable and self.layout == "lines"

    @property
    def unit(self) -> str:
        return "line" if self.layout == "lines" else "record"

    def describe(self) -> str:
        return f"{_LAYOUTS[self.layout]}, {self.text.describe()}"

    def scan(self, inputs: Iterable[Input], context: Context) -> Scan:
        inputs = iter(inputs)
        source = next(inputs)
        if source.part.line is None:
            source = source._replace(part=replace(source.part, start=next_line_start(source)))
        profiler = JsonProfiler((*context.declared, *context.table), context.options.date_format)
        # Any record may have any key, so all JSON files share one set of columns.
        scan = Scan({"json": profiler.profile}, first=source.part.start)
        scan.next = max(source.part.start, self.text.mark)
        records, keys = 0, defaultdict[str, set[str]](set)
        uris = []

        def noted(source: Input) -> Input:
            uris.append(source.part.file.uri)
            return source

        for block in self._blocks(map(noted, chain([source], inputs))):
            scan.regular &= profiler.add(block)
            _note_keys(block, keys, len(profiler.profile.fields or ()))
            records, scan.next = records + len(block), block.end
        scan.records = scan.lines = records
        known = profiler.profile.fields or {}
        scan.columns = {u: tuple(k for k in known if k in keys[shown_name(u)]) for u in uris}
        return scan

    def read(
        self, inputs: Iterable[Input], rules: Sequence[Rule], context: Context, *, regular: bool
    ) -> Iterator[Decoded | Skipped]:
        lanes = Lanes(rules)
        parser = Parser(lanes.schema)
        for block in self._blocks(inputs):
            if regular and lanes.safe and (table := parser.parse(block)) is not None:
                arrays, problems = _cast(table, rules)
                yield Decoded(arrays, block.origins, problems, block.originals)
            else:
                yield from _read_carefully(block, lanes, parser, rules)

    def _blocks(self, inputs: Iterable[Input]) -> Iterator[Block]:
        if self.layout != "lines":
            yield from joined(chain.from_iterable(map(self._documents, inputs)))
            return
        inputs = iter(inputs)
        source = next(inputs)
        yield from until(self.text.blocks(chain([source], inputs)), self.text.end_of(source.part))

    def _documents(self, source: Input) -> Iterator[Block]:
        file = source.part.file
        pieces = self.text.pieces(file, source.stream, 0, lambda _: BLOCK_SIZE)
        return document_blocks(file.uri, pieces, array=self.layout == "array")


def _note_keys(block: Block, keys: dict[str, set[str]], most: int) -> None:
    numbers = block.origins.file_numbers
    for rows in np.split(np.arange(len(block)), np.flatnonzero(np.diff(numbers)) + 1):
        found = keys[block.origins.at(rows[0])[0]]
        for row in rows:
            if len(found) >= most:
                break
            with suppress(ValueError):
                found.update(parse_record(block.originals([row])[0]) or ())


def _spans_lines(head: bytes) -> bool:
    """Whether objects run over several lines, or share one; a broken first line is neither."""
    lines = [line for line in head.splitlines()[:50] if line.strip()]
    if not lines or not lines[0].startswith(b"{"):
        return False
    first, *others = (re.sub(rb'"(?:[^"\\]|\\.)*"', b'"', line) for line in lines)
    if re.search(rb"\}\s*\{", first):
        return True
    if not others or _is_whole(first):
        return False
    return 2 * sum(map(_is_whole, others)) <= len(others)


def _is_whole(bare: bytes) -> bool:
    """Whether a line, with its strings taken out, looks like one object."""
    balanced = bare.count(b"{") == bare.count(b"}") and bare.count(b"[") == bare.count(b"]")
    return balanced and bare[:1] == b"{" and bare.rstrip()[-1:] == b"}"


def _cast(table: pa.Table, rules: Sequence[Rule]) -> tuple[list[pa.Array], Problems]:
    arrays = [c.chunk(0) if c.num_chunks == 1 else c.combine_chunks() for c in table.columns]
    return cast_columns(arrays, table.schema, rules, table.num_rows)


def _read_carefully(
    block: Block, lanes: Lanes, parser: Parser, rules: Sequence[Rule]
) -> Iterator[Decoded | Skipped]:
    """The parser takes the records that a pattern has cleared for it, and Python the others."""
    cleared = block.matches(lanes.pattern)
    pieces: list[Piece] = []
    waiting = [(np.flatnonzero(cleared), block.filter(cleared))] if cleared.any() else []
    while waiting:
        rows, records = waiting.pop()
        if (table := parser.parse(records)) is not None:
            pieces.append((rows, *_cast(table, rules)))
        elif len(rows) <= _FEW_ROWS:
            cleared[rows] = False
        else:
            half = len(rows) // 2
            waiting += [(rows[half:], records.slice(half)), (rows[:half], records.slice(0, half))]
    parsed: dict[int, dict[str, Any]] = {}
    unreadable: Problems = {}
    others = np.flatnonzero(~cleared).tolist()
    for row, data in zip(others, block.originals(others), strict=True):
        try:
            if (record := parse_record(data)) is not None:
                parsed[row] = record
        except ValueError as error:
            unreadable[row] = Problem("", str(error))
    blank = len(others) - len(parsed) - len(unreadable)
    yield Skipped(rejects_for(unreadable, block.origins, block.originals), blank)
    if parsed:
        pieces.append((np.array(list(parsed)), *cast_members(list(parsed.values()), rules)))
    if pieces:
        yield _in_order(block, pieces)


def _in_order(block: Block, pieces: list[Piece]) -> Decoded:
    rows = np.concatenate([piece[0] for piece in pieces])
    order = np.argsort(rows, kind="stable")
    kept = rows[order]
    columns = zip(*(piece[1] for piece in pieces), strict=True)
    arrays = [pa.concat_arrays(c).take(order) if len(c) > 1 else c[0] for c in columns]
    problems = {
        int(np.searchsorted(kept, numbers[row])): problem
        for numbers, _, found in pieces
        for row, problem in found.items()
    }
    return Decoded(
        arrays, block.origins[kept], problems, lambda some: block.originals(kept[some].tolist())
    )

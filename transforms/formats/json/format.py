"""JSON Lines, a JSON array of objects, and indented objects one after another."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import BinaryIO, Literal

import numpy as np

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
from beamload.transforms.formats.json.casting import cast_objects, densely
from beamload.transforms.formats.json.documents import Path, document_blocks
from beamload.transforms.formats.json.profile import JsonProfiler
from beamload.transforms.formats.json.records import Sorted, rejects_in, sort_records
from beamload.transforms.formats.json.tree import Tree
from beamload.transforms.formats.json.values import Values
from beamload.transforms.formats.spool import keep, kept
from beamload.transforms.formats.text import Text, next_line_start, peek
from beamload.transforms.records.errors import LoadError
from beamload.transforms.records.messages import shown_name
from beamload.transforms.schema.binding import Rule
from beamload.transforms.schema.profile import Profile, column_count
from beamload.transforms.stores import StoredFile

_LAYOUTS = {"lines": "JSON Lines", "array": "a JSON array", "documents": "JSON objects"}
_STRING = re.compile(rb'"(?:[^"\\]|\\.)*"')
_MOST_CELLS = 4 << 20
"""The limit for a batch. Records with a few of many keys take far more room than their text."""


@dataclass(frozen=True)
class Json(Format):
    text: Text
    layout: Literal["lines", "array", "documents"]
    path: Path = ()

    @classmethod
    def of(cls, file: StoredFile, stream: BinaryIO, context: Context) -> "Json":
        text = Text.of(file, stream, context.options)
        head = text.head(file, stream)[0].lstrip()
        if head.startswith(b"```"):
            raise LoadError(
                f"{file.uri}, line 1: the file starts with a code fence (```). Remove both fences."
            )
        if b"\0" in head[:4]:
            raise LoadError(
                f"{file.uri}, line 1: the file is not {text.encoding}. "
                "Name its encoding, as in --encoding utf-16-le."
            )
        if given := context.options.records_path:
            keys = re.sub(r"^\$?\.|\[\*?\]$", "", given).split(".")
            path = (None, *keys) if head.startswith(b"[") else tuple(keys)
            return cls(text, "array", path)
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
        known = *context.renamed_columns, *context.table
        profiler = JsonProfiler(context.declared, known, context.options)
        # Any record may have any key, so all JSON files share one set of columns.
        scan = Scan({"json": profiler.profile}, first=source.part.start)
        scan.next = max(source.part.start, self.text.mark)
        keys = defaultdict[str, dict[str, None]](dict)

        def noted(source: Input) -> Input:
            scan.columns[source.part.file.uri] = ()
            return source

        def scanned(sources: Iterable[Input]) -> Iterator[Sorted]:
            for found in self._sorted(sources):
                scan.regular &= not (len(found.bad) or found.blank)
                if found.objects:
                    profiler.add(found.objects)
                    _note_keys(found.objects, keys)
                    scan.columns = {uri: tuple(keys[shown_name(uri)]) for uri in scan.columns}
                scan.lines += len(found.block)
                scan.next = found.block.end
                yield found

        keep(map(noted, chain([source], inputs)), scanned, _size_of, self, scan)
        scan.records = records = scan.lines
        whole = source.part.is_whole and records == len(scan.columns) and not self.path
        if whole and (path := _path_of_rows(profiler.profile)):
            note = f"The file is one record. For a row for each item, pass --records-path {path}."
            scan.tally.note(note, source.part.file.uri, records)
        return scan

    def read(
        self, inputs: Iterable[Input], rules: Sequence[Rule], context: Context, *, regular: bool
    ) -> Iterator[Decoded | Skipped]:
        for block, objects, bad, blank in kept(inputs, partial(self._sorted, regular=regular)):
            yield Skipped([], blank)
            yield from map(Skipped, rejects_in(block, bad))
            if objects:
                yield from _decoded(objects, rules)

    def _sorted(self, inputs: Iterable[Input], *, regular: bool = False) -> Iterator[Sorted]:
        for block in self._blocks(inputs):
            if regular:
                yield Sorted(block, Values.records(Tree(block)), np.arange(0), 0)
            else:
                yield sort_records(block)

    def _blocks(self, inputs: Iterable[Input]) -> Iterator[Block]:
        if self.layout != "lines":
            yield from joined(chain.from_iterable(map(self._documents, inputs)))
            return
        source, inputs = peek(inputs)
        yield from until(self.text.blocks(inputs), self.text.end_of(source.part))

    def _documents(self, source: Input) -> Iterator[Block]:
        pieces = self.text.pieces_of(source, 0, lambda _: BLOCK_SIZE)
        path = self.path if self.layout == "array" else None
        return document_blocks(source.part.file.uri, pieces, path)


def _size_of(records: Sorted) -> int:
    """Estimates the memory that a block takes, with its index and its values' texts."""
    size = len(records.block.content) + 48 * len(records.block)
    if records.objects:
        tree = records.objects.tree
        size += 28 * len(tree.places) + 12 * len(tree.brackets)
    return size


def _decoded(records: Values, rules: Sequence[Rule]) -> Iterator[Decoded]:
    columns = [rule.column for rule in rules]
    # Nested columns are made whole at once; those at the top wait for their rows' turn.
    nested = column_count(columns) - len(columns)
    step = _MOST_CELLS // max(nested, 1)
    rows = _MOST_CELLS // max(len(columns), 1)
    for first in range(0, len(records), step):
        some = records if step >= len(records) else records[first : first + step]
        sparse = cast_objects(some, rules)
        for start in range(0, len(some), rows):
            stop = min(start + rows, len(some))
            arrays, problems = densely(sparse, rules, start, stop)
            block = records.tree.block.slice(first + start, first + stop)
            yield Decoded(arrays, block.origins, problems, block.originals)


def _note_keys(records: Values, keys: dict[str, dict[str, None]]) -> None:
    origins = records.tree.block.origins
    if len(origins.files) == 1:
        keys[origins.files[0]].update(dict.fromkeys(records.members))
        return
    for key, (rows, _) in records.members.items():
        for number in np.flatnonzero(np.bincount(origins.file_numbers[rows])).tolist():
            keys[origins.files[number]][key] = None


def _path_of_rows(profile: Profile) -> str:
    """Returns the path of the first array of objects that lies in nothing but objects."""
    for key, child in (profile.fields or {}).items():
        if child.items and child.items.fields:
            return key
        if path := _path_of_rows(child):
            return f"{key}.{path}"
    return ""


def _spans_lines(head: bytes) -> bool:
    """Tells whether objects run over several lines, or share one. A broken line does neither."""
    lines = [line for line in head.splitlines()[:50] if line.strip()]
    if not lines or not lines[0].startswith(b"{"):
        return False
    # This runs for each of many small files, and the first line nearly always decides.
    first = _STRING.sub(b'"', lines[0])
    if re.search(rb"\}\s*\{", first):
        return True
    if len(lines) == 1 or _is_whole(first):
        return False
    others = [_STRING.sub(b'"', line) for line in lines[1:]]
    return 2 * sum(map(_is_whole, others)) <= len(others)


def _is_whole(bare: bytes) -> bool:
    """Tells whether a line, with its strings taken out, looks like one object."""
    balanced = bare.count(b"{") == bare.count(b"}") and bare.count(b"[") == bare.count(b"]")
    return balanced and bare[:1] == b"{" and bare.rstrip()[-1:] == b"}"

"""CSV and TSV."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import BinaryIO

import pyarrow as pa
import pyarrow.compute as pc

from beamload.transforms.formats import extension
from beamload.transforms.formats.base import (
    MAX_RECORD_SIZE,
    Context,
    Decoded,
    Format,
    Input,
    Scan,
    Skipped,
)
from beamload.transforms.formats.blocks import Block, until
from beamload.transforms.formats.csv.dialect import (
    DELIMITERS,
    Dialect,
    ShortSampleError,
    UnclearError,
    sniff,
)
from beamload.transforms.formats.csv.parser import parse
from beamload.transforms.formats.csv.profile import CsvProfiler
from beamload.transforms.formats.csv.records import Grammar
from beamload.transforms.formats.text import HEAD_SIZE, PLAIN, Text, next_line_start
from beamload.transforms.options.reading import ReadOptions
from beamload.transforms.records.errors import LoadError
from beamload.transforms.schema.binding import Rule
from beamload.transforms.schema.columns import SOURCE_FILE, SOURCE_LINE
from beamload.transforms.stores import StoredFile
from beamload.transforms.values.casting import cast_columns

_TOTAL = re.compile(rb"\W*((grand |sub)?totals?|sum|summe|gesamt)\W", re.I)


@dataclass(frozen=True)
class Csv(Format):
    text: Text
    dialect: Dialect
    header: bytes = field(default=b"", compare=False, repr=False)

    @classmethod
    def of(cls, file: StoredFile, stream: BinaryIO, context: Context) -> "Csv":
        text, size = Text.of(file, stream, context.options), HEAD_SIZE
        names = [column.name for column in context.declared or context.table]
        known = tuple(name for name in names if name not in (SOURCE_FILE, SOURCE_LINE))
        tabs = extension(file.uri) in ("tsv", "tab")
        while True:
            head, complete = text.head(file, stream, size)
            try:
                dialect = sniff(head, complete, context.options, known, tabs)
                return cls(text, dialect, head[: dialect.data_start])
            except UnclearError as error:
                if not isinstance(error, ShortSampleError) or complete or size >= MAX_RECORD_SIZE:
                    raise LoadError(f"{file.uri}, {error}.") from None
                size *= 32

    @property
    def splittable(self) -> bool:
        return self.text.seekable

    @property
    def suggests_decimal_commas(self) -> bool:
        return self.dialect.delimiter == ";"

    def also_fits(self, stream: BinaryIO) -> bool:
        dialect, header = self.dialect, self.header
        # Padding and quoted nulls depend on the rows too.
        doubt = dialect.notes or dialect.quotes_nulls or f"{dialect.delimiter} ".encode() in header
        if doubt or len(dialect.keys) < 2 or header[-1:] != b"\n" or self.text != PLAIN:
            return False
        stream.seek(0)
        start = stream.read(len(header) + 1)
        return start[:-1] == header and start[-1:] not in f"{dialect.quote}\r\n".encode()

    def notes(self) -> Sequence[str]:
        dialect = self.dialect
        notes = {
            "the file is empty.": not dialect.keys,
            f"fields are separated by {self._separators}.": dialect.keys
            and dialect.delimiter != ",",
            "the space after each separator is not part of the value.": dialect.padded,
            'every field is quoted, so "" is NULL.': dialect.quotes_nulls,
        }
        return [*(note for note, applies in notes.items() if applies), *dialect.notes]

    def describe(self) -> str:
        quoting = f"quote {self.dialect.quote}" if self.dialect.quote else "no quoting"
        data = f"data from line {self.dialect.data_line}"
        return f"CSV, {self._separators}, {quoting}, {data}, {self.text.describe()}"

    @property
    def _separators(self) -> str:
        return DELIMITERS.get(self.dialect.delimiter, repr(self.dialect.delimiter))

    def scan(self, inputs: Iterable[Input], context: Context) -> Scan:
        inputs = iter(inputs)
        source = next(inputs)
        if source.part.line is None:
            source = self._guess_start(source)
        part = source.part
        profiler = CsvProfiler(self.dialect, context, part.file.uri)
        scan = Scan({self.dialect.keys: profiler.profile}, first=part.start)
        if not self.dialect.keys:
            return Scan()
        scan.lines = 0 if part.start else self.dialect.data_line - 1
        end = self.text.end_of(part)
        if end is not None:
            scan.next = max(part.start, self.text.mark + self.dialect.data_start)
        grammar, last, records = Grammar(self.dialect), None, 0

        def noted() -> Iterator[Input]:
            for each in chain([source], inputs):
                scan.columns[each.part.file.uri] = self.dialect.keys
                yield each

        for block, fitting, lines in grammar.records(self._blocks(noted()), end, profiler.pattern):
            scan.records = records = records + len(block)
            scan.lines += lines
            scan.next = block.end if end is not None else None
            scan.regular &= profiler.add(block, fitting) and lines == len(block)
            last = block if len(block) else last
        ends_file = last and records > 1 and (end is None or last.end >= part.file.size)
        if last and ends_file and _TOTAL.match(last.originals([len(last) - 1])[0]):
            note = "the last row looks like a total, and was loaded as data. Remove it if so."
            scan.tally.note(note, last.origins.at(len(last) - 1)[0])
        return scan

    def read(
        self, inputs: Iterable[Input], rules: Sequence[Rule], context: Context, *, regular: bool
    ) -> Iterator[Decoded | Skipped]:
        if not self.dialect.keys:
            return
        inputs = iter(inputs)
        source = next(inputs)
        end = self.text.end_of(source.part)
        blocks, grammar = self._blocks(chain([source], inputs)), Grammar(self.dialect)
        if regular:
            for block in until(blocks, end):
                yield self._decode(block, block, rules, context.options)
            return
        pattern = grammar.record()
        for block, fitting, _ in grammar.records(blocks, end, lambda _: pattern):
            fitting = grammar.parsable(block, fitting)
            odd = block.filter(~fitting)
            tidied, kept, skipped = grammar.tidy(odd, context.options)
            yield skipped
            good = fitting.copy()
            good[~fitting] = kept
            original = parsable = block.filter(good)
            if len(tidied) and tidied.content != odd.filter(kept).content:
                mended = pc.replace_with_mask(original.records, ~fitting[good], tidied.records)
                parsable = Block.of(mended, original.origins)
            if len(original):
                yield self._decode(parsable, original, rules, context.options)

    def _decode(
        self, block: Block, original: Block, rules: Sequence[Rule], options: ReadOptions
    ) -> Decoded:
        fields = [pa.field(key, pa.string()) for key in self.dialect.keys]
        parsed = parse(block, self.dialect, options, rules)
        arrays, problems = cast_columns(parsed, fields, rules, len(block))
        return Decoded(arrays, block.origins, problems, original.originals)

    def _blocks(self, inputs: Iterable[Input]) -> Iterator[Block]:
        return self.text.blocks(inputs, self.dialect.data_start, self.dialect.data_line)

    def _guess_start(self, source: Input) -> Input:
        start = next_line_start(source)
        peek = source._replace(part=replace(source.part, start=start, end=start + HEAD_SIZE))
        if lines := next(self._blocks([peek]), None):
            start += int(lines.offsets[Grammar(self.dialect).starts_inside_quotes(lines)])
        return source._replace(part=replace(source.part, start=start))

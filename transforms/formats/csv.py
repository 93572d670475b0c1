"""CSV and TSV."""

import codecs
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from beamload.transforms.errors import LoadError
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
from beamload.transforms.formats.csv_dialect import (
    DELIMITERS,
    Dialect,
    ShortSampleError,
    UnclearError,
    sniff,
)
from beamload.transforms.formats.csv_records import Grammar
from beamload.transforms.formats.text import (
    CACHED_SIZE,
    HEAD_SIZE,
    PLAIN,
    Block,
    Text,
    literal,
    next_line_start,
    until,
)
from beamload.transforms.options.reading import ReadOptions
from beamload.transforms.schema.binding import Rule, find
from beamload.transforms.schema.casting import cast_columns
from beamload.transforms.schema.columns import SOURCE_FILE, SOURCE_LINE
from beamload.transforms.schema.forms import TEXT
from beamload.transforms.schema.inference import SPELLED_TYPES
from beamload.transforms.schema.profile import Profile
from beamload.transforms.stores import StoredFile

_SEED_ROWS = 200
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
        profiler = _Profiler(self, context, part.file.uri)
        scan = Scan({self.dialect.keys: profiler.profile}, first=part.start)
        if not self.dialect.keys:
            return Scan()
        scan.lines = 0 if part.start else self.dialect.data_line - 1
        end = self.text.end_of(part)
        if end is not None:
            scan.next = max(part.start, self.text.mark + self.dialect.data_start)
        grammar, last, records = Grammar(self.dialect), None, 0
        for block, fitting, lines in grammar.records(
            self._blocks(chain([source], inputs)), end, profiler.pattern
        ):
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
        pattern = grammar.record([grammar.field] * len(self.dialect.keys))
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

    def parse(
        self, block: Block, options: ReadOptions, rules: Sequence[Rule] = ()
    ) -> list[pa.Array]:
        """The fields of sound UTF-8 records of the header's width.

        They are strings, unless a rule says that the parser may convert them.
        """
        dialect, data = self.dialect, block.content
        if bytes(data[:3]) == codecs.BOM_UTF8:
            # Arrow would take the start of this value for a byte order mark.
            data = memoryview(b"\n" + data)
        names = [str(place) for place in range(len(dialect.keys))]
        types = {key: _parsed_type(rule) for rule in rules for key in rule.sources}
        size = max(CACHED_SIZE, 2 * int(np.diff(block.offsets).max()), len(names) << 12)
        table = pyarrow.csv.read_csv(
            pa.BufferReader(data),
            pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=size),
            pyarrow.csv.ParseOptions(
                delimiter=dialect.delimiter,
                quote_char=dialect.quote or False,
                newlines_in_values=True,
            ),
            pyarrow.csv.ConvertOptions(
                check_utf8=False,
                column_types={
                    name: types.get(key, pa.string())
                    for name, key in zip(names, dialect.keys, strict=True)
                },
                null_values=["", *options.null_marker],
                strings_can_be_null=True,
                quoted_strings_can_be_null=dialect.quotes_nulls,
            ),
        )
        return [column.combine_chunks() for column in table.columns]

    def _decode(
        self, block: Block, original: Block, rules: Sequence[Rule], options: ReadOptions
    ) -> Decoded:
        fields = [pa.field(key, pa.string()) for key in self.dialect.keys]
        parsed = self.parse(block, options, rules)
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


def _parsed_type(rule: Rule) -> pa.DataType:
    column, spelling = rule.column, rule.spelling
    if not spelling.proven or column.mode == "REPEATED":
        return pa.string()
    if spelling.float_scale is not None:
        return pa.float64()
    return column.arrow_type if column.type in ("INT64", "DATE") else pa.string()


class _Profiler:
    """Profiles columns by parsing only the records that the profile so far does not explain."""

    def __init__(self, csv: Csv, context: Context, uri: str) -> None:
        self.csv, self.options, self.grammar = csv, context.options, Grammar(csv.dialect)
        self.columns = [Profile((uri, 0, rank)) for rank in range(len(csv.dialect.keys))]
        self.profile = Profile(
            (uri, 0, 0), fields=dict(zip(csv.dialect.keys, self.columns, strict=True))
        )
        given = [
            find(context.declared, key) or find(context.table, key) for key in csv.dialect.keys
        ]
        self.typed = [column is not None and column.type in SPELLED_TYPES for column in given]
        self.seeded = False
        # Such a separator cannot be taken for a part of a number or a date.
        self.simple = not re.match(r"[\w.:+ -]", csv.dialect.delimiter)

    def pattern(self, lines: Block) -> str | None:
        """Matches the records that would add nothing to the profile."""
        grammar = self.grammar
        if not self.seeded:
            self.seeded = True
            self._seed(lines.slice(0, _SEED_ROWS))
        syntax = {*f"{self.csv.dialect.delimiter}{self.csv.dialect.quote}\r\n"}
        plain = (marker for marker in self.options.null_marker if syntax.isdisjoint(marker))
        markers = "".join(f"|{literal(marker.encode())}" for marker in plain)
        fields = [
            grammar.field
            if TEXT in column.bare.seen and not typed
            else f"(?:{grammar.typed_field(column.bare.pattern(simple=True))}{markers})"
            for column, typed in zip(self.columns, self.typed, strict=True)
        ]
        return grammar.record(fields) if self.simple else None

    def add(self, block: Block, fitting: np.ndarray) -> bool:
        """Takes in the records. Says whether all of them can be parsed as they are."""
        fitting = self.grammar.parsable(block, fitting)
        if fitting.all():
            return True
        odd, before = block.filter(~fitting), self.pattern(block)
        if before and len(odd) > 2 * _SEED_ROWS:
            # What a few of them teach may explain the others, as when a counter gains a digit.
            self._learn(odd.filter(np.arange(len(odd))[::-1] % (len(odd) // _SEED_ROWS) == 0))
            if (pattern := self.pattern(block)) and pattern != before:
                odd = odd.filter(~self.grammar.parsable(odd, odd.matches(pattern)))
        return self._learn(odd)

    def _learn(self, odd: Block) -> bool:
        if not len(odd):
            return True
        tidied, _, _ = self.grammar.tidy(odd, self.options)
        if len(tidied):
            texts = self.csv.parse(tidied, self.options)
            for values, column, typed in zip(texts, self.columns, self.typed, strict=True):
                column.bare.add_all(values, self.options.date_format, typed=typed)
        return tidied is odd

    def _seed(self, lines: Block) -> None:
        """Learns from the first lines that are surely records, before the pattern's first use."""
        if whole := self.grammar.record([self.grammar.field] * len(self.columns)):
            sure = np.logical_and.accumulate(lines.matches(whole))
            self._learn(lines.filter(sure))

"""CSV and TSV."""

from collections.abc import Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain
from typing import BinaryIO

import numpy as np
import pyarrow as pa

from beamload.transforms.formats import extension
from beamload.transforms.formats.base import (
    MAX_RECORD_SIZE,
    Context,
    Decoded,
    Format,
    Input,
    Part,
    Scan,
    Skipped,
)
from beamload.transforms.formats.blocks import Block
from beamload.transforms.formats.csv.cells import rows_of
from beamload.transforms.formats.csv.dialect import DELIMITERS, Dialect
from beamload.transforms.formats.csv.footer import Footer, Tail, tail_size
from beamload.transforms.formats.csv.grammar import Grammar
from beamload.transforms.formats.csv.layout import ShortSampleError, UnclearError, sniff
from beamload.transforms.formats.csv.parser import parse, proven_types, ready_for
from beamload.transforms.formats.csv.plain import plain_dialect
from beamload.transforms.formats.csv.profile import CsvProfiler
from beamload.transforms.formats.csv.records import Splitter
from beamload.transforms.formats.csv.tidying import Fields, fields_of, tidy
from beamload.transforms.formats.csv.totals import Claim, Sums
from beamload.transforms.formats.spool import keep, kept
from beamload.transforms.formats.text import HEAD_SIZE, Text, next_line_start, peek
from beamload.transforms.records.errors import LoadError
from beamload.transforms.records.messages import excerpt
from beamload.transforms.records.rejects import RecordLayout
from beamload.transforms.records.tally import Tally
from beamload.transforms.schema.binding import Rule, rules_of_kind
from beamload.transforms.schema.columns import SOURCE_FILE, SOURCE_LINE
from beamload.transforms.schema.kinds import kind_name
from beamload.transforms.stores import StoredFile
from beamload.transforms.values.casting import cast_columns

_DOUBTFUL_LINES = 500
_Lines = Generator[Block, None, tuple[Footer, int] | None]
"""Yields the lines above a footer, and returns the footer with the line on which it starts."""


@dataclass(frozen=True)
class Csv(Format):
    text: Text
    dialect: Dialect
    layout: RecordLayout = field(compare=False, repr=False)

    @classmethod
    def of(
        cls,
        file: StoredFile,
        stream: BinaryIO,
        context: Context,
        spelled: tuple[tuple[str, str], ...] = (),
    ) -> "Csv":
        options = context.options
        text = Text.of(file, stream, options)
        usual = "\t" if extension(file.uri) in ("tsv", "tab") else ","
        escape = options.escape if options.escape != options.quote else ""
        guesses = None in (options.skip_leading_rows, options.skip_trailing_rows)
        base = Dialect(usual, options.quote, escape or "", guesses=guesses, spelled=spelled)
        size = HEAD_SIZE
        while True:
            head, complete = text.head(file, stream, size)
            try:
                dialect = plain_dialect(head, complete, options, base)
                dialect = dialect or sniff(head, complete, options, _known(context), base)
                header = head[: dialect.data_start].decode(errors="surrogateescape")
                kind = kind_name(dialect.delimiter, dialect.keys)
                layout = RecordLayout("csv", header, kind, options.skip_trailing_rows or 0)
                return cls(text, dialect, layout)
            except UnclearError as error:
                if not isinstance(error, ShortSampleError) or complete or size >= MAX_RECORD_SIZE:
                    raise LoadError(f"{file.uri}, " + error.message + ".") from None
                size *= 32

    @property
    def splittable(self) -> bool:
        return self.text.seekable and not self.dialect.masks

    def notes(self) -> Sequence[str]:
        dialect = self.dialect
        if not dialect.keys:
            return ["the file is empty."]
        notes = []
        if dialect.delimiter != ",":
            notes.append(f"fields are separated by {self._separators}.")
        if dialect.padded:
            notes.append("the space after each separator is not part of the value.")
        if dialect.escape:
            notes.append(f"quotes are escaped with {dialect.escape}.")
        if dialect.quote != '"':
            quoting = f"fields are quoted with {dialect.quote}."
            notes.append(quoting if dialect.quote else "quotes are plain text.")
        if dialect.quotes_nulls:
            notes.append('every field is quoted, so "" is NULL.')
        return [*notes, *dialect.notes]

    def describe(self) -> str:
        quoting = f"quote {self.dialect.quote}" if self.dialect.quote else "no quoting"
        data = f"data from line {self.dialect.data_line}"
        return f"CSV, {self._separators}, {quoting}, {data}, {self.text.describe()}"

    @property
    def _separators(self) -> str:
        return DELIMITERS.get(self.dialect.delimiter, repr(self.dialect.delimiter))

    def scan(self, inputs: Iterable[Input], context: Context) -> Scan:
        if not self.dialect.keys:
            return Scan()
        inputs = iter(inputs)
        source = next(inputs)
        if source.part.line is None:
            source = self._guess_start(source, context)
        part = source.part
        profiler = CsvProfiler(self.dialect, context, part.file.uri)
        scan = Scan(
            {(self.dialect.delimiter, self.dialect.keys): profiler.profile}, first=part.start
        )
        profiler.profile.delimiter = self.dialect.delimiter
        first_line = part.line or 1
        if not part.start:
            scan.lines = self.dialect.data_line - 1
        end = self.text.end_of(part)
        if end is not None:
            scan.next = max(part.start, self.text.mark + self.dialect.data_start)

        def lines(each: Input) -> Iterator[Block]:
            scan.columns[each.part.file.uri] = self.dialect.keys
            if not each.part.start:
                for line, what in self.dialect.left_out:
                    scan.tally.leave_out_line(each.part.file.uri, line, what)
            return self._above_footer(each, context, scan)

        def scanned(sources: Iterable[Input]) -> Iterator[Fields]:
            for found in self._splitter(end, context).records(self.text.blocks(sources, lines)):
                fields = fields_of(found, self.dialect, context.options, profiler.parse)
                scan.records = (scan.records or 0) + len(found.block) + found.blank
                scan.next = found.end
                scan.lines = found.end_line - first_line
                scan.odd_values = profiler.odd_values()
                if len(found.headings):
                    self._check_headings(found.headings, context, scan.tally)
                yield fields

        keep(chain([source], inputs), scanned, Fields.size, self, scan)
        # What follows the last record, such as a footer, belongs to the last range.
        if end is None or (scan.next or 0) < end:
            scan.next = None
        profiler.finish()
        return scan

    def read(
        self, inputs: Iterable[Input], rules: Sequence[Rule], context: Context, *, regular: bool
    ) -> Iterator[Decoded | Skipped]:
        if not self.dialect.keys:
            return
        dialect = self.dialect
        options = context.options
        rules = rules_of_kind(rules, dialect.delimiter, dialect.keys)
        parse_proven = partial(parse, dialect=dialect, options=options, types=proven_types(rules))

        def parsed(sources: Iterable[Input]) -> Iterator[Fields]:
            source, sources = peek(sources)
            lines = self.text.blocks(sources, lambda each: self._above_footer(each, context))
            found = self._splitter(self.text.end_of(source.part), context).records(lines)
            return (fields_of(one, dialect, options, parse_proven) for one in found)

        texts = [pa.field(key, pa.string()) for key in dialect.keys]
        for records, rejects, good, columns in kept(inputs, parsed):
            if records.blank:
                yield Skipped([], records.blank)
            for some in rejects():
                yield Skipped(some, 0, self.layout)
            if len(good):
                columns = ready_for(rules, columns, dialect, options)
                arrays, problems = cast_columns(columns, texts, rules, len(good))
                originals = Grammar(dialect).originals(good)
                yield Decoded(arrays, good.origins, problems, originals, self.layout)

    def _splitter(self, end: int | None, context: Context) -> Splitter:
        return Splitter(Grammar(self.dialect), end, "quote" in context.options.model_fields_set)

    def _lines(self, source: Input) -> Iterator[Block]:
        """Returns the lines under the header."""
        lines = self.text.lines(source, self.dialect.data_start, self.dialect.data_line)
        return filter(None, self.dialect.masked_lines(lines)) if self.dialect.masks else lines

    def _above_footer(
        self, source: Input, context: Context, scan: Scan | None = None
    ) -> Iterator[Block]:
        """Yields the lines of the records. For a scan, it also checks and counts the footer."""
        if self.text.end_of(source.part) is None:
            found = yield from self._lines_of_file(source, context)
        else:
            found = yield from self._lines_of_range(source, context)
        if found and scan:
            footer, first_line = found
            self._check_footer(footer, first_line, source, context)
            if footer.claims:
                scan.totalled.add(source.part.file.uri)
            for row in footer.rows:
                line = first_line + row.line - footer.start
                scan.tally.leave_out_line(source.part.file.uri, line, footer.describe(row))

    def _check_headings(self, headings: Block, context: Context, tally: Tally) -> None:
        """Counts the lines among the records that look like none, but asks if one could load."""
        dialect = self.dialect
        # The lines are masked already.
        plain = Dialect(dialect.separator, dialect.quote, padded=dialect.padded)
        headers = [dialect.keys, *dialect.headings]
        would_load = tidy(Grammar(dialect), headings, context.options)[1]
        for place, text in enumerate(headings.records.to_pylist()):
            file, line = headings.origins.at(place)
            row = next(rows_of([text.decode(errors="surrogateescape")], plain))
            if any(list(filter(None, names)) == row.filled for names in headers):
                tally.leave_out_line(file, line, "the header again")
            elif row.is_rule:
                tally.leave_out_line(file, line, "dashes")
            elif not would_load[place]:
                tally.leave_out_line(file, line, "a remark")
            else:
                raise LoadError(
                    f"{file}, line {line}: "
                    + excerpt(row.text.strip())
                    + " may be a comment or a header, not a record. Remove it, or load it with "
                    f"{dialect.skip_flags} --skip-trailing-rows 0."
                )

    def _lines_of_file(self, source: Input, context: Context) -> _Lines:
        """Holds the last lines back until the end shows."""
        held: list[Block] = []
        whole = True
        size = tail_size(context.options)
        for block in self._lines(source):
            held.append(block)
            while sum(len(later.content) for later in held[1:]) >= size:
                whole = False
                yield held.pop(0)
        if not held:
            return None
        spare = sum(len(block.content) for block in held) - size
        if spare > 0:
            whole = False
            skip = int(np.searchsorted(held[0].offsets[:-1], held[0].offsets[0] + spare))
            tail = Block.concat([held[0].slice(skip), *held[1:]])
        else:
            tail = Block.concat(held)
        footer = self._footer(tail, whole, context)
        left = sum(map(len, held)) - footer.lines
        for block in held:
            if left > 0:
                yield block if left >= len(block) else block.slice(0, left)
            left -= len(block)
        if not footer.lines:
            return None
        return footer, tail.origins.at(len(tail) - footer.lines)[1]

    def _lines_of_range(self, source: Input, context: Context) -> _Lines:
        """Looks at the file's end only when it gets near."""
        footer: Footer | None = None
        footer_start = source.part.file.size
        tail_start = source.part.file.size - tail_size(context.options)
        for block in self._lines(source):
            if footer is None and block.end > tail_start:
                footer, footer_start = self._footer_from(tail_start, source, context)
            kept = block.before(footer_start)
            if len(kept):
                yield kept
            if footer and len(kept) < len(block):
                # A range reads on past its end, but the footer belongs to just one.
                is_own = footer_start < source.part.end
                return (footer, block.origins.at(len(kept))[1]) if is_own else None
        return None

    def _footer_from(self, start: int, source: Input, context: Context) -> tuple[Footer, int]:
        """Returns the footer that lies after this place in the file, and where it starts."""
        file = source.part.file
        place = source.stream.tell()
        whole = start <= self.text.mark + self.dialect.data_start
        first = 0 if whole else next_line_start(Input(Part(file, start, file.size), source.stream))
        blocks = list(self._lines(Input(Part(file, first, file.size), source.stream)))
        source.stream.seek(place)
        if not blocks:
            return Footer(), file.size
        tail = Block.concat(blocks)
        footer = self._footer(tail, whole, context)
        return footer, tail.slice(0, len(tail) - footer.lines).end

    def _footer(self, tail: Block, whole: bool, context: Context) -> Footer:
        typed = bool(context.declared or (context.table and context.fills_table))
        return Tail(tail, whole, self.dialect, context.options, typed).footer()

    def _check_footer(self, footer: Footer, line: int, source: Input, context: Context) -> None:
        """Stops the load unless the footer, which starts on this line, is proven to be one."""
        uri = source.part.file.uri
        if footer.is_suspect:
            raise LoadError(
                f"{uri}, line {line}: "
                + excerpt(footer.rows[0].text.strip())
                + f" may be a total or a footer, not a record. Either {footer.flags}."
            )
        if not footer.claims:
            return
        sums = self._add_up(source, context, footer.claims)
        for claim in footer.claims:
            if problem := claim.contradiction(sums):
                raise LoadError(
                    f"{uri}, line {line + claim.row.line - footer.start}: "
                    + problem
                    + f". If the file was cut, fetch it again. Otherwise {footer.flags}."
                )

    def _add_up(self, source: Input, context: Context, claims: Sequence[Claim]) -> Sums:
        """Goes through the whole file once more, for what its footer claims."""
        file = source.part.file
        lines = self._above_footer(source._replace(part=Part(file, 0, file.size)), context)
        splitter = self._splitter(None, context)
        places = {place for claim in claims for place in claim.sums}
        any_column = any(claim.loose_sums for claim in claims)
        as_text = partial(parse, dialect=self.dialect, options=context.options, types={})
        sums = Sums()
        for found in splitter.records(lines):
            sums.records += len(found.block)
            sums.blank += found.blank
            if places or any_column:
                columns = fields_of(found, self.dialect, context.options, as_text).columns
                sums.add(pair for pair in enumerate(columns) if any_column or pair[0] in places)
        return sums

    def _guess_start(self, source: Input, context: Context) -> Input:
        """Moves a range's start to where its first record seems to begin."""
        start = next_line_start(source)
        head = source._replace(part=replace(source.part, start=start, end=start + HEAD_SIZE))
        if lines := next(self._lines(head), None):
            grammar = Grammar(self.dialect)
            inside = grammar.starts_inside_quotes(lines)
            some = lines.filter(~grammar.blanks(lines)).slice(0, _DOUBTFUL_LINES)
            doubtful = not inside and len(grammar.paired_starts(some)) == _DOUBTFUL_LINES + 1
            if doubtful and not len(tidy(grammar, some, context.options)[0]):
                # Most likely all of it is in one value. If not, it is scanned again.
                raise LoadError(f"{source.part.file.uri} has no record after byte {start}.")
            start += int(lines.offsets[inside])
        return source._replace(part=replace(source.part, start=start))


def _known(context: Context) -> list[str]:
    """Returns the names of the columns that a file is expected to have."""
    names = [column.name for column in context.declared or context.table]
    return [name for name in names if name not in (SOURCE_FILE, SOURCE_LINE)]

"""CSV's grammar: where records end, and which of them Arrow's lenient parser may be given."""

import codecs
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beamload.transforms.formats.base import MAX_RECORD_SIZE, Skipped
from beamload.transforms.formats.blocks import LINE_END, Block, literal
from beamload.transforms.formats.csv.dialect import Dialect
from beamload.transforms.formats.text import NOT_UTF8
from beamload.transforms.options.reading import ReadOptions
from beamload.transforms.records.errors import LoadError, plural
from beamload.transforms.records.rejects import Originals
from beamload.transforms.schema.names import is_unnamed
from beamload.transforms.values.parsing import Problem
from beamload.transforms.values.rejecting import rejects_for

# Past this even a pattern of untyped fields outgrows RE2's cache.
_WIDEST_PATTERN = 2000
_HEADING_CELLS = 50
_FEW_LINES = 64


class Records(NamedTuple):
    block: Block
    fitting: Any
    """Mask of the records that matched the pattern asked for."""
    lines: int
    end: int
    """The place in the file after these lines."""
    headings: int = 0
    """Rows among them that are not records, and so not in the block."""


@dataclass(frozen=True)
class Grammar:
    """Patterns over bytes. A quote counts only at the start of a field, as in `5" disk`."""

    dialect: Dialect
    trusts_quotes: bool = False
    """The user named the quote."""

    @property
    def separator(self) -> str:
        return rf"\x{ord(self.dialect.separator):02x}"

    @property
    def quote(self) -> str:
        # No UTF-8 has the byte FF.
        return rf"\x{ord(self.dialect.quote or chr(255)):02x}"

    @property
    def quoted_rest(self) -> str:
        return f"(?:[^{self.quote}]|{self.quote}{self.quote})*"

    @property
    def opening(self) -> str:
        return " *" * self.dialect.padded + self.quote

    @property
    def bare(self) -> str:
        space, stop = " " * self.dialect.padded, rf"{self.separator}\r\n"
        return f"{' *' * self.dialect.padded}(?:[^{self.quote}{space}{stop}][^{stop}]*)?"

    @property
    def field(self) -> str:
        return f"(?:{self.opening}{self.quoted_rest}{self.quote}|{self.bare})"

    @property
    def _any_record(self) -> str:
        return f"{self.field}(?:{self.separator}{self.field})*{LINE_END}"

    def blanks(self, block: Block) -> Any:
        """Mask of the records with nothing but separators and spaces."""
        spacing = list(f" \t\r\n\x1a{self.dialect.separator}".encode())
        blank = np.isin(np.frombuffer(block.data, np.uint8)[block.offsets[:-1]], spacing)
        if blank.any():
            blank[blank] = block.filter(blank).matches(rf"[ \t\x1a{self.separator}]*{LINE_END}")
        return blank

    @cached_property
    def _heading(self) -> tuple[Any, str]:
        """The first two bytes that a heading or comment may have, and a pattern of the whole."""
        dialect, starts, patterns = self.dialect, np.zeros((256, 256), bool), []
        for cells in dialect.headings:
            texts = [cell.encode(errors="surrogateescape") for cell in cells[:_HEADING_CELLS]]
            while len(texts) > 1 and not texts[-1]:
                texts.pop()
            texts = [text[:1000] for text in texts]
            fields = (f" *{self.quote}?{literal(text)}{self.quote}?" for text in texts)
            rest = ".*" if len(cells) > _HEADING_CELLS else f"(?:{self.separator})*{LINE_END}"
            patterns.append(f"(?:{literal(codecs.BOM_UTF8)})?{self.separator.join(fields)}{rest}")
            for start in (texts[0], dialect.quote.encode() + texts[0], codecs.BOM_UTF8):
                start = start or dialect.separator.encode()
                starts[start[0], start[1] if len(start) > 1 else slice(None)] = True
        if mark := dialect.comment.encode():
            # Without a space, and with fields, it may be a record such as `#12,x`.
            patterns.append(f"{literal(mark)}(?:[ #].*|[^{self.separator}]*)")
            starts[mark[0]] = True
        return starts, "|".join(patterns)

    def headings(self, block: Block) -> Any:
        """Mask of the comments, and of the rows that repeat one from above the data."""
        starts, pattern = self._heading
        codes, places = np.frombuffer(block.data, np.uint8), block.offsets[:-1]
        found = starts[codes[places], codes.take(places + 1, mode="clip")]
        if found.any():
            found[found] = block.filter(found).matches(pattern)
        return found

    def _without_headings(self, records: Records) -> Records:
        block, found = records.block, self.headings(records.block)
        if not found.any():
            return records
        return records._replace(
            block=block.filter(~found), fitting=records.fitting[~found], headings=int(found.sum())
        )

    def parsable(self, block: Block, fitting: Any) -> Any:
        """Mask of the records that matched a record's pattern and need no tidying."""
        return fitting & block.is_utf8() & ~self.blanks(block)

    def record(self, fields: Sequence[str] = ()) -> str | None:
        """Matches records of these fields, or else any of the header's width."""
        width = len(self.dialect.keys)
        if self.dialect.padded or width > _WIDEST_PATTERN:
            return None
        return self.separator.join(fields or [self.field] * width) + LINE_END

    def typed_field(self, value: str | None) -> str:
        """A field that is empty or matches `value`, quoted or not."""
        options = [value, f"{self.quote}{value}{self.quote}"] if value else []
        if self.dialect.quotes_nulls:
            options.append(self.quote * 2)
        return f"(?:{'|'.join(options)})?"

    def starts_inside_quotes(self, lines: Block) -> int:
        """How many of the first lines seem to belong to a record from before. Only a guess."""
        whole = self.record()
        if (
            not self.dialect.quote
            or not len(lines)
            or (whole and lines.slice(0, 1).matches(whole)[0])
        ):
            return 0
        counts = pc.count_substring(lines.records, self.dialect.quote).to_numpy()
        odd = np.flatnonzero(counts % 2)
        if not len(odd):
            return 0
        closing = f"{self.quoted_rest}{self.quote}(?:{self.separator}{self.field})*{LINE_END}"
        return (
            int(odd[0]) + 1 if lines.slice(int(odd[0]), int(odd[0]) + 1).matches(closing)[0] else 0
        )

    def records(
        self, blocks: Iterable[Block], end: int | None, pattern: Callable[[Block], str | None]
    ) -> Iterator[Records]:
        """Joins the lines of each record, up to the first that starts at or after `end`.

        `pattern(lines)` gives a pattern of whole records, or None. It is tried first, since a line
        that matches it needs no other look.
        """
        held: Block | None = None
        for block in blocks:
            lines = Block.concat([held, block]) if held else block
            wanted = pattern(lines)
            fitting = self._whole_records(lines, wanted)
            starts = np.flatnonzero(np.concatenate([[True], ~self._ends_open(lines, fitting)]))
            if end is not None:
                starts = starts[: np.searchsorted(lines.offsets[starts], end - lines.position) + 1]
            done = end is not None and lines.position + lines.offsets[starts[-1]] >= end
            held = lines.slice(int(starts[-1])) if starts[-1] < len(lines) and not done else None
            yield self._without_headings(self._joined(lines, starts, fitting, wanted))
            if done:
                return
            if held and len(held.content) > MAX_RECORD_SIZE:
                raise self._unclosed(held, f"within {MAX_RECORD_SIZE >> 20} MiB, a record's limit")
        if held:
            raise self._unclosed(held, "before the end of the file")

    def tidy(self, block: Block, options: ReadOptions) -> tuple[Block, Any, Skipped]:
        """Makes records into ones with exactly the header's fields, or sets them aside.

        Returns them, a mask of the records that they came from, and the others.
        """
        width, mark = len(self.dialect.keys), self.dialect.separator
        blank = self.blanks(block)
        sound = block.matches(self._any_record)
        texts = pc.replace_substring_regex(block.records, f"{LINE_END}$", b"", max_replacements=1)
        quoted = f"(^|{self.separator}){self.opening}({self.quoted_rest}){self.quote}"
        has_quotes = (
            self.dialect.quote and pc.any(pc.match_substring(texts, self.dialect.quote)).as_py()
        )
        outside = pc.replace_substring_regex(texts, quoted, r"\1.") if has_quotes else texts
        counts = pc.count_substring(outside, mark).to_numpy() + 1
        # A blank last field adds no value, and a trailing unnamed column asks for none.
        filled = counts
        if (counts > width).any():
            nothing = rf"(?:{self.separator} *(?:{self.quote}\s*{self.quote})?)*"
            last = f"(?s)^{self.field}(?:{self.separator}{self.field})*?(?P<m>{nothing})$"
            ending = pc.extract_regex(texts, last if has_quotes else f"(?P<m>{nothing})$").field(0)
            filled = counts - pc.count_substring(ending, mark).to_numpy()
        named = max(
            (n for n, key in enumerate(self.dialect.keys, 1) if not is_unnamed(key)), default=width
        )
        short = (counts < named) & (counts != self.dialect.short_width)
        short &= not options.allow_jagged_rows
        long = (filled > width) & (not options.ignore_unknown_values)
        utf8 = block.is_utf8()
        bad = ~blank & (~sound | short | long | ~utf8)
        problems = {
            row: Problem("", _reason(int(counts[row]), width, sound[row], utf8[row]))
            for row in np.flatnonzero(bad).tolist()
        }
        rejects = rejects_for(problems, block.origins, self.originals(block))
        skipped = Skipped(rejects, int(blank.sum()))
        keep = ~blank & ~bad
        if (counts[keep] == width).all() and not self.dialect.padded:
            return block.filter(keep), keep, skipped
        return (
            Block.of(self._squared(texts.filter(keep), counts[keep]), block.origins[keep]),
            keep,
            skipped,
        )

    def originals(self, block: Block) -> Originals:
        return lambda rows: list(map(self.dialect.written, block.originals(rows)))

    def _squared(self, texts: pa.Array, counts: Any) -> pa.Array:
        """Unpads the records, and cuts or fills them to the header's width."""
        width, mark = len(self.dialect.keys), self.dialect.separator.encode()
        if self.dialect.padded:
            quoted = f"{self.quote}{self.quoted_rest}{self.quote}"
            field = f"({self.separator}) *({quoted}|[^{self.separator}]*)"
            led = pc.binary_join_element_wise(b"", texts, mark)
            texts = pc.binary_slice(pc.replace_substring_regex(led, field, r"\1\2"), 1, 1 << 30)
        for extra in np.unique(counts[counts > width] - width).tolist():
            fields = (self.separator + self.field) * extra
            rows = pa.array(counts == width + extra)
            cut = pc.replace_substring_regex(
                texts.filter(rows),
                f"(?s)^({self.field}(?:{self.separator}{self.field})*){fields}$",
                r"\1",
            )
            texts = pc.replace_with_mask(texts, rows, cut)
        filling = pc.binary_repeat(mark, pa.array((width - counts).clip(0)))
        return pc.binary_join_element_wise(texts, filling, b"\n", b"")

    def _whole_records(self, lines: Block, record: str | None) -> Any:
        """Mask of the lines that match a record's pattern, each on its own."""
        if record is None:
            return np.zeros(len(lines), bool)
        unbroken = rf"(?:[^{self.quote}\r\n]|{self.quote}{self.quote})*"
        return lines.matches_line(record.replace(self.quoted_rest, unbroken))

    def _ends_open(self, lines: Block, fitting: Any) -> Any:
        """Mask of the lines that end inside a quoted field, the first starting outside one."""
        opens = np.zeros(len(lines), bool)
        if fitting.all() or not self.dialect.quote:
            return opens
        stop = rf"{self.separator}\r\n"
        after_quote = f"{self.quote}(?:[^{self.quote}{stop}][^{stop}]*)?{self.separator}"
        loose = f"(?:{self.opening}{self.quoted_rest}{after_quote}|{self.bare}{self.separator})"
        from_outside = f"{loose}*{self.opening}{self.quoted_rest}"
        from_inside = f"{self.quoted_rest}(?:{after_quote}{from_outside})?"
        odd = lines.filter(~fitting)
        opens[~fitting] = odd.matches(from_outside)
        if not opens.any():
            return opens
        # Whole-looking lines are seldom inside a field, so that is assumed, and then checked.
        stays = np.ones(len(lines), bool)
        stays[~fitting] = odd.matches(from_inside)
        states = _follow(opens, stays)
        if (states[:-1] & fitting[1:]).any():
            states = _follow(opens, lines.matches(from_inside))
        return states

    def _joined(self, lines: Block, starts: Any, fitting: Any, wanted: str | None) -> Records:
        count, end = int(starts[-1]), lines.position + int(lines.offsets[starts[-1]])
        if count == len(starts) - 1:
            return Records(lines.slice(0, count), fitting[:count], count, end)
        block, several = lines.grouped(starts), np.diff(starts) > 1
        long, files = block.filter(several), lines.origins.file_numbers
        if (across := files[starts[:-1]] != files[starts[1:] - 1]).any():
            raise self._unclosed(block.filter(across), "before the end of the file")
        if self.dialect.delimiter not in ",;" and not self.trusts_quotes:
            # Such a separator is not in prose, so lines that all have a row's worth are rows.
            marks = pc.count_substring(long.records, self.dialect.separator).to_numpy()
            rows = marks == np.diff(starts)[several] * (len(self.dialect.keys) - 1)
            if (rows := rows & (marks > 0)).any():
                file, line = long.filter(rows).origins.at(0)
                raise LoadError(
                    f"{file}, line {line}: a quote joins lines that each look like a row. Pass "
                    "--quote '' if quotes are plain text in this file, or else --quote '\"'."
                )
        matched, doubtful = fitting[starts[:-1]], several.copy()
        matched[several] = long.matches(wanted) if wanted else False
        doubtful &= ~matched
        doubtful[doubtful] = ~block.filter(doubtful).matches(self._any_record)
        if doubtful.any():
            apart = [self._apart(lines, starts[n], starts[n + 1]) for n in np.flatnonzero(doubtful)]
            starts = np.unique(np.concatenate([starts, *apart]))
            return Records(lines.grouped(starts), np.zeros(len(starts) - 1, bool), count, end)
        return Records(block, matched, count, end)

    def _apart(self, lines: Block, start: int, stop: int) -> Any:
        """The lines that a stray quote ran into, if they are plainly records of their own."""
        unbroken = rf"{self.opening}(?:[^{self.quote}\r\n]|{self.quote}{self.quote})*{self.quote}"
        field = rf"(?:{unbroken}|[^{self.quote}{self.separator}\r\n]*)"
        width, numbers = len(self.dialect.keys), lines.origins.lines
        if 1 < width <= _WIDEST_PATTERN and numbers[stop - 1] - numbers[start] < _FEW_LINES:
            record = self.separator.join([field] * width) + LINE_END
            if lines.slice(start + 1, stop).matches(record).all():
                return np.arange(start, stop)
        # Which of its lines were meant as rows cannot be known.
        raise self._unclosed(lines.slice(start), "at the end of a field")

    def _unclosed(self, block: Block, where: str) -> LoadError:
        file, line = block.origins.at(0)
        return LoadError(
            f"{file}, line {line}: a quote is opened and not closed {where}. Close it, double the "
            "quotes inside it, or pass --quote '' if quotes are plain text in this file."
        )


def _follow(from_outside: Any, from_inside: Any) -> Any:
    """The state after each line. A line sets it, keeps it or flips it."""
    sets = from_outside == from_inside
    flips = np.cumsum(from_outside & ~from_inside)
    last = np.maximum.accumulate(np.where(sets, np.arange(len(sets)), -1))
    base = np.where(last >= 0, from_outside[last] - flips[last], 0)
    return (base + flips) % 2 == 1


def _reason(count: int, width: int, sound: bool, utf8: bool) -> str:
    if not utf8:
        return NOT_UTF8
    if not sound:
        return (
            "a quote is not closed at the end of its field; double the quotes inside a field, "
            "or pass --escape or --quote ''"
        )
    fix = (
        "quote values that hold the separator, check --delimiter and --skip-leading-rows, or drop "
        "the extra ones with --ignore-unknown-values"
        if count > width
        else "--allow-jagged-rows reads the missing ones as NULL, and --skip-trailing-rows "
        "leaves out a footer"
    )
    return f"the row has {plural(count, 'field')}, not {width}; {fix}"

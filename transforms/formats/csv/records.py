"""Where CSV records end."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow.compute as pc

from beamload.transforms.formats.base import MAX_RECORD_SIZE
from beamload.transforms.formats.blocks import Block
from beamload.transforms.formats.csv.grammar import Grammar
from beamload.transforms.records.errors import LoadError
from beamload.transforms.records.origins import Indices

_FEW_LINES = 64


class Records(NamedTuple):
    block: Block
    fitting: Any
    """Mask of the records that are UTF-8 and matched the pattern asked for."""
    regular: bool
    """`Splitter.regular` finds the same ones."""
    end: int
    """The place in the file after them."""
    end_line: int
    blank: int
    """Blank rows among them, which are not in the block."""
    has_headings: bool
    """Comments or repeated headers were left out."""


@dataclass
class Splitter:
    grammar: Grammar
    end: int | None
    """No record is wanted that starts here or later in the file."""
    trusts_quotes: bool
    """The user named the quote."""

    def regular(self, blocks: Iterable[Block]) -> Iterator[Block]:
        """Quicker than `records`, where a scan saw that counting quotes is enough."""
        found = self._split(blocks, lambda lines: (self.grammar.paired_starts(lines), None))
        return (lines.grouped(starts) for lines, starts, _ in found if len(starts) > 1)

    def records(
        self, blocks: Iterable[Block], pattern: Callable[[Block], str | None]
    ) -> Iterator[Records]:
        """Joins the lines of each record.

        `pattern(lines)` gives a pattern of whole records, or None. It is tried first: a record
        that matches it needs no other look.
        """
        # Counting quotes is tried where values have line breaks: at the top, or in the last block.
        tries_pairs = breaks_at_top = self.grammar.dialect.line_breaks
        paired = False

        def split(lines: Block) -> tuple[Indices, Any]:
            nonlocal paired
            wanted = pattern(lines)
            found = self._checked_pairs(lines, wanted) if tries_pairs else None
            paired = found is not None
            return found or self._by_states(lines, wanted)

        for lines, starts, fitting in self._split(blocks, split):
            block, count = lines.grouped(starts), int(starts[-1])
            fitting, has_breaks = fitting[: len(block)], count > len(block)
            tries_pairs = breaks_at_top or has_breaks
            if has_breaks:
                self._check_joins(lines, starts)
            if has_breaks and not paired and (apart := self._apart(lines, starts, fitting)):
                block = lines.grouped(np.unique(np.concatenate([starts, *apart])))
                fitting = np.zeros(len(block), bool)
            blank, headings = self.grammar.blanks(block), self.grammar.headings(block)
            regular, kept = paired if breaks_at_top else not has_breaks, ~blank & ~headings
            numbers = lines.origins.lines
            yield Records(
                block.filter(kept),
                (fitting & block.is_utf8())[kept],
                regular and bool(kept.all()),
                block.end,
                int(numbers[count] if count < len(lines) else numbers[-1] + 1),
                int(blank.sum()),
                bool((headings & ~blank).any()),
            )

    def _split(
        self, blocks: Iterable[Block], split: Callable[[Block], tuple[Indices, Any]]
    ) -> Iterator[tuple[Block, Indices, Any]]:
        """Lines, the first of each whole record among them and the next, and more from `split`."""
        grammar, held = self.grammar, list[Block]()
        for block in blocks:
            goes_on = held and block.origins.files == held[0].origins.files[-1:]
            if goes_on and (
                not grammar.has_quotes(block) or block.as_one().matches(grammar.quoted_rest)[0]
            ):
                held.append(_of_one_value(block))
            else:
                lines = Block.concat([*held, block])
                starts, more = split(lines)
                if self.end is not None:
                    wanted = np.searchsorted(lines.offsets[starts], self.end - lines.position)
                    starts = starts[: wanted + 1]
                yield lines, starts, more
                if self.end is not None and lines.position + lines.offsets[starts[-1]] >= self.end:
                    return
                rest = lines.slice(int(starts[-1]))
                held = [_of_one_value(rest)] if len(rest) else []
            if sum(len(part.content) for part in held) > MAX_RECORD_SIZE:
                raise _unclosed(held[0], f"within {MAX_RECORD_SIZE >> 20} MiB, a record's limit")
        if held:
            raise _unclosed(held[0], "before the end of the file")

    def _checked_pairs(self, lines: Block, wanted: str | None) -> tuple[Indices, Any] | None:
        """Guesses that all quotes are those of fields. None if they are not."""
        grammar, starts = self.grammar, self.grammar.paired_starts(lines)
        block, rest = lines.grouped(starts), lines.slice(int(starts[-1])).as_one()
        fitting = _matching(block, wanted and grammar.paired(wanted))
        others = block.filter(~fitting & ~block.is_empty())
        opened = f"(?:{grammar.field}{grammar.separator})*{grammar.opening}{grammar.quoted_rest}"
        sound = others.matches(grammar.paired(grammar.any_record)).all()
        return (starts, fitting) if sound and rest.matches(grammar.paired(opened)).all() else None

    def _by_states(self, lines: Block, wanted: str | None) -> tuple[Indices, Any]:
        """Follows from line to line whether a quote is open."""
        fitting = _matching(lines, wanted and self.grammar.unbroken(wanted))
        starts = np.flatnonzero(np.append(True, ~self._ends_open(lines, fitting)))
        if starts[-1] == len(starts) - 1:
            return starts, fitting
        fitting, several = fitting[starts[:-1]], np.diff(starts) > 1
        if wanted:
            fitting[several] = lines.grouped(starts).filter(several).matches(wanted)
        return starts, fitting

    def _ends_open(self, lines: Block, fitting: Any) -> Any:
        """Mask of the lines that end inside a quoted field, the first starting outside one."""
        g, opens, unfit = self.grammar, np.zeros(len(lines), bool), lines.filter(~fitting)
        if not g.has_quotes(unfit):
            return opens
        after_quote = f"{g.quote}(?:[^{g.quote}{g.stops}][^{g.stops}]*)?{g.separator}"
        loose = f"(?:{g.opening}{g.quoted_rest}{after_quote}|{g.bare}{g.separator})"
        from_outside = f"{loose}*{g.opening}{g.quoted_rest}"
        from_inside = f"{g.quoted_rest}(?:{after_quote}{from_outside})?"
        opens[~fitting] = unfit.matches(from_outside)
        return _follow(opens, lines.matches(from_inside)) if opens.any() else opens

    def _check_joins(self, lines: Block, starts: Indices) -> None:
        block, dialect = lines.grouped(starts), self.grammar.dialect
        files, numbers = lines.origins.file_numbers, lines.origins.lines
        if (across := files[starts[:-1]] != files[starts[1:] - 1]).any():
            raise _unclosed(block.filter(across), "before the end of the file")
        if dialect.delimiter in ",;" or self.trusts_quotes or len(dialect.keys) < 2:
            return
        # Other separators are not in prose, so lines that each have a row's worth are rows.
        spans = numbers[starts[1:] - 1] - numbers[starts[:-1]] + 1
        marks = pc.count_substring(block.records, dialect.separator).to_numpy()
        if (rows := (spans > 1) & (marks == spans * (len(dialect.keys) - 1))).any():
            file, line = block.filter(rows).origins.at(0)
            raise LoadError(
                f"{file}, line {line}: a quote joins lines that each look like a row. Pass "
                "--quote '' if quotes are plain text in this file, or else --quote '\"'."
            )

    def _apart(self, lines: Block, starts: Indices, fitting: Any) -> list[Indices]:
        """The lines that a stray quote ran into, if they are plainly records of their own."""
        grammar, numbers, apart = self.grammar, lines.origins.lines, []
        doubtful = (np.diff(starts) > 1) & ~fitting
        doubtful[doubtful] = ~lines.grouped(starts).filter(doubtful).matches(grammar.any_record)
        record = grammar.record() if len(grammar.dialect.keys) > 1 else None
        for start, stop in zip(starts[:-1][doubtful], starts[1:][doubtful], strict=True):
            few = numbers[stop - 1] - numbers[start] < _FEW_LINES
            others = lines.slice(start + 1, stop)
            if not (record and few and others.matches(grammar.paired(record)).all()):
                # Which of its lines were meant as rows cannot be known.
                raise _unclosed(lines.slice(start), "at the end of a field")
            apart.append(np.arange(start, stop))
        return apart


def _of_one_value(lines: Block) -> Block:
    """A long value's lines need no further look."""
    return lines.as_one() if len(lines) > _FEW_LINES else lines


def _matching(block: Block, pattern: str | None) -> Any:
    return block.matches_line(pattern) if pattern and len(block) else np.zeros(len(block), bool)


def _unclosed(block: Block, where: str) -> LoadError:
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

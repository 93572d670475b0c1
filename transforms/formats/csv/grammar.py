"""CSV's grammar, as patterns over bytes."""

from codecs import BOM_UTF8
from collections.abc import Sequence
from itertools import product

import numpy as np
import pyarrow.compute as pc

from beamload.transforms.formats.bits import bits_of, count_before, running_parity, shifted
from beamload.transforms.formats.blocks import LINE_END, Block, Booleans, Integers, literal
from beamload.transforms.formats.csv.dialect import Dialect
from beamload.transforms.records.lazy import lazy
from beamload.transforms.records.origins import Indices
from beamload.transforms.records.rejects import Originals

WIDEST_PATTERN = 256
"""Past this a pattern of each field outgrows RE2's cache."""
_HEADING_CELLS = 50


class Grammar:
    """Builds the patterns of one dialect.

    A quote opens a quoted field only at the start of a field. In `5" disk` it is plain text.
    """

    def __init__(self, dialect: Dialect) -> None:
        self.dialect = dialect
        # No UTF-8 has the byte FF.
        self._quote_byte = ord(dialect.quote or "\xff")
        quote = rf"\x{self._quote_byte:02x}"
        self.quote = quote
        self.separator = rf"\x{ord(dialect.separator):02x}"
        self.stops = rf"{self.separator}\r\n"
        self.padding = " *" if dialect.padded else ""
        self.opening = self.padding + quote
        self.quoted_rest = f"(?:[^{quote}]|{quote}{quote})*"
        space = " " if dialect.padded else ""
        self.bare = f"{self.padding}(?:[^{quote}{space}{self.stops}][^{self.stops}]*)?"
        self.field = f"(?:{self.opening}{self.quoted_rest}{quote}|{self.bare})"
        self.fields = f"{self.field}(?:{self.separator}{self.field})*"
        self.any_record = self.fields + LINE_END

    def has_quotes(self, block: Block) -> bool:
        return bool(self.dialect.quote) and block.has(bytes([self._quote_byte]))

    def blanks(self, block: Block) -> Booleans:
        """Tells which records have nothing but separators and spaces."""
        spacing = np.zeros(256, bool)
        spacing[list(f" \t\x1a{self.dialect.separator}".encode())] = True
        blank = spacing.take(block.first_bytes)
        if blank.any():
            blank[blank] = block.filter(blank).matches(rf"[ \t\x1a{self.separator}]*{LINE_END}")
        return blank | block.is_empty()

    @lazy
    def _heading(self) -> tuple[Booleans, str]:
        """Holds which two bytes a heading or comment may start with, and a pattern of the whole."""
        dialect = self.dialect
        starts = np.zeros((256, 256), bool)
        patterns = list(map(self._heading_pattern, dialect.headings))
        for cells in dialect.headings:
            name = cells[0].encode(errors="surrogateescape")
            cases = [name, name.lower(), name.upper(), name.title()]
            for lead, text in product(
                (b"", dialect.quote.encode(), BOM_UTF8, b"\f", b" ", b"  "), cases
            ):
                start = lead + text or dialect.separator.encode()
                starts[tuple(start[:2])] = True
        if mark := dialect.comment.encode():
            # Without a space, and with fields, it may be a record such as `#12,x`.
            patterns.append(f"{literal(mark)}(?:[ #].*|[^{self.separator}]*)")
            starts[mark[0]] = True
        elif len(dialect.keys) > 1:
            patterns.append(f"# [^{self.separator}]*")
            starts[ord("#"), ord(" ")] = True
        if len(dialect.keys) == 1:
            # One word may be a value too, but not after a byte order mark.
            patterns.append(literal(BOM_UTF8) + self._heading_pattern(dialect.keys))
            starts[tuple(BOM_UTF8[:2])] = True
        else:
            patterns.append(f"[-=]{{3,}}(?:{self.separator}[-=]{{2,}})*{LINE_END}")
            starts[list(b"-="), list(b"-=")] = True
        return starts, "|".join(patterns)

    def _heading_pattern(self, cells: Sequence[str]) -> str:
        """Returns a pattern of a row of these cells, whatever their case, quotes and spaces."""
        texts = [cell.encode(errors="surrogateescape") for cell in cells[:_HEADING_CELLS]]
        while len(texts) > 1 and not texts[-1]:
            texts.pop()
        names = (literal(text[:1000]).replace(self.quote, f"{self.quote}+") for text in texts)
        fields = (f" *{self.quote}?(?i:{name}){self.quote}? *" for name in names)
        rest = ".*" if len(cells) > _HEADING_CELLS else f"(?:{self.separator})*{LINE_END}"
        return f"(?:{literal(BOM_UTF8)}|\f)?{self.separator.join(fields)}{rest}"

    def headings(self, block: Block) -> Booleans:
        """Tells which records are comments or dashes, or repeat a row from above the data."""
        if not self.dialect.guesses:
            return np.zeros(len(block), bool)
        starts, pattern = self._heading
        found = starts.any(axis=1).take(block.first_bytes)
        codes = np.frombuffer(block.data, np.uint8)
        seconds = codes.take(block.offsets[:-1][found] + 1, mode="clip")
        found[found] = starts[block.first_bytes[found], seconds]
        if found.any():
            found[found] = block.filter(found).matches(pattern)
        return found

    def record(self) -> str | None:
        """Returns a pattern of the records that have the header's width, unless that is great."""
        width = len(self.dialect.keys)
        if width > WIDEST_PATTERN:
            return None
        trailing = self.separator * self.dialect.trailing
        return self.separator.join([self.field] * width) + trailing + LINE_END

    def unbroken(self, pattern: str) -> str:
        """Narrows a pattern to records of one line."""
        return pattern.replace(self.quoted_rest, rf"(?:[^{self.quote}\r\n]|{self.quote * 2})*")

    def paired(self, pattern: str) -> str:
        """Narrows a pattern to records whose only quotes are those of fields."""
        return pattern.replace(self.bare, f"[^{self.quote}{self.stops}]*")

    def paired_starts(self, lines: Block) -> Indices:
        """Returns the lines that start a record, and the last one's end, by counting quotes."""
        return np.flatnonzero(self._quotes_before(lines) & 1 == 0)

    def _quotes_before(self, lines: Block) -> Integers:
        return count_before(bits_of(lines, self._quote_byte), lines.offsets - lines.offsets[0])

    def paired_records(self, lines: Block) -> tuple[Indices, Booleans] | None:
        """Returns the lines that start a record, and which records have the header's width.

        It returns None unless each quote opens a field, closes one, or is doubled within one.
        """
        dialect = self.dialect
        bounds = lines.offsets - lines.offsets[0]
        separators = bits_of(lines, ord(dialect.separator))
        quotes = bits_of(lines, self._quote_byte)
        starts = np.arange(len(bounds))
        if quotes.any():
            inside = running_parity(quotes)
            edges = separators | quotes | bits_of(lines, ord("\n")) | bits_of(lines, ord("\r"))
            may_open = shifted(edges)
            may_open[0] |= np.uint64(1)
            if (quotes & inside & ~may_open).any() or (shifted(quotes & ~inside) & ~edges).any():
                return None
            starts = np.flatnonzero(count_before(quotes, bounds) & 1 == 0)
            separators &= ~inside
        counts = np.diff(count_before(separators, bounds[starts]))
        fitting = counts == len(dialect.keys) + dialect.trailing - 1
        if dialect.trailing:
            ending = f".*{self.separator * dialect.trailing}{LINE_END}"
            fitting &= lines.grouped(starts).matches(ending)
        return starts, fitting

    def unpadded(self, block: Block) -> Block:
        """Takes out of sound records the spaces that start their fields."""
        mark = self.dialect.separator.encode()
        texts = block.records
        indented = (block.first_bytes == ord(" ")).any()
        if not (indented or self.has_quotes(block) or block.has(mark + b"  ")):
            return Block.of(pc.replace_substring(texts, mark + b" ", mark), block.origins)
        value = f"{self.quote}{self.quoted_rest}{self.quote}|[^{self.separator}]*"
        led = pc.binary_join_element_wise(b"", texts, mark)
        texts = pc.replace_substring_regex(led, f"({self.separator}) *({value})", r"\1\2")
        return Block.of(pc.binary_slice(texts, 1, 1 << 30), block.origins)

    def originals(self, block: Block) -> Originals:
        return lambda rows: list(map(self.dialect.written, block.originals(rows)))

    def starts_inside_quotes(self, lines: Block) -> int:
        """Guesses how many of the first lines belong to a record that started before them."""
        whole = self.record()
        if not self.has_quotes(lines) or (whole and lines.slice(0, 1).matches(whole)[0]):
            return 0
        odd = np.flatnonzero(self._quotes_before(lines) & 1)
        if not len(odd):
            return 0
        count = int(odd[0])
        closing = f"{self.quoted_rest}{self.quote}(?:{self.separator}{self.field})*{LINE_END}"
        return count if lines.slice(count - 1, count).matches(closing)[0] else 0

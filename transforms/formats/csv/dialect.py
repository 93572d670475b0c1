"""The separator and the header of a CSV file, from its first rows."""

import csv
import re
from collections import Counter
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import accumulate
from typing import NamedTuple

from beamload.transforms.formats.base import MAX_RECORD_SIZE
from beamload.transforms.options.reading import ReadOptions
from beamload.transforms.records.errors import excerpt, plural
from beamload.transforms.schema.forms import TEXT, Forms
from beamload.transforms.schema.names import name_key, source_keys
from beamload.transforms.schema.profile import MAX_COLUMNS

DELIMITERS = {",": "commas", ";": "semicolons", "\t": "tabs", "|": "pipes"}
_SAMPLE_ROWS = 40
_TITLE_ROWS = 20


class UnclearError(ValueError):
    """The first rows cannot be read in one way. The message starts with the line."""


class ShortSampleError(UnclearError):
    """The sample ends before the header does."""


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    quote: str
    keys: tuple[str, ...] = ()
    """The columns; none if the file is empty."""
    data_start: int = 0
    """Bytes of text above the data."""
    data_line: int = 1
    padded: bool = False
    """A space follows every separator, and is not part of the value."""
    quotes_nulls: bool = False
    """Even numbers are quoted, so "" is how the file spells NULL."""
    notes: tuple[str, ...] = ()


class Row(NamedTuple):
    cells: list[str]
    line: int
    next_line: int

    @property
    def filled(self) -> list[str]:
        return [cell for cell in self.cells if cell.strip()]


def sniff(
    head: bytes, complete: bool, options: ReadOptions, known: tuple[str, ...], tabs: bool
) -> Dialect:
    """`complete` says that `head` is the whole text; `known` names the columns expected."""
    if csv.field_size_limit() < MAX_RECORD_SIZE:
        csv.field_size_limit(MAX_RECORD_SIZE)
    raw_lines = head.splitlines(keepends=True)[: None if complete else -1]
    lines = [line.decode(errors="surrogateescape") for line in raw_lines[: _line_budget(options)]]
    stated = re.fullmatch(r'"?sep=(.)"?[,;\t]*\s*', lines[0], re.I | re.A) if lines else None
    if stated and not stated[1].isascii():
        stated = None
    skip = 1 if stated else 0
    delimiter = options.delimiter or (stated[1] if stated else None)
    if not delimiter:
        delimiter = "\t" if options.format == "tsv" else _delimiter(lines, options, tabs)
    if delimiter == options.quote:
        raise UnclearError("line 1: the separator is also the quote. Change --quote")
    dialect = Dialect(delimiter, options.quote)
    whole = complete and len(lines) == len(raw_lines)
    rows = _rows(lines, skip, dialect, options, whole)
    if options.no_header or options.skip_leading_rows == 0:
        skipped = rows[: options.skip_leading_rows or 0]
        body = [row for row in rows[len(skipped) :] if row.filled]
        _need_more(bool(body) or whole)
        names = known or [""] * max((len(row.cells) for row in body[:1]), default=0)
        above = skipped[-1].next_line if skipped else skip
    else:
        place = _header_place(rows, options)
        _need_more(place < len(rows) or whole)
        if place >= len(rows):
            return replace(dialect, data_start=len(head), data_line=len(lines) + 1)
        dialect, header = _padding(dialect, lines, rows[place], options)
        body = [row for row in rows[place + 1 :] if row.filled]
        names, above = [name.strip() for name in header.cells], header.next_line
        dialect = replace(dialect, notes=_check_header(header, rows[:place], body, options, known))
    if len(names) > MAX_COLUMNS:
        raise UnclearError(
            f"line {above}: {len(names):,} columns, and the limit is {MAX_COLUMNS:,}"
        )
    return replace(
        dialect,
        keys=source_keys(names),
        data_start=[0, *accumulate(map(len, raw_lines[:above]))][-1],
        data_line=above + 1,
        quotes_nulls=_quotes_everything(lines, body, dialect),
    )


def _line_budget(options: ReadOptions) -> int:
    return (options.skip_leading_rows or 0) + 400


def _need_more(enough: bool) -> None:
    if not enough:
        raise ShortSampleError(
            "line 1: no whole header was found. Check for a quote that is never closed"
        )


def _rows(
    lines: list[str], skip: int, dialect: Dialect, options: ReadOptions, whole: bool = True
) -> list[Row]:
    # The last line gives away a quote that is still open: it ends up inside the value.
    reader = csv.reader(
        [*lines[skip:], "\n"],
        delimiter=dialect.delimiter,
        quotechar=dialect.quote or None,
        quoting=csv.QUOTE_MINIMAL if dialect.quote else csv.QUOTE_NONE,
        skipinitialspace=dialect.padded,
    )
    rows, line = list[Row](), skip
    for cells in reader:
        if skip + reader.line_num > len(lines):
            if whole and cells and not any(row.filled for row in rows):
                raise UnclearError(f"line {line + 1}: a quote is never closed. Close it")
            break
        rows.append(Row(cells, line, line := skip + reader.line_num))
        if len(rows) >= _SAMPLE_ROWS + (options.skip_leading_rows or 0):
            break
    return rows


def _delimiter(lines: list[str], options: ReadOptions, tabs: bool) -> str:
    """The separator that gives the most rows as many fields as the header has."""
    sample = "".join(lines[: _SAMPLE_ROWS + (options.skip_leading_rows or 0)])
    usual = "\t" if tabs else ","
    present = [delimiter for delimiter in DELIMITERS if delimiter in sample]
    if present in ([], [usual]):
        return usual
    scores = {}
    for delimiter in present:
        rows = _rows(lines, 0, Dialect(delimiter, options.quote), options, whole=False)
        table = [row for row in rows[_header_place(rows, options) :] if row.filled]
        if table and len(table[0].cells) > 1:
            fitting = [row for row in table if len(row.cells) == len(table[0].cells)]
            # Another separator's quotes end up in the middle of this one's fields.
            strays = any(options.quote in c for row in fitting for c in row.cells if options.quote)
            typed = sum(_kind(cell) != TEXT for row in fitting[1:6] for cell in row.filled)
            scores[delimiter] = len(fitting) / len(table), not strays, typed > 0
    best = [delimiter for delimiter, score in scores.items() if score == max(scores.values())]
    if len(best) > 1 and "\t" not in best:
        both = " and ".join(DELIMITERS[delimiter] for delimiter in best)
        raise UnclearError(f"line 1: {both} both fit as the separator. Say which with --delimiter")
    return "\t" if "\t" in best else best[0] if best else usual


def _header_place(rows: list[Row], options: ReadOptions) -> int:
    """Passes over blank rows, and over a title where what follows is plainly a table."""
    if options.skip_leading_rows:
        return options.skip_leading_rows - 1
    first = next((place for place, row in enumerate(rows) if row.filled), len(rows))
    if options.no_header or options.skip_leading_rows == 0:
        return first
    widths = Counter(len(row.cells) for row in rows[first + 1 :] if len(row.filled) > 1)
    for place in range(first + 1, min(len(rows), _TITLE_ROWS)):
        row, above = rows[place], rows[first:place]
        widest = max(len(other.filled) for other in above)
        if widest > 2 or not all(other.cells[0].strip() for other in above if other.filled):
            break
        if len(row.filled) <= widest or any(_kind(cell) != TEXT for cell in row.filled):
            continue
        body = [other for other in rows[place + 1 :] if other.filled]
        set_off = not above[-1].filled
        typed = any(_typed_columns(body).values())
        # A narrow first row may as well be a header with a short or blank name or two.
        titled = set_off or (typed and (widest == 1 or len(above) > 1))
        if titled and widths[len(row.cells)] * 2 > widths.total():
            return place
        break
    return first


def _padding(
    dialect: Dialect, lines: list[str], header: Row, options: ReadOptions
) -> tuple[Dialect, Row]:
    if len(header.cells) < 2 or not all(cell.startswith(" ") for cell in header.cells[1:]):
        return dialect, header
    padded = replace(dialect, padded=True)
    rows = _rows(lines, header.line, padded, options, whole=False)
    # In `a, b` over `1,2` it is only the header that was typed by hand.
    gap = dialect.delimiter + " "
    spaced = all(gap in lines[row.line] for row in rows if len(row.filled) > 1)
    return padded if spaced else dialect, rows[0] if rows else header


def _check_header(
    header: Row, above: list[Row], body: list[Row], options: ReadOptions, known: tuple[str, ...]
) -> tuple[str, ...]:
    """Refuses what is no header, and notes what was odd around one."""
    where = f"line {header.line + 1}"
    text = "".join(cell for row in [*above, header] for cell in row.cells)
    if re.search("[\0\udc80-\udcff]", text):
        raise UnclearError(
            f"{where}: the text is not {options.encoding}. Name the file's encoding, as in "
            "--encoding cp1252 or --encoding utf-16-le"
        )
    if options.skip_leading_rows:
        return ()
    if text.startswith("```"):
        raise UnclearError("line 1: the file starts with a code fence (```). Remove both fences")
    typed = _typed_columns(body)
    named = any(name_key(cell) == name_key(name) for name in known for cell in header.filled[:9])
    kinds = {place: _kind(cell) for place, cell in enumerate(header.cells) if cell.strip()}
    values = [p for p, kind in kinds.items() if kind != TEXT and not _is_year(header.cells[p])]
    alike = all(kinds.get(place, kind) == kind for place, kind in typed.items() if kind)
    if values and not named and alike and (not body or any(typed.get(p) for p in values)):
        raise UnclearError(
            f"{where} looks like data, not a header: it has {excerpt(header.cells[values[0]])}."
            " Pass --no-header, or --skip-leading-rows 1 if it is the header"
        )
    notes = []
    if titles := [row for row in above if row.filled]:
        notes.append(f"skipped {plural(len(titles), 'row')} of title above the header on {where}.")
    below = [place for place, kind in _typed_columns(body[1:]).items() if kind]
    second = body[0].cells if len(body) > 2 else []
    if {_kind(second[place]) for place in below if place < len(second)} - {""} == {TEXT}:
        notes.append(
            f"line {body[0].line + 1} looks like a second header or a row of units, and was loaded "
            f"as data. If it names the columns, pass --skip-leading-rows {len(above) + 2}."
        )
    return tuple(notes)


def _quotes_everything(lines: list[str], body: list[Row], dialect: Dialect) -> bool:
    quote = dialect.quote
    if not quote or not body:
        return False
    for row in body:
        cells = (quote + cell.replace(quote, quote * 2) + quote for cell in row.cells)
        if "".join(lines[row.line : row.next_line]).rstrip("\r\n") != dialect.delimiter.join(cells):
            return False
    return "number" in _typed_columns(body).values()


def _typed_columns(rows: list[Row]) -> dict[int, str | None]:
    """For each column with values in the first rows, their one kind other than text, if any."""
    kinds: dict[int, set[str]] = {}
    for row in rows[:5]:
        for place, cell in enumerate(row.cells[:200]):
            if cell.strip():
                kinds.setdefault(place, set()).add(_kind(cell))
    return {p: k.pop() if len(k) == 1 and TEXT not in k else None for p, k in kinds.items()}


@lru_cache(maxsize=4096)
def _kind(cell: str) -> str:
    if re.fullmatch(r"\s*[+-]?\d+([.,]\d+)*\s*", cell):
        return "number"
    forms = Forms()
    forms.add(cell[:100])
    kind = next(iter(forms.kinds), "")
    return TEXT if kind == "NaN" else "number" if kind[:1].isdigit() else kind


def _is_year(cell: str) -> bool:
    return bool(re.fullmatch(r"\s*(19|20)\d\d\s*", cell))

"""Which of a file's first rows name the columns, and where the data starts."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise, takewhile

from beamload.transforms.formats.csv.cells import COMMENT, NUMBER, Row, typed_columns, usual_width
from beamload.transforms.options.reading import ReadOptions
from beamload.transforms.records.errors import excerpt, plural
from beamload.transforms.schema.forms import TEXT
from beamload.transforms.schema.names import name_key

_MOST_SETTINGS = 20
_YEAR = re.compile(r"\s*(19|20)\d\d\s*")
_UNIT = re.compile(
    r"(?i)(?!#?n/[ad]$)(?:[(\[<].*[)\]>]|\w{0,4}[/%°$€£¥²³µ^].{0,7}|[ymd]{2,4}\W[ymd]{2}.*"
    r"|(in )?(deg ?\w*|[kmcµ]?(m|g|s|l|w|wh|v|a|hz|pa)|h|min|sec|hpa|mbar|ppm|lbs?|ft|mph|pcs|utc"
    r"|usd|eur|gbp|chf|units?|days|years|hours|percent)"
    r"|string|text|int(eger|64)?|float(64)?|double|decimal|numeric)"
)


@dataclass
class Header:
    names: list[str]
    above: list[Row]
    """Every filled row above the data."""
    body: list[Row]
    row: Row | None = None
    """The one with the names, if there is one."""
    notes: list[str] = field(default_factory=list)
    problem: str = ""
    """Why this reading may be wrong. It starts with the line."""


def find_header(rows: Sequence[Row], options: ReadOptions, known: Sequence[str]) -> Header:
    """`known` are the names of the columns that are expected."""
    skip = options.skip_leading_rows
    filled = [row for row in rows if row.filled]
    if options.no_header or skip == 0:
        body = [row for row in rows[skip or 0 :] if row.filled]
        names = list(known) or [""] * (len(body[0].cells) if body else 0)
        return Header(names, list(rows[: skip or 0]), body)
    if skip:
        if skip > len(rows):
            return Header([], list(rows), [])
        body = [row for row in rows[skip:] if row.filled]
        return _under_rules(Header(_names(rows[skip - 1]), list(rows[:skip]), body, rows[skip - 1]))
    table = [row for row in filled if not row.is_rule] or filled
    if not table:
        return Header([], [], [])
    keys = set(map(name_key, known))
    named = any(name_key(cell) in keys for cell in table[0].filled[:9]) if keys else False
    whole = named and all(name_key(cell) in keys for cell in table[0].filled[:9])
    place, problem = (0, "") if whole and len(table[0].filled) > 1 else _table_start(table)
    top = table[place]
    at = filled.index(top)
    header = Header(_names(top), filled[: at + 1], filled[at + 1 :], top, problem=problem)
    if place:
        header.notes.append(
            f"skipped {plural(place, 'row')} of title above the table on line {top.line + 1}."
        )
    named = any(name_key(cell) in keys for cell in top.filled[:9]) if keys else False
    if not named and (value := _value_in(top, table[place + 1 :])):
        return _headless(header, value, known)
    starts_as_data = 0 in top.agreeing(typed_columns(table[place + 1 :], 1))
    if starts_as_data and not named and not _YEAR.fullmatch(top.cells[0]):
        header.problem = _like_data(top, top.cells[0])
    return _under_rules(_further_rows(_under_rules(header), named=named))


def _names(row: Row) -> list[str]:
    return [cell.strip() for cell in row.cells]


def _under_rules(header: Header) -> Header:
    if rules := list(takewhile(lambda row: row.is_rule, header.body)):
        header.notes.append(f"skipped the dashes on line {rules[0].line + 1}.")
        header.above, header.body = header.above + rules, header.body[len(rules) :]
    return header


def _table_start(rows: list[Row]) -> tuple[int, str]:
    """Passes over the rows that are unlike the table, if what follows is plainly its start."""
    width = usual_width(row for row in rows if not COMMENT.match(row.text)) or usual_width(rows)
    widest = max((len(row.filled) for row in rows if len(row.cells) == width), default=0)

    def narrow(row: Row) -> bool:
        count = len(row.filled)
        lacks_first = count == widest - 1 and not row.cells[0].strip()
        return count < widest and count <= max(2, widest / 2) and not lacks_first

    def unlike(row: Row, following: Row) -> bool:
        # Records such as `#12,x` and `#tag,5` have the table's width and no space.
        worded = len(row.cells) != width or re.match(r"\W\W?\s|##", row.text)
        if COMMENT.match(row.text) and worded and (row.is_spaced or COMMENT.match(following.text)):
            return True
        other_width = len(row.cells) < min(width, widest) or row.extent > width
        return narrow(row) or other_width or (width == 1 and row.text.startswith("# "))

    place = len(list(takewhile(lambda pair: unlike(*pair), pairwise(rows))))
    if widest <= 2 or set(rows[0].kinds.values()) - {TEXT}:
        place = _after_settings(rows) or place
    if not place:
        return 0, ""
    above, row, below = rows[:place], rows[place], rows[place + 1 :]
    last, typed = above[-1], typed_columns(below)
    set_off, comment = last.next_line < row.line, bool(COMMENT.match(last.text))
    sparse = place > 1 and not (set_off or comment) and sum(map(narrow, below)) * 2 > len(below)
    if sparse and any(len(other.agreeing(typed)) == len(typed) for other in above):
        return _sparse_start(above), ""
    if _value_in(row, below):
        if comment and len(last.cells) == width and len(last.filled) > 1:
            return place - 1, ""
        return place if comment or (set_off and len(last.filled) == 1) else _sparse_start(above), ""
    if row.breaking(typed):
        groups = len(last.filled) > 1 and len(last.cells) == width and not (set_off or comment)
        return place - (groups and not (row.cells[0] and _is_complete(row, typed))), ""
    title = len(above[0].filled) == 1 or (above[0].is_spaced and not row.is_spaced)
    worded = len(last.cells) > 1 or " " in above[0].filled[0]
    if comment or (narrow(last) and (set_off or (title and worded and widest > 2 and below))):
        return place, ""
    if below and len(last.cells) == width and len(last.filled) * 2 <= widest:
        return 0, _either(above[0], row)
    return _sparse_start(above), ""


def _after_settings(rows: list[Row]) -> int:
    """Names and values above a table may have its width, but a blank row sets them off."""
    for place, row in enumerate(rows[1:-1], 1):
        if rows[place - 1].next_line < row.line and row.cells != rows[0].cells:
            typed = typed_columns(rows[place + 1 :])
            # Or is it a second table, or units under a header?
            data = place > 1 and all(other.agreeing(typed) for other in rows[1:place])
            heads = len(row.breaking(typed)) == len(typed) > 0 and place <= _MOST_SETTINGS
            units = all(_UNIT.fullmatch(row.cells[p].strip()) for p in row.breaking(typed))
            return place * (heads and not data and not units)
    return 0


def _sparse_start(rows: list[Row]) -> int:
    """Narrow rows that lead straight into the data start with its header, under any title."""
    return next((place for place, row in enumerate(rows) if len(row.filled) > 1), 0) * all(
        TEXT in row.kinds.values() for row in rows[:2]
    )


def _either(first: Row, second: Row) -> str:
    return (
        f"line {second.line + 1} may be the header, a row of units or data. If it names the "
        f"columns pass --skip-leading-rows {second.line + 1}; if it is data, --skip-leading-rows "
        f"{first.line + 1}; else add --no-header and --schema to the former"
    )


def _like_data(row: Row, value: str) -> str:
    return (
        f"line {row.line + 1} looks like data, not a header: it has {excerpt(value)}. Pass "
        f"--no-header, or --skip-leading-rows {row.line + 1} if it is the header"
    )


def _is_complete(row: Row, typed: dict[int, str]) -> bool:
    """It gives each column a name of its own."""
    named = all(place < len(row.cells) and row.cells[place].strip() for place in typed if place)
    return named and len(set(row.filled)) == len(row.filled)


def _value_in(row: Row, below: list[Row]) -> str:
    """A cell that shows the row to be data, if none shows it to be a header."""
    typed = typed_columns(below or [row])
    if row.breaking(typed_columns(below, 1)) or len(row.breaking(typed)) > len(row.agreeing(typed)):
        return ""
    if any(row.kinds.get(place, TEXT) not in (kind, TEXT) for place, kind in typed.items()):
        return ""
    for place in row.agreeing(typed):
        column = ["".join(other.cells[place : place + 1]) for other in below[:8]]
        if not _YEAR.fullmatch(row.cells[place]) or (below and all(map(_YEAR.fullmatch, column))):
            return row.cells[place]
    return ""


def _counts_up(row: Row) -> bool:
    """Like `size,36,38,40` or `0,1,2`."""
    labelled = row.kinds.get(0) != NUMBER
    cells = row.filled[labelled and bool(row.cells[0].strip()) :]
    if not all(re.fullmatch(r"\d{1,9}", cell) for cell in cells) or len(cells) < 2:
        return False
    steps = {int(b) - int(a) for a, b in pairwise(cells)}
    counts = steps == {1} and (cells[0] == "0" or not row.cells[0].strip())
    return counts or (labelled and len(cells) > 2 and len(steps) == 1 and min(steps) > 0)


def _headless(header: Header, value: str, known: Sequence[str]) -> Header:
    row = header.above.pop()
    where = f"line {row.line + 1}"
    header.problem = ""
    if not all(re.fullmatch(r"column_\d+", name) for name in known) or _counts_up(row):
        header.problem = _like_data(row, value)
    header.notes.append(
        f"{where} is data, so the columns are column_1, …. Name them with --no-header and --schema."
    )
    header.body.insert(0, row)
    header.names, header.row = [""] * max(row.extent, usual_width(header.body)), None
    return header


def _further_rows(header: Header, *, named: bool) -> Header:
    """Takes in the rows of words between the header and the values: more names, or units."""
    top = header.above[0] if header.row is None else header.row
    above = [_names(row) for row in header.above]
    body = [row for row in header.body[:20] if _names(row) not in above and not row.is_rule]
    words = list(takewhile(lambda row: set(row.kinds.values()) <= {TEXT}, body[:3]))
    rest = [row for row in body if all(row.cells != other.cells for other in words)]
    typed = typed_columns(rest[:-1] or rest, 1) if words else {}
    for row in words:
        broken, where = row.breaking(typed), f"line {row.line + 1}"
        texts = [place for place in row.kinds if place not in typed]
        several = len({row.cells[place] for place in broken}) > 1
        said = [cell for cell in row.filled if cell != "-"]
        units = [cell for cell in said if _UNIT.fullmatch(cell)]
        measured = any(row.cells[p].strip() in (*units, "-") for p in typed if p < len(row.cells))
        odd = several or (len(row.cells) > 1 and not texts)
        if measured and (len(units) * 2 > len(said) or not said):
            if len(row.cells) == 1 and not re.match(r"[(\[]", row.filled[0]):
                break
            header.notes.append(f"skipped the units on {where}.")
        elif not broken or named or not (odd or (0 in broken and row.cells[0].isalpha() and texts)):
            break
        elif (top.is_spaced and not row.is_spaced) or COMMENT.match(top.text):
            header.notes.append(f"skipped the title above the header on {where}.")
            header.names, header.row = _names(row), row
        elif not _is_complete(top, typed) and len(row.cells) == len(top.cells):
            header.notes.append(f"the header goes on to {where}.")
            whole = _is_complete(row, typed) and row.cells[0].strip()
            header.names = _names(row) if whole else _joined(header.names, _names(row))
            header.row = row
        else:
            header.problem = _either(top, row) if len(rest) > 1 or several else ""
            break
        top, at = header.row or top, header.body.index(row) + 1
        header.above, header.body = header.above + header.body[:at], header.body[at:]
    return header


def _joined(groups: list[str], names: list[str]) -> list[str]:
    """A group's label stands only over the first of its columns."""
    spread = list(groups)
    for place in range(1, len(spread)):
        spread[place] = spread[place] or spread[place - 1]
    return [
        f"{label} {name}".strip() if name else group
        for label, group, name in zip(spread, groups, names, strict=True)
    ]

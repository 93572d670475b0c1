"""Which of a file's first rows name the columns, and where the data starts."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise, takewhile

from beamload.transforms.formats.csv.cells import (
    COMMENT,
    FAULT,
    NUMBER,
    YEAR,
    Row,
    typed_columns,
    usual_width,
)
from beamload.transforms.formats.csv.totals import amounts, has_own_values, label_of, proof_of_sum
from beamload.transforms.options.reading import ReadOptions
from beamload.transforms.records.errors import excerpt, plural
from beamload.transforms.schema.forms import TEXT
from beamload.transforms.schema.names import name_key

_MOST_SETTINGS = 20
_IDENTIFIER = re.compile(
    r"(?i)(?P<mail>[^@\s]+@\S+\.\w+)|(?P<link>\w+://\S+)|(?P<hash>[\da-f-]{32,})"
    r"|(?P<code>[a-z]{1,5}[-_]?\d{3,})"
)
_STATUS = re.compile(
    r"(?i)(HTTP/\S+ )?[45]\d\d\W+[a-z].*|(not found|forbidden|unauthori[sz]ed|access denied"
    r"|bad (gateway|request)|service (\w+ )?unavailable|(internal )?server error)\W*"
)
_UNIT = re.compile(
    r"(?i)(?!#?n/[ad]$)(?:[(\[<].*[)\]>]|\w{0,4}[/%°$€£¥²³µ^].{0,7}|#|[ymd]{2,4}\W[ymd]{2}.*"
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

    def skip(self, count: int, note: str) -> None:
        """Takes the first rows out of the data."""
        self.above, self.body = self.above + self.body[:count], self.body[count:]
        self.notes.append(note)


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
    whole = len(table[0].filled) > 1 and keys.issuperset(map(name_key, table[0].filled[:9]))
    place, problem = (0, "") if whole else _table_start(table)
    top, below, titles = table[place], table[place + 1 :], table[:place]
    at = filled.index(top)
    header = Header(_names(top), filled[: at + 1], filled[at + 1 :], top, problem=problem)
    if place:
        header.notes.append(
            f"skipped {plural(place, 'row')} of title above the table on line {top.line + 1}."
        )
    named = not keys.isdisjoint(map(name_key, top.filled[:9]))
    if not named and _is_message(table):
        header.problem = (
            f"line {table[0].line + 1}: {excerpt(table[0].text.strip())} looks like an error "
            "message, not the data. Fetch the file again, or pass --skip-leading-rows "
            f"{top.line + 1} if it is a table"
        )
        return header
    if not named and (value := _value_in(top, below)):
        return _headless(header, value, known)
    if not named and (value := _doubtful_name(top, below)):
        header.problem = _like_data(top, value)
    header = _under_total(_under_rules(_further_rows(_under_rules(header), named=named)))
    if start := _other_table(titles, header):
        header.problem = (
            f"line {start.line + 1} seems to start a second table. Save each in a file of its own, "
            "or name the row of the header with --skip-leading-rows"
        )
    return header


def _is_message(rows: list[Row]) -> bool:
    """A few lines of prose, such as a server or a database client leaves in place of the data."""
    first = rows[0].text.strip()
    prose = all(len(row.cells) == 1 or ", " in row.text for row in rows)
    table = len(rows) > 1 and all(len(row.cells) == len(rows[0].cells) > 1 for row in rows)
    if not prose or table or len(rows) > 30 or typed_columns(rows[1:]):
        return False
    fault, words = FAULT.search(" ".join(row.text for row in rows[:2])), len(first.split())
    if len(rows) == 1:
        sentence = words > 1 and "," not in first and (fault or words > 6 or first[-1] == ".")
        return bool(sentence or _STATUS.fullmatch(first))
    no_name = words > 4 or re.search(r"\w:( |$)|\d{3}", first)
    return bool((words > 1 and _STATUS.fullmatch(first)) or (fault and no_name))


def _other_table(titles: list[Row], header: Header) -> Row | None:
    """The header of a second table, if the titles are a first or a blank row sets one off."""
    own = list(map(str.casefold, header.names))
    counts = Counter(len(row.filled) for row in titles if not COMMENT.match(row.text))
    if any(width > 2 and count > 4 for width, count in counts.items()):
        return header.row
    body = [row for row in header.body if list(map(str.casefold, _names(row))) != own]
    typed = typed_columns(body[:3], 1)
    for before, row, after in zip(body[1:], body[2:], body[3:], strict=False):
        set_off = before.next_line < row.line and row.next_line == after.line
        names = set_off and len(row.cells) == len(header.names) and not _has_values(row)
        if names and row.breaking(typed) and _is_complete(row, typed) and after.agreeing(typed):
            return row
    return None


def _under_total(header: Header) -> Header:
    """Some reports put their total first."""
    row = header.body[0] if len(header.body) > 1 else None
    if row and label_of(row.filled[0]) == "sure" and not has_own_values(row, header.body[-1]):
        records = [other for other in header.body if not label_of(other.filled[0])]
        # Of a long file only the first rows are at hand.
        ample = [total >= sum(values) > 0 for total, values in amounts(row, records)]
        sums = proof_of_sum(row, records) > 2 or (len(records) > 50 and ample and all(ample))
        if sums or 0 in row.breaking(typed_columns(records, 1)):
            header.skip(1, f"skipped the total on line {row.line + 1}.")
    return header


def _names(row: Row) -> list[str]:
    return [cell.strip() for cell in row.cells]


def _under_rules(header: Header) -> Header:
    if rules := list(takewhile(lambda row: row.is_rule, header.body)):
        header.skip(len(rules), f"skipped the dashes on line {rules[0].line + 1}.")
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
        setting = row.cells[0].endswith(":") and _has_values(row)
        return narrow(row) or other_width or setting or (width == 1 and row.text.startswith("# "))

    place = len(list(takewhile(lambda pair: unlike(*pair), pairwise(rows))))
    if widest <= 2 or _has_values(rows[0]):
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
    close = len(below) > 1 and below[0].next_line == below[1].line
    sure = comment or (set_off and close and len(row.filled) == widest)
    if sure or (narrow(last) and (set_off or (title and worded and widest > 2 and below))):
        return place, ""
    like_title = len(last.filled) * 2 <= widest or last.cells[0].endswith(":")
    if below and len(last.cells) == width and like_title:
        return 0, _either(above[0], row)
    return _sparse_start(above), ""


def _after_settings(rows: list[Row]) -> int:
    """Names and values above a table may have its width, but a blank row sets them off."""
    for place, row in enumerate(rows[1:-1][:_MOST_SETTINGS], 1):
        if rows[place - 1].next_line < row.line and row.cells != rows[0].cells:
            above, typed = rows[:place], typed_columns(rows[place + 1 :])
            broken = row.breaking(typed)
            if not typed:
                # Over text alone, the rows above must look like no part of it.
                odd = (len(r.filled) < len(row.filled) or _has_values(r) for r in above)
                return place * (all(odd) and place < 4 and rows[place + 1].line == row.next_line)
            # Or is it a second table, or units under a header?
            data = place > 1 and rows[0].extent > 1 and all(r.agreeing(typed) for r in above[1:])
            units = all(_UNIT.fullmatch(row.cells[p].strip()) for p in broken)
            return place * (len(broken) == len(typed) and not data and not units)
    return 0


def _has_values(row: Row) -> bool:
    return bool(set(row.kinds.values()) - {TEXT})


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
    # Such as `team,1,2,3` over fractions.
    if _counts_up(row) and below and not any(o.filled[-1].isdigit() for o in below[:8]):
        return ""
    for place in row.agreeing(typed):
        years = below and all(map(YEAR.fullmatch, _column(below[:8], place)))
        if years or not YEAR.fullmatch(row.cells[place]):
            return row.cells[place]
    for place in row.kinds if below else ():
        found = map(_IDENTIFIER.fullmatch, _column([row, *below[:8]], place))
        if (forms := {match and match.lastgroup for match in found}) != {None} and len(forms) == 1:
            return row.cells[place]
    return ""


def _doubtful_name(row: Row, below: list[Row]) -> str:
    """A cell that is more like the values under it than like their name."""
    typed = typed_columns(below, 1)
    if 0 in row.agreeing(typed) and not YEAR.fullmatch(row.cells[0]) and not _counts_up(row):
        return row.cells[0]
    # A header may come again, but not time after time.
    others = [
        b for a, b in pairwise([row, *below[:20]]) if b.cells != row.cells or a.cells == b.cells
    ]
    cells = [] if row.breaking(typed) else row.cells[:60]
    counts = [_column(others, p).count(cell) if cell else 0 for p, cell in enumerate(cells)]
    # One column may well be named after one of its values.
    if counts and max(counts) > 1 and counts.count(0) * 2 <= len(counts):
        return cells[counts.index(max(counts))]
    nulls = (
        cells[p] for p in typed if p < len(cells) and cells[p] in ("NULL", "\\N", "N/A", "n/a")
    )
    return next(nulls, "")


def _column(rows: list[Row], place: int) -> list[str]:
    return ["".join(row.cells[place : place + 1]).strip() for row in rows]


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
    typed = typed_columns(header.body[1:], 1)
    if len(typed) > 1 and len(set(header.body[0].filled)) == len(header.body[0].cells):
        names = len(header.body[0].breaking(typed)) == len(typed)
        header.problem = _either(row, header.body[0]) if names else header.problem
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
    words = list(takewhile(lambda row: not _has_values(row), body[:3]))
    rest = [row for row in body if all(row.cells != other.cells for other in words)]
    typed = typed_columns(rest[:-1] or rest, 1) if words else {}
    for row in words:
        broken, where = row.breaking(typed), f"line {row.line + 1}"
        texts = [place for place in row.kinds if place not in typed]
        several = len({row.cells[place] for place in broken}) > 1
        said = [cell for cell in row.filled if cell != "-"]
        units = [cell for cell in said if _UNIT.fullmatch(cell)]
        measured = any(row.cells[p].strip() in units for p in typed if p < len(row.cells))
        odd = several or (len(row.cells) > 1 and not texts)
        if (measured and len(units) * 2 > len(said)) or (typed and not said):
            if len(row.cells) == 1 and not re.match(r"[(\[]", row.filled[0]):
                break
            note = f"skipped the units on {where}."
        elif not broken or named or not (odd or (0 in broken and row.cells[0].isalpha() and texts)):
            break
        elif (top.is_spaced and not row.is_spaced) or COMMENT.match(top.text):
            note = f"skipped the title above the header on {where}."
            header.names, header.row = _names(row), row
        elif not _is_complete(top, typed) and len(row.cells) == len(top.cells):
            note = f"the header goes on to {where}."
            whole = _is_complete(row, typed) and row.cells[0].strip()
            header.names = _names(row) if whole else _joined(header.names, _names(row))
            header.row = row
        else:
            header.problem = _either(top, row) if len(rest) > 1 or several else ""
            break
        top = header.row or top
        header.skip(header.body.index(row) + 1, note)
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

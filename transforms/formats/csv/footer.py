"""Which of a file's last rows are no records: totals, counts and remarks."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice, pairwise
from typing import NamedTuple

from beamload.transforms.formats.blocks import Block
from beamload.transforms.formats.csv.cells import COMMENT, NUMBER, Row, kind, rows_of, typed_columns
from beamload.transforms.formats.csv.dialect import Dialect
from beamload.transforms.formats.text import HEAD_SIZE
from beamload.transforms.options.reading import ReadOptions
from beamload.transforms.records.errors import LoadError, plural

_TOTAL = re.compile(
    r"(?i)\W*(?:(?:grand|sub|overall|net)\W?)?(?:tota+l(?:s|e|es|i|t)?|sum(?:me|ma|a)?|som|razem"
    r"|(?:ins)?gesamt\w*|overall|итого|всего|合計|合计|总计|(?P<mean>average|avg|mean)"
    r"|(?P<vague>all|trailer|count))\b\W*(?P<more>.*)"
)
_ROWS = r"(?:rows?|records?|lines?|items?|entries|results?|zeilen|lignes?|filas|registros)"
_SURE_COUNT = re.compile(
    rf"(?i)\(\d[\d,.]* {_ROWS}( \w+)?\)|\d+ {_ROWS} (affected|selected|in set).*"
)
_REMARK = re.compile(
    rf"(?i)\W*(\d[\d,.]* {_ROWS}|((total|number of|no\. of) )?({_ROWS}( ?count)?|count|total)\W+\d"
    r"|(end of|copyright|confidential|page \d|(report )?(generated|printed|exported|created))\b"
    r"|(downloaded|extracted|retrieved)\b|t \d+$"
    r"|(sources?|notes?|elapsed|completion time|run date)\s*:"
    r"|(trailer|trl|footer|eof|end)\b[\W\d]*$)|©|\*"
)
_FAULT = re.compile(r"(?i)error|exception|fail|ORA-\d|time.?out|truncat|limit|abort|killed|lost")
_MOST_ROWS = 40


class Footer(NamedTuple):
    lines: int = 0
    note: str = ""
    problem: str = ""
    """Why its first line stops the load."""


def tail_size(options: ReadOptions) -> int:
    """The bytes at a file's end in which its footer is looked for."""
    return HEAD_SIZE + 4096 * (options.skip_trailing_rows or 0)


@dataclass
class Tail:
    lines: Block
    whole: bool
    """These are all the lines of the data."""
    dialect: Dialect

    def footer(self, options: ReadOptions, *, typed: bool) -> Footer:
        """`typed` says that the columns' types are given, so that a misfit becomes a reject."""
        if options.skip_trailing_rows is not None:
            return self._declared(options.skip_trailing_rows)
        if self._ends_as_usual():
            return Footer()
        rows = list(islice(self._filled(), _MOST_ROWS))
        width = len(self.dialect.keys)
        kinds = typed_columns([row for row in rows[1:] if len(row.filled) >= min(width, 2)], 0.6)
        found = Footer()
        for place, row in enumerate(rows):
            verdict = self._judge(row, rows[place + 1 :], kinds)
            count = len(self.lines) - row.line
            if verdict == "footer":
                note = f"left out {plural(place + 1, 'row')} of totals or remarks at the end."
                found = Footer(count, f"{note} To load such rows, pass --skip-trailing-rows 0.")
            elif verdict == "total" or (verdict == "misfit" and not typed):
                return Footer(
                    count,
                    problem="this row may be a total or a footer. Leave it out with "
                    f"--skip-trailing-rows {self._rows_from(row)}, or load it with "
                    "--skip-trailing-rows 0",
                )
            elif verdict != "stray":
                break
        return found

    def _declared(self, count: int) -> Footer:
        rows = list(islice(self._backwards(), count))
        if count and not self.whole and (len(rows) < count or rows[-1].line == 0):
            raise LoadError(
                f"{self.lines.origins.files[0]}: the last rows are longer than the 4 KiB each that "
                "--skip-trailing-rows allows for. Remove them from the file."
            )
        note = f"left out the last {plural(count, 'row')}."
        return Footer(len(self.lines) - rows[-1].line, note) if rows else Footer()

    def _rows_from(self, row: Row) -> int:
        return next(n for n, other in enumerate(self._backwards(), 1) if other.line == row.line)

    def _backwards(self, *, blanks: bool = True) -> Iterator[Row]:
        """From the last row that is not blank. The last line of several has an odd quote."""
        # The lines are masked already.
        dialect = Dialect(self.dialect.separator, self.dialect.quote, padded=self.dialect.padded)
        data, offsets, begun = self.lines.data, self.lines.offsets, False

        def line(number: int) -> str:
            return str(data[offsets[number] : offsets[number + 1]], "utf-8", "replace")

        def is_odd(number: int) -> bool:
            return bool(dialect.quote) and line(number).count(dialect.quote) % 2 == 1

        last = len(self.lines) - 1
        while last >= 0:
            if not (begun and blanks) and not line(last).strip(f"\r\n {dialect.separator}"):
                last -= 1
                continue
            row = next(rows_of([line(last)], dialect, last))
            if is_odd(last):
                first = next(filter(is_odd, range(last - 1, -1, -1)), last)
                long = next(rows_of(list(map(line, range(first, last + 1))), dialect, first))
                row = long if long.sound and long.next_line > last else replace(row, sound=False)
            if begun := begun or bool(row.filled):
                yield row
            last = row.line - 1

    def _filled(self) -> Iterator[Row]:
        for row in self._backwards(blanks=False):
            if row.filled and (row.cells[0].lstrip("\ufeff"), *row.cells[1:]) not in (
                self.dialect.headings
            ):
                yield row

    def _ends_as_usual(self) -> bool:
        """Quickly passes a last row that is like those before it."""
        lines, dialect = self.lines, self.dialect
        text = str(lines.data[lines.offsets[max(len(lines) - 3, 0)] : lines.offsets[-1]], "latin-1")
        rows = [line.split(dialect.separator) for line in text.replace('"', "").splitlines()]
        if len(rows) != 3 or len(last := rows[2]) < len(dialect.keys) or not all(last[:2]):
            return False
        looks = [[cell and cell[0].isdigit() for cell in row] for row in rows]
        if looks[2] not in looks[:2] or not last[0].isascii() or _TOTAL.match(last[0]):
            return False
        columns = (cells for cells in zip(*rows, strict=False) if all(map(_is_digits, cells)))
        large = [float(c) >= float(a) + float(b) for a, b, c in columns]
        return not (len(large) > 1 and all(large)) and text.rstrip()[-1] not in "-=_)"

    def _judge(self, row: Row, above: list[Row], kinds: dict[int, str]) -> str:
        """A sure `footer`, a possible `total`, a `misfit` of the types, a `stray` line, or data."""
        width, text = len(self.dialect.keys), " ".join(row.filled)
        broken, lone = row.breaking(kinds), len(row.filled) == 1 < width
        short = len(row.cells) < (self.dialect.short_width or width)
        if not row.sound or (_FAULT.search(text) and (short or lone)):
            return ""
        if _SURE_COUNT.fullmatch(text) and len(row.filled) == 1:
            return "footer"
        if row.is_rule and (short or re.search("[-=_]{3}", text)):
            return "footer"
        label = _TOTAL.match(row.filled[0])
        starts_as_data = 0 in row.agreeing(kinds)
        if not starts_as_data and (0 in broken or short or lone):
            if _REMARK.match(text) or (COMMENT.match(row.text) and " " in text):
                return "footer"
            if label and (0 in broken or short) and (broken or not label["more"]):
                return "footer"
        if not short and not starts_as_data and (total := self._total(row, above, label, kinds)):
            return total
        if len(row.filled) <= 2 and (short or lone) and not row.agreeing(kinds):
            gaps = [upper.next_line < lower.line for lower, upper in pairwise([row, *above[:2]])]
            signs = (0 in broken) + (gaps == [True, False])
            prose = signs and len(text.split()) + signs > 3
            return "footer" if prose else "misfit" if broken and not short else "stray"
        misfit = len(broken) > 1 and len(above) > 1 and not row.agreeing(kinds)
        return "misfit" if misfit and len(row.cells) == width else ""

    def _total(
        self, row: Row, above: list[Row], label: re.Match[str] | None, kinds: dict[int, str]
    ) -> str:
        """Whether the row's numbers are the sums of those above, as far as these are at hand."""
        rows = (other for other in self._filled() if other.line < row.line)
        every = [
            other
            for other in islice(rows, None if self.whole else _MOST_ROWS)
            if len(other.cells) == len(row.cells) and not _TOTAL.match(other.filled[0])
        ]
        places = [place for place, found in row.kinds.items() if found == NUMBER]
        if not every or not places:
            return ""
        unlabelled = not row.cells[0].strip() and all(other.cells[0].strip() for other in above)
        unlabelled |= 0 in row.breaking(kinds)
        plain = label and not label["more"] and not label["vague"]
        adding, least, ample = 0, False, False
        for place in places:
            cells = [other.cells[place] for other in every if kind(other.cells[place]) == NUMBER]
            # Of two marks the last is the decimal one.
            marks = re.findall(r"[.,](?!\d{3}\b)", " ".join([row.cells[place], *cells]))
            mark = marks[0] if marks else "."
            total, values = _amount(row.cells[place], mark), [_amount(c, mark) for c in cells]
            sums = [sum(values), *[len(every)] * bool(label and (label["vague"] or not values))]
            adding += any(total and math.isclose(total, s, abs_tol=0.005) for s in sums)
            least |= bool(values) and (total >= max(values) or min(values) < 0)
            ample |= bool(values) and total > 0 and total >= sum(map(abs, values))
        if self.whole and adding and (plain or (len(every) > 1 and label)):
            return "footer"
        if self.whole and adding and unlabelled and len(every) > 1:
            return "footer" if adding > 1 or len(every) > 2 else "total"
        if self.whole and adding == len(places) > 1 and len(every) > 2:
            return "total"
        if plain and label and (least or label["mean"]):
            return "total"
        return "total" if not self.whole and ample and (label or unlabelled) else ""


def _is_digits(cell: str) -> bool:
    return cell.replace(".", "", 1).isdecimal()


def _amount(cell: str, mark: str) -> float:
    digits = re.sub(f"[^0-9{mark}]", "", cell).replace(mark, ".")
    value = float(digits) if _is_digits(digits) else 0.0
    return -value if re.search("[-(]", cell) else value

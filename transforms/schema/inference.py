"""From the forms of a column's texts to the one way to read them, and the type that follows."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from beamload.transforms.options.reading import ReadOptions
from beamload.transforms.records.errors import message_of
from beamload.transforms.records.messages import Text, excerpt, joined
from beamload.transforms.schema import forms as form_names
from beamload.transforms.schema.columns import DECIMALS, Column, decimal_column
from beamload.transforms.schema.dates import Formats, format_order
from beamload.transforms.schema.forms import DIGIT_DATE, NANOSECONDS, TEXT, Forms
from beamload.transforms.schema.numbers import (
    EXPONENT_FORMS,
    FLOAT_DIGITS,
    FREE_ZEROS,
    NUMBER_FORMS,
    bare_amount,
    number_form,
)

NUMBER_TYPES = ("INT64", "NUMERIC", "BIGNUMERIC", "FLOAT64")
MOMENT_TYPES = ("DATE", "DATETIME", "TIMESTAMP", "TIME")
SPELLED_TYPES = (*NUMBER_TYPES, *MOMENT_TYPES, "BOOL")
OPEN_FORMS = {"1,234", "1.234", "either"}
"""Those that can be read in two ways."""
_SEPARATORS = {name: form.separators for name, form in NUMBER_FORMS.items()} | EXPONENT_FORMS
_NUMBERS = {*_SEPARATORS, "NaN", DIGIT_DATE}
_STRING = Column("", "STRING")


@dataclass(frozen=True)
class Spelling:
    """How to read one column's texts. As a load's options, an empty value leaves it open."""

    separator: str = ""
    order: str = ""
    """Whether `day` or `month` comes first in 03/04/2024."""
    formats: Formats = ()
    first_year: int | None = None
    truncate: bool = False
    commas_likely: bool = False
    """The files have semicolons, so 1.234 may well be a thousand and more."""
    proven: bool = False
    """The scan saw that Arrow's cast reads every value right, once any decimal comma is a point."""
    float_scale: int | None = None
    """Set if the proven numbers all have so few digits that a FLOAT64 tells them apart: the most
    of them after the point. Floats are much quicker to parse than decimals."""
    timezone: str = ""
    """Of times without an offset in a TIMESTAMP column. They are otherwise taken as UTC."""
    needs_timezone: bool = False
    """Such times are rejects instead, since nobody has said what they mean."""
    strict: bool = False
    """Only values that inference would give the column's type are taken: not 007, nor $5."""
    declaration: str = ""
    """For a strict reject's advice: the `--schema` for this column, with {} for its type."""
    most_problems: float = math.inf
    """Past so many bad values the file is sure not to load, so the others are not looked at."""

    @classmethod
    def of(cls, options: ReadOptions) -> "Spelling":
        return cls(
            separator=options.decimal_separator or "",
            formats=options.date_format,
            first_year=options.first_year,
            truncate=options.truncate_nanoseconds,
            timezone=options.timezone or "",
        )


class AmbiguousError(ValueError):
    """The values can be read in two ways. The message names one, and the flag that decides."""


class Inferred(NamedTuple):
    column: Column
    why: Text = ""
    """The value that forced a surprising type."""
    note: Text = ""
    """Something that the user can decide with a flag."""


def infer(forms: Forms, options: Spelling) -> Inferred:
    """Returns the narrowest type that loses nothing in any of the values."""
    kinds = forms.kinds
    seen = forms.seen
    if not kinds:
        return Inferred(Column("", "NULL"))
    try:
        # NaN may be a name.
        if kinds <= _NUMBERS and not (kinds <= {"NaN", DIGIT_DATE} or looks_like_codes(forms)):
            return _number_type(forms, options)
        if kinds <= {"DATE", "DATETIME", DIGIT_DATE} or kinds in ({"TIMESTAMP"}, {"TIME"}):
            return _moment_type(forms, options)
        if options.timezone and kinds <= {"DATE", "DATETIME", "TIMESTAMP"}:
            return _moment_type(forms, options)
    except AmbiguousError as error:
        if "%y" in "".join(options.formats) and "last" in seen and not options.first_year:
            # The user has said that these are dates.
            return Inferred(Column("", "DATETIME" if "DATETIME" in seen else "DATE"))
        return Inferred(_STRING, note="stays text: " + message_of(error))
    if kinds == {"BOOL"}:
        return Inferred(Column("", "BOOL"))
    return _text_type(forms)


def looks_like_codes(forms: Forms) -> bool:
    """Tells whether texts like 12E3 stand with no fraction beside them to show that they count."""
    return "1e3" in forms.seen and forms.kinds <= {"1e3", "integer", "NaN", DIGIT_DATE, TEXT}


def _text_type(forms: Forms) -> Inferred:
    """Returns STRING, with the values that forced it unless the column is plainly words."""
    kinds = forms.kinds
    seen = forms.seen
    if TEXT in kinds and number_form(bare_amount(text := seen[TEXT].example.strip())[0]):
        fix = ". If that is an amount, give --schema a NUMERIC."
        return Inferred(_STRING, excerpt(text), "stays text: it has " + excerpt(text) + fix)
    if kinds == {TEXT} and not seen[TEXT].example.lstrip("+-").isdigit():
        return Inferred(_STRING)
    odd = [TEXT] if TEXT in kinds else sorted(kinds)[:2]
    return Inferred(_STRING, joined(" and ", (excerpt(seen[kind].example) for kind in odd)))


def spelling_for(column: Column, forms: Forms, options: Spelling) -> Spelling:
    """Decides how to read values of these forms as `column`. Any others will be rejects."""
    if column.type in NUMBER_TYPES:
        other = forms.seen.get(form_names.OTHER_CURRENCY)
        if other and not column.inferred:
            raise AmbiguousError(
                f"it has amounts in both {forms.seen[form_names.CURRENCY].example} and "
                f"{other.example}, and a number would lose which. Declare it STRING."
            )
        return replace(options, separator=_separator(forms, options))
    if column.type in MOMENT_TYPES:
        return replace(options, order=_order(forms, options))
    return options


def proof_for(column: Column, forms: Forms, spelling: Spelling) -> tuple[bool, int | None]:
    """Returns the `proven` and the `float_scale` that values of these forms give a spelling."""
    if not _castable(column, forms, spelling):
        return False, None
    if column.type not in ("FLOAT64", *DECIMALS):
        return True, None
    whole, scale = digits_seen(forms, spelling.separator)
    return True, scale if whole + scale <= FLOAT_DIGITS else None


def share_spellings(siblings: Sequence[Forms], options: Spelling, separators: set[str]) -> None:
    """Gives the ambiguous columns of a file the spelling that its other columns all show.

    `separators` are those that its columns have shown in earlier loads.
    """
    _share_separator(siblings, options, separators)
    if not {"day", "month"} <= set(map(format_order, options.formats)):
        _share_order(siblings)


def mark_lists(siblings: Sequence[Forms]) -> None:
    """Notes that "4,7" may be two numbers, in a file of commas that has decimal points too."""
    if any(forms.kinds <= _NUMBERS and "1.5" in forms.seen for forms in siblings):
        for forms in siblings:
            if "1,5" in forms.seen:
                forms.note(".", form_names.Seen(""))


def _share_separator(siblings: Sequence[Forms], options: Spelling, earlier: set[str]) -> None:
    amounts = [forms for forms in siblings if forms.kinds <= _NUMBERS]
    demanded = {_SEPARATORS.get(kind) for forms in amounts for kind in forms.kinds}
    shown = (demanded | earlier) & {".", ","}
    if len(shown) != 1:
        return
    separator = "," if "," in shown else "."
    doubtful = {"1,234", "1.234"} if separator == "," or options.commas_likely else {"1,234"}
    for forms in siblings:
        if not doubtful.isdisjoint(forms.seen):
            forms.note(separator, form_names.Seen(""))


def _share_order(siblings: Sequence[Forms]) -> None:
    """Shares it only among dates with the same mark: 25.04.2024 says nothing of 03/04/2024."""
    days = [forms.seen for forms in siblings if forms.kinds <= {"DATE", "DATETIME", "TIMESTAMP"}]
    shown: dict[str, dict[str, form_names.Seen]] = {}
    for seen in days:
        for order in seen.keys() & {"day", "month"}:
            shown.setdefault(_mark(seen[order]), {})[order] = seen[order]
    for forms in siblings:
        if "either" in forms.seen and forms.seen.keys().isdisjoint({"day", "month"}):
            orders = shown.get(_mark(forms.seen["either"]), {})
            if len(orders) == 1:
                forms.note(*next(iter(orders.items())))


def _mark(seen: form_names.Seen) -> str:
    return re.sub(r"[\s\d]", "", seen.example)[:1]


def common_type(first: Column, second: Column) -> Column:
    """Returns the narrowest scalar type for the values of both."""
    if "NULL" in (first.type, second.type):
        return first if second.type == "NULL" else second
    if replace(second, name=first.name, mode=first.mode) == first:
        return first
    types = {first.type, second.type}
    if types <= {"INT64", *DECIMALS}:
        sizes = [(19, 0) if c.type == "INT64" else c.digits for c in (first, second)]
        whole = max(precision - scale for precision, scale in sizes)
        return decimal_column(first.name, whole, max(scale for _, scale in sizes))
    if types <= set(NUMBER_TYPES):
        return Column(first.name, "FLOAT64")
    if types == {"DATE", "DATETIME"}:
        return Column(first.name, "DATETIME")
    if len(types) == 1:
        return Column(first.name, first.type)
    return Column(first.name, "JSON" if "JSON" in types else "STRING")


def digits_seen(forms: Forms, separator: str) -> tuple[int, int]:
    """Returns the most digits before and after the point, if `separator` is the point."""
    thousands = "1,234" if separator == "." else "1.234"
    sizes = [
        (seen.whole + 3, 0) if kind == thousands else (seen.whole, seen.scale)
        for kind, seen in forms.seen.items()
        if kind == DIGIT_DATE or separator in _SEPARATORS.get(kind, "")
    ]
    return max((w for w, _ in sizes), default=0), max((s for _, s in sizes), default=0)


def _number_type(forms: Forms, options: Spelling) -> Inferred:
    separator = _separator(forms, options)
    seen = forms.seen
    kinds = forms.kinds
    if "1,5" in kinds and "." in seen and not options.separator:
        raise AmbiguousError(
            excerpt(seen["1,5"].example) + " may be a list, since other columns have decimal "
            "points. If it is one number, give --schema a NUMERIC."
        )
    if stray := [kind for kind in sorted(kinds) if separator not in _SEPARATORS.get(kind, ".,")]:
        return Inferred(_STRING, excerpt(seen[stray[0]].example))
    whole, scale = digits_seen(forms, separator)
    exponents = kinds & EXPONENT_FORMS.keys()
    if not (exponents or scale or kinds & {"NaN", "1.5", "1,5"}) and whole <= 19:
        return Inferred(Column("", "INT64"))
    return _fraction_type(forms, whole, scale)


def _fraction_type(forms: Forms, whole: int, scale: int) -> Inferred:
    """Chooses between a decimal and FLOAT64, for numbers that INT64 cannot hold."""
    seen = forms.seen
    kinds = forms.kinds
    exponents = kinds & EXPONENT_FORMS.keys()
    longest = max((seen[kind] for kind in sorted(kinds)), key=lambda s: s.whole + s.scale)
    why = excerpt(seen["NaN"].example if "NaN" in kinds else longest.example)
    column = decimal_column("", whole, scale)
    # Where a plain NUMERIC will not do, these are the marks of doubles that a program printed.
    wide = whole + scale > 38 and scale > 0
    printed = "NaN" in kinds or wide or (exponents and column.type != "NUMERIC")
    if printed and form_names.NOT_FLOAT not in seen:
        return Inferred(Column("", "FLOAT64"), why)
    if "NaN" in kinds:
        return Inferred(_STRING, why)
    return Inferred(column, why if column.type != "NUMERIC" or whole > 18 else "")


def _moment_type(forms: Forms, options: Spelling) -> Inferred:
    order = _order(forms, options)
    seen = forms.seen
    if stray := seen.get("month" if order == "day" else "day"):
        return Inferred(_STRING, excerpt(stray.example))
    if NANOSECONDS in seen and not options.truncate:
        example = excerpt(seen[NANOSECONDS].example)
        note = (
            "stays text: " + example + " has nanoseconds. To cut them, pass --truncate-nanoseconds."
        )
        return Inferred(_STRING, note=note)
    kind = next((t for t in ("TIMESTAMP", "TIME", "DATETIME") if t in seen), "DATE")
    if DIGIT_DATE in seen and kind == "DATE" and seen[DIGIT_DATE].whole > len("20240131"):
        kind = "DATETIME"
    return Inferred(Column("", kind))


def _separator(forms: Forms, options: Spelling) -> str:
    if options.separator:
        return options.separator
    demanded = {_SEPARATORS.get(kind) for kind in forms.kinds}
    if certain := [separator for separator in ".," if separator in demanded]:
        return certain[0]
    if len(shared := [mark for mark in form_names.SIBLING_SEPARATORS if mark in forms.seen]) == 1:
        return shared[0]
    either = forms.seen.get("1,234") or (options.commas_likely and forms.seen.get("1.234"))
    if either:
        raise AmbiguousError(
            excerpt(either.example) + " may have a decimal or a thousands separator. "
            "Say which mark is decimal with --decimal-separator . or --decimal-separator ,"
        )
    return "."


def _order(forms: Forms, options: Spelling) -> str:
    _check_century(forms, options)
    return options.order or _order_shown(forms)


def _check_century(forms: Forms, options: Spelling) -> None:
    short = forms.seen.get("open") or forms.seen.get("last")
    has_order = options.order or any(map(format_order, options.formats))
    lacks_format = "open" in forms.seen and not has_order
    if short and (lacks_format or not options.first_year):
        more = ", and give the order, as in --date-format DD/MM/YY" if lacks_format else ""
        raise AmbiguousError(
            excerpt(short.example) + " has a year of two digits. Say where the century starts, as "
            f"in --first-year 1950{more}"
        )


def _order_shown(forms: Forms) -> str:
    day, month, either = (forms.seen.get(order) for order in form_names.ORDERS)
    if day and month:
        problem = (
            excerpt(day.example) + " has the day first and " + excerpt(month.example) + " the month"
        )
    elif either and not (day or month):
        problem = excerpt(either.example) + " may have the day or the month first"
    elif day or month:
        return "day" if day else "month"
    else:
        return ""
    raise AmbiguousError(
        problem + ". Say which with --date-format DD/MM/YYYY or --date-format MM/DD/YYYY"
    )


def _castable(column: Column, forms: Forms, spelling: Spelling) -> bool:
    """Tells whether Arrow's cast reads all the values of these forms exactly."""
    seen = forms.seen.keys() - form_names.SIBLING_SEPARATORS
    if column.type in MOMENT_TYPES or column.type == "BOOL":
        return seen <= {column.type}
    point = spelling.separator
    if column.type not in NUMBER_TYPES or not point:
        return False
    whole, scale = digits_seen(forms, point)
    plain = {"integer", f"1{point}5", f"1{point}234"}
    # A float knows exponents, and numbers of so few digits are read by way of one.
    if column.type == "FLOAT64" or whole + scale <= FLOAT_DIGITS:
        plain |= {f"1{point}5e3", "1e3", "1e-3"}
    if column.type == "FLOAT64":
        return seen <= plain
    seen.discard(form_names.NOT_FLOAT)
    if column.type == "INT64":
        return seen <= {"integer"} and whole <= 19
    if not seen <= plain:
        return False
    precision, places = column.digits
    # Arrow reads all the digits, zeros too, before it rescales.
    return whole <= precision - places and scale <= places and whole + scale + FREE_ZEROS < 38

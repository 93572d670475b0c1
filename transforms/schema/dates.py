"""The spellings of dates and times, as patterns (for `re` and RE2 alike) and as one parser."""

import re
from collections.abc import Callable, Iterator
from datetime import date, datetime, timedelta
from decimal import Decimal
from functools import cache, lru_cache
from typing import NamedTuple

_MONTHS = [
    "january", "february", "march", "april", "may", "june",
    "july", "august", "september", "october", "november", "december",
]  # fmt: skip
_MONTH_NUMBERS = {
    name: number for number, month in enumerate(_MONTHS, 1) for name in (month, month[:3])
} | {"sept": 9}

_YEAR = r"(?:[1-9]\d{3}|0[1-9]\d\d|00[1-9]\d|000[1-9])"
_BY_FOUR = r"(?:0[48]|[2468][048]|[13579][26])"
ISO_DATE = (
    rf"(?:{_YEAR}-(?:(?:0[1-9]|1[0-2])-(?:0[1-9]|1\d|2[0-8])|(?:0[13-9]|1[0-2])-(?:29|30)"
    rf"|(?:0[13578]|1[02])-31)|(?:\d\d{_BY_FOUR}|{_BY_FOUR}00)-02-29)"
)
"""Only days that the calendar has."""
_MINUTE = r"(?:[01]\d|2[0-3]):[0-5]\d"
_SECOND = r":[0-5]\d(?:\.\d{1,6})?"
ISO_TIME = _MINUTE + _SECOND
ISO_DATETIME = rf"{ISO_DATE}[T ]{_MINUTE}(?:{_SECOND})?"
ISO_ZONE = r"(?:Z|[+-](?:[01]\d|2[0-3])(?::?[0-5]\d)?)"
ISO_TIMESTAMP = ISO_DATETIME + ISO_ZONE

FIRST_DAY, LAST_DAY = ((day - date(1970, 1, 1)).days for day in (date.min, date.max))
"""Of the years 1 to 9999, as Arrow counts days."""

Formats = tuple[str, ...]
"""The values of `--date-format`."""
EPOCH = "%s"
SECONDS = r"-?\d{1,11}"
HALF_DAYS = {"a": 0, "p": 12}
"""The hours that AM and PM add."""


_CLOCK = (
    r"(?P<hour>\d\d?)(?P<colon>:|(?<=\s\d\d)\.(?=\d\d\.))(?P<minute>\d\d)"
    r"(?:(?P=colon)(?P<second>\d\d)(?:[.,](?P<fraction>\d+))?)?"
    r"(?:\s?(?P<half>[ap])m)?"
)
_ZONE = r"\s?(?:(?P<utc>z|utc|gmt)|(?P<sign>[+-])(?P<hours>\d\d)(?::?(?P<minutes>\d\d))?)"
_DAYS = [
    r"(?P<year>\d{4,5})(?P<mark>[-/.])(?P<month>\d\d?)(?P=mark)(?P<day>\d\d?)",
    r"(?P<first>\d\d?)(?P<mark>[-/]|\. ?)(?P<next>\d\d?)(?P=mark)(?P<year>\d{4})",
    r"(?P<first>\d\d?)(?P<mark>/|[-.](?=\d\d))(?P<next>\d\d?)(?P=mark)(?P<year>\d\d)",
    r"(?P<day>\d\d?)[- /](?P<month>[a-z]{3,9})\.?,?[- /](?P<year>\d{4}|\d\d)",
    r"(?P<day>\d\d)(?P<month>[a-z]{3})(?P<year>\d{4})",
    r"(?P<month>[a-z]{3,9})\.?  ?(?P<day>\d\d?),? (?P<year>\d{4})",
    r"(?P<year>\d{4})年(?P<month>\d\d?)月(?P<day>\d\d?)日",
]
_MOMENTS = [
    re.compile(rf"{day}(?:(?:t|,?  ?|(?<=[a-z]\d{{4}}):){_CLOCK}(?:{_ZONE})?)?", re.I | re.A)
    for day in _DAYS
]
_TIME = re.compile(_CLOCK, re.I | re.A)
_WEEKDAYS = "mon|tue|wed|thu|fri|sat|sun"
_CODES = {
    "Y": r"(?P<year>\d{4})",
    "y": r"(?P<year>\d\d)",
    "j": r"(?P<ordinal>\d\d?\d?)",
    "f": r"(?P<fraction>\d+)",
    "p": "(?P<half>[ap])m",
    "z": _ZONE,
    **dict.fromkeys("bB", "(?P<month>[a-z]{3,9})"),
    **dict.fromkeys("aA", f"(?P<weekday>{_WEEKDAYS})[a-z]*"),
    **{
        code: rf"(?P<{name}>\d\d?)"
        for code, name in zip(
            "mdHIMS", ("month", "day", "hour", "hour", "minute", "second"), strict=True
        )
    },
}
# Every day of the calendar but the leap day, with its months.
_DAYS_OF_MONTHS = {
    r"0?[1-9]|1\d|2[0-8]": ("0?[1-9]|1[0-2]", range(1, 13)),
    "29|30": ("0?[13-9]|1[0-2]", (1, *range(3, 13))),
    "31": ("0?[13578]|1[02]", (1, 3, 5, 7, 8, 10, 12)),
}


class Moment(NamedTuple):
    """A date, a time of day or both, in ISO pieces."""

    day: str = ""
    """Read day first, where the order is open."""
    clock: str = ""
    fraction: str = ""
    zone: str = ""
    order: str = ""
    """For 03/04/2024 and the like: `day`, `month` or `either` comes first."""
    short_year: str = ""
    """For a year of two digits: `last`, or `open` if it could as well be the first number."""
    given_order: str = ""
    """In place of `order`, where the user's formats say which comes first."""

    @property
    def type(self) -> str:
        if not self.day:
            return "TIME"
        if self.zone:
            return "TIMESTAMP"
        return "DATETIME" if self.clock else "DATE"

    def day_in(self, order: str) -> str:
        """Returns the ISO date, given which of day and month comes first in the column."""
        if self.order == "either" and order == "month":
            return f"{self.day[:4]}-{self.day[8:]}-{self.day[5:7]}"
        if self.order in ("day", "month") and self.order != order:
            raise _other_order_error(order)
        return self.day


def _other_order_error(order: str) -> ValueError:
    other = "MM/DD/YYYY" if order == "day" else "DD/MM/YYYY"
    return ValueError(
        f"is not a date with the {order} first, like the others; if the file's dates are all "
        f"the other way round, pass --date-format {other}"
    )


@lru_cache(maxsize=1 << 15)
def parse_moment(text: str, formats: Formats = (), first_year: int = 2000) -> Moment | None:
    """Reads a date or a time. Text that is not spelled like one gives None.

    Text that is spelled like one but is none, such as 30/02/2024, raises a ValueError.
    """
    problem = None
    for match in spellings_of(text, formats):
        try:
            return _moment(match.groupdict(""), first_year, given_order(match, formats))
        except ValueError as error:
            problem = error
    if problem:
        raise problem
    return None


def spellings_of(text: str, formats: Formats) -> Iterator[re.Match[str]]:
    """Yields the ways to split a text into year, month and so on, the user's formats first."""
    patterns = *_own_patterns(formats), _TIME, *_MOMENTS
    return filter(None, (pattern.fullmatch(text) for pattern in patterns))


def given_order(match: re.Match[str], formats: Formats) -> str:
    """Returns the order of day and month that the user's formats give to a text, if any.

    One that is not in any of the formats follows those with the same mark between day and month,
    else all of them, if they agree.
    """
    if not formats:
        return ""
    if match.re in (own := _own_patterns(formats)):
        return own[match.re]
    if "first" not in match.re.groupindex:
        return ""
    mark = match["mark"][0]
    alike = [one for one in formats if re.search(f"%[dm]{re.escape(mark)} ?%[dm]", one)]
    orders = set(map(format_order, alike or formats)) - {""}
    return orders.pop() if len(orders) == 1 else ""


@cache
def _own_patterns(formats: Formats) -> dict[re.Pattern[str], str]:
    """Compiles the user's formats, and gives the order of each.

    DD/MM/YYYY and MM/DD/YYYY together leave the order open, for each column to show.
    """
    patterns = {}
    for one in formats:
        swapped = re.sub("%[dm]", lambda code: "%m" if code[0] == "%d" else "%d", one)
        if format_order(one) and swapped in formats:
            pattern = re.sub("<day>|<month>", "<first>", _pattern(one), count=1)
            pattern = re.sub("<day>|<month>", "<next>", pattern)
            patterns[re.compile(pattern, re.I | re.A)] = ""
        elif one != EPOCH:
            patterns[re.compile(_pattern(one), re.I | re.A)] = format_order(one)
    return patterns


def pattern_like(text: str, formats: Formats, moment: Moment) -> str | None:
    """Returns a pattern for real dates and times that are spelled like this one and tell no more.

    That for 03/04/2024 takes 11/12/2023, but not 25/04/2024, which tells that the day is first.
    """
    match = next(spellings_of(text, formats))
    parts = {name: part for name, part in match.groupdict().items() if part}
    order = moment.given_order or moment.order
    if "ordinal" in parts or ("first" in parts and not order):
        return None
    names = ["first", "next"] if order in ("day", "either") else ["next", "first"]
    day, month = names if "first" in parts else ["day", "month"]
    shortest = _filled(match, dict.fromkeys((day, month, "hour"), "1"), str)
    zero = "0?" if match.re.fullmatch(shortest) else "0"
    others = _patterns_of_parts(parts, moment)
    found = []
    for days, months in _days_and_months(parts.get(month, ""), moment.order):
        patterns = others | {day: days, month: months}
        groups = {name: f"(?:{p.replace('0?', zero)})" for name, p in patterns.items()}
        found.append(_filled(match, groups, _escaped))
    return "|".join(dict.fromkeys(found))


def _patterns_of_parts(parts: dict[str, str], moment: Moment) -> dict[str, str]:
    """Returns a pattern for each part but the day and the month."""
    if len(parts.get("fraction", "")) <= 6:
        fraction = r"\d{1,6}"
    elif len(moment.fraction) <= 6:
        fraction = r"\d{6}0+"
    else:
        fraction = r"\d{6}\d+"
    return {
        "year": r"\d\d" if moment.short_year else _YEAR,
        "hour": "0?[1-9]|1[0-2]" if "half" in parts else r"0?\d|1\d|2[0-3]",
        "half": "[AaPp]",
        "fraction": fraction,
        "sign": "[+-]",
        "hours": r"[01]\d|2[0-3]",
        "weekday": f"(?i:{_WEEKDAYS})",
        **dict.fromkeys(("minute", "second", "minutes"), r"[0-5]\d"),
    }


def _days_and_months(month: str, order: str) -> Iterator[tuple[str, str]]:
    """Yields patterns for days and for the months that have them, spelled as `month` is."""
    if order == "either":
        yield "0?[1-9]|1[0-2]", "0?[1-9]|1[0-2]"
        return
    for days, (months, numbers) in _DAYS_OF_MONTHS.items():
        if month.isalpha():
            size = 3 if len(month) == 3 else None
            months = f"(?i:{'|'.join(_MONTHS[number - 1][:size] for number in numbers)})"
        yield days, months


def _filled(match: re.Match[str], parts: dict[str, str], escape: Callable[[str], str]) -> str:
    """Returns the matched text with `parts` in the places of its groups, and the rest escaped."""
    text = ""
    end = 0
    for name in sorted(filter(match.groupdict().get, parts), key=match.start):
        text = text + escape(match.string[end : match.start(name)]) + parts[name]
        end = match.end(name)
    return text + escape(match.string[end:])


def _escaped(text: str) -> str:
    # RE2 does not take the escaped space of `re.escape`.
    return re.sub(r"([!-/:-@\[-^`{-~])", r"\\\1", text)


def _moment(parts: dict[str, str], first_year: int, given: str) -> Moment:
    if "year" not in parts:
        return _with_clock(Moment(), parts)
    year = int(parts["year"])
    short_year = ""
    if len(parts["year"]) == 2:
        year = in_century(year, first_year)
        short_year = "open" if "first" in parts and not given else "last"
    if not 1 <= year <= 9999:
        raise ValueError("is outside the years 1 to 9999")
    try:
        day, order = _day_and_order(parts, year)
    except ValueError:
        raise ValueError("is not a day of the calendar") from None
    moment = Moment(day.isoformat(), order=order, short_year=short_year)
    if given:
        moment = moment._replace(day=moment.day_in(given), order="", given_order=given)
    return _with_clock(moment, parts) if parts.get("hour") else moment


def _day_and_order(parts: dict[str, str], year: int) -> tuple[date, str]:
    """Returns the date, and what it tells of the order of day and month."""
    if "ordinal" in parts:
        day = date.fromordinal(date(year, 1, 1).toordinal() + int(parts["ordinal"]) - 1)
        if day.year != year:
            raise ValueError(parts["ordinal"])
        return day, ""
    if "first" not in parts:
        return date(year, month_number(parts.get("month", "1")), int(parts.get("day", 1))), ""
    first = int(parts["first"])
    second = int(parts["next"])
    if second > 12:
        return date(year, first, second), "month"
    if first > 12:
        return date(year, second, first), "day"
    return date(year, second, first), "" if first == second else "either"


def month_number(text: str) -> int:
    return int(text) if text.isdigit() else _MONTH_NUMBERS.get(text.lower(), 0)


def from_seconds(text: str, zone: str) -> Moment | None:
    """Reads a number of seconds since 1970 began, as a time in UTC."""
    if not re.fullmatch(r"-?\d{1,19}(\.\d{1,9})?", text, re.A):
        return None
    seconds, nanoseconds = divmod(int(Decimal(text).scaleb(9)), 10**9)
    try:
        day, clock = str(datetime(1970, 1, 1) + timedelta(seconds=seconds)).split()
    except OverflowError:
        raise ValueError("is outside the years 1 to 9999, as seconds since 1970") from None
    return Moment(day, clock, f"{nanoseconds:09}".rstrip("0"), zone)


def format_order(date_format: str) -> str:
    """Returns which of day and month comes first in a format, unless it starts with the year."""
    day, month = (date_format.find(code) for code in ("%d", "%m"))
    if min(day, month) < 0 or date_format.startswith(("%Y", "%y")):
        return ""
    return "day" if day < month else "month"


def _with_clock(moment: Moment, parts: dict[str, str]) -> Moment:
    hour, minute, second = (int(parts.get(name) or 0) for name in ("hour", "minute", "second"))
    hours, minutes = (int(parts.get(name) or 0) for name in ("hours", "minutes"))
    if parts.get("half"):
        if not 1 <= hour <= 12:
            raise ValueError("is not a time of day")
        hour = hour % 12 + HALF_DAYS[parts["half"].lower()]
    if max(hour, hours) > 23 or max(minute, second, minutes) > 59:
        raise ValueError("is not a time of day")
    zone = f"{parts['sign']}{hours:02}:{minutes:02}" if parts.get("sign") else ""
    return moment._replace(
        clock=f"{hour:02}:{minute:02}:{second:02}",
        fraction=parts.get("fraction", "").rstrip("0"),
        zone="Z" if parts.get("utc") else zone,
    )


def in_century(year: int, first_year: int) -> int:
    return first_year + (year - first_year) % 100


def _pattern(date_format: str) -> str:
    """Translates a format. Unlike `strptime`, it takes nanoseconds, and not 2024131 for %Y%m%d."""
    pieces = re.findall(r"%.|\s+|.", date_format, re.S)
    codes = (r"\s+" if p.isspace() else _CODES.get(p[1:]) or re.escape(p) for p in pieces)
    pattern = "".join(codes)
    if re.search("%[YyjmdHIMS]%[YyjmdHIMS]", date_format):
        pattern = pattern.replace(r"\d?", r"\d")
    return pattern

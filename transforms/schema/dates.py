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

EPOCH = "%s"
SECONDS = r"-?\d{1,11}"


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

    @property
    def type(self) -> str:
        if not self.day:
            return "TIME"
        return "TIMESTAMP" if self.zone else "DATETIME" if self.clock else "DATE"

    def day_in(self, order: str) -> str:
        """The date when the column's order is `order`."""
        if self.order == "either" and order == "month":
            return f"{self.day[:4]}-{self.day[8:]}-{self.day[5:7]}"
        if self.order in ("day", "month") and self.order != order:
            raise ValueError(f"is not a date with the {order} first, like the others")
        return self.day


@lru_cache(maxsize=1 << 15)
def parse_moment(
    text: str, date_format: str | None = None, first_year: int = 2000
) -> Moment | None:
    """None if the text is not spelled like a date or time; a ValueError if it is, but is none."""
    problem = None
    for match in spellings_of(text, date_format):
        try:
            return _moment(match.groupdict(""), first_year)
        except ValueError as error:
            problem = error
    if problem:
        raise problem
    return None


def spellings_of(text: str, date_format: str | None) -> Iterator[re.Match[str]]:
    """Its parts, first by the user's format. Where they lie does not depend on the digits."""
    own = [_compiled(date_format)] if date_format and date_format != EPOCH else []
    return filter(None, (pattern.fullmatch(text) for pattern in (*own, _TIME, *_MOMENTS)))


def pattern_like(text: str, date_format: str | None, moment: Moment) -> str | None:
    """Matches real dates and times that are spelled like this one, and tell nothing more."""
    match = next(spellings_of(text, date_format))
    parts = {name: part for name, part in match.groupdict().items() if part}
    if "ordinal" in parts or ("first" in parts and not moment.order):
        return None
    day, month = ("first", "next") if "first" in parts else ("day", "month")
    day, month = (month, day) if moment.order == "month" else (day, month)
    digits = len(parts.get("fraction", ""))
    beyond = r"\d+" if len(moment.fraction) > 6 else "0+"
    patterns = {
        "year": r"\d\d" if moment.short_year else _YEAR,
        "hour": "0?[1-9]|1[0-2]" if "half" in parts else r"0?\d|1\d|2[0-3]",
        "half": "[AaPp]",
        "fraction": r"\d{1,6}" if digits <= 6 else rf"\d{{6}}{beyond}",
        "sign": "[+-]",
        "hours": r"[01]\d|2[0-3]",
        "weekday": f"(?i:{_WEEKDAYS})",
        **dict.fromkeys(("minute", "second", "minutes"), r"[0-5]\d"),
    }
    shortest = _filled(match, dict.fromkeys((day, month, "hour"), "1"), str)
    zero = "0?" if match.re.fullmatch(shortest) else "0"
    found = []
    for days, (months, numbers) in _DAYS_OF_MONTHS.items():
        if parts.get(month, "").isalpha():
            size = 3 if len(parts[month]) == 3 else None
            months = f"(?i:{'|'.join(_MONTHS[number - 1][:size] for number in numbers)})"
        patterns |= {day: months if moment.order == "either" else days, month: months}
        groups = {name: f"(?:{p.replace('0?', zero)})" for name, p in patterns.items()}
        found.append(_filled(match, groups, _escaped))
    return "|".join(dict.fromkeys(found[: 1 if moment.order == "either" else None]))


def _filled(match: re.Match[str], parts: dict[str, str], escape: Callable[[str], str]) -> str:
    """The matched text, with these in the places of its parts."""
    text, end = "", 0
    for name in sorted(filter(match.groupdict().get, parts), key=match.start):
        text = text + escape(match.string[end : match.start(name)]) + parts[name]
        end = match.end(name)
    return text + escape(match.string[end:])


def _escaped(text: str) -> str:
    # RE2 does not take the escaped space of `re.escape`.
    return re.sub(r"([!-/:-@\[-^`{-~])", r"\\\1", text)


def _moment(parts: dict[str, str], first_year: int) -> Moment:
    if "year" not in parts:
        return _with_clock(Moment(), parts)
    order = ""
    if "first" in parts:
        day, month = int(parts["first"]), int(parts["next"])
        order = "month" if month > 12 else "day" if day > 12 else "either" if day != month else ""
        day, month = (month, day) if order == "month" else (day, month)
    else:
        day, month = int(parts.get("day", 1)), month_number(parts.get("month", "1"))
    year, short = int(parts["year"]), ""
    if len(parts["year"]) == 2:
        year, short = in_century(year, first_year), "open" if "first" in parts else "last"
    if not 1 <= year <= 9999:
        raise ValueError("is outside the years 1 to 9999")
    try:
        if "ordinal" in parts:
            later = date.fromordinal(date(year, 1, 1).toordinal() + int(parts["ordinal"]) - 1)
            day, month = later.day, later.month if later.year == year else 0
        moment = Moment(date(year, month, day).isoformat(), order=order, short_year=short)
    except ValueError:
        raise ValueError("is not a day of the calendar") from None
    return _with_clock(moment, parts) if parts.get("hour") else moment


def month_number(text: str) -> int:
    return int(text) if text.isdigit() else _MONTH_NUMBERS.get(text.lower(), 0)


def from_seconds(text: str) -> Moment | None:
    """The time in UTC, so many seconds after 1970 began."""
    if not re.fullmatch(r"-?\d{1,19}(\.\d{1,9})?", text, re.A):
        return None
    seconds, nanoseconds = divmod(int(Decimal(text).scaleb(9)), 10**9)
    try:
        day, clock = str(datetime(1970, 1, 1) + timedelta(seconds=seconds)).split()
    except OverflowError:
        raise ValueError("is outside the years 1 to 9999, as seconds since 1970") from None
    return Moment(day, clock, f"{nanoseconds:09}".rstrip("0"))


def format_order(date_format: str | None) -> str:
    """The order of day and month that `--date-format` implies for other spellings too."""
    day, month = ((date_format or "").find(code) for code in ("%d", "%m"))
    if min(day, month) < 0 or (date_format or "").startswith(("%Y", "%y")):
        return ""
    return "day" if day < month else "month"


def _with_clock(moment: Moment, parts: dict[str, str]) -> Moment:
    hour, minute, second = (int(parts.get(name) or 0) for name in ("hour", "minute", "second"))
    hours, minutes = (int(parts.get(name) or 0) for name in ("hours", "minutes"))
    if parts.get("half"):
        hour = hour % 12 + 12 * (parts["half"] in "pP") if 1 <= hour <= 12 else 24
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


@cache
def _compiled(date_format: str) -> re.Pattern[str]:
    """Unlike `strptime`, it takes nanoseconds, and does not take 2024131 for %Y%m%d."""
    pieces = re.findall(r"%.|\s+|.", date_format, re.S)
    codes = (r"\s+" if p.isspace() else _CODES.get(p[1:]) or re.escape(p) for p in pieces)
    pattern = "".join(codes)
    if re.search("%[YyjmdHIMS]%[YyjmdHIMS]", date_format):
        pattern = pattern.replace(r"\d?", r"\d")
    return re.compile(pattern, re.I | re.A)

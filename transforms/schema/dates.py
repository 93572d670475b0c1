"""The spellings of dates and times, as patterns (for `re` and RE2 alike) and as one parser."""

import re
from datetime import date, datetime, timedelta
from decimal import Decimal
from functools import lru_cache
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
ISO_SECOND = rf"{_MINUTE}:[0-5]\d"
ISO_ZONE = r"(?:Z|[+-](?:[01]\d|2[0-3])(?::?[0-5]\d)?)"
ISO_TIMESTAMP = ISO_DATETIME + ISO_ZONE

EPOCH = "%s"
SECONDS = r"-?\d{1,11}"


def spelled_pattern(order: str, *, clock: bool) -> str:
    """Dates such as 31.01.2024 and 1/31/2024, all but leap days, perhaps with a time of day."""
    pairs = [
        (r"(?:0?[1-9]|1\d|2[0-8])", r"(?:0?[1-9]|1[0-2])"),
        ("(?:29|30)", r"(?:0?[13-9]|1[0-2])"),
        ("31", "(?:0?[13578]|1[02])"),
    ]
    if order == "either":
        pairs = [(pairs[0][1], pairs[0][1])]
    step = -1 if order == "month" else 1
    days = (f"{mark.join(pair[::step])}{mark}" for mark in ("[.]", "/", "-") for pair in pairs)
    time = rf"(?: (?:[01]?\d|2[0-3]):[0-5]\d(?:{_SECOND})?)?" * clock
    return f"(?:{'|'.join(days)}){_YEAR}{time}"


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
    if (
        date_format
        and date_format != EPOCH
        and (moment := _formatted(text, date_format, first_year))
    ):
        return moment
    if match := _TIME.fullmatch(text):
        return _with_clock(Moment(), match.groupdict())
    parts = next((m.groupdict() for p in _MOMENTS if (m := p.fullmatch(text))), None)
    if parts is None:
        return None
    order = ""
    if "first" in parts:
        day, month = int(parts["first"]), int(parts["next"])
        order = "month" if month > 12 else "day" if day > 12 else "either" if day != month else ""
        day, month = (month, day) if order == "month" else (day, month)
    else:
        name = parts["month"].lower()
        day, month = int(parts["day"]), int(name) if name.isdigit() else _MONTH_NUMBERS.get(name, 0)
    year, short = int(parts["year"]), ""
    if len(parts["year"]) == 2:
        year, short = _in_century(year, first_year), "open" if "first" in parts else "last"
    if not 1 <= year <= 9999:
        raise ValueError("is outside the years 1 to 9999")
    try:
        moment = Moment(date(year, month, day).isoformat(), order=order, short_year=short)
    except ValueError:
        raise ValueError("is not a day of the calendar") from None
    return _with_clock(moment, parts) if parts["hour"] else moment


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
    hour, minute, second = (int(parts[name] or 0) for name in ("hour", "minute", "second"))
    hours, minutes = (int(parts.get(name) or 0) for name in ("hours", "minutes"))
    if parts["half"]:
        hour = hour % 12 + 12 * (parts["half"] in "pP") if 1 <= hour <= 12 else 24
    if max(hour, hours) > 23 or max(minute, second, minutes) > 59:
        raise ValueError("is not a time of day")
    zone = f"{parts['sign']}{hours:02}:{minutes:02}" if parts.get("sign") else ""
    return moment._replace(
        clock=f"{hour:02}:{minute:02}:{second:02}",
        fraction=(parts["fraction"] or "").rstrip("0"),
        zone="Z" if parts.get("utc") else zone,
    )


def _in_century(year: int, first_year: int) -> int:
    return first_year + (year - first_year) % 100


def _formatted(text: str, date_format: str, first_year: int) -> Moment | None:
    # strptime stops at six digits of a fraction.
    beyond = re.search(r"(?<=[.,:]\d{6})\d+", text) if "%f" in date_format else None
    try:
        value = datetime.strptime(
            text[: beyond.start()] + text[beyond.end() :] if beyond else text, date_format
        )
    except ValueError:
        return None
    # Without separators strptime would take 2024131 for a date.
    if text.isdigit() and value.strftime(date_format) != text:
        return None
    short = "last" * ("%y" in date_format)
    if short:
        try:
            value = value.replace(year=_in_century(value.year, first_year))
        except ValueError:
            raise ValueError("is not a day of the calendar") from None
    if not re.search("%[HI]", date_format):
        return Moment(value.date().isoformat(), short_year=short)
    iso = value.isoformat(timespec="microseconds")
    fraction = iso[20:26] + (beyond[0] if beyond else "")
    return Moment(iso[:10], iso[11:19], fraction.rstrip("0"), iso[26:], short_year=short)

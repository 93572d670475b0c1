"""Text to typed values: each arrives unchanged, or its row gets a problem.

Arrow's cast does the work, but only on text that a pattern has proven it reads right: left to
itself it takes 0x1F for 31. Python respells each other distinct value, or says why it cannot.
"""

import binascii
import re
import shlex
from base64 import b64decode
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beamload.transforms.records.errors import message_of
from beamload.transforms.records.messages import Text, excerpt
from beamload.transforms.schema import dates, floats, numbers
from beamload.transforms.schema.columns import DECIMALS, Column
from beamload.transforms.schema.forms import BOOLEAN, PADDING, matches
from beamload.transforms.schema.inference import MOMENT_TYPES, NUMBER_TYPES, Spelling
from beamload.transforms.values.arrow_text import replaced
from beamload.transforms.values.iso_times import as_iso
from beamload.transforms.values.json_text import doubtful_json, parse_json
from beamload.transforms.values.zones import as_instants, in_utc

NANOSECONDS = "has nanoseconds, which the table cannot hold; --truncate-nanoseconds cuts them"
_ZONE_NAME = re.compile(r"(.*[\dMm]) \[?([A-Za-z]+(?:/[-+\w]+){1,2})\]?")
"""As Athena and Trino write a time: 2024-03-09 10:00:00.000 America/New_York."""
_TRUTHS = {
    **dict.fromkeys(["true", "t", "yes", "y", "1"], "true"),
    **dict.fromkeys(["false", "f", "no", "n", "0"], "false"),
}
_LOCAL_TIME = r"[\d-]{10}(?:[T ][\d:.]+)?"
"""Tells the plain texts of a TIMESTAMP column that have no offset."""
_MICROSECONDS_IN_A_DAY = 86_400_000_000


class Problem(NamedTuple):
    column: str
    reason: Text


Problems = dict[int, Problem]
"""By row. A row with a problem has some placeholder as its value, and must not be loaded."""


def problems_where(mask: pa.Array, values: pa.Array, column: Column, reason: str) -> Problems:
    """Gives each masked row a problem. `reason` completes a sentence that starts with the value."""
    rows = pc.indices_nonzero(mask)
    if not len(rows):
        return {}
    shown = values.take(rows)
    if pa.types.is_temporal(shown.type):
        shown = shown.cast(pa.string())
    return {
        row: Problem(column.name, excerpt(value) + f" {reason}")
        for row, value in zip(rows.to_pylist(), shown.to_pylist(), strict=True)
    }


def plain_pattern(column: Column) -> str | None:
    """Matches only text that Arrow's cast turns into exactly that value of the column's type."""
    if column.type in DECIMALS:
        precision, scale = column.digits
        fraction = rf"(?:\.\d{{1,{scale}}})?" if scale else ""
        return f"-?{numbers.whole_part(precision - scale)}{fraction}"
    return {
        "INT64": numbers.integer_pattern(19),
        "FLOAT64": rf"-?{numbers.whole_part(30)}(?:\.\d{{1,40}})?(?:[eE][+-]?\d\d?)?",
        "BOOL": BOOLEAN,
        "DATE": dates.ISO_DATE,
        "DATETIME": f"{dates.ISO_DATETIME}|{dates.ISO_DATE}",
        "TIMESTAMP": dates.ISO_TIMESTAMP,
        "TIME": dates.ISO_TIME,
    }.get(column.type)


def parse_texts(texts: pa.Array, column: Column, spelling: Spelling) -> tuple[pa.Array, Problems]:
    """Reads strings as a scalar column."""
    if column.type in ("STRING", "GEOGRAPHY"):
        return texts, {}
    problems: Problems = {}
    plain = texts
    if not spelling.proven:
        plain, problems = _made_plain(texts, column, spelling)
    if column.type == "TIME":
        plain = pc.binary_join_element_wise("1970-01-01", plain, "T").cast(pa.timestamp("us"))
    if column.type != "TIMESTAMP":
        return plain.cast(column.arrow_type), problems
    if spelling.proven or not (local := matches(plain, _LOCAL_TIME)).true_count:
        values = plain.cast(column.arrow_type)
    else:
        times = pc.if_else(local, plain, None).cast(pa.timestamp("us"))
        instants, found = localized(times, texts, column, spelling)
        values = pc.coalesce(instants, pc.if_else(local, None, plain).cast(column.arrow_type))
        problems |= found
    return values, outside_the_calendar(values, column) | problems


def localized(
    times: pa.Array, shown: pa.Array, column: Column, spelling: Spelling
) -> tuple[pa.Array, Problems]:
    """Gives times that have no offset the zone that they were meant in."""
    if spelling.needs_timezone:
        reason = "has no offset, so its time zone is not known; give that, as in --timezone UTC"
        return times.view(column.arrow_type), problems_where(
            times.is_valid(), shown, column, reason
        )
    if spelling.timezone in ("", "UTC"):
        return times.view(column.arrow_type), {}
    instants, unclear = as_instants(times, spelling.timezone)
    reason = f"is a time that the clocks in {spelling.timezone} skip or repeat; give it an offset"
    return instants, problems_where(unclear, shown, column, reason)


def _made_plain(texts: pa.Array, column: Column, spelling: Spelling) -> tuple[pa.Array, Problems]:
    """Returns the texts as `plain_pattern` wants them, with a null for each that is a problem."""
    plain = texts
    if column.type in NUMBER_TYPES and spelling.separator == ",":
        plain = replaced(replaced(texts, ".", "!"), ",", ".")
    if column.type == "BYTES":
        plain = texts.cast(pa.binary())
    odd = _needs_respelling(plain, column)
    if not odd.true_count:
        return plain, {}
    respelled, problems = _respell_all(texts, odd, column, spelling)
    if odd.true_count == len(odd):
        return respelled, problems
    return pc.replace_with_mask(plain, odd, respelled), problems


def outside_the_calendar(values: pa.Array, column: Column) -> Problems:
    """Finds the dates or microsecond times that lie before year 1 or after 9999."""
    day = 1 if column.type == "DATE" else _MICROSECONDS_IN_A_DAY
    first = dates.FIRST_DAY * day
    last = (dates.LAST_DAY + 1) * day - 1
    counts = values.view(pa.int32() if column.type == "DATE" else pa.int64())
    numbers = (counts.fill_null(0) if counts.null_count else counts).to_numpy()
    if first <= numbers.min(initial=0) and numbers.max(initial=0) <= last:
        return {}
    outside = pa.array((numbers < first) | (numbers > last))
    return problems_where(outside, values, column, "is outside the years 1 to 9999")


def _needs_respelling(texts: pa.Array, column: Column) -> pa.Array:
    if column.type == "JSON":
        return doubtful_json(texts)
    pattern = plain_pattern(column)
    if pattern is None:
        return texts.is_valid()
    if column.type == "TIMESTAMP":
        pattern = f"{dates.ISO_DATETIME}{dates.ISO_ZONE}?|{dates.ISO_DATE}"
    good = matches(texts, pattern)
    if column.type == "FLOAT64":
        long = pc.and_(good, pc.greater(pc.binary_length(texts), numbers.FLOAT_DIGITS))
        if long.true_count:
            kept = pa.array(floats.measure(texts.filter(long)).is_float)
            good = pc.replace_with_mask(good, long, kept)
    return pc.invert(good).fill_null(False)


def _respell_all(
    texts: pa.Array, odd: pa.Array, column: Column, spelling: Spelling
) -> tuple[pa.Array, Problems]:
    """Respells the `odd` texts, each distinct one once: in bulk if it can, else in Python."""
    encoded = texts.filter(odd).dictionary_encode()
    distinct = _rewritten(encoded.dictionary, column, spelling)
    left = pc.or_(distinct.is_null(), _needs_respelling(distinct, column))
    respelled: list[str | bytes | None] = []
    reasons: dict[int, Problem] = {}
    places = pc.indices_nonzero(left).to_numpy()
    for index, text in zip(
        places.tolist(), encoded.dictionary.filter(left).to_pylist(), strict=True
    ):
        if len(reasons) > spelling.most_problems:
            break
        try:
            respelled.append(_respell(text, column, spelling))
        except ValueError as error:
            respelled.append(None)
            reasons[index] = Problem(column.name, excerpt(text) + " " + message_of(error))
    unread = places[len(respelled) :].tolist()
    reasons |= dict.fromkeys(unread, Problem(column.name, "follows too many bad values to be read"))
    respelled += [None] * len(unread)
    indices = encoded.indices.to_numpy()
    bad = np.isin(indices, np.fromiter(reasons, np.int64))
    rows = pc.indices_nonzero(odd).to_numpy()[bad].tolist()
    problems = dict(zip(rows, map(reasons.__getitem__, indices[bad].tolist()), strict=True))
    distinct = pc.replace_with_mask(distinct, left, pa.array(respelled, distinct.type))
    return distinct.take(encoded.indices), problems


def _rewritten(texts: pa.Array, column: Column, spelling: Spelling) -> pa.Array:
    """Makes the usual other spellings plain, without Python. The rest are null or unchanged."""
    if column.type in ("BYTES", "JSON"):
        return pa.nulls(len(texts), column.arrow_type)
    texts = pc.utf8_trim(texts, PADDING)
    if column.type in NUMBER_TYPES:
        point, mark = ",." if spelling.separator == "," else ".,"
        number = rf"(?:[1-9]\d{{0,2}}(?:[{mark}]\d{{3}})+|\d+)(?:[{point}]\d+)?"
        amount = f"-?[$€£¥]?{number}|-?{number} ?[$€£¥]"
        usual = matches(texts, f"-?{number}" if spelling.strict else amount)
        texts = pc.if_else(usual, texts, None)
        for old, new in (*((sign, "") for sign in f"{mark} $€£¥"), (",", ".")):
            texts = replaced(texts, old, new)
    elif spelling.formats == (dates.EPOCH,) and column.type in ("TIMESTAMP", "DATETIME"):
        seconds = pc.if_else(matches(texts, dates.SECONDS), texts, None).cast(pa.int64())
        zone = "UTC" if column.type == "TIMESTAMP" else None
        texts = seconds.cast(pa.timestamp("s", zone)).cast(pa.string())
    elif column.type in MOMENT_TYPES:
        texts = as_iso(texts, column.type, spelling)
    return texts


def _respell(text: str, column: Column, spelling: Spelling) -> str | bytes | None:
    """Returns the value as Arrow's cast wants it. A ValueError completes "the value ..."."""
    value = text.strip(PADDING)
    if column.type == "BYTES":
        try:
            return b64decode(value.encode(), validate=True)
        except binascii.Error:
            raise ValueError("is not base64, as BYTES must be in text") from None
    if not value:
        return None
    if column.type == "JSON":
        parse_json(value)
        return value
    if not spelling.strict:
        return _respell_scalar(value, column, spelling)
    return _respell_strictly(value, column, spelling)


def _respell_strictly(value: str, column: Column, spelling: Spelling) -> str:
    """Takes only what inference would have given the column's type, and says how to take more."""
    is_inferable = _is_inferable(value, column)
    try:
        plain = _respell_scalar(value, column, spelling)
        if is_inferable:
            return plain
    except numbers.OtherTypeError as error:
        if not spelling.declaration:
            raise
        advice = "; if it means NULL, name it with --null-marker, or keep it with "
        raise ValueError(message_of(error) + advice + _schema("STRING", spelling)) from None
    except ValueError:
        if is_inferable:
            raise
    advice = "convert it yourself, or alter the column to text"
    if spelling.declaration:
        advice = (
            f"keep it as it is with {_schema('STRING', spelling)}, "
            f"or allow the change with {_schema(column.type_name, spelling)}"
        )
    raise ValueError(
        f"would be changed in {column.type_name}, the type that earlier values gave the column; "
        + advice
    )


def _schema(type_name: str, spelling: Spelling) -> str:
    return f"--schema {shlex.quote(spelling.declaration.format(type_name))}"


def _is_inferable(value: str, column: Column) -> bool:
    if column.type == "BOOL":
        return value.lower() in ("true", "false")
    if column.type == "TIME":
        return not re.fullmatch(r"\d+:\d+", value)
    if column.type not in NUMBER_TYPES or re.fullmatch(numbers.SPECIAL, value):
        return True
    found = numbers.number_form(value)
    return found is not None and not (column.type == "INT64" and found[0] == "1e3")


def _respell_scalar(value: str, column: Column, spelling: Spelling) -> str:
    if column.type in MOMENT_TYPES:
        return _respell_moment(value, column.type, spelling)
    if column.type in NUMBER_TYPES:
        return _respell_number(value, column, spelling.separator or ".")
    if value.lower() not in _TRUTHS:
        raise numbers.OtherTypeError("is not true or false")
    return _TRUTHS[value.lower()]


def _respell_number(text: str, column: Column, separator: str) -> str:
    if column.type == "FLOAT64" and re.fullmatch(numbers.SPECIAL, text):
        return repr(float(text))
    number = numbers.parse_number(text, separator)
    if column.type == "FLOAT64":
        if not numbers.is_float(number):
            raise ValueError("would be rounded in FLOAT64; use BIGNUMERIC or STRING")
        return repr(float(number))
    whole, scale = numbers.digits_of(number)
    if column.type == "INT64":
        if scale:
            raise ValueError("is not a whole number")
        if whole > 19 or int(number) not in numbers.INT64_RANGE:
            raise ValueError("is too large for INT64")
    elif whole > column.digits[0] - column.digits[1] or scale > column.digits[1]:
        side = "after" if scale > column.digits[1] else "before"
        raise ValueError(f"has too many digits {side} the point for {column.type_name}")
    return f"{number:.{scale}f}" if number else "0"


def _respell_moment(text: str, kind: str, spelling: Spelling) -> str:
    if kind == "TIMESTAMP" and (named := _ZONE_NAME.fullmatch(text)):
        return in_utc(_respell_moment(named[1], "DATETIME", spelling), named[2])
    moment = _exact_moment(text, kind, spelling)
    clock = f"{moment.clock or '00:00:00'}.{moment.fraction[:6] or 0}"
    if kind == "TIME":
        return clock
    day = moment.day_in(spelling.order or moment.order)
    if kind != "DATE":
        return f"{day}T{clock}{moment.zone}"
    if clock != "00:00:00.0":
        raise ValueError("has a time of day, which DATE would drop; use DATETIME")
    return day


def _exact_moment(text: str, kind: str, spelling: Spelling) -> dates.Moment:
    """Parses a date or time, unless that takes a guess or a column of this kind would cut it."""
    moment = dates.parse_moment(text, spelling.formats, spelling.first_year or 2000)
    if moment is None and dates.EPOCH in spelling.formats:
        moment = dates.from_seconds(text, "Z" if kind == "TIMESTAMP" else "")
    if moment is None or (moment.type == "TIME") != (kind == "TIME"):
        hint = "" if kind == "TIME" else "; if it is one, give its spelling with --date-format"
        raise numbers.OtherTypeError(f"is not a {kind}{hint}")
    if moment.order == "either" and not spelling.order:
        raise ValueError("may have the day or the month first; say which with --date-format")
    if moment.short_year and not spelling.first_year:
        raise ValueError("has a year of two digits; say where the century starts with --first-year")
    if len(moment.fraction) > 6 and not spelling.truncate:
        raise ValueError(NANOSECONDS)
    if moment.zone and kind != "TIMESTAMP":
        raise ValueError(f"has a time zone, which {kind} would drop; use TIMESTAMP")
    return moment

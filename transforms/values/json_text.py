"""JSON to and from Python values, with every number kept as the text that it was."""

import json
import re
import uuid
from base64 import b64encode
from collections import Counter
from collections.abc import Mapping
from datetime import date, time, timedelta
from decimal import Decimal
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beamload.transforms.records.messages import excerpt

MAX_NESTING = 100
_AT_ONCE = 2048
_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")


class Number(str):
    """A JSON number, or NaN or Infinity, which some programs write."""


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members = dict(pairs)
    if len(members) < len(pairs):
        repeated = Counter(key for key, _ in pairs).most_common(1)[0][0]
        raise ValueError("has the key " + excerpt(repeated) + " twice, so one value would be lost")
    return members


_DECODER = json.JSONDecoder(
    parse_int=Number, parse_float=Number, parse_constant=Number, object_pairs_hook=_object
)


def parse_json(text: str) -> Any:
    """Parses JSON, or raises a ValueError that completes "the record ..." or "the value ..."."""
    too_deep = ValueError(f"is nested more than {MAX_NESTING} levels deep")
    try:
        value = _DECODER.decode(text)
    except json.JSONDecodeError as error:
        raise ValueError(f"is not valid JSON ({error.msg}: character {error.pos + 1})") from None
    except RecursionError:
        raise too_deep from None
    if _is_too_deep(text, value):
        raise too_deep
    if _SURROGATE.search(text) and re.search("[\ud800-\udfff]", to_json(value)):
        raise ValueError("has half of a \\u surrogate pair, which is no character")
    return value


def doubtful_json(texts: pa.Array) -> pa.Array:
    """Marks the texts that `parse_json` may refuse. The native decoder clears many at a time."""
    some = texts.drop_null()
    doubtful = np.zeros(len(some), bool)
    for start in range(0, len(some), _AT_ONCE):
        doubtful[start : start + _AT_ONCE] = not _are_sound(some[start : start + _AT_ONCE])
    return pc.replace_with_mask(texts.is_valid(), texts.is_valid(), pa.array(doubtful))


def _are_sound(texts: pa.Array) -> bool:
    joined = pc.binary_join(pa.ListArray.from_arrays([0, len(texts)], texts), ",")[0]
    data = b"[%b]" % joined.as_buffer()
    try:
        lengths = list(map(len, msgspec.json.decode(data, type=list[msgspec.Raw])))
        values = msgspec.json.decode(data)
    except (msgspec.DecodeError, RecursionError):
        return False
    if lengths != pc.binary_length(texts).to_numpy().tolist():
        return False
    # A key that stands twice loses its colon, unless an escaped one makes up for it.
    if msgspec.json.encode(values).count(b":") != data.count(b":") or b"\\u003" in data:
        return False
    long = np.flatnonzero(np.array(lengths) > 2 * MAX_NESTING).tolist()
    return not any(_is_too_deep(texts[place].as_py(), values[place]) for place in long)


def to_json(value: object) -> str:
    """Writes compact JSON. What JSON has no type for becomes a string, by `to_text`."""
    if value is None:
        return "null"
    if isinstance(value, Mapping):
        members = (f"{to_json(str(key))}:{to_json(item)}" for key, item in value.items())
        return f"{{{','.join(members)}}}"
    if isinstance(value, list | tuple):
        return f"[{','.join(map(to_json, value))}]"
    text = to_text(value)
    bare = isinstance(value, Number | int | float | Decimal | np.number | np.bool_)
    if bare and (text[-1].isdigit() or text in ("true", "false")):
        return text
    return json.dumps(text, ensure_ascii=False)


def to_text(value: object) -> str:
    """Returns the text that `parse_texts` reads back as this value."""
    if isinstance(value, str):
        return value
    if isinstance(value, np.generic):
        return to_text(value.item())
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, Decimal):
        text = f"{value:f}"
        return text.rstrip("0").rstrip(".") if "." in text else text
    if isinstance(value, int | float | uuid.UUID):
        return str(value)
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, timedelta):
        seconds = Decimal(value // timedelta(microseconds=1)).scaleb(-6)
        sign = "-" if seconds < 0 else ""
        return f"{sign}PT{to_text(abs(seconds))}S"
    if isinstance(value, bytes | bytearray):
        return b64encode(value).decode()
    if isinstance(value, Mapping | list | tuple):
        return to_json(value)
    raise ValueError(f"is a {type(value).__name__}, which no column type holds")


def _is_too_deep(text: str, value: object) -> bool:
    if text.count("{") + text.count("[") <= MAX_NESTING:
        return False
    level = [value]
    for _ in range(MAX_NESTING):
        members = [item for one in level if isinstance(one, dict) for item in one.values()]
        level = members + [item for one in level if isinstance(one, list) for item in one]
        if not level:
            return False
    return any(isinstance(one, dict | list) for one in level)

"""Arrow arrays as text and as JSON, a whole array at a time."""

import json
from binascii import hexlify
from decimal import Decimal
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beamload.transforms.schema.arrow_types import is_list
from beamload.transforms.schema.columns import TYPE_KEY
from beamload.transforms.schema.names import source_keys
from beamload.transforms.values.json_text import parse_json, to_json, to_text


def json_texts(values: pa.Array, *, is_json: bool = False) -> pa.Array:
    """Writes compact JSON, and null for a null. What JSON has no type for becomes a string."""
    values = unwrapped(values)
    kind = values.type
    if pa.types.is_struct(kind):
        return _objects(values)
    if is_list(kind):
        return _arrays(values, is_json)
    if is_json and kind == pa.string():
        return pa.array(
            [None if t is None else _compact_json(t) for t in values.to_pylist()], pa.string()
        )
    texts = as_text(values)
    if pa.types.is_floating(kind):
        odd = pc.invert(pc.is_finite(values.cast(pa.float64())))
        return pc.if_else(odd, _quoted(texts), texts) if odd.true_count else texts
    bare = pa.types.is_integer(kind) or pa.types.is_decimal(kind) or kind == pa.bool_()
    return texts if bare else _quoted(texts)


def _objects(values: pa.StructArray) -> pa.Array:
    keys = source_keys(field.name for field in values.type)
    pieces: list[str | pa.Array] = []
    for key, field, child in zip(keys, values.type, values.flatten(), strict=True):
        comma = "," if pieces else ""
        member = _or_null(json_texts(child, is_json=is_json_field(field)))
        pieces += [f"{comma}{to_json(key)}:", member]
    opening = pc.if_else(values.is_valid(), "{", None)
    return pc.binary_join_element_wise(opening, *pieces, "}", "")


def _arrays(values: pa.Array, is_json: bool) -> pa.Array:
    items = _or_null(json_texts(values.flatten(), is_json=is_json))
    ends = np.cumsum(pc.list_value_length(values).fill_null(0))
    offsets = np.append(0, ends).astype(np.int32)
    lists = pa.ListArray.from_arrays(offsets, items, mask=values.is_null())
    return _between("[", pc.binary_join(lists, ","), "]")


def _or_null(texts: pa.Array) -> pa.Array:
    return texts.fill_null("null") if texts.null_count else texts


def _between(first: str, texts: pa.Array, last: str) -> pa.Array:
    """Puts each text between two marks, in a third of the time that joining them takes."""
    return pc.binary_replace_slice(pc.binary_replace_slice(texts, 0, 0, first), 2**31, 2**31, last)


def _quoted(texts: pa.Array) -> pa.Array:
    codes = np.frombuffer(texts.buffers()[2] or b"", np.uint8)
    special = codes[(codes < 32) | (codes == ord('"')) | (codes == ord("\\"))]
    # The backslash comes first, as the highest.
    for character in map(chr, np.flatnonzero(np.bincount(special))[::-1]):
        texts = pc.replace_substring(texts, character, json.dumps(character)[1:-1])
    return _between('"', texts, '"')


def _compact_json(text: str) -> str:
    """Returns JSON without its spaces, and any other text as a JSON string."""
    try:
        return to_json(parse_json(text))
    except ValueError:
        return to_json(text)


def is_json_field(field: pa.Field) -> bool:
    return isinstance(field.type, pa.JsonType) or (field.metadata or {}).get(TYPE_KEY) == b"JSON"


def as_text(values: pa.Array) -> pa.Array:
    """Writes scalars as the text that `parse_texts` reads back as them."""
    kind = values.type
    if kind == pa.binary():
        return pa.array([raw and to_text(raw) for raw in values.to_pylist()], pa.string())
    if pa.types.is_interval(kind):
        spans = [
            v and f"P{v.months}M{v.days}DT{to_text(Decimal(v.nanoseconds).scaleb(-9))}S"
            for v in values.to_pylist()
        ]
        return pa.array(spans, pa.string())
    if pa.types.is_duration(kind):
        places = {"s": 0, "ms": 3, "us": 6, "ns": 9}[kind.unit]
        counts = values.view(pa.int64())
        seconds = pc.abs(counts.cast(pa.decimal128(19, 0))).view(pa.decimal128(19, places))
        signs = pc.if_else(pc.less(counts, 0), "-PT", "PT")
        return pc.binary_join_element_wise(signs, as_text(seconds), "S", "")
    if pa.types.is_timestamp(kind) and kind.tz:
        values = values.view(pa.timestamp(kind.unit, "UTC"))
    if pa.types.is_floating(kind):
        values = values.cast(pa.float64())
    texts = values.cast(pa.string())
    if pa.types.is_decimal(kind):
        # Arrow pads a decimal to its scale, and writes a small one as 1E-9.
        small = pc.match_substring(texts, "E").fill_null(False)
        if kind.scale > 0:
            texts = pc.ascii_rtrim(pc.ascii_rtrim(texts, "0"), ".")
        spelled = [to_text(value) for value in values.filter(small).to_pylist()]
        return pc.replace_with_mask(texts, small, pa.array(spelled, pa.string()))
    return texts


def unwrapped(values: pa.Array) -> pa.Array:
    """Returns the same values without Arrow's alternative layouts."""
    kind = values.type
    if isinstance(kind, pa.UuidType):
        return _uuid_texts(values.storage)
    if isinstance(kind, pa.Bool8Type):
        return values.storage.cast(pa.bool_())
    if isinstance(kind, pa.BaseExtensionType):
        return unwrapped(values.storage)
    if pa.types.is_dictionary(kind):
        return unwrapped(values.dictionary_decode())
    if pa.types.is_run_end_encoded(kind):
        return unwrapped(pc.run_end_decode(values))
    if pa.types.is_map(kind):
        entry = pa.struct([kind.key_field.with_name("key"), kind.item_field.with_name("value")])
        return values.view(pa.list_(pa.field("entries", entry, nullable=False)))
    if kind in (pa.large_string(), pa.string_view()):
        return values.cast(pa.string())
    if kind in (pa.large_binary(), pa.binary_view()) or pa.types.is_fixed_size_binary(kind):
        return values.cast(pa.binary())
    return values


def replaced(texts: pa.Array, old: str, new: str) -> pa.Array:
    """Replaces text. A quick look at the bytes comes first, since mostly there is none."""
    codes = np.frombuffer(texts.buffers()[2] or b"", np.uint8)
    first, *others = old.encode()
    places = np.flatnonzero(codes[: max(len(codes) - len(others), 0)] == first)
    for step, code in enumerate(others, 1):
        places = places[codes[places + step] == code]
    if not len(places):
        return texts
    if others or len(new.encode()) != 1:
        return pc.replace_substring(texts, old, new)
    # Each text keeps its length, so all can be changed at once.
    codes = codes.copy()
    codes[places] = ord(new)
    buffers = [*texts.buffers()[:2], pa.py_buffer(codes)]
    return pa.Array.from_buffers(texts.type, len(texts), buffers, offset=texts.offset)


def _uuid_texts(values: pa.Array) -> pa.Array:
    raw = bytes(values.buffers()[1] or b"")[16 * values.offset :][: 16 * len(values)]
    digits = np.frombuffer(hexlify(raw), np.uint8).reshape(-1, 32)
    spelled = np.full((len(values), 36), ord("-"), np.uint8)
    for dashes, (start, end) in enumerate(pairwise([0, 8, 12, 16, 20, 32])):
        spelled[:, start + dashes : end + dashes] = digits[:, start:end]
    offsets = np.arange(len(values) + 1, dtype=np.int32) * 36
    valid = pa.py_buffer(np.packbits(values.is_valid(), bitorder="little"))
    buffers = [valid, pa.py_buffer(offsets), pa.py_buffer(spelled)]
    return pa.Array.from_buffers(pa.string(), len(values), buffers)

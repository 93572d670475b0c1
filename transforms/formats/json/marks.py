"""Finds the marks of JSON text, which are its brackets and commas outside strings, and its colons.

text      {"a,b": [1, 2]}
quotes    010001000000000
in string 011110000000000    the parity of the quotes so far
marks     100000001010011    the comma in the string is no mark
"""

from typing import NamedTuple

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beamload.transforms.formats.bits import (
    Bits,
    bits_where,
    count_before,
    places,
    running_parity,
    shifted,
)
from beamload.transforms.formats.blocks import Booleans, Codes, Integers, codes_of, offsets_of

_BACKSLASH = ord("\\")


class Masks(NamedTuple):
    marks: Bits
    colons: Bits
    spaces: Bits
    """The spaces and line ends outside strings."""
    escapes: bool
    """Whether the text has a backslash anywhere."""


def masks_of(codes: Codes) -> Masks:
    """Returns where the marks, colons and spaces of a text are. It must start outside a string."""
    marks, colons, spaces, quotes, backslashes = bits_where(
        codes,
        _are_marks,
        lambda piece: piece == ord(":"),
        lambda piece: piece <= ord(" "),
        lambda piece: piece == ord('"'),
        lambda piece: piece == _BACKSLASH,
    )
    escapes = bool(backslashes.any())
    if escapes:
        quotes &= ~_escaped(backslashes)
    outside = ~running_parity(quotes)
    return Masks(marks & outside, colons & outside, spaces & outside, escapes)


def _are_marks(codes: Codes) -> Booleans:
    # From [, it is 2 to ], 32 to { and 34 to }.
    distances = codes - np.uint8(ord("["))
    distances &= ~np.uint8(2 | 32)
    found: Booleans = distances == 0
    found |= codes == ord(",")
    return found


def _escaped(backslashes: Bits) -> Bits:
    """Returns the bytes that a backslash escapes."""
    if (backslashes & shifted(backslashes)).any():
        # In a run of backslashes, every second one is itself escaped.
        at = places(backslashes)
        starts_run = np.diff(at, prepend=-2) > 1
        run_starts = np.maximum.accumulate(np.where(starts_run, at, 0))
        idle = at[(at - run_starts) & 1 == 1]
        np.bitwise_xor.at(backslashes, idle >> 6, np.uint64(1) << (idle & 63).astype(np.uint64))
    return shifted(backslashes)


def compacted(texts: pa.Array) -> pa.Array:
    """Takes the spaces out from between the parts of whole JSON values. None may be null."""
    offsets = offsets_of(texts)
    codes = codes_of(texts)
    spaces = masks_of(codes).spaces
    if not spaces.any():
        return texts
    kept = pa.Array.from_buffers(pa.bool_(), len(codes), [None, pa.py_buffer(~spaces)])
    data = pa.array(codes).filter(kept).buffers()[1]
    bounds = offsets - offsets[0]
    moved = pa.py_buffer((bounds - count_before(spaces, bounds)).astype(np.int32))
    return pa.Array.from_buffers(texts.type, len(texts), [None, moved, data])


def spans(
    codes: Codes, starts: Integers, ends: Integers, valid: pa.Buffer | None = None
) -> pa.Array:
    """Returns some texts and what lies between them, in turn, without a copy."""
    offsets = np.full(2 * len(starts) + 1, len(codes), np.int32)
    offsets[:-1:2] = starts
    offsets[1::2] = ends
    buffers = [valid, pa.py_buffer(offsets), pa.py_buffer(codes)]
    return pa.Array.from_buffers(pa.string(), 2 * len(starts), buffers)


def texts_at(codes: Codes, starts: Integers, ends: Integers) -> pa.Array:
    """Returns a copy of the text from each start to its end."""
    every_other = np.arange(0, 2 * len(starts), 2, dtype=np.int32)
    return pc.take(spans(codes, starts, ends), every_other, boundscheck=False)


def interleaved(mask: Booleans, chosen: pa.Array, others: pa.Array) -> pa.Array:
    """Returns the next of `chosen` where the mask is true, and the next of `others` elsewhere."""
    order = np.where(mask, np.cumsum(mask), np.cumsum(~mask) + len(chosen)) - 1
    return pa.concat_arrays([chosen, others]).take(order)


def unescaped(texts: pa.Array) -> pa.Array:
    """Returns what the insides of valid JSON strings stand for."""
    offsets = offsets_of(texts)
    backslashes = np.frombuffer(texts.buffers()[2], np.uint8, offsets[-1]) == _BACKSLASH
    if not backslashes.any():
        return texts
    escaped = np.logical_or.reduceat(np.append(backslashes, False), offsets[:-1])
    if escaped.all():
        return _decoded(texts)
    return interleaved(escaped, _decoded(texts.filter(escaped)), texts.filter(~escaped))


def _decoded(texts: pa.Array) -> pa.Array:
    """Has msgspec decode all the strings as one, with a NUL between each two."""
    together = pa.ListArray.from_arrays([0, len(texts)], texts)
    whole = msgspec.json.decode(b'"%b"' % pc.binary_join(together, "\\u0000")[0].as_buffer())
    parts = pc.split_pattern(pa.array([whole], pa.string()), "\0").flatten()
    if len(parts) == len(texts):
        return parts
    # Some have a NUL of their own.
    listed = b'["%b"]' % pc.binary_join(together, '","')[0].as_buffer()
    return pa.array(msgspec.json.decode(listed), pa.string())

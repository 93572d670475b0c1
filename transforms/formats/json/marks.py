"""Where the brackets, colons and commas of JSON text are. Masks are kept as bits, for speed."""

from typing import Any, NamedTuple

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beamload.transforms.formats.blocks import CACHED_SIZE

BACKSLASH = ord("\\")


class Masks(NamedTuple):
    """A bit for each byte, in words of 64. All are of bytes outside strings."""

    marks: Any
    spaces: Any
    """Line ends too."""
    escapes: bool
    """Whether the text has a backslash anywhere."""


def masks_of(codes: Any) -> Masks:
    words = np.zeros((4, len(codes) // 64 + 1), "<u8")
    for start in range(0, len(codes), CACHED_SIZE):
        piece = codes[start : start + CACHED_SIZE]
        folded = piece | 32
        marks = (
            (folded == ord("{")) | (folded == ord("}")) | (piece == ord(":")) | (piece == ord(","))
        )
        found = marks, piece <= ord(" "), piece == ord('"'), piece == BACKSLASH
        for row, mask in zip(words.view(np.uint8), found, strict=True):
            bits = np.packbits(mask, bitorder="little")
            row[start // 8 : start // 8 + len(bits)] = bits
    marks, spaces, inside, slashes = words
    if escapes := bool(slashes.any()):
        inside &= ~_escaped(slashes)
    # Each bit becomes the parity of the quotes up to it.
    for shift in (1, 2, 4, 8, 16, 32):
        inside ^= inside << shift
    inside[1:] ^= -np.bitwise_xor.accumulate(inside[:-1] >> 63)
    return Masks(marks & ~inside, spaces & ~inside, escapes)


def _escaped(slashes: Any) -> Any:
    if (slashes & shifted(slashes)).any():
        # In a run, only every other backslash escapes.
        at = places(slashes)
        firsts = np.maximum.accumulate(np.where(np.diff(at, prepend=-2) > 1, at, 0))
        idle = at[(at - firsts) & 1 == 1]
        np.bitwise_xor.at(slashes, idle >> 6, np.uint64(1) << (idle & 63).astype(np.uint64))
    return shifted(slashes)


def shifted(words: Any) -> Any:
    """The mask of the bytes that follow those of a mask."""
    result = words << 1
    result[1:] |= words[:-1] >> 63
    return result


def places(words: Any) -> Any:
    step, bits = CACHED_SIZE // 8, words.view(np.uint8)
    return np.concatenate(
        [
            np.unpackbits(bits[start : start + step], bitorder="little").view(bool).nonzero()[0]
            + 8 * start
            for start in range(0, len(bits), step)
        ]
    )


def compacted(texts: pa.Array) -> pa.Array:
    """Whole JSON values, and no nulls, without the spaces between their parts."""
    _, offsets, data = texts.buffers()
    bounds = np.frombuffer(offsets, np.int32, len(texts) + 1, texts.offset * 4)
    codes = np.frombuffer(data, np.uint8)[bounds[0] : bounds[-1]]
    spaces, bounds = masks_of(codes).spaces, (bounds - bounds[0]).astype(np.uint64)
    if not spaces.any():
        return texts
    kept = pa.Array.from_buffers(pa.bool_(), len(codes), [None, pa.py_buffer(~spaces)])
    counts = np.bitwise_count(spaces)
    before = (np.cumsum(counts, dtype=np.uint64) - counts)[bounds >> 6]
    before += np.bitwise_count(spaces[bounds >> 6] & ((1 << (bounds & 63)) - 1))
    buffers = [
        None,
        pa.py_buffer((bounds - before).astype(np.int32)),
        pa.array(codes).filter(kept).buffers()[1],
    ]
    return pa.Array.from_buffers(texts.type, len(texts), buffers)


def spans(codes: Any, starts: Any, ends: Any, valid: pa.Buffer | None = None) -> pa.Array:
    """Some texts and what lies between them, in turn, without a copy."""
    offsets = np.full(2 * len(starts) + 1, len(codes), np.int32)
    offsets[:-1:2], offsets[1::2] = starts, ends
    buffers = [valid, pa.py_buffer(offsets), pa.py_buffer(codes)]
    return pa.Array.from_buffers(pa.string(), 2 * len(starts), buffers)


def texts_at(codes: Any, starts: Any, ends: Any) -> pa.Array:
    return spans(codes, starts, ends).take(np.arange(0, 2 * len(starts), 2, dtype=np.int32))


def interleaved(mask: Any, chosen: pa.Array, others: pa.Array) -> pa.Array:
    order = np.where(mask, np.cumsum(mask), np.cumsum(~mask) + len(chosen)) - 1
    return pa.concat_arrays([chosen, others]).take(order)


def unescaped(texts: pa.Array) -> pa.Array:
    _, offsets, data = texts.buffers()
    bounds = np.frombuffer(offsets, np.int32, len(texts) + 1)
    slashes = np.append(np.frombuffer(data, np.uint8, bounds[-1]) == BACKSLASH, False)
    if not slashes.any():
        return texts
    escaped = np.logical_or.reduceat(slashes, bounds[:-1])
    some = texts if escaped.all() else texts.filter(escaped)
    joined = pc.binary_join(pa.ListArray.from_arrays([0, len(some)], some), '","')[0]
    plain = pa.array(msgspec.json.decode(b'["%b"]' % joined.as_buffer()), pa.string())
    return plain if some is texts else interleaved(escaped, plain, texts.filter(~escaped))

"""Cuts a JSON array, or indented objects one after another, into one line for each record."""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from beamload.transforms.formats.base import MAX_RECORD_SIZE
from beamload.transforms.formats.blocks import Block, places_of
from beamload.transforms.formats.text import too_long_error
from beamload.transforms.records.errors import LoadError
from beamload.transforms.records.origins import Origins

_SPACE = b" \t\r\n"
_OPENERS, _CLOSERS, _COMMA = b"[{", b"]}", ord(",")
_STEPS = np.zeros(256, np.int8)
_STEPS[list(_OPENERS)], _STEPS[list(_CLOSERS)] = 1, -1


def document_blocks(uri: str, pieces: Iterator[bytes], *, array: bool) -> Iterator[Block]:
    """Only quotes and brackets are followed here. Each record's own syntax is checked later.

    Records are numbered, since a whole array may stand on one line.
    """
    rest, number, opened, closed = b"", 1, not array, False
    for piece in pieces:
        data = rest + piece
        if not opened:
            data = data.lstrip(_SPACE)
            opened, data = bool(data), data[1:]
        if not closed:
            cuts, closed, strings = _record_ends(data, array)
            block = _block(uri, data, cuts, strings, number, array)
            if closed and number == 1 and len(block) == 1 and not bytes(block.content).strip():
                block = block.slice(0, 0)
            if len(block):
                yield block
            number += len(block)
            data = data[cuts[-1] + 1 :] if len(cuts) else data
        rest = data.lstrip(_SPACE)
        if closed and rest:
            raise LoadError(
                f"{uri}, after record {number - 1}: text follows the end of the JSON array. A file "
                "holds one array of objects, or one object on each line."
            )
        if len(rest) > MAX_RECORD_SIZE:
            raise too_long_error(uri, number, "record")
    if rest or (array and not closed):
        raise LoadError(
            f"{uri}, record {number}: the JSON {'array' if array else 'object'} is never closed. "
            "The file is truncated, or a quote or bracket is missing."
        )


def _record_ends(data: bytes, array: bool) -> tuple[Any, bool, Any]:
    """Where each whole record ends, whether the array does too, and where the quotes are."""
    codes = np.frombuffer(data, np.uint8)
    quotes = places_of(b'"', data)
    if b"\\" in data:
        escaped = [match.start() + 1 for match in re.finditer(rb'\\["\\]', data)]
        quotes = np.setdiff1d(quotes, escaped, assume_unique=True)

    def outside_strings(places: Any) -> Any:
        return places[np.searchsorted(quotes, places) % 2 == 0]

    brackets = outside_strings(places_of(_OPENERS + _CLOSERS, data))
    depths = np.cumsum(_STEPS[codes[brackets]], dtype=np.int64)
    if not array:
        return brackets[depths <= 0], False, quotes
    count = int(np.argmax(np.append(depths, -1) < 0))
    end, edges = brackets[count : count + 1], np.concatenate([[-1], brackets, [len(codes)]])
    # The few bytes that lie between the array's items.
    gaps = np.flatnonzero(np.concatenate([[0], depths[:count]]) == 0)
    starts, sizes = edges[gaps] + 1, edges[gaps + 1] - edges[gaps] - 1
    between = np.repeat(starts - (np.cumsum(sizes) - sizes), sizes) + np.arange(sizes.sum())
    commas = outside_strings(between[codes[between] == _COMMA])
    return np.concatenate([commas, end]), bool(len(end)), quotes


def _block(uri: str, data: bytes, cuts: Any, quotes: Any, number: int, array: bool) -> Block:
    codes = np.frombuffer(data, np.uint8)[: cuts[-1] + 1 if len(cuts) else 0].copy()
    breaks = places_of(b"\r\n", codes.data)
    # A line break inside a string stays, and makes that record a reject.
    codes[breaks[np.searchsorted(quotes, breaks) % 2 == 0]] = ord(" ")
    if array:
        codes[cuts] = 10
    else:
        codes, cuts = np.insert(codes, cuts + 1, 10), cuts + np.arange(1, len(cuts) + 1)
    return Block(codes.data, np.concatenate([[0], cuts + 1]), Origins.run(uri, number, len(cuts)))

"""Records that lie end to end in a buffer, and where its lines end."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from beamload.transforms.formats.base import BLOCK_SIZE
from beamload.transforms.records.lazy import lazy
from beamload.transforms.records.origins import Indices, Origins
from beamload.transforms.values.casting import valid_utf8

Booleans = NDArray[np.bool_]
Codes = NDArray[np.uint8]
"""The bytes of a text."""
Integers = NDArray[np.signedinteger[Any]]

CACHED_SIZE = 256 << 10
"""Work is quickest in pieces that stay in the processor's cache."""
LINE_END = r"(?:\r\n|\n|\r)"
_RUN = 64
"""So many records are matched at once, since starting a match costs as much as tens of bytes."""
_LF = ord("\n")
_CR = ord("\r")


@dataclass(frozen=True)
class Block:
    """Records that lie end to end in one buffer, each with its line end.

    The data `a,b\\nc,d\\n` with the offsets 0 4 8 holds two records.
    """

    data: bytes | memoryview
    offsets: Indices
    origins: Origins
    position: int = 0
    """Where `data` starts in its file."""

    @classmethod
    def of(cls, records: pa.Array, origins: Origins) -> "Block":
        """Returns the block of an Arrow array's strings, without a copy."""
        data = memoryview(records.buffers()[2] or b"").cast("B")
        return cls(data, offsets_of(records).astype(np.int64), origins)

    @classmethod
    def concat(cls, blocks: Sequence["Block"]) -> "Block":
        if len(blocks) == 1:
            return blocks[0]
        sizes = np.concatenate([[0], *(np.diff(block.offsets) for block in blocks)])
        origins = Origins.concat([block.origins for block in blocks])
        position = blocks[0].position + int(blocks[0].offsets[0])
        return cls(b"".join(block.content for block in blocks), np.cumsum(sizes), origins, position)

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @property
    def content(self) -> memoryview:
        return memoryview(self.data)[self.offsets[0] : self.offsets[-1]]

    @property
    def codes(self) -> Codes:
        return np.frombuffer(self.content, np.uint8)

    @lazy
    def records(self) -> pa.Array:
        buffers = [None, pa.py_buffer(self.offsets.astype(np.int32)), pa.py_buffer(self.data)]
        return pa.Array.from_buffers(pa.binary(), len(self), buffers)

    def has(self, text: bytes) -> bool:
        """Tells whether these bytes occur, in a fraction of the time that NumPy takes."""
        return self._bytes.find(text, self.offsets[0], self.offsets[-1]) >= 0

    @lazy
    def _bytes(self) -> bytes:
        return bytes(self.data)

    def matches(self, pattern: str) -> Booleans:
        """Tells which records match whole. The pattern is over bytes."""
        return booleans(pc.match_substring_regex(self.records, f"(?s)^(?:{pattern})$"))

    def matches_line(self, line: str) -> Booleans:
        """Does what `matches` does, and more quickly where few records fail.

        The pattern must match exactly one record. An empty line may fail though it matches.
        """
        bounds = np.append(self.offsets[:-1:_RUN], self.offsets[-1])
        runs = Block(self.data, bounds, self.origins[::_RUN])
        passed = np.repeat(runs.matches(f"(?:{line})*"), _RUN)[: len(self)]
        if not passed.all():
            doubtful = ~passed & ~self.is_empty()
            passed[doubtful] = self.filter(doubtful).matches(line)
        return passed

    def is_empty(self) -> Booleans:
        """Tells which records are just a line end."""
        empty: Booleans = (self.first_bytes == _LF) | (self.first_bytes == _CR)
        return empty

    @lazy
    def first_bytes(self) -> Codes:
        return np.frombuffer(self.data, np.uint8).take(self.offsets[:-1])

    def is_utf8(self) -> Booleans:
        """Tells which records are valid UTF-8."""
        try:
            # ASCII is much quicker to tell.
            if self.codes.max(initial=0) >= 0x80:
                self.records.cast(pa.string())
        except pa.ArrowInvalid:
            return booleans(valid_utf8(self.records))
        return np.ones(len(self), bool)

    def slice(self, start: int, stop: int | None = None) -> "Block":
        stop = len(self) if stop is None else min(stop, len(self))
        start = min(start, stop)
        return Block(
            self.data, self.offsets[start : stop + 1], self.origins[start:stop], self.position
        )

    def grouped(self, starts: Indices) -> "Block":
        """Joins the records from each of these to the next. The last of them ends the block."""
        if starts[-1] == len(starts) - 1:
            return self.slice(0, len(starts) - 1)
        return Block(self.data, self.offsets[starts], self.origins[starts[:-1]], self.position)

    def as_one(self) -> "Block":
        """Joins all the records into one."""
        return self.grouped(np.array([0, len(self)])) if len(self) else self

    def filter(self, mask: Booleans) -> "Block":
        if not mask.any():
            return self.slice(0, 0)
        return self if mask.all() else Block.of(self.records.filter(mask), self.origins[mask])

    def before(self, end: int) -> "Block":
        """Returns the records that start before this place in the file."""
        return self.slice(0, int(np.searchsorted(self.offsets[:-1], end - self.position)))

    @property
    def end(self) -> int:
        """Returns the place in the file after the last record."""
        return self.position + int(self.offsets[-1])

    def originals(self, rows: list[int]) -> list[bytes]:
        """Returns these records without their line ends."""
        return [
            bytes(self.data[self.offsets[r] : self.offsets[r + 1]]).rstrip(b"\r\n") for r in rows
        ]


def booleans(mask: pa.Array) -> Booleans:
    """Returns an Arrow mask without nulls as a NumPy one."""
    converted: Booleans = mask.to_numpy(zero_copy_only=False)
    return converted


def offsets_of(texts: pa.Array) -> Integers:
    """Returns where each of an array's strings starts in its buffer, and where the last ends."""
    return np.frombuffer(texts.buffers()[1], np.int32, len(texts) + 1, texts.offset * 4)


def codes_of(texts: pa.Array) -> Codes:
    """Returns the bytes of an array's strings, end to end."""
    offsets = offsets_of(texts)
    return np.frombuffer(texts.buffers()[2] or b"", np.uint8)[offsets[0] : offsets[-1]]


def until(blocks: Iterable[Block], end: int | None) -> Iterator[Block]:
    """Yields the lines that start before this place in the file."""
    for block in blocks:
        wanted = block if end is None else block.before(end)
        if len(wanted):
            yield wanted
        if end is not None and block.end >= end:
            return


def joined(blocks: Iterable[Block]) -> Iterator[Block]:
    """Joins small blocks into fewer large ones."""
    held: list[Block] = []
    size = 0
    for block in blocks:
        held.append(block)
        # Each line takes memory of its own.
        size += max(len(block.content), 8 * len(block))
        if size >= BLOCK_SIZE // 2:
            yield Block.concat(held)
            held = []
            size = 0
    if held:
        yield Block.concat(held)


def literal(data: bytes) -> str:
    """Returns a pattern for `Block.matches` of just these bytes."""
    return "".join(chr(b) if bytes([b]).isalnum() else rf"\x{b:02x}" for b in data)


def line_offsets(data: bytes) -> Indices:
    """Returns 0 and the end of each whole line. A last CR may be half of a CRLF, so ends none."""
    codes = np.frombuffer(data, np.uint8)
    offsets = [np.array([0])]
    for start in range(0, len(data), CACHED_SIZE):
        piece = slice(start, start + CACHED_SIZE)
        ends = codes[piece] == _LF
        if data.find(b"\r", piece.start, piece.stop) >= 0:
            lone_returns = (codes[:-1][piece] == _CR) & (codes[1:][piece] != _LF)
            ends[: len(lone_returns)] |= lone_returns
        offsets.append(np.flatnonzero(ends) + (start + 1))
    return np.concatenate(offsets)

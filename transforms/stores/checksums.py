"""Computes a file's CRC-32C from the parts that several workers fetch anyway, in any order.

A CRC is linear. So a file's is the XOR of its parts' own CRCs, each carried past the bytes that
follow it: crc(b"abcde") == _carried(crc(b"ab"), 3) ^ crc(b"cde").
"""

import hashlib
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from typing import NamedTuple

import google_crc32c
import numpy as np

from beamload.transforms.stores.base import CHECKSUM_BLOCK, StoredFile

# Polynomials over GF(2), with the constant term in the highest of 32 bits.
_ONE = 1 << 31
_MODULUS = 0x82F63B78


class PartialChecksum(NamedTuple):
    """What some of a file's bytes add to its checksum."""

    uri: str
    size: int = 0
    crc: int = 0

    def plus(self, other: "PartialChecksum") -> "PartialChecksum":
        return PartialChecksum(self.uri, self.size + other.size, self.crc ^ other.crc)

    def checksum(self, file: StoredFile) -> str | None:
        """Returns the file's checksum, or None if some of its bytes are missing."""
        return f"crc32c:{self.crc:08x}" if self.size == file.size else None


class RangeChecksum:
    """Checksums a range from reads that may overlap or leave gaps, taking each byte once."""

    def __init__(self, file: StoredFile, start: int, end: int) -> None:
        self._file = file
        self._size = end - start
        self._runs: dict[int, int] = {}
        """The CRC of each unbroken run of bytes, by where it ends."""
        self._missing = [(start, end)]

    def take(self, start: int, data: bytes) -> None:
        missing = []
        for first, last in self._missing:
            low = max(first, start)
            high = min(last, start + len(data))
            if low >= high:
                missing.append((first, last))
                continue
            some = np.frombuffer(data, np.uint8)[low - start : high - start]
            self._runs[high] = google_crc32c.extend(self._runs.pop(low, 0), some)
            missing += (gap for gap in [(first, low), (high, last)] if gap[0] < gap[1])
        self._missing = missing

    def finish(self, fetch: Callable[[int, int], bytes]) -> PartialChecksum:
        """Fetches what the reader had no use for, and returns the range's part of the checksum."""
        for first, last in list(self._missing):
            for start in range(first, last, CHECKSUM_BLOCK):
                self.take(start, fetch(start, min(start + CHECKSUM_BLOCK, last)))
        crc = position = 0
        for end in sorted(self._runs):
            crc = _carried(crc, end - position) ^ self._runs[end]
            position = end
        return PartialChecksum(
            self._file.uri, self._size, _carried(crc, self._file.size - position)
        )


class Contents:
    """Takes the size and checksum of what a packed file holds, as it is unpacked."""

    def __init__(self, algorithm: str = "crc32c") -> None:
        self._algorithm = algorithm
        self.found: dict[str, tuple[int, str]] = {}
        """By the name of the file, or of each file in an archive."""

    def taking(self, name: str, pieces: Iterable[bytes]) -> Iterator[bytes]:
        """Passes the pieces on. They count once all have been asked for."""
        is_md5 = self._algorithm == "md5"
        digest = hashlib.md5(usedforsecurity=False) if is_md5 else google_crc32c.Checksum()
        size = 0
        for piece in pieces:
            digest.update(piece)
            size += len(piece)
            yield piece
        self.found[name] = size, f"{self._algorithm}:{digest.digest().hex()}"


def _carried(crc: int, size: int) -> int:
    for bit in range(size.bit_length()):
        if size >> bit & 1:
            crc = _product(crc, _carrier(bit))
    return crc


@cache
def _carrier(bit: int) -> int:
    """Returns the factor that carries a CRC past 2**bit bytes."""
    return _product(_carrier(bit - 1), _carrier(bit - 1)) if bit else _ONE >> 8


def _product(first: int, second: int) -> int:
    product = 0
    for degree in range(32):
        if first & (_ONE >> degree):
            product ^= second
        second = (second >> 1) ^ _MODULUS if second & 1 else second >> 1
    return product

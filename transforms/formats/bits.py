"""Masks with one bit for each byte of a text, so that NumPy works on 64 bytes at a time."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from beamload.transforms.formats.blocks import CACHED_SIZE, Block, Booleans, Codes, Integers

Bits = NDArray[np.uint64]
"""The lowest bit comes first, and there is at least one bit to spare at the end."""


def bits_where(codes: Codes, *tests: Callable[[Codes], Booleans]) -> list[Bits]:
    """Returns for each test the bytes that pass it."""
    words = np.zeros((len(tests), len(codes) // 64 + 1), "<u8")
    for start in range(0, len(codes), CACHED_SIZE):
        piece = codes[start : start + CACHED_SIZE]
        for row, test in zip(words.view(np.uint8), tests, strict=True):
            bits = np.packbits(test(piece), bitorder="little")
            row[start // 8 : start // 8 + len(bits)] = bits
    return list(words)


def bits_of(block: Block, code: int) -> Bits:
    """Returns where one byte is."""
    if not block.has(bytes([code])):
        return np.zeros(len(block.content) // 64 + 1, "<u8")
    return bits_where(block.codes, lambda piece: piece == code)[0]


def running_parity(bits: Bits) -> Bits:
    """Returns the parity of the bits up to each: 0100010 gives 0111100."""
    parity = bits.copy()
    for shift in (1, 2, 4, 8, 16, 32):
        parity ^= parity << shift
    # A word is flipped whole if the words before it have an odd count.
    parity[1:] ^= -np.bitwise_xor.accumulate(parity[:-1] >> 63)
    return parity


def shifted(bits: Bits) -> Bits:
    """Returns the bytes that follow the given ones."""
    result = bits << np.uint64(1)
    result[1:] |= bits[:-1] >> np.uint64(63)
    return result


def count(bits: Bits) -> int:
    return int(np.bitwise_count(bits).sum())


def count_before(bits: Bits, places: Integers) -> Integers:
    """Returns how many bits are set before each of these places."""
    through_word = np.cumsum(np.bitwise_count(bits), dtype=np.int32)
    word = places >> 6
    later_in_word = np.bitwise_count(bits[word] >> (places & 63).astype(np.uint64))
    counts: Integers = through_word[word] - later_in_word
    return counts


def places(bits: Bits) -> Integers:
    """Returns the positions of the bits that are set."""
    packed = bits.view(np.uint8)
    step = CACHED_SIZE // 8
    found = np.empty(count(bits), np.int32)
    filled = 0
    for start in range(0, len(packed), step):
        mask = np.unpackbits(packed[start : start + step], bitorder="little").view(bool)
        (some,) = mask.nonzero()
        np.add(some, 8 * start, out=found[filled : filled + len(some)], casting="unsafe")
        filled += len(some)
    return found

"""An index of a block of valid JSON records, which finds values without parsing them.

The libraries that parse JSON into columns round long numbers, or fail a whole block for one odd
value. So values are only located here, and stay text. The work is done on whole arrays: what a
value costs depends neither on the values around it, nor on which keys its record has.

    text      {"a":[1,2],"b":{"c":3}}
    mark      0    1 2 34    5     67      numbers the brackets and commas
    bracket   0    1   2     3     45      numbers the brackets alone
    depth     1    2   1     2     10      after each bracket

Stretch n is the text from bracket n to the next. It lies directly in one container (an array or an
object). Sorted by depth, the stretches are 0 2 4 | 1 | 3, so those of each container lie side by
side: first the record, then the array, then the inner object. What is in a container follows its
opening bracket and the commas in its stretches: marks 0 and 4 for the record's members, and marks 1
and 2 for the array's items.
"""

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from beamload.transforms.formats.bits import Bits, count, count_before, places, shifted
from beamload.transforms.formats.blocks import Block, Booleans, Integers
from beamload.transforms.formats.json.marks import Masks, compacted, masks_of, spans, unescaped
from beamload.transforms.records.lazy import lazy
from beamload.transforms.values.json_text import MAX_NESTING

_OPENS = 0b10
"""This bit is set in [ and {, and not in ] and }."""
_PATIENCE = 300_000
_AT_ONCE = 1 << 15


class Tree:
    """The index of one block. The examples are those of the text above."""

    marks: Bits
    colons: Bits
    places: Integers
    """For each mark, where it is in `codes`."""
    brackets: Integers
    """The marks that are brackets: 0 1 3 5 6 7."""
    roots: Integers
    """The marks that open the records: 0."""
    stretches: Integers
    """The stretches in order of depth: 0 2 4 1 3."""
    firsts: Integers
    """For each container, where its share of `stretches` starts, and then the end: 0 3 4 5."""
    containers: Integers
    """For each mark that opens a container, the container's number."""
    closers: Integers
    """For each container, the mark that closes it: 7 3 6."""
    too_deep: Integers
    """The marks that open a container past the limit of nesting."""
    patience: int
    """How many more keys may be compared in vain, before all are looked up in `keys` instead."""

    def __init__(self, block: Block) -> None:
        self.block = block
        self.codes = block.codes
        self.bounds = block.offsets - block.offsets[0]
        masks = masks_of(self.codes)
        if self._has_extra_spaces(masks):
            compact = Block.of(compacted(block.records), block.origins)
            self.codes = compact.codes
            self.bounds = compact.offsets
            masks = masks_of(self.codes)
        self.escapes = masks.escapes
        self.marks = masks.marks
        self.colons = masks.colons
        self.patience = _PATIENCE
        self.places = places(masks.marks)
        self._find_containers()

    def _has_extra_spaces(self, masks: Masks) -> bool:
        """Tells whether there are more spaces than one after a mark or colon, and line ends."""
        others = count(masks.spaces & ~shifted(masks.marks | masks.colons))
        return others > int(np.count_nonzero(self.codes[self.bounds[1:] - 2] == ord("\r")))

    def _find_containers(self) -> None:
        marks = _taken(self.codes, self.places)
        self.brackets = _where(marks > ord(","))
        opens = _taken(marks, self.brackets) & _OPENS != 0
        depths = np.cumsum(opens.view(np.int8) * 2 - 1, dtype=np.int32)
        self.roots = self.brackets[opens & (depths == 1)]
        self.too_deep = self.brackets[depths > MAX_NESTING]

        # The stretches of depth 0 lie between the records, and are left out.
        between = np.count_nonzero(depths == 0)
        depths = depths.astype(np.uint16)
        self.stretches = np.argsort(depths, kind="stable")[between:].astype(np.int32)
        self.firsts = _where(np.append(_taken(opens, self.stretches), True))
        self.containers = np.zeros(len(marks) + 1, np.int32)
        openers = _taken(self.brackets, _taken(self.stretches, self.firsts[:-1]))
        self.containers[openers] = np.arange(len(openers), dtype=np.int32)
        self.closers = _taken(self.brackets[1:], _taken(self.stretches, self.firsts[1:] - 1))

    @lazy
    def keys(self) -> "Keys":
        return Keys(self)

    def is_aligned(self) -> bool:
        """Tells whether each line is one object."""
        if len(self.roots) != len(self.block):
            return False
        starts = self.places[self.roots]
        ends = self.places[self.closings(self.roots)]
        return bool(((starts >= self.bounds[:-1]) & (ends < self.bounds[1:])).all())

    def rows_of(self, marks: Integers) -> Integers:
        """Returns the record that each of these marks lies in."""
        return np.searchsorted(self.roots, marks, "right") - 1

    def past_space(self, places: Integers) -> Integers:
        """Returns where the text starts that follows each of these places, past any one space."""
        starts = places + 1
        starts += self.codes.take(starts) <= ord(" ")
        return starts

    def closings(self, openings: Integers) -> Integers:
        """Returns the marks that close the containers which these marks open."""
        return self.closers.take(self.containers.take(openings))

    def stretches_of(self, openings: Integers) -> tuple[Integers, Integers]:
        """Returns the stretches of some containers, and where those of each start among them."""
        numbers = self.containers.take(openings)
        firsts = self.firsts.take(numbers)
        counts = self.firsts.take(numbers + 1) - firsts
        return self.stretches.take(_ranges(firsts, counts)), np.cumsum(counts) - counts

    def items_of(self, openings: Integers) -> tuple[Integers, Integers]:
        """Returns the marks that the items of some arrays follow, and how many each has."""
        stretches, firsts = self.stretches_of(openings)
        # An item follows each comma, and the opening bracket of an array that is not empty.
        starts = self.brackets.take(stretches) + 1
        starts[firsts] -= self.codes.take(self.past_space(self.places.take(openings))) != ord("]")
        sizes = self.brackets.take(stretches + 1) - starts
        return _ranges(starts, sizes), np.add.reduceat(sizes, firsts, dtype=np.int32)


class Keys:
    """Numbers every key of a tree. Only objects with keys in no steady order need this."""

    colons: Integers
    """Where each member has its colon in the text."""
    marks: Integers
    """For each member, the mark that it follows: 0 4 5."""
    names: pa.Array
    """The distinct keys: a b c."""
    numbers: Integers
    """For each member, the place of its key in `names`: 0 1 2."""

    def __init__(self, tree: Tree) -> None:
        self.colons = places(tree.colons)
        self.marks = count_before(tree.marks, self.colons) - 1
        self._colons_before = count_before(tree.colons, tree.places.take(tree.brackets))
        starts = tree.past_space(tree.places.take(self.marks)) + 1
        # The text between the keys is marked as null, so that it need not be copied or hashed.
        every_other = pa.py_buffer(b"\x55" * (len(starts) // 4 + 1))
        encoded = spans(tree.codes, starts, self.colons - 1, every_other).dictionary_encode()
        self.names = encoded.dictionary
        numbers = np.frombuffer(encoded.indices.buffers()[1], np.int32, 2 * len(starts))[::2]
        if tree.escapes:
            # One key may have two spellings, such as "é" and "\u00e9".
            encoded = unescaped(self.names).dictionary_encode()
            self.names = encoded.dictionary
            numbers = encoded.indices.to_numpy().take(numbers)
        self.numbers = numbers.astype(np.min_scalar_type(len(self.names)))

    def members_of(self, tree: Tree, openings: Integers) -> tuple[Integers, Integers]:
        """Returns the members of some objects, as places in `colons`, and how many each has."""
        stretches, firsts = tree.stretches_of(openings)
        starts = self._colons_before.take(stretches)
        sizes = self._colons_before.take(stretches + 1) - starts
        return _ranges(starts, sizes), np.add.reduceat(sizes, firsts, dtype=np.int32)

    def repeats(self, tree: Tree) -> Integers:
        """Returns the marks that open the objects which have a key twice."""
        key_count = max(len(self.names), 1)
        # Each member gets one number, made of its container's and its key's.
        is_small = len(tree.firsts) * key_count < 2**31
        owners = np.zeros(len(tree.brackets), np.int32 if is_small else np.int64)
        owners[tree.stretches] = np.repeat(np.arange(len(tree.firsts) - 1), np.diff(tree.firsts))
        members = np.repeat(owners[:-1] * key_count, np.diff(self._colons_before)) + self.numbers
        members.sort()
        repeated = members[1:][members[1:] == members[:-1]]
        containers = (repeated // key_count).astype(np.intp)
        stretches: Integers = tree.stretches.take(tree.firsts.take(containers))
        return tree.brackets.take(stretches)


def _taken(values: NDArray[Any], indices: Integers) -> NDArray[Any]:
    """Does as `take`, in pieces, since that makes a copy of its indices at twice their size."""
    taken = np.empty(len(indices), values.dtype)
    for start in range(0, len(indices), _AT_ONCE):
        piece = slice(start, start + _AT_ONCE)
        values.take(indices[piece], out=taken[piece], mode="clip")
    return taken


def _where(mask: Booleans) -> Integers:
    return np.flatnonzero(mask).astype(np.int32)


def _ranges(starts: Integers, sizes: Integers) -> Integers:
    """Returns the ranges end to end: starts 3 9 and sizes 2 3 give 3 4 9 10 11."""
    ends = np.cumsum(sizes, dtype=np.int32)
    joined: Integers = np.repeat(starts - ends + sizes, sizes)
    joined += np.arange(len(joined), dtype=np.int32)
    return joined

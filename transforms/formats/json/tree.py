"""The structure of a block of valid JSON records, and its values as columns of their own text.

Nothing is converted here, so no digit is lost. The work is done on whole arrays of places: what
a value costs does not depend on the values around it, nor on which keys its record has.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beamload.transforms.formats.blocks import Block
from beamload.transforms.formats.json.marks import (
    BACKSLASH,
    compacted,
    masks_of,
    places,
    shifted,
    spans,
    texts_at,
)
from beamload.transforms.schema.forms import matches
from beamload.transforms.values.json_text import MAX_NESTING, parse_json, to_json

NULL, BOOL, NUMBER, STRING, ARRAY, OBJECT, MILLISECONDS = (1 << bit for bit in range(7))
NESTED = ARRAY | OBJECT
_KINDS = np.full(256, NUMBER, np.uint8)
_KINDS[list(b'ntf"[{')] = NULL, BOOL, BOOL, STRING, ARRAY, OBJECT
# MongoDB's extended JSON: what the string in each wrapper stands for.
_WRAPPERS = dict.fromkeys(["$oid", "$uuid", "$symbol", "$date"], STRING) | dict.fromkeys(
    ["$numberInt", "$numberLong", "$numberDouble", "$numberDecimal"], NUMBER
)


class Tree:
    """Marks are the brackets, colons and commas. A stretch runs from one bracket to the next."""

    def __init__(self, block: Block) -> None:
        self.block, self.codes = block, np.frombuffer(block.content, np.uint8)
        self.bounds = block.offsets - block.offsets[0]
        masks = masks_of(self.codes)
        # One space may follow a mark. Any more, besides the line ends, are taken out first.
        more = int(np.bitwise_count(masks.spaces & ~shifted(masks.marks)).sum())
        if more > np.count_nonzero(self.codes[self.bounds[1:] - 2] == ord("\r")):
            compact = Block.of(compacted(block.records), block.origins)
            self.codes, self.bounds = np.frombuffer(compact.content, np.uint8), compact.offsets
            masks = masks_of(self.codes)
        self.escapes, self.places = masks.escapes, places(masks.marks)
        marks = self.codes.take(self.places)
        self.colons = np.flatnonzero(marks == ord(":"))
        self.brackets = np.flatnonzero(marks > ord(":"))
        opens = (marks.take(self.brackets) & 2).astype(bool)
        depths = np.cumsum(opens * 2 - 1)
        self.too_deep = self.places[self.brackets[depths > MAX_NESTING]]
        # By depth, the stretches of one array or object lie side by side, from its opening on.
        self.stretches = np.argsort(depths.astype(np.uint16), kind="stable")[
            np.count_nonzero(depths == 0) :
        ]
        starts = opens.take(self.stretches)
        self.firsts = np.append(np.flatnonzero(starts), len(starts))
        self.containers = np.zeros(len(marks) + 1, np.int32)
        """For the mark that opens an array or object, its number."""
        self.containers[self.brackets[self.stretches[self.firsts[:-1]]]] = np.arange(
            len(self.firsts) - 1
        )
        self.colons_before = np.cumsum(marks == ord(":"), dtype=np.int32).take(self.brackets)
        self.roots = self.brackets[opens & (depths == 1)]
        self._number_keys()

    def _number_keys(self) -> None:
        starts, ends = self.start_after(self.colons - 1) + 1, self.places.take(self.colons) - 1
        every_other = pa.py_buffer(b"\x55" * (len(starts) // 4 + 1))
        encoded = spans(self.codes, starts, ends, every_other).dictionary_encode()
        indices = np.frombuffer(encoded.indices.buffers()[1], np.int32, 2 * len(starts))
        self.names, self.keys = encoded.dictionary, indices[::2]
        if self.escapes:
            again = _unescaped(self.names).dictionary_encode()
            self.names, self.keys = again.dictionary, again.indices.to_numpy().take(self.keys)
        self.keys = self.keys.astype(np.min_scalar_type(len(self.names)))

    def is_aligned(self) -> bool:
        """Whether each line is one object."""
        if len(self.roots) != len(self.block):
            return False
        starts, ends = self.places[self.roots], self.end_of(self.roots)
        return bool(((starts >= self.bounds[:-1]) & (ends <= self.bounds[1:])).all())

    def faulty_rows(self) -> Any:
        """The records that are nested too deep, or have a key twice."""
        owners = np.zeros(
            len(self.brackets), np.min_scalar_type(len(self.firsts) * len(self.names) + 2**16)
        )
        owners[self.stretches] = np.repeat(np.arange(len(self.firsts) - 1), np.diff(self.firsts))
        pairs = np.repeat(owners[:-1] * len(self.names), np.diff(self.colons_before)) + self.keys
        pairs.sort()
        twice = (pairs[1:][pairs[1:] == pairs[:-1]] // max(len(self.names), 1)).astype(np.intp)
        found = np.append(
            self.places[self.brackets[self.stretches[self.firsts[twice]]]], self.too_deep
        )
        return np.unique(self.row_at(found))

    def row_at(self, place: Any) -> Any:
        return np.searchsorted(self.bounds, place, "right") - 1

    def records(self) -> "Values":
        starts = self.places.take(self.roots)
        return Values(self, self.roots, starts, _KINDS.take(self.codes.take(starts)))

    @cached_property
    def wrappers(self) -> Any:
        """For each key, the kind of value that it wraps, or 0."""
        found = pc.index_in(self.names, pa.array(list(_WRAPPERS))).fill_null(-1).to_numpy()
        return np.array([*_WRAPPERS.values(), 0], np.uint8)[found]

    def start_after(self, marks: Any) -> Any:
        starts = self.places.take(marks) + 1
        starts += self.codes.take(starts) <= ord(" ")
        return starts

    def end_of(self, openings: Any) -> Any:
        last = self.stretches.take(self.firsts.take(self.containers.take(openings) + 1) - 1)
        return self.places.take(self.brackets.take(last + 1)) + 1

    def within(self, openings: Any, froms: Any, tos: Any) -> tuple[Any, Any]:
        """The ranges `froms` to `tos` of these containers' stretches, and how much each has."""
        numbers = self.containers.take(openings)
        firsts = self.firsts.take(numbers)
        counts = self.firsts.take(numbers + 1) - firsts
        stretches = self.stretches.take(_ranges(firsts, counts))
        starts = froms.take(stretches)
        sizes = tos.take(stretches) - starts
        return _ranges(starts, sizes), np.add.reduceat(sizes, np.cumsum(counts) - counts)

    @cached_property
    def first_items(self) -> Any:
        """For each stretch in an array, the first mark that an item follows."""
        opens = self.codes.take(self.places.take(self.brackets[:-1])) == ord("[")
        filled = self.codes.take(self.start_after(self.brackets[:-1])) != ord("]")
        return self.brackets[:-1] + ~(opens & filled)


@dataclass(frozen=True)
class Values:
    """Some values of a tree, in the order of the text. What the scan asks of them is kept."""

    tree: Tree
    marks: Any
    """The mark that opens each, or else the one that follows it."""
    starts: Any
    kinds: Any
    _parts: dict[int, "Values"] = field(default_factory=dict)

    @classmethod
    def after(cls, tree: Tree, marks: Any) -> "Values":
        starts = tree.start_after(marks)
        return cls(tree, marks + 1, starts, _KINDS.take(tree.codes.take(starts)))

    def __len__(self) -> int:
        return len(self.kinds)

    def __getitem__(self, rows: Any) -> "Values":
        return Values(self.tree, self.marks[rows], self.starts[rows], self.kinds[rows])

    @cached_property
    def found(self) -> int:
        """All their kinds."""
        return int(np.bitwise_or.reduce(self.kinds))

    def only(self, kinds: int) -> "Values":
        if not self.found & ~kinds:
            return self
        if (kinds := kinds & self.found) not in self._parts:
            self._parts[kinds] = self[self.kinds & kinds != 0]
        return self._parts[kinds]

    @cached_property
    def items(self) -> tuple["Values", Any]:
        """Of arrays, and how many each has."""
        tree = self.tree
        marks, counts = tree.within(self.marks, tree.first_items, tree.brackets[1:])
        return Values.after(tree, marks), counts

    @cached_property
    def members(self) -> "Members":
        """Of objects."""
        return Members(self)

    def unwrapped(self) -> "Values":
        """With the likes of {"$oid": "…"} as the plain values that they stand for."""
        tree = self.tree
        if not self.found & OBJECT or not tree.wrappers.any():
            return self
        rows = np.flatnonzero(self.kinds == OBJECT)
        members, counts = tree.within(self.marks[rows], tree.colons_before, tree.colons_before[1:])
        rows, members = rows[counts == 1], members[np.repeat(counts == 1, counts)]
        meant, dated = tree.wrappers[tree.keys[members]], pc.equal(tree.names, "$date")
        dated = dated.to_numpy(zero_copy_only=False)[tree.keys[members]]
        inner = Values.after(tree, tree.colons[members])
        deeper = inner[dated].unwrapped()
        inner.marks[dated], inner.starts[dated], inner.kinds[dated] = (
            deeper.marks,
            deeper.starts,
            deeper.kinds,
        )
        kinds = np.where(
            dated & (inner.kinds == NUMBER), MILLISECONDS, meant * (inner.kinds == STRING)
        )
        result, plain = self[np.arange(len(self))], kinds != 0
        result.marks[rows[plain]], result.starts[rows[plain]] = (
            inner.marks[plain],
            inner.starts[plain],
        )
        result.kinds[rows[plain]] = kinds[plain]
        return result

    @cached_property
    def texts(self) -> pa.Array:
        """Strings without their quotes and escapes, and all else as its JSON."""
        tree, found = self.tree, self.found
        if found & NESTED and found & ~NESTED:
            nested = self.kinds & NESTED != 0
            return interleaved(nested, self[nested].as_json(), self[~nested].texts)
        if found & NESTED:
            return self.as_json()
        quoted = tree.codes.take(self.starts) == ord('"')
        texts = texts_at(tree.codes, self.starts + quoted, tree.places.take(self.marks) - quoted)
        if found & MILLISECONDS:
            counted = (self.kinds == MILLISECONDS) & matches(texts, r"-?\d{1,14}").to_numpy(
                zero_copy_only=False
            )
            times = (
                texts.filter(counted).cast(pa.int64()).view(pa.timestamp("ms")).cast(pa.string())
            )
            texts = pc.replace_with_mask(
                texts, pa.array(counted), pc.binary_join_element_wise(times, "Z", "")
            )
        return _unescaped(texts) if tree.escapes else texts

    def as_json(self) -> pa.Array:
        tree, ends = self.tree, self.tree.places.take(self.marks)
        nested = self.kinds & NESTED != 0
        ends[nested] = tree.end_of(self.marks[nested])
        texts = compacted(texts_at(tree.codes, self.starts, ends))
        data = texts.buffers()[2].to_pybytes()
        if b"NaN" not in data and b"Infinity" not in data:
            return texts
        # Some programs write these bare, and no warehouse takes them so.
        odd = pc.match_substring_regex(texts, r"(^|[:,\[])-?(NaN|Infinity)")
        mended = [to_json(parse_json(text)) for text in texts.filter(odd).to_pylist()]
        return pc.replace_with_mask(texts, odd, pa.array(mended, pa.string()))


class Members(Mapping[str, tuple[Any, Values]]):
    """For each key, in order of appearance: which of some objects have it, and its values."""

    def __init__(self, objects: Values) -> None:
        tree = objects.tree
        members, counts = tree.within(objects.marks, tree.colons_before, tree.colons_before[1:])
        keys = tree.keys.take(members)
        order = np.argsort(keys, kind="stable")
        self._rows = np.repeat(np.arange(len(objects), dtype=np.int32), counts).take(order)
        self._values = Values.after(tree, tree.colons.take(members.take(order)))
        self._found: dict[str, tuple[Any, Values]] = {}
        keys = keys.take(order)
        starts = np.flatnonzero(np.append(len(keys) > 0, keys[1:] != keys[:-1]))
        ranks = np.argsort(order[starts])
        names = tree.names.take(keys[starts[ranks]]).to_pylist()
        ends = np.append(starts[1:], len(keys))
        self._slices = dict(
            zip(names, map(slice, starts[ranks].tolist(), ends[ranks].tolist()), strict=True)
        )

    def __getitem__(self, key: str) -> tuple[Any, Values]:
        if key not in self._found:
            self._found[key] = self._rows[self._slices[key]], self._values[self._slices[key]]
        return self._found[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._slices)

    def __len__(self) -> int:
        return len(self._slices)


def interleaved(mask: Any, chosen: pa.Array, others: pa.Array) -> pa.Array:
    order = np.where(mask, np.cumsum(mask), np.cumsum(~mask) + len(chosen)) - 1
    return pa.concat_arrays([chosen, others]).take(order)


def _unescaped(texts: pa.Array) -> pa.Array:
    _, offsets, data = texts.buffers()
    bounds = np.frombuffer(offsets, np.int32, len(texts) + 1)
    slashes = np.flatnonzero(np.frombuffer(data, np.uint8, bounds[-1]) == BACKSLASH)
    if not len(slashes):
        return texts
    escaped = np.diff(np.searchsorted(slashes, bounds)) > 0
    some = texts.filter(escaped)
    joined = pc.binary_join(pa.ListArray.from_arrays([0, len(some)], some), '","')[0]
    plain = pa.array(msgspec.json.decode(b'["%b"]' % joined.as_buffer()), pa.string())
    return plain if escaped.all() else interleaved(escaped, plain, texts.filter(~escaped))


def _ranges(starts: Any, sizes: Any) -> Any:
    ends = np.cumsum(sizes)
    return np.repeat(starts - ends + sizes, sizes) + np.arange(ends[-1] if len(ends) else 0)

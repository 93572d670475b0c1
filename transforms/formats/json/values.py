"""JSON values as columns of their own text. Nothing is parsed here that could lose a digit."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beamload.transforms.formats.blocks import Booleans, Codes, Integers, booleans
from beamload.transforms.formats.json.marks import compacted, interleaved, texts_at, unescaped
from beamload.transforms.formats.json.tree import Tree
from beamload.transforms.formats.plain_values import plain_values
from beamload.transforms.records.lazy import lazy
from beamload.transforms.schema.forms import matches
from beamload.transforms.values.json_text import parse_json, to_json

# The kinds of value are bits, so that a set of them is one number.
NULL, BOOL, NUMBER, STRING, ARRAY, OBJECT, MILLISECONDS = (1 << bit for bit in range(7))
NESTED = ARRAY | OBJECT
_KIND_BY_FIRST_BYTE = np.full(256, NUMBER, np.uint8)
_KIND_BY_FIRST_BYTE[list(b'ntf"[{')] = [NULL, BOOL, BOOL, STRING, ARRAY, OBJECT]
_KIND_BY_FIRST_BYTE[: ord(" ") + 1] = 0
_WRAPPERS = {
    **dict.fromkeys(["$oid", "$uuid", "$symbol", "$date"], STRING),
    **dict.fromkeys(["$numberInt", "$numberLong", "$numberDouble", "$numberDecimal"], NUMBER),
}
"""The keys of MongoDB's extended JSON, and what the string under each stands for."""
_KEY = re.compile(rb'[{,]\s?"(?:[^"\\]|\\.)*+":\s?')
_MOST_ITEMS = 1 << 20
"""So many items of arrays are worked on at once, since each takes tens of bytes meanwhile."""
_STEP_COST = 1000
"""Python's share in comparing one key, counted in the objects that NumPy compares meanwhile."""

Member = tuple[Integers, "Values"]
"""Which of some objects have a key, and its values there."""


@dataclass(frozen=True)
class Values:
    """Some values of a tree, in the order of the text. What the scan asks of them is kept."""

    tree: Tree
    marks: Integers
    """For an array or object the mark that opens it, and else the mark that follows the value."""
    starts: Integers
    ends: Integers
    """Where each starts and ends in the tree's text. The end of an array or object is not kept."""
    kinds: Codes
    _subsets: dict[int, "Values"] = field(default_factory=dict)

    @classmethod
    def records(cls, tree: Tree) -> "Values":
        """Returns the outermost objects."""
        kinds = np.full(len(tree.roots), OBJECT, np.uint8)
        starts = tree.places.take(tree.roots)
        return cls(tree, tree.roots, starts, starts, kinds)

    @classmethod
    def after(cls, tree: Tree, marks: Integers, places: Integers) -> "Values":
        """Returns the values that follow these marks, each from one of these places on."""
        starts = tree.past_space(places)
        kinds = _KIND_BY_FIRST_BYTE.take(tree.codes.take(starts))
        marks = marks + 1
        return cls(tree, marks, starts, tree.places.take(marks), kinds)

    def __len__(self) -> int:
        return len(self.kinds)

    def __getitem__(self, rows: Integers | Booleans | slice) -> "Values":
        marks = self.marks[rows]
        return Values(self.tree, marks, self.starts[rows], self.ends[rows], self.kinds[rows])

    @lazy
    def found(self) -> int:
        """Holds the set of the kinds that occur."""
        return int(np.bitwise_or.reduce(self.kinds))

    def only(self, kinds: int) -> "Values":
        """Returns the values of these kinds."""
        kinds &= self.found
        if kinds == self.found:
            return self
        if kinds not in self._subsets:
            self._subsets[kinds] = self[self.kinds & kinds != 0]
        return self._subsets[kinds]

    def next_marks(self) -> Integers:
        """Returns the comma or closing bracket that follows each value."""
        if not self.found & NESTED:
            return self.marks
        if not self.found & ~NESTED:
            return self.tree.closings(self.marks) + 1
        marks = self.marks.copy()
        is_nested = self.kinds & NESTED != 0
        marks[is_nested] = self.tree.closings(marks[is_nested]) + 1
        return marks

    @property
    def item_counts(self) -> Integers:
        """Returns how many items each of these arrays has."""
        return self._item_marks[1]

    def items(self) -> Iterator["Values"]:
        """Yields the items of these arrays, in one piece unless they are very many."""
        marks = self._item_marks[0]
        if len(marks) <= _MOST_ITEMS:
            yield self._all_items
            return
        for start in range(0, len(marks), _MOST_ITEMS):
            yield self._items_after(marks[start : start + _MOST_ITEMS])

    @lazy
    def _item_marks(self) -> tuple[Integers, Integers]:
        return self.tree.items_of(self.marks)

    @lazy
    def _all_items(self) -> "Values":
        return self._items_after(self._item_marks[0])

    def _items_after(self, marks: Integers) -> "Values":
        return Values.after(self.tree, marks, self.tree.places.take(marks))

    @lazy
    def members(self) -> Mapping[str, Member]:
        """Maps each key of these objects, in order of appearance, to who has it and its values.

        For {"a":1} {"b":2} {"a":3}, "a" gives the rows 0 2 and the values 1 3.
        """
        return _NumberedMembers(self) if self._steady_members is None else self._steady_members

    @lazy
    def _steady_members(self) -> dict[str, Member] | None:
        return _follow_keys(self)

    def has_steady_keys(self) -> bool:
        """Tells whether all objects at any depth keep their keys in order, and have none twice."""
        if self.found & OBJECT:
            members = self.only(OBJECT)._steady_members
            if members is None:
                return False
            if not all(values.has_steady_keys() for _, values in members.values()):
                return False
        if self.found & ARRAY:
            return all(items.has_steady_keys() for items in self.only(ARRAY).items())
        return True

    def unwrapped(self) -> "Values":
        """Replaces the likes of {"$oid": "…"} by the plain values that they stand for."""
        if not self.found & OBJECT:
            return self
        objects = self.only(OBJECT)
        result = self
        for key in filter(objects.members.__contains__, _WRAPPERS):
            rows, inner = objects.members[key]
            openings = objects.marks[rows]
            is_first = inner.marks == openings + 1
            is_last = inner.next_marks() == self.tree.closings(openings)
            inner = _meant_by(key, inner)
            is_wrapper = is_first & is_last & (inner.kinds != 0)
            places = np.flatnonzero(self.kinds == OBJECT)[rows[is_wrapper]]
            result = result._replaced(places, inner[is_wrapper])
        return result

    def _replaced(self, rows: Integers | Booleans, others: "Values") -> "Values":
        result = self[np.arange(len(self))]
        result.marks[rows] = others.marks
        result.starts[rows] = others.starts
        result.ends[rows] = others.ends
        result.kinds[rows] = others.kinds
        return result

    @lazy
    def texts(self) -> pa.Array:
        """Holds strings without their quotes and escapes, and all else as its JSON."""
        tree = self.tree
        if self.found & NESTED:
            is_nested = self.kinds & NESTED != 0
            if is_nested.all():
                return self.as_json()
            return interleaved(is_nested, self[is_nested].as_json(), self[~is_nested].texts)
        quoted = self.kinds == STRING
        texts = texts_at(tree.codes, self.starts + quoted, self.ends - quoted)
        if self.found & MILLISECONDS:
            texts = _with_times(texts, self.kinds == MILLISECONDS)
        return unescaped(texts) if tree.escapes else texts

    @property
    def first_text(self) -> str:
        return str(self[:1].texts[0])

    @lazy
    def integers(self) -> pa.Array | None:
        """Holds these values as INT64, if that gives the text of each back."""
        return plain_values(self.texts, pa.int64())

    @lazy
    def dates(self) -> pa.Array | None:
        """Holds these values as DATE, if all are ISO dates."""
        return plain_values(self.texts, pa.date32())

    def as_json(self) -> pa.Array:
        """Returns each value as valid JSON without spaces."""
        is_nested = self.kinds & NESTED != 0
        ends = self.tree.places.take(self.next_marks() - is_nested) + is_nested
        texts = compacted(texts_at(self.tree.codes, self.starts, ends))
        data = texts.buffers()[2].to_pybytes()
        if b"NaN" not in data and b"Infinity" not in data:
            return texts
        # Some programs write these bare, and no warehouse takes them so.
        odd = pc.match_substring_regex(texts, r"(^|[:,\[])-?(NaN|Infinity)")
        mended = [to_json(parse_json(text)) for text in texts.filter(odd).to_pylist()]
        return pc.replace_with_mask(texts, odd, pa.array(mended, pa.string()))


def _meant_by(wrapper: str, values: Values) -> Values:
    """Returns what the values under one of MongoDB's keys stand for. Else the kind is 0."""
    if wrapper == "$date":
        # A date may be wrapped twice, as in {"$date": {"$numberLong": "0"}}.
        values = values.unwrapped()
    kinds = np.where(values.kinds == STRING, _WRAPPERS[wrapper], 0).astype(np.uint8)
    if wrapper == "$date":
        kinds[values.kinds == NUMBER] = MILLISECONDS
    loses_quotes = (values.kinds == STRING) & (kinds == NUMBER)
    starts = values.starts + loses_quotes
    return Values(values.tree, values.marks, starts, values.ends - loses_quotes, kinds)


def _with_times(texts: pa.Array, is_time: Booleans) -> pa.Array:
    """Replaces counts of milliseconds since 1970 by the times that they stand for."""
    counted = is_time & booleans(matches(texts, r"-?\d{1,14}"))
    times = texts.filter(counted).cast(pa.int64()).view(pa.timestamp("ms"))
    spelled = pc.binary_join_element_wise(times.cast(pa.string()), "Z", "")
    return pc.replace_with_mask(texts, pa.array(counted), spelled)


def _follow_keys(objects: Values) -> dict[str, Member] | None:
    """Finds the members of objects whose keys come in a steady order, as programs write them.

    The object with the most left to read leads. Its next key is compared with the next key of all
    the others at once, and those that have it step on. With {"a":1,"b":2,"c":3} in the lead,
    {"a":4,"c":5} waits while "b" is compared. Any that are left at the end get a new leader.

    Returns None if an object has a key twice, or if too few comparisons succeed.
    """
    tree = objects.tree
    lasts = tree.closings(objects.marks)
    is_filled = tree.places.take(lasts) - objects.starts > len("{ ")
    rows = np.flatnonzero(is_filled).astype(np.int32)
    # For each object, the mark before its next key, and where that is in the text.
    cursors = objects.marks[rows]
    places = objects.starts[rows].astype(np.intp)
    lasts = lasts[rows]
    found = defaultdict[str, list[Member]](list)
    while len(rows):
        leader = int(np.argmax(lasts - cursors))
        while cursors[leader] < lasts[leader]:
            if tree.patience < 0:
                return None
            key, having, values = _next_members(tree, cursors, places, leader)
            found[key].append((rows[having], values))
            if values.found & (NUMBER | STRING):
                # Their text is copied now, while it is in the processor's cache.
                _ = values.only(NUMBER | STRING).texts
            cursors[having] = values.next_marks()
            is_flat = not values.found & NESTED
            places[having] = values.ends if is_flat else tree.places.take(cursors[having])
            tree.patience += 4 * len(values) - len(rows) - _STEP_COST
        unfinished = np.flatnonzero(cursors < lasts)
        rows = rows[unfinished]
        cursors = cursors[unfinished]
        places = places[unfinished]
        lasts = lasts[unfinished]
    members = {key: _joined(parts) for key, parts in found.items()}
    if any(len(found[key]) > 1 and not np.diff(members[key][0]).all() for key in found):
        return None
    return dict(sorted(members.items(), key=lambda item: item[1][1].marks[0]))


def _next_members(
    tree: Tree, cursors: Integers, places: Integers, leader: int
) -> tuple[str, Integers | slice, Values]:
    """Returns the leader's next key, which objects spell theirs the same, and their values."""
    spelled = next(_KEY.finditer(tree.codes.data, places[leader]))[0]
    starts = places + len(spelled)
    # This comes first, since it fetches the text into the processor's cache many places at a time.
    kinds = _KIND_BY_FIRST_BYTE.take(tree.codes.take(starts, mode="clip"))
    count = len(tree.codes) - len(spelled) + 1
    windows = np.ndarray(count, f"S{len(spelled)}", tree.codes, strides=(1,))
    texts = windows[np.minimum(places, count - 1)]
    having: Integers | slice = slice(None)
    if not kinds.all() or texts.tobytes() != spelled * len(texts):
        having = np.flatnonzero((texts == spelled) & (kinds != 0))
    marks = cursors[having] + 1
    starts = starts[having].astype(np.int32)
    values = Values(tree, marks, starts, tree.places.take(marks), kinds[having])
    return json.loads(spelled[1:].rstrip()[:-1]), having, values


def _joined(parts: Sequence[Member]) -> Member:
    if len(parts) == 1:
        return parts[0]
    rows = np.concatenate([rows for rows, _ in parts])
    fields = zip(*((one.marks, one.starts, one.ends, one.kinds) for _, one in parts), strict=True)
    marks, starts, ends, kinds = map(np.concatenate, fields)
    order = np.argsort(rows, kind="stable")
    return rows[order], Values(parts[0][1].tree, marks, starts, ends, kinds)[order]


class _NumberedMembers(Mapping[str, Member]):
    """The members of objects whose keys come in any order."""

    def __init__(self, objects: Values) -> None:
        tree = objects.tree
        members, counts = tree.keys.members_of(tree, objects.marks)
        keys = tree.keys.numbers.take(members)
        by_key = np.argsort(keys, kind="stable")
        self._rows = np.repeat(np.arange(len(objects), dtype=np.int32), counts).take(by_key)
        # The text is looked at in its own order, which the processor's cache rewards.
        values = Values.after(tree, tree.keys.marks.take(members), tree.keys.colons.take(members))
        self._values = values[by_key]
        self._found: dict[str, Member] = {}

        keys = keys.take(by_key)
        starts = np.flatnonzero(np.append(len(keys) > 0, keys[1:] != keys[:-1]))
        ends = np.append(starts[1:], len(keys))
        by_appearance = np.argsort(by_key[starts])
        names = tree.keys.names.take(keys[starts[by_appearance]]).to_pylist()
        slices = map(slice, starts[by_appearance].tolist(), ends[by_appearance].tolist())
        self._slices = dict(zip(names, slices, strict=True))

    def __getitem__(self, key: str) -> Member:
        if key not in self._found:
            share = self._slices[key]
            self._found[key] = (self._rows[share], self._values[share])
        return self._found[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._slices)

    def __len__(self) -> int:
        return len(self._slices)

"""Cuts a JSON array, or indented objects one after another, into one line for each record.

Only quotes and brackets are followed here. Each record's own syntax is checked later. Records are
numbered, since a whole array may stand on one line.
"""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beamload.transforms.formats.base import MAX_RECORD_SIZE
from beamload.transforms.formats.bits import places
from beamload.transforms.formats.blocks import Block, Booleans, Codes, Integers, booleans
from beamload.transforms.formats.json.marks import masks_of, texts_at
from beamload.transforms.records.errors import LoadError
from beamload.transforms.records.messages import Text, cited, excerpt, joined
from beamload.transforms.records.origins import Origins

Path = tuple[str | None, ...]
"""The keys that lead to a record or an array of records. None is each item of an array."""
_STEPS = np.zeros(256, np.int8)
"""For each byte, what it adds to the depth."""
_STEPS[list(b"[{")] = 1
_STEPS[list(b"]}")] = -1
_MOST_OTHER_KEYS = 8


def document_blocks(uri: str, pieces: Iterator[bytes], path: Path | None) -> Iterator[Block]:
    """Yields a file's records. With no `path`, these are the outermost objects."""
    cutter = _Cutter(path)
    number = 1
    for piece in pieces:
        records = cutter.cut(piece)
        if len(records):
            lines = pc.binary_join_element_wise(records, "", "\n")
            yield Block.of(lines, Origins.run(uri, number, len(records)))
        number += len(records)
        _check_so_far(cutter, uri, number)
    _check_end(cutter, uri, number)


def _check_so_far(cutter: "_Cutter", uri: str, number: int) -> None:
    is_closed = cutter.path == () and cutter.found and not cutter.depth
    if cutter.overrun or (is_closed and cutter.has_text_left):
        raise LoadError(
            f"{uri}, after record {number - 1}: text follows the end of the JSON array. A file "
            "holds one array of objects, or one object on each line."
        )
    if len(cutter.rest) > MAX_RECORD_SIZE:
        raise LoadError(
            f"{uri}, record {number}: the record is longer than the limit of "
            f"{MAX_RECORD_SIZE >> 20} MiB. If it holds the rows in an array, name that with "
            "--records-path; else check the file's quotes and brackets."
        )


def _check_end(cutter: "_Cutter", uri: str, number: int) -> None:
    path = cutter.path
    if cutter.has_text_left and not cutter.depth:
        raise LoadError(
            f"{uri}, after record {number - 1}: there is text that is no JSON object or array, "
            "such as a bare null. Remove it."
        )
    if cutter.depth:
        raise LoadError(
            f"{uri}, record {number}: the JSON {'object' if path is None else 'array'} is never "
            "closed. The file is truncated, or a quote or bracket is missing."
        )
    is_empty = cutter.rest[:1] == b","
    if path and not is_empty and not cutter.found:
        others: Text = "no other array or object"
        if cutter.others:
            others = joined(", ", map(excerpt, cutter.others))
        raise LoadError(
            f"{uri} has no array or object at {cited('.'.join(filter(None, path)))}; on the way "
            "there it has " + others + ". Mend --records-path."
        )


@dataclass
class _Cutter:
    """Finds the whole records in each piece of a text, and keeps the rest for the next piece.

    A bracket is matched if the path leads through it. With the path ("rows",):

        text      {"at":[0],"rows":[{…},{…}]}
        depth     1     2 1        23 2 3 210
        matched   1     1 1        22 2 2 210

    The records follow those marks of depth 2 after which both open brackets are matched.
    """

    path: Path | None
    rest: bytes = b","
    """The text that is still needed, from the mark before it. The first mark is made up."""
    depth: int = 0
    """How many brackets are open after that mark."""
    matched: int = 0
    """How many of those lie on the path."""
    found: bool = False
    """Whether the path has led to an array."""
    overrun: bool = False
    """Whether there are marks after the outermost closing bracket."""
    others: dict[str, None] = field(default_factory=dict)
    """The first keys that were compared with the path, for the error if none was right."""

    @property
    def has_text_left(self) -> bool:
        return bool(self.rest[1:].strip())

    def cut(self, piece: bytes) -> pa.Array:
        """Returns the records that end in this piece."""
        codes = np.frombuffer(self.rest + piece, np.uint8)
        masks = masks_of(codes)
        at = places(masks.marks | masks.colons)
        steps = _STEPS.take(codes.take(at))
        depths = np.cumsum(steps, dtype=np.int32) + (self.depth - int(steps[0]))
        if self.path is not None:
            return self._cut_arrays(codes, at, steps, depths, len(self.path) + 1)
        closes_record = (steps < 0) & (depths <= 0)
        ends = np.append(0, at[closes_record])
        self.rest = b"," + codes[ends[-1] + 1 :].tobytes()
        return _trimmed(texts_at(codes, ends[:-1] + 1, ends[1:] + 1))

    def _cut_arrays(
        self, codes: Codes, at: Integers, steps: Integers, depths: Integers, level: int
    ) -> pa.Array:
        """Returns the items of the arrays on the path, which have the depth `level`."""
        # Of the deeper marks only the last matter, to let go of what lies beside the path.
        outer = depths - (steps > 0) <= level
        outer[0] = True
        outer[-2:] = True
        at = at[outer]
        depths = depths[outer]
        matched = self._matched(codes, at, depths)

        # In the arrays of records, only their own brackets and commas are kept.
        shallow = (depths < level) | ((depths == level) & (steps[outer] >= 0))
        kept = (shallow | (matched < level)) & (codes[at] != ord(":"))
        # An object in place of an array is one record, so its commas part nothing.
        is_opening = (steps[outer] > 0) & (depths == level)
        openings = np.maximum.accumulate(np.where(is_opening, at, 0))
        in_record = (matched == level) & (codes[openings] == ord("{"))
        kept &= is_opening | ~in_record
        at = at[kept]
        depths = depths[kept]
        matched = matched[kept]

        self.found |= bool((matched == level).any())
        self.overrun = bool(depths.min() < 0 or (not self.path and (depths[1:-1] == 0).any()))
        self.rest = codes[at[-1] :].tobytes()
        self.depth = int(depths[-1])
        self.matched = int(matched[-1])

        leads = np.flatnonzero(matched[:-1] == level)
        is_object = codes[at[leads]] == ord("{")
        records = _trimmed(texts_at(codes, at[leads] + ~is_object, at[leads + 1] + is_object))
        is_alone = (codes[at[leads]] == ord("[")) & (codes[at[leads + 1]] != ord(","))
        is_empty_array = is_alone & (pc.binary_length(records).to_numpy() == 0)
        return records.filter(~is_empty_array)

    def _matched(self, codes: Codes, at: Integers, depths: Integers) -> Integers:
        """Returns for each mark how many of the brackets open after it lie on the path."""
        matched = np.zeros(len(at), np.int32)
        keys = (None, *(self.path or ()))
        for level, key in enumerate(keys, 1):
            opens = np.flatnonzero((depths[1:] == level) & (depths[:-1] < level)) + 1
            on_path = matched[opens] == level - 1
            if key is not None:
                on_path &= codes[at[opens - 1]] == ord(":")
                colons = opens[on_path] - 1
                on_path[on_path] = self._are_key(
                    texts_at(codes, at[colons - 1] + 1, at[colons]), key
                )
            # What holds for a bracket holds for the marks up to the next one of its level.
            run_lengths = np.diff(opens, prepend=0, append=len(at))
            in_matched = np.repeat(np.append(self.matched >= level, on_path), run_lengths)
            matched += in_matched & (depths >= level)
        return matched

    def _are_key(self, texts: pa.Array, key: str) -> Booleans:
        encoded = _trimmed(texts).view(pa.binary()).dictionary_encode()
        names = [_name(text) for text in encoded.dictionary.to_pylist()]
        self.others = dict.fromkeys([*self.others, *names][:_MOST_OTHER_KEYS])
        return booleans(pa.array([name == key for name in names], pa.bool_()).take(encoded.indices))


def _name(text: bytes) -> str:
    try:
        return str(json.loads(text))
    except ValueError:
        return ""


def _trimmed(texts: pa.Array) -> pa.Array:
    return pc.ascii_trim(texts, " \t\r\n")

"""Tells the sound records of a block from the others."""

from contextlib import suppress
from typing import Any, NamedTuple

import msgspec
import numpy as np

from beamload.transforms.formats.blocks import Block
from beamload.transforms.formats.json.tree import Tree
from beamload.transforms.formats.json.values import Values
from beamload.transforms.formats.text import NOT_UTF8
from beamload.transforms.values.json_text import parse_json
from beamload.transforms.values.parsing import Problem, Problems


class _Object(msgspec.Struct, gc=False):
    """Has no fields, so the decoder checks a record and makes nothing of it."""


_DECODER = msgspec.json.Decoder(_Object)
_REFUSED = msgspec.DecodeError, RecursionError, UnicodeDecodeError
_RUN = 64


class Sorted(NamedTuple):
    objects: Values | None
    """The sound records, if there are any."""
    problems: Problems
    blank: int


def sort_records(block: Block) -> Sorted:
    """Python looks only at the records that the native checks refuse, and has the last word."""
    sound = block.is_utf8() & _objects(block)
    problems: Problems = {}
    blank = _judge(block, sound, problems)
    tree = Tree(block.filter(sound)) if sound.any() else None
    # The decoder takes no notice of where lines end.
    if tree and not tree.is_aligned():
        sound[sound] = list(map(is_object, tree.block.records.to_pylist()))
        blank = _judge(block, sound, problems)
        tree = Tree(block.filter(sound)) if sound.any() else None
    if tree and len(faulty := tree.faulty_rows()):
        rows = np.flatnonzero(sound)[faulty]
        sound[rows] = False
        for row, data in zip(rows.tolist(), block.originals(rows.tolist()), strict=True):
            problems[row] = Problem("", _fault(data))
        tree = Tree(block.filter(sound)) if sound.any() else None
    return Sorted(Values.records(tree) if tree else None, problems, blank)


def is_object(data: bytes) -> bool:
    with suppress(*_REFUSED):
        _DECODER.decode(data)
        return True
    return False


def _objects(block: Block) -> Any:
    """A mask of the records that are one valid object each, unless two faults make up for it."""
    filled = np.diff(block.offsets) > 2
    if not filled.all():
        filled[filled] = _objects(block.filter(filled))
        return filled
    with suppress(*_REFUSED):
        if len(_DECODER.decode_lines(block.content)) == len(block):
            return np.ones(len(block), bool)
    # Python writes these. An empty array is valid in just the same places.
    text = data = bytes(block.content)
    for word in (b"-Infinity", b"Infinity", b"NaN"):
        text = text.replace(word, b"[%b]" % (b" " * (len(word) - 2)))
    if text != data:
        return _objects(Block(text, block.offsets - block.offsets[0], block.origins))
    if len(block) <= _RUN:
        return np.array(list(map(is_object, block.records.to_pylist())), bool)
    starts = range(0, len(block), _RUN)
    return np.concatenate([_objects(block.slice(start, start + _RUN)) for start in starts])


def _judge(block: Block, sound: Any, problems: Problems) -> int:
    """Gives each doubtful record a problem or clears it, and counts the blank ones."""
    doubtful = np.flatnonzero(~sound)
    if not len(doubtful):
        return 0
    rows = doubtful[~block.filter(~sound).matches(r"\s*")].tolist()
    for row, data in zip(rows, block.originals(rows), strict=True):
        if fault := _fault(data):
            problems[row] = Problem("", fault)
        else:
            sound[row] = True
    return len(doubtful) - len(rows)


def _fault(data: bytes) -> str:
    try:
        value = parse_json(data.decode())
    except UnicodeDecodeError:
        return NOT_UTF8
    except ValueError as error:
        return f"the record {error}"
    return (
        ""
        if isinstance(value, dict)
        else "the record is not a JSON object, so it has no column names"
    )

"""Profiles JSON records, parsing only those that the profile so far does not explain."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from beamload.transforms.formats.blocks import Block
from beamload.transforms.formats.json.patterns import (
    NOTHING,
    STRING,
    array_pattern,
    object_pattern,
    record_pattern,
)
from beamload.transforms.formats.text import NOT_UTF8
from beamload.transforms.records.errors import LoadError, excerpt
from beamload.transforms.schema import numbers
from beamload.transforms.schema.binding import find
from beamload.transforms.schema.columns import Column
from beamload.transforms.schema.forms import TEXT, UNTIDY, Seen
from beamload.transforms.schema.inference import SPELLED_TYPES
from beamload.transforms.schema.profile import MAX_COLUMNS, MAX_DEPTH, Profile
from beamload.transforms.values.json_text import Number, parse_json

_SEED_ROWS = 1000


def parse_record(data: bytes) -> dict[str, Any] | None:
    """None for a blank line. A ValueError says why the record is a reject."""
    if not data.strip():
        return None
    try:
        value = parse_json(data.decode())
    except UnicodeDecodeError:
        raise ValueError(NOT_UTF8) from None
    except ValueError as error:
        raise ValueError(f"the record {error}") from None
    if not isinstance(value, dict):
        raise ValueError("the record is not a JSON object, so it has no column names")
    return value


@dataclass
class _Node:
    """A place in the records."""

    profile: Profile
    given: Column | None
    """Its declared column, or the table's."""
    depth: int
    fields: dict[str, "_Node"] = field(default_factory=dict)
    items: "_Node | None" = None

    @property
    def is_spelled(self) -> bool:
        """Whether its strings must become another type, and so have to be told apart."""
        return self.given is not None and self.given.type in SPELLED_TYPES


class JsonProfiler:
    def __init__(self, expected: tuple[Column, ...], date_format: str | None) -> None:
        self._date_format, self._width = date_format, 0
        self._place = "", 0
        self.profile = Profile(fields={})
        self._root = _Node(self.profile, Column("", "STRUCT", fields=expected), 0)
        self._pattern = NOTHING

    def add(self, block: Block) -> bool:
        """Takes in the records. Says whether none is blank or, as far as is seen here, bad."""
        regular = True
        if self._pattern == NOTHING:
            # Each change of the pattern costs a pass, so the first ones are over a few records.
            regular, block = self._learn(block.slice(0, _SEED_ROWS)), block.slice(_SEED_ROWS)
        return self._learn(block) and regular

    def _learn(self, block: Block) -> bool:
        regular, count = True, 4
        odd = block.filter(~block.matches_line(self._pattern))
        while len(odd):
            first, odd = odd.slice(0, count), odd.slice(count)
            for row, data in enumerate(first.records.to_pylist()):
                try:
                    record = parse_record(data)
                except ValueError:
                    record = None
                regular &= record is not None
                self._place = first.origins.at(row)[0], block.position
                self._note(self._root, record)
            pattern = record_pattern(self._object(self._root))
            if pattern != self._pattern:
                self._pattern, odd = pattern, odd.filter(np.invert(odd.matches(pattern)))
            count *= 4
        return regular

    def _note(self, node: _Node, value: Any) -> None:
        profile = node.profile
        if value is None:
            return
        if isinstance(value, dict | list) and _is_opaque(node):
            profile.types.add(Column("", "JSON"))
        elif isinstance(value, dict):
            profile.fields = profile.fields if profile.fields is not None else {}
            for key, member in value.items():
                self._note(node.fields.get(key) or self._new_field(node, key), member)
        elif isinstance(value, list):
            if node.items is None:
                profile.items = Profile(profile.first)
                node.items = _Node(profile.items, node.given, node.depth + (node.given is None))
            node.items.profile.has_nulls |= None in value
            for item in value:
                self._note(node.items, item)
        elif isinstance(value, bool):
            profile.bare.note("BOOL", Seen(str(value).lower()))
        elif isinstance(value, Number):
            if value == "-0":
                # Parsers differ on whether it keeps its sign.
                profile.bare.note(UNTIDY, Seen(value))
            if not profile.bare.add_number("0" if value == "-0" else value, certain=True):
                profile.bare.note(TEXT if value[-1].isdigit() else "NaN", Seen(value[:80]))
        elif node.is_spelled:
            profile.strings.add(value, self._date_format)
        else:
            profile.strings.note(TEXT, Seen(value[:80]))

    def _new_field(self, node: _Node, key: str) -> _Node:
        self._width += 1
        if self._width > MAX_COLUMNS:
            fields = self.profile.fields or {}
            widest = max(fields, key=lambda name: fields[name].width())
            fix = f"Keep the widest whole, with --schema {excerpt(widest + ':JSON')}"
            raise LoadError(
                f"{self._place[0]}: the records have more than {MAX_COLUMNS:,} different keys, the "
                f"limit for columns. {fix if fields[widest].width() else 'Use fewer keys'}."
            )
        given = find(node.given.fields, key) if node.given else None
        child = node.fields[key] = _Node(
            Profile((*self._place, self._width)), given, node.depth + 1
        )
        assert node.profile.fields is not None
        node.profile.fields[key] = child.profile
        return child

    def _object(self, node: _Node) -> str:
        return object_pattern({k: f"null|{self._value(child)}" for k, child in node.fields.items()})

    def _value(self, node: _Node) -> str:
        """Matches the values other than null that would add nothing."""
        profile, options = node.profile, []
        seen = profile.bare.seen
        if "BOOL" in seen:
            options.append("true|false")
        if "integer" in seen:
            options.append(numbers.integer_pattern(seen["integer"].whole))
        if decimals := seen.get("1.5"):
            fraction = numbers.padded_fraction(".", decimals.scale)
            options.append(f"-?{numbers.whole_part(decimals.whole)}{fraction}")
        if profile.strings and not node.is_spelled:
            options.append(STRING)
        elif spelled := profile.strings.pattern(simple=True):
            options.append(f'"{spelled}"')
        if profile.fields is not None:
            options.append(self._object(node))
        if node.items is not None:
            nulls = "|null" * node.items.profile.has_nulls
            options.append(array_pattern(self._value(node.items) + nulls))
        return "|".join(options) or NOTHING


def _is_opaque(node: _Node) -> bool:
    """Whether what is inside need not be known, since it is kept as JSON."""
    return node.depth >= 2 * MAX_DEPTH or (node.given is not None and node.given.type == "JSON")

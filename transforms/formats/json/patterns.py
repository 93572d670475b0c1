"""RE2 patterns of JSON records. Under fixed keys and types JSON is a regular language.

They match only UTF-8. To stay short, they leave repeated keys and most wrong commas to the parser.
"""

import json
from collections import defaultdict
from collections.abc import Sequence

import pyarrow as pa

from beamload.transforms.formats.blocks import LINE_END, literal
from beamload.transforms.schema import dates, numbers
from beamload.transforms.schema.binding import Rule
from beamload.transforms.schema.columns import DECIMALS
from beamload.transforms.schema.inference import NUMBER_TYPES
from beamload.transforms.values.casting import BEYOND_ASCII
from beamload.transforms.values.parsing import plain_pattern

GAP = r"[ \t]*"
_HEX = "[0-9a-fA-F]"
STRING = (
    rf'"(?:[^"\\\x00-\x1f\x80-\xff]|{BEYOND_ASCII}|\\["\\/bfnrt]'
    rf"|\\u(?:[0-9a-ce-fA-CE-F]{_HEX}{{3}}|[dD][0-7]{_HEX}{{2}}"
    rf'|[dD][89abAB]{_HEX}{{2}}\\u[dD][c-fC-F]{_HEX}{{2}}))*"'
)
NOTHING = r"[^\x00-\xff]"
_WIDE_DECIMAL = pa.decimal256(76, 38)
# RE2 refuses a much longer pattern. Such records are all parsed in Python.
_LONGEST_PATTERN = 200_000


class Lanes:
    """How a native parser can read records for some rules: one JSON type for each key."""

    def __init__(self, rules: Sequence[Rule]) -> None:
        self.safe = True
        """Whatever the scan saw, the parser either reads right or refuses."""
        members, fields = self._members(rules)
        self.pattern, self.schema = record_pattern(members), pa.schema(fields)

    def _members(self, rules: Sequence[Rule]) -> tuple[str, list[pa.Field]]:
        keyed = [(key, rule) for rule in rules for key in rule.sources[:1]]
        lanes = {key: self._lane(rule) for key, rule in keyed if key.strip() and "\0" not in key}
        self.safe &= len(lanes) == sum(len(rule.sources) for rule in rules)
        patterns = {key: f"null|{pattern}" for key, (pattern, _) in lanes.items()}
        return object_pattern(patterns), [pa.field(key, kind) for key, (_, kind) in lanes.items()]

    def _lane(self, rule: Rule) -> tuple[str, pa.DataType]:
        column, profile = rule.column, rule.profile
        if column.mode == "REPEATED":
            pattern, kind = self._lane(rule.element)
            return array_pattern(pattern), pa.list_(kind)
        if column.type == "STRUCT":
            members, fields = self._members(rule.children)
            return members, pa.struct(fields)
        if column.type == "JSON":
            return NOTHING, pa.null()
        if column.type not in (*NUMBER_TYPES, "BOOL") or (profile.strings and not profile.bare):
            self.safe &= not (profile.bare or profile.items or profile.fields is not None)
            if column.type == "DATE" and rule.spelling.proven:
                return f'"{dates.ISO_DATE}"', pa.date32()
            return STRING, pa.string()
        proven = rule.spelling.proven and not profile.strings
        self.safe &= proven
        if column.type == "BOOL":
            return "true|false", pa.bool_()
        if proven and rule.spelling.float_scale is not None:
            return rf"-?{numbers.whole_part(15)}(?:\.\d+)?", pa.float64()
        if column.type in ("INT64", *DECIMALS):
            return str(plain_pattern(column)), column.arrow_type
        # Read exactly first, to be judged afterwards. A decimal has no minus zero.
        return r"(?:-?[1-9]\d{0,15}|0)(?:\.\d{1,22})?|-0\.0{0,5}[1-9]\d{0,17}", _WIDE_DECIMAL


def object_pattern(members: dict[str, str]) -> str:
    # Keys of one type share their value's pattern, and so the automaton's states.
    by_value = defaultdict[str, list[str]](list)
    for key, value in members.items():
        spellings = {json.dumps(key, ensure_ascii=escaped).encode() for escaped in (True, False)}
        by_value[value] += [literal(spelling) for spelling in sorted(spellings)]
    member = "|".join(f"(?:{'|'.join(keys)}){GAP}:{GAP}(?:{v})" for v, keys in by_value.items())
    # No comma may come last, since DuckDB would forgive that one.
    return rf"\{{{GAP}(?:(?:,{GAP})?(?:{member or NOTHING}){GAP})*\}}"


def array_pattern(item: str) -> str:
    if len(item) > _LONGEST_PATTERN:
        return item
    return rf"\[{GAP}(?:(?:{item}){GAP}(?:,{GAP}(?:{item}){GAP})*)?\]"


def record_pattern(members: str) -> str:
    return f"{GAP}{members}{GAP}{LINE_END}" if len(members) < _LONGEST_PATTERN else NOTHING

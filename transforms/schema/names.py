"""Column names that every destination accepts, made the same way on every run."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import lru_cache

from beamload.transforms.schema.columns import Schema

# Teradata allows 128 characters, and a suffix such as _12 has to fit.
_LONGEST = 120
_BANNED_START = re.compile(
    r"_(TABLE_|FILE_|PARTITION|ROW_TIMESTAMP|_ROOT__|COLIDENTIFIER"
    r"|CHANGE_(SEQUENCE_NUMBER|TYPE|TIMESTAMP))",
    re.I,
)


def source_keys(names: Iterable[str]) -> tuple[str, ...]:
    """Tells a file's columns apart: a repeated or blank name gets a NUL and a number."""
    keys: dict[str, None] = {}
    for position, name in enumerate(names, 1):
        key, copy = name if name.strip() else f"\0{position}", 1
        while key in keys:
            copy += 1
            key = f"{name}\0{copy}"
        keys[key] = None
    return tuple(keys)


def is_unnamed(key: str) -> bool:
    return key[:1] == "\0" and key[1:].isdigit()


def source_name(key: str) -> str:
    return re.sub(r"\0\d+$", "", key) if "\0" in key else key


@lru_cache(maxsize=1 << 16)
def legal_name(key: str) -> str:
    """Keeps letters and digits of any script; each run of anything else becomes one `_`."""
    if is_unnamed(key):
        return f"column_{key[1:]}"
    text = unicodedata.normalize("NFC", source_name(key))
    kept = (c if c == "_" or unicodedata.category(c)[0] in "LNM" else " " for c in text)
    name = "_".join("".join(kept).split()) or "column"
    if name[0].isdigit():
        name = f"_{name}"
    elif _BANNED_START.match(name):
        name = f"column{name}"
    return name[:_LONGEST]


@lru_cache(maxsize=1 << 16)
def name_key(key: str) -> str:
    """No table has two columns whose names have one key."""
    return legal_name(key).casefold()


@lru_cache(maxsize=1 << 16)
def likeness(key: str) -> tuple[str, str]:
    """Keys that differ only in case, spacing and punctuation feed one column, unless a file or the
    table has both. A symbol is a part of the name: `Price ($)` is not `Price (€)`."""
    name = source_name(key)
    symbols = (c for c in name if c in "%‰#&@" or unicodedata.category(c) in ("Sc", "Sm", "So"))
    return name_key(key), "".join(symbols) + key[len(name) :] * bool(name)


def is_made_from(name: str, source: str) -> bool:
    return name_key(source) in (name_key(name), re.sub(r"_\d+$", "", name_key(name)))


def column_names(
    keys: Sequence[str], sources: Sequence[str | None], table: Schema, *, replaced: bool = False
) -> list[str]:
    """The column for each key: the one that remembers its source, else one named after the key.

    A key with no source goes by its name alone.
    """
    remembering = [column for column in table if column.source_name is not None]
    own = {column.name for column in remembering}
    others = {column.source_name for column in remembering} - own
    # Files without a header, and exports of the table, have the table's own names.
    if own <= set(sources) and others.isdisjoint(sources):
        remembering = []
    names: dict[int, str] = {}
    for view in (str, str.casefold, likeness) if remembering else ():
        columns, places = defaultdict(list), defaultdict(list)
        for column in remembering:
            columns[view(str(column.source_name))].append(column.name)
        for place, source in enumerate(sources):
            if source is not None:
                places[view(source)].append(place)
        claimed = set(names.values())
        for seen, (place, *rivals) in places.items():
            if not rivals and len(columns[seen]) == 1 and columns[seen][0] not in claimed:
                names.setdefault(place, columns[seen][0])
    taken = set(map(name_key, names.values()))
    reserved = set() if replaced else {name_key(column.name) for column in remembering}
    natural = {name_key(key) for place, key in enumerate(keys) if place not in names}
    # A name that was legal already has first claim on itself.
    for place, key in sorted(enumerate(keys), key=lambda pair: legal_name(pair[1]) != pair[1]):
        if place not in names:
            source, name, copy = sources[place], legal_name(key), 1
            while (
                (found := name.casefold()) in taken
                or (found in reserved and (copy > 1 or source is not None))
                or (found in natural and copy > 1)
            ):
                copy += 1
                name = f"{legal_name(source or key)}_{copy}"
            taken.add(found)
            names[place] = name
    return [names[place] for place in range(len(keys))]

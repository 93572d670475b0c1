"""Profiles JSON records, all the values of one key at a time."""

import re
from functools import partial

from beamload.transforms.formats.json.values import (
    ARRAY,
    BOOL,
    MILLISECONDS,
    NESTED,
    NULL,
    NUMBER,
    OBJECT,
    STRING,
    Values,
)
from beamload.transforms.options.reading import ReadOptions
from beamload.transforms.records.errors import LoadError
from beamload.transforms.records.messages import Text, excerpt
from beamload.transforms.schema.binding import find
from beamload.transforms.schema.columns import Column, Schema
from beamload.transforms.schema.forms import TEXT, UNTIDY, Forms, Seen
from beamload.transforms.schema.inference import SPELLED_TYPES
from beamload.transforms.schema.profile import MAX_COLUMNS, MAX_DEPTH, Profile

_ISO = re.compile(r"\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d\S*(?: UTC)?)?", re.A)


class JsonProfiler:
    """Gathers in `profile` what the values under each key look like."""

    def __init__(self, declared: Schema, table: Schema, options: ReadOptions) -> None:
        typed = [column for column in table if not column.untyped]
        self._expected = Column("", "STRUCT", fields=(*declared, *typed))
        self._options = options
        self._key_count = 0
        self._position = 0
        self.profile = Profile(fields={})

    def add(self, records: Values) -> None:
        self._position = records.tree.block.position
        self._note_objects(self.profile, records, self._expected, ())

    def _note(
        self,
        profile: Profile,
        values: Values,
        given: Column | None,
        path: tuple[str, ...],
        *,
        are_items: bool = False,
    ) -> None:
        """Notes the values of one key. `given` is its declared column, or else the table's."""
        given_type = given.type if given else None
        if given_type not in ("STRUCT", "JSON"):
            values = values.unwrapped()
        if are_items and values.found & NULL:
            profile.has_nulls = True
        self._note_scalars(profile, values, typed=given_type in SPELLED_TYPES)
        if not values.found & NESTED:
            return
        if len(path) > MAX_DEPTH or given_type == "JSON":
            profile.types.add(Column("", "JSON"))
        else:
            self._note_nested(profile, values, given, path, are_items=are_items)

    def _note_nested(
        self,
        profile: Profile,
        values: Values,
        given: Column | None,
        path: tuple[str, ...],
        *,
        are_items: bool,
    ) -> None:
        has_objects = bool(values.found & OBJECT)
        has_arrays = bool(values.found & ARRAY)
        is_mixed = sum([profile.has_scalars, has_objects, has_arrays]) > 1
        # What is inside need not be known where it is sure to be kept as JSON.
        stays_json = not given and (is_mixed or (are_items and has_arrays))
        if has_objects:
            profile.fields = profile.fields or {}
            if not stays_json:
                self._note_objects(profile, values.only(OBJECT), given, path)
        if has_arrays:
            profile.items = profile.items or Profile(profile.first)
            if not (stays_json or are_items):
                for items in values.only(ARRAY).items():
                    self._note(profile.items, items, given, path, are_items=True)

    def _note_objects(
        self, profile: Profile, objects: Values, given: Column | None, path: tuple[str, ...]
    ) -> None:
        assert profile.fields is not None
        members = objects.members
        for key in members:
            if key not in profile.fields:
                self._key_count += 1
                uri = _file_of_first(members[key][1])
                profile.fields[key] = Profile((uri, self._position, self._key_count))
                if self._key_count + len(members) - len(profile.fields) > MAX_COLUMNS:
                    raise self._too_wide(uri, path)
        columns = given.fields if given else ()
        remembered = {column.source_name: column.name for column in columns}
        for key, (_, values) in members.items():
            column = find(columns, remembered.get(key, key))
            self._note(profile.fields[key], values, column, (*path, key))

    def _note_scalars(self, profile: Profile, values: Values, *, typed: bool) -> None:
        """Notes numbers, booleans and strings. `typed` says that they must have a given type."""
        bare = profile.bare
        if values.found & BOOL:
            bare.note("BOOL", Seen("true"))
        is_sure_text = bool(bare) and TEXT in profile.strings.seen
        if values.found & NUMBER and (typed or not is_sure_text):
            _note_numbers(bare, values.only(NUMBER), typed=typed)
        if values.found & (STRING | MILLISECONDS):
            self._note_strings(profile.strings, values.only(STRING | MILLISECONDS), typed=typed)

    def _note_strings(self, forms: Forms, strings: Values, *, typed: bool) -> None:
        def add(text: str) -> bool:
            if typed:
                return forms.add(text, self._options.date_format)
            if _ISO.fullmatch(text):
                forms.add(text)
            else:
                forms.note(TEXT, Seen(text[:80]))
            return False

        if not forms:
            # The first one mostly shows that they are text, and then the others need no look.
            add(strings.first_text)
        if forms.kinds == {"DATE"} and strings.found == STRING and strings.dates:
            return
        if typed or TEXT not in forms.seen:
            most = self._options.reject_limit.at_most
            forms.add_each(strings.texts, add, typed=typed, most_words=most)

    def _too_wide(self, uri: str, path: tuple[str, ...]) -> LoadError:
        fix: Text = "Use fewer keys"
        if path:
            fields = self.profile.fields or {}
            widest = max(fields, key=lambda name: (fields[name].width() > 1000, name == path[0]))
            fix = "Keep the widest whole, with --schema " + excerpt(widest + ":JSON")
        return LoadError(
            f"{uri}: the records have more than {MAX_COLUMNS:,} different keys, the limit for "
            "columns. " + fix + "."
        )


def _file_of_first(values: Values) -> str:
    (row,) = values.tree.rows_of(values.marks[:1] - 1)
    return values.tree.block.origins.at(row)[0]


def _note_numbers(forms: Forms, numbers: Values, *, typed: bool) -> None:
    if not forms:
        _add_number(forms, numbers.first_text)
    if not (forms.has_only_integers and numbers.integers and forms.add_integers(numbers.integers)):
        forms.add_each(numbers.texts, partial(_add_number, forms), typed=typed)


def _add_number(forms: Forms, text: str) -> None:
    if text == "-0":
        # Arrow's casts differ on whether it keeps its sign.
        forms.note(UNTIDY, Seen(text))
        text = "0"
    if not forms.add_number(text, certain=True):
        is_special = text.lstrip("-") in ("NaN", "Infinity")
        forms.note("NaN" if is_special else TEXT, Seen(text[:80]))

"""Profiles the columns of a CSV file, as it parses them."""

import re
from collections import defaultdict
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beamload.transforms.formats.base import Context, OddValue, OddValues
from beamload.transforms.formats.blocks import Block, booleans
from beamload.transforms.formats.csv.cells import NULL_WORD
from beamload.transforms.formats.csv.dialect import Dialect
from beamload.transforms.formats.csv.grammar import WIDEST_PATTERN
from beamload.transforms.formats.csv.parser import (
    Types,
    parse,
    parse_if_plain,
    without_padded_markers,
)
from beamload.transforms.records.errors import LoadError
from beamload.transforms.schema.forms import TEXT, UNTIDY, Seen, matches
from beamload.transforms.schema.inference import SPELLED_TYPES
from beamload.transforms.schema.names import name_key
from beamload.transforms.schema.profile import Profile

_SEED_ROWS = 200
_MOST_MISSES = 3
"""Guessing stops once so many blocks in a row have failed the proof."""
_ROUNDS = 4
_ODD_VALUES = 3
_WORD = re.compile(r"\D{1,30}|#DIV/0!")


class CsvProfiler:
    """Gathers in `profile` what the values of each column look like.

    A column that has held nothing but whole numbers, or dates, is parsed straight into that type.
    Its least and greatest value then say all that there is to learn.
    """

    def __init__(self, dialect: Dialect, context: Context, uri: str) -> None:
        self._dialect = dialect
        self._options = context.options
        self._columns = [Profile((uri, 0, rank)) for rank in range(len(dialect.keys))]
        self.profile = Profile(
            (uri, 0, 0), fields=dict(zip(dialect.keys, self._columns, strict=True))
        )
        given = [context.column_for(key) for key in dialect.keys]
        self._typed = [column is not None and column.type in SPELLED_TYPES for column in given]
        self._seeded = False
        self._misses = 0
        self._odd: list[list[OddValue]] = [[] for _ in dialect.keys]

    def parse(self, block: Block) -> list[pa.Array]:
        """Returns the fields of sound records, and takes them into the profile."""
        if not self._seeded and len(block) > 2 * _SEED_ROWS:
            self.parse(block.slice(0, _SEED_ROWS))
        self._seeded = True
        columns = None
        if types := self._guessed_types():
            columns = parse_if_plain(block, self._dialect, self._options, types)
            self._misses = 0 if columns else self._misses + 1
        columns = columns or parse(block, self._dialect, self._options, {})
        self._note(columns, block)
        return columns

    def _guessed_types(self) -> Types:
        # The proof cannot tell how long a NULL was, and a format can make dates of numbers.
        if self._misses >= _MOST_MISSES or self._options.null_marker or self._options.date_format:
            return {}
        types = {}
        for key, column, odd in zip(self._dialect.keys, self._columns, self._odd, strict=True):
            if not odd and column.bare.seen.keys() == {"DATE"}:
                types[key] = pa.date32()
            if not odd and column.bare.has_only_integers:
                types[key] = pa.int64()
        return types

    def odd_values(self) -> OddValues:
        """Returns the words that are kept apart. The profile has them only after `finish`."""
        found = OddValues()
        for key, column, odd in zip(self._dialect.keys, self._columns, self._odd, strict=True):
            if TEXT in column.bare.seen or odd:
                found[key] = None if TEXT in column.bare.seen else odd[0]
        return found

    def finish(self) -> None:
        self._refuse_other_header()
        for column, odd in zip(self._columns, self._odd, strict=True):
            if odd:
                column.bare.note(TEXT, Seen(odd[0].text))

    def _refuse_other_header(self) -> None:
        """Refuses the header's names in another order: the values below would be misplaced."""
        names = set(map(name_key, self._dialect.keys))
        rows = defaultdict[tuple[str, int], set[str]](set)
        for key, odd in zip(self._dialect.keys, self._odd, strict=True):
            for file, line, text in odd:
                rows[file, line] |= {name_key(text)} & names - {name_key(key)}
        if moved := [row for row, found in rows.items() if len(found) > 1]:
            file, line = min(moved)
            raise LoadError(
                f"{file}, line {line}: the header comes again with its columns in another order. "
                "Split the file there."
            )

    def _note(self, columns: list[pa.Array], block: Block) -> None:
        texts = list(columns)
        places = []
        for place in filter(self._is_open, range(len(columns))):
            if not self._note_parsed(place, columns[place]):
                texts[place] = columns[place].cast(pa.string())
                places.append(place)
        # A call for each of thousands of columns costs more than their values do.
        if len(texts) > WIDEST_PATTERN and not self._options.null_marker:
            for _ in range(_ROUNDS):
                places = self._note_together(texts, places)
        for place in places:
            self._note_column(place, texts[place], block)

    def _note_parsed(self, place: int, values: pa.Array) -> bool:
        """Notes dates or integers that have passed the proof. Tells whether that is enough."""
        if values.type == pa.int64():
            return self._columns[place].bare.add_integers(values)
        return bool(values.type == pa.date32())

    def _is_open(self, place: int) -> bool:
        return self._typed[place] or TEXT not in self._columns[place].bare.seen

    def _note_together(self, texts: list[pa.Array], places: list[int]) -> list[int]:
        """Checks like columns in one call, and learns the longest new value of each.

        Gives the columns that may have more to teach.
        """
        alike = defaultdict[str | None, list[int]](list)
        left = []
        for place in places:
            alike[self._columns[place].bare.pattern()].append(place)
        for pattern, group in alike.items():
            values = pa.concat_arrays([texts[place] for place in group]).fill_null("")
            lengths = pc.binary_length(values).to_numpy()
            if pattern:
                lengths = np.where(booleans(matches(values, f"(?:{pattern})?")), 0, lengths)
            lengths = lengths.reshape(len(group), -1)
            new = np.flatnonzero(lengths.any(axis=1))
            longest = values.take(new * lengths.shape[1] + lengths[new].argmax(axis=1))
            for place, text in zip(np.take(group, new).tolist(), longest.to_pylist(), strict=True):
                forms = self._columns[place].bare
                if not (_WORD.fullmatch(text) and (forms or NULL_WORD.fullmatch(text))):
                    forms.add(text, self._options.date_format)
                left.append(place)
        return list(filter(self._is_open, left))

    def _note_column(self, place: int, values: pa.Array, block: Block) -> None:
        """Keeps a few words among numbers or dates apart, to tell if they are the only ones."""
        forms = self._columns[place].bare
        odd = self._odd[place]
        typed = self._typed[place]
        if self._options.null_marker:
            nulls = values.null_count
            values = without_padded_markers(values, self._options)
            if values.null_count > nulls:
                forms.note(UNTIDY, Seen(""))
        add = partial(forms.add, date_format=self._options.date_format)
        while True:
            words = pa.array([value.text for value in odd], pa.string())
            others = values.filter(pc.invert(pc.is_in(values, words))) if odd else values
            forms.add_each(others, add, typed=typed, most_words=self._options.reject_limit.at_most)
            if typed or TEXT not in forms.seen or len(odd) == _ODD_VALUES:
                return
            text = forms.seen[TEXT].example
            if not (_WORD.fullmatch(text) and (len(forms.kinds) > 1 or NULL_WORD.fullmatch(text))):
                return
            del forms.seen[TEXT]
            odd.append(OddValue(*block.origins.at(pc.index(values, text).as_py()), text))

"""What a column's texts look like: the few forms from which every safe way to read them follows.

The texts 7, 12.50 and 1300 have the forms "integer", of up to 4 digits, and "1.5", of up to 2
digits before the point and 1 after it. Python classifies a value once. The forms then become an RE2
pattern that passes over all the values that would add nothing, so that a column of millions costs a
few Python calls.
"""

import math
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from decimal import Decimal
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beamload.transforms.records.rejects import TELLING
from beamload.transforms.schema import dates, floats, numbers

TEXT = "text"
BOOLEAN = r"(?:true|false|TRUE|FALSE|True|False)"
_FIXED_PATTERNS = {
    "BOOL": BOOLEAN,
    "DATE": dates.ISO_DATE,
    "DATETIME": dates.ISO_DATETIME,
    "TIMESTAMP": dates.ISO_TIMESTAMP,
    "TIME": dates.ISO_TIME,
    "NaN": numbers.SPECIAL,
}
_FIXED = re.compile("|".join(f"(?P<{n}>{p})" for n, p in _FIXED_PATTERNS.items()), re.A)
_POSITIONAL = ("integer", "1.5", "1.234", "1,5", "1,234")
_RUN = 64
"""Values to one match, whose start costs as much as some tens of bytes."""
_FEW = 24
"""Python looks at so many in the time that a pattern takes to compile."""
PADDING = " \t\u00a0"

# Remarks stand beside a value's form.
UNTIDY = "untidy"
"""Blank, padded or otherwise not as Arrow's cast wants it."""
NANOSECONDS = "nanoseconds"
NOT_FLOAT = "not a float"
ORDERS = ("day", "month", "either")
GIVEN_ORDERS = {"day": "day as given", "month": "month as given"}
"""The remarks on dates whose order the user's format gives."""
CURRENCY = "currency"
OTHER_CURRENCY = "other currency"
SIBLING_SEPARATORS = (".", ",")
"""The decimal separator that another column of the file has."""
_OF_MOMENTS = (NANOSECONDS, *ORDERS, *GIVEN_ORDERS.values(), "open", "last")
"""The last two are of a `Moment.short_year`."""
REMARKS = {UNTIDY, NOT_FLOAT, CURRENCY, OTHER_CURRENCY, *SIBLING_SEPARATORS, *_OF_MOMENTS}
DIGIT_DATE = "digit date"
"""An integer that is also a date in the user's format, such as 20240131."""


class Seen(NamedTuple):
    """A value of some form, and the most digits that such values had on each side of the point."""

    example: str
    whole: int = 0
    scale: int = 0


@dataclass
class Forms:
    """The forms of a column's texts, and the remarks on them."""

    seen: dict[str, Seen] = field(default_factory=dict)
    moments: dict[str, None] = field(default_factory=dict, compare=False)
    """Patterns of the dates and times that are like those added."""

    def __bool__(self) -> bool:
        return not REMARKS.issuperset(self.seen)

    @property
    def kinds(self) -> set[str]:
        return self.seen.keys() - REMARKS

    def note(self, form: str, new: Seen) -> None:
        old = self.seen.setdefault(form, new)
        if form == CURRENCY and new != old:
            self.note(OTHER_CURRENCY, new)
        if new.whole > old.whole or new.scale > old.scale:
            self.seen[form] = Seen(
                new.example, max(old.whole, new.whole), max(old.scale, new.scale)
            )

    def merge(self, other: "Forms") -> None:
        for form, seen in other.seen.items():
            self.note(form, seen)

    def add(self, text: str, date_format: dates.Formats = ()) -> bool:
        """Notes a text's form, and tells whether it is a word: no number, date or truth."""
        value = text.strip(PADDING)
        example = Seen(text[:80])
        if value != text or not value:
            self.note(UNTIDY, example)
        if not value:
            return False
        if fixed := _FIXED.fullmatch(value):
            self.note(str(fixed.lastgroup), example)
        elif value.lower() in ("true", "false"):
            self.note("BOOL", example)
            self.note(UNTIDY, example)
        elif not self._add_moment(value, date_format) and not self.add_number(value):
            self.note(TEXT, example)
            # Money is text, but where it is declared a number it must show its separators.
            amount, currency = numbers.bare_amount(value)
            if amount == value or not self.add_number(amount):
                return True
            if currency:
                self.note(CURRENCY, Seen(currency))
        return False

    def add_number(self, text: str, *, certain: bool = False) -> bool:
        """Notes a number's form, and tells whether it is one.

        `certain` says that the format made it a number with a point, as JSON does.
        """
        found = numbers.number_form(text)
        if found is None:
            return False
        form, whole, scale = found
        if certain:
            form = {"1.234": "1.5", "1e3": "1.5e3", "1e-3": "1.5e3"}.get(form, form)
        self.note(form, Seen(text[:80], whole, scale))
        if form in numbers.EXPONENT_FORMS or whole + scale > numbers.FLOAT_DIGITS:
            plain = form in numbers.EXPONENT_FORMS or form in _POSITIONAL
            if not (plain and numbers.is_float(Decimal(text.replace(",", ".")))):
                self.note(NOT_FLOAT, Seen(text[:80]))
        return True

    @property
    def has_only_integers(self) -> bool:
        """Tells whether all so far fit INT64 and are spelled plainly."""
        return self.seen.keys() - {NOT_FLOAT} == {"integer"} and self.seen["integer"].whole <= 19

    def add_integers(self, values: pa.Array) -> bool:
        """Notes the least and greatest of plainly spelled ones. Tells whether that is enough."""
        integers = (values.drop_null() if values.null_count else values).to_numpy()
        if not len(integers):
            return True
        for end in (integers.min(), integers.max()):
            self.add_number(str(end))
        # Any one of the long numbers may be the first that a FLOAT64 would round.
        return NOT_FLOAT in self.seen or self.seen["integer"].whole <= numbers.FLOAT_DIGITS

    def _add_moment(self, text: str, date_format: dates.Formats) -> bool:
        try:
            moment = dates.parse_moment(text, date_format)
        except ValueError:
            return False
        # 10:30 may as well be minutes and seconds, or a score.
        if moment is None or (moment.type == "TIME" and re.fullmatch(r"\d+:\d+", text)):
            return False
        example = Seen(text[:80], len(text) if text.isdigit() else 0)
        self.note(DIGIT_DATE if text.isdigit() else moment.type, example)
        nanoseconds = NANOSECONDS if len(moment.fraction) > 6 else ""
        order = GIVEN_ORDERS.get(moment.given_order, moment.order)
        for remark in (UNTIDY, order, moment.short_year, nanoseconds):
            if remark:
                self.note(remark, example)
        if len(self.moments) < _FEW and (like := dates.pattern_like(text, date_format, moment)):
            self.moments[like] = None
        return True

    def pattern(self) -> str | None:
        """Matches values that would add nothing, other than TEXT."""
        seen = self.seen
        patterns = [_FIXED_PATTERNS[form] for form in seen if form in _FIXED_PATTERNS]
        patterns += (self._number_pattern(form) for form in numbers.NUMBER_FORMS if form in seen)
        patterns += self.moments
        if not patterns:
            return None
        return _any_of(patterns, self._padding())

    def _padding(self) -> str:
        """Returns the characters that have been seen around the values."""
        padding = PADDING if UNTIDY in self.seen else ""
        currency = self.seen.get(CURRENCY)
        if currency and len(currency.example) == 1:
            padding += currency.example
        return padding

    def _number_pattern(self, form: str) -> str:
        """Matches the form's numbers, except any that might be the first that FLOAT64 rounds."""
        _, whole, scale = self.seen[form]
        pattern = numbers.NUMBER_FORMS[form].pattern
        most = numbers.FLOAT_DIGITS
        if whole + scale <= most or NOT_FLOAT in self.seen:
            return pattern(whole, scale)
        if form == "integer":
            return rf"{pattern(most, 0)}|-?[1-8]\d{{{most}}}"
        sizes = range(0 if form in _POSITIONAL else 6, min(whole, most - 1) + 1)
        return "|".join(pattern(size, min(scale, most - size)) for size in sizes)

    def add_each(
        self,
        texts: pa.Array,
        add: Callable[[str], bool | None],
        *,
        typed: bool,
        most_words: float = math.inf,
    ) -> None:
        """Calls `add` for a few values, passes over those that are like them, and so on.

        It stops at the first TEXT, which makes the column text, unless that is already `typed`.
        Then words are rejects, and it stops past `most_words` of them: the file will not load.
        """
        texts = texts.drop_null() if texts.null_count else texts
        count = 0 if self.seen else 6
        words: set[str] = set()
        while len(texts) and (typed or TEXT not in self.seen):
            # From all over, since a counter gains its digits towards the end.
            some = np.linspace(0, len(texts) - 1, min(count, len(texts))).round().astype(int)
            words.update(filter(add, dict.fromkeys(texts.take(some).to_pylist())))
            if (
                count >= len(texts)
                or len(words) > max(most_words, TELLING)
                or (TEXT in self.seen and not typed)
            ):
                return
            texts = self._unexplained(texts)
            count = count * 3 or 6
            if count > 100:
                texts = texts.unique()
            if len(texts) <= _FEW:
                count = max(count, _FEW)

    def _unexplained(self, texts: pa.Array) -> pa.Array:
        """Returns the texts that may have a new form, or more digits."""
        seen = self.seen
        sized = {f: seen[f] for f in (*_POSITIONAL, *numbers.EXPONENT_FORMS) if f in seen}
        long = any(s.whole + s.scale > numbers.FLOAT_DIGITS for s in sized.values())
        if (long and NOT_FLOAT not in seen) or sized.keys() & numbers.EXPONENT_FORMS:
            texts = self._unlike_floats(texts, sized)
        pattern = self.pattern() if len(texts) > _FEW else None
        return texts.filter(pc.invert(matches(texts, pattern))) if pattern else texts

    def _unlike_floats(self, texts: pa.Array, sized: dict[str, Seen]) -> pa.Array:
        """Leaves out the long numbers that a FLOAT64 keeps, which no pattern can tell."""
        patterns = (numbers.roomy_pattern(form, *seen[1:]) for form, seen in sized.items())
        padding = PADDING if UNTIDY in self.seen else ""
        mask = matches(texts, _any_of(patterns, padding))
        known = mask.to_numpy(zero_copy_only=False).copy()
        if not known.any():
            return texts
        plain = texts if known.all() else texts.filter(mask)
        plain = pc.utf8_trim(plain, PADDING) if padding else plain
        if any("," in form for form in sized):
            plain = pc.replace_substring(plain, ",", ".")
        size, scale, is_float = floats.measure(plain)
        whole, places = (max(sizes) for sizes in zip(*(s[1:] for s in sized.values()), strict=True))
        # Only the largest and the finest can need more digits than the others.
        larger = size >= max(size.max(), float(f"1e{whole}"))
        finer = scale >= max(scale.max(), places + 1)
        known[known] = (size > 0 if NOT_FLOAT in self.seen else is_float) & ~larger & ~finer
        return texts.filter(~known)


def _any_of(patterns: Iterable[str], padding: str) -> str:
    around = f"[{padding}]*" if padding else ""
    return f"{around}(?:{'|'.join(patterns)}){around}"


def matches(texts: pa.Array, pattern: str) -> pa.Array:
    """Tells which texts match, with null for a null. The pattern must not match a line feed."""
    if len(texts) > 4 * _RUN and not texts.null_count:
        bounds = np.append(np.arange(0, len(texts), _RUN), len(texts)).astype(np.int32)
        runs = pc.binary_join(pa.ListArray.from_arrays(bounds, texts), "\n")
        runs = pc.binary_join_element_wise(runs, "", "\n")
        if np.count_nonzero(np.frombuffer(runs.buffers()[2], np.uint8) == 10) == len(texts):
            passed = _matches(runs, rf"(?:(?:{pattern})\n)*")
            mask = np.repeat(passed.to_numpy(zero_copy_only=False), _RUN)[: len(texts)]
            if passed.false_count:
                mask[~mask] = _matches(texts.filter(~mask), pattern).to_numpy(zero_copy_only=False)
            return pa.array(mask)
    return _matches(texts, pattern)


def _matches(texts: pa.Array, pattern: str) -> pa.Array:
    return pc.match_substring_regex(texts, f"^(?:{pattern})$")

"""Kinds of files, and how each kind spells a column's dates and numbers.

Two senders may feed one table, so a spelling belongs to the files with one header and separator.
Once `id,day` has shown 03/25/2026, its 04/01/2026 is 1 April and its 31/03/2026 is a reject, while
`id;day` has to show its own order. All files without a header line are of one kind.
"""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from beamload.transforms.records.messages import Note
from beamload.transforms.schema.columns import Column, KnownSpelling
from beamload.transforms.schema.forms import GIVEN_ORDERS, ORDERS, Forms
from beamload.transforms.schema.inference import MOMENT_TYPES, NUMBER_TYPES, Spelling, spelling_for
from beamload.transforms.schema.numbers import EXPONENT_FORMS, NUMBER_FORMS

_MOST_SPELLINGS = 20
"""For one column. The oldest are forgotten, so that all fit in one row of the ledger."""
_WITH_SEPARATORS = {*NUMBER_FORMS, *EXPONENT_FORMS} - {"integer", "1 234", "1e3", "1e-3"}


class FileKind(NamedTuple):
    name: str = ""
    """The separator and a digest of the header."""
    earlier_name: str = ""
    """The same without the columns that are new, since a feed that gains one is still that feed."""
    delimiter: str = ""

    @classmethod
    def of(cls, delimiter: str, keys: Sequence[str], is_known: Callable[[str], bool]) -> "FileKind":
        earlier = tuple(filter(is_known, keys))
        return cls(kind_name(delimiter, keys), kind_name(delimiter, earlier), delimiter)

    def own(self, spellings: Iterable[KnownSpelling]) -> list[KnownSpelling]:
        """Picks the spellings that files of this kind have had."""
        found = [known for known in spellings if known.kind in (self.name, self.earlier_name)]
        return [known for known in found if known.kind == self.name] or found


def kind_name(delimiter: str, keys: Sequence[str]) -> str:
    if not delimiter:
        return ""
    return delimiter + hashlib.sha256(ascii(tuple(keys)).encode()).hexdigest()[:8]


def options_for(options: Spelling, kinds: Iterable[FileKind]) -> Spelling:
    """Adds that files with semicolons may well have decimal commas."""
    if any(kind.delimiter == ";" for kind in kinds):
        return replace(options, commas_likely=True)
    return options


def spellings_for(
    column: Column, forms: Mapping[FileKind, Forms], all_forms: Forms, options: Spelling
) -> dict[FileKind, Spelling]:
    """Chooses a spelling for each kind of file. Until one is known, all files have a say."""
    if not column.spellings:
        options = _remembered(options_for(options, forms), column, FileKind())
        return dict.fromkeys(forms, spelling_for(column, all_forms, options))
    return {
        kind: spelling_for(column, own, _remembered(options_for(options, [kind]), column, kind))
        for kind, own in forms.items()
    }


def _remembered(options: Spelling, column: Column, kind: FileKind) -> Spelling:
    """Fills in what the options leave open with what this kind of file has always had."""
    if not column.spellings and column.type != "TIMESTAMP":
        return options
    own = kind.own(column.spellings)

    def only(trait: str) -> str:
        values = {known.value for known in own if known.trait == trait}
        return values.pop() if len(values) == 1 else ""

    timezone = options.timezone or only("timezone")
    had_zones = any(known.trait == "timezone" for known in column.spellings)
    had_commas = any(known.value == "," for known in column.spellings)
    return replace(
        options,
        separator=options.separator or only("separator"),
        order=only("order"),
        timezone=timezone,
        needs_timezone=not timezone and (had_zones or column.inferred),
        commas_likely=options.commas_likely or had_commas,
    )


def _traits(column: Column, forms: Forms, spelling: Spelling) -> dict[str, str]:
    """Returns the traits of a spelling that values of these forms were read by."""
    seen = forms.seen.keys()
    traits = {}
    if column.type in NUMBER_TYPES and seen & _WITH_SEPARATORS:
        traits["separator"] = spelling.separator
    if column.type in MOMENT_TYPES:
        given = [order for order, remark in GIVEN_ORDERS.items() if remark in seen]
        if len(given) == 1:
            traits["order"] = given[0]
        elif seen & ORDERS:
            traits["order"] = spelling.order
    if column.type == "TIMESTAMP" and spelling.timezone:
        traits["timezone"] = spelling.timezone
    return traits


def with_spelling(column: Column, kind: FileKind, forms: Forms, spelling: Spelling) -> Column:
    """Notes how files of this kind have spelled these forms, besides what they did before."""
    traits = _traits(column, forms, spelling)
    had = [known._replace(kind=kind.name) for known in kind.own(column.spellings)]
    new = [KnownSpelling(kind.name, trait, value) for trait, value in traits.items()]
    spellings = tuple(dict.fromkeys([*column.spellings, *had, *new]))[-_MOST_SPELLINGS:]
    return column if spellings == column.spellings else replace(column, spellings=spellings)


def notes_on(
    name: str, column: Column, forms: Forms, spelling: Spelling, options: Spelling
) -> Iterator[Note]:
    """Says how a column is read where that was detected, and warns where that is new."""
    seen = forms.seen.keys()
    for trait, value in _traits(column, forms, spelling).items():
        read_with = f"Column {name} is read with {described(trait, value)}"
        before = {known.value for known in column.spellings if known.trait == trait}
        if before and value not in before:
            yield Note(f"{read_with}, unlike before.", "warning")
        elif (value == "," and not options.separator) or (trait == "order" and seen & ORDERS):
            yield Note(f"{read_with}.", "dialect")
    if spelling.separator == "." and seen & {"1,234.5", "1 234"} and column.type in NUMBER_TYPES:
        yield Note(f"Column {name} is read with thousands separators.", "dialect")
    is_utc = column.type == "TIMESTAMP" and not (spelling.timezone or spelling.needs_timezone)
    if is_utc and seen & {"DATE", "DATETIME"}:
        yield Note(f"Column {name} has times without a zone, which are taken as UTC.", "dialect")


def described(trait: str, value: str) -> str:
    """Names a trait of a spelling, so that it can follow "read with"."""
    if trait == "separator":
        return "a decimal comma" if value == "," else "a decimal point"
    return f"the {value} first" if trait == "order" else f"the time zone {value}"

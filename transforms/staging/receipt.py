"""What staging hands on. It does not grow with the number of rows."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import pyarrow as pa

from beamload.transforms.records.origins import Order, order_of, origins_of
from beamload.transforms.records.tally import Tally
from beamload.transforms.schema.columns import Column, Schema
from beamload.transforms.stores.checksums import PartialChecksum
from beamload.transforms.values.casting import python_values
from beamload.transforms.values.json_text import to_text
from beamload.transforms.warehouses.base import StagedFile

_MOST_SHOWN = 1_000_000
_FIRST_ROWS = 5


class Staged(NamedTuple):
    file: StagedFile
    columns: Schema


@dataclass
class Preview:
    """What `check` shows of the input: the NULLs in each column, and the first few rows."""

    nulls: Counter[str] = field(default_factory=Counter)
    rows: list[tuple[tuple[Order, str, int], list[str | None]]] = field(default_factory=list)
    """Each with its place in the input."""

    @classmethod
    def of(cls, batch: pa.RecordBatch) -> "Preview":
        preview = cls(Counter({name: batch[name].null_count for name in batch.column_names}))
        origins = origins_of(batch)
        first = zip(*map(_shown, batch.slice(0, _FIRST_ROWS).columns), strict=True)
        for row, texts in enumerate(first):
            preview.rows.append(((order_of(batch), *origins.at(row)), list(texts)))
        return preview

    def absorb(self, other: "Preview") -> None:
        self.nulls.update(other.nulls)
        self.rows = sorted(self.rows + other.rows, key=lambda row: row[0])[:_FIRST_ROWS]


def _shown(values: pa.Array) -> list[str | None]:
    """Returns the values as text. A huge one would take gigabytes to spell, so gives its size."""
    if values.nbytes <= _MOST_SHOWN:
        return [None if value is None else to_text(value) for value in python_values(values)]
    if len(values) == 1:
        return [f"({values.nbytes / 1e6:,.0f} MB)"]
    return [text for row in range(len(values)) for text in _shown(values[row : row + 1])]


@dataclass(frozen=True)
class Receipt:
    """The files that were staged, and all that was counted on the way."""

    tally: Tally = field(default_factory=Tally)
    files: list[Staged] = field(default_factory=list)
    schemas: dict[Schema, Schema] = field(default_factory=dict)
    """Each schema that was staged, and the same with the statistics of its rows."""
    rejects: dict[str | None, "Receipt"] = field(default_factory=dict)
    """The staged rejects, by the address that they go to. None is the table of rejects."""
    source_files: set[str | None] = field(default_factory=set)
    """The values of `_source_file`, which a transform may have altered."""
    without_operations: set[str] = field(default_factory=set)
    """The source files that lack the column of --delete-when, which no schema has declared."""
    checksums: list[PartialChecksum] = field(default_factory=list)
    """Of the source files whose store has none."""
    preview: Preview = field(default_factory=Preview)

    @classmethod
    def total(cls, receipts: Iterable["Receipt"]) -> "Receipt":
        """Adds them up in a new receipt, and leaves them as they are."""
        total = cls()
        for receipt in receipts:
            total.absorb(receipt)
        return total

    def absorb(self, other: "Receipt") -> None:
        self.tally.absorb(other.tally)
        self.files.extend(other.files)
        self.source_files.update(other.source_files)
        self.without_operations.update(other.without_operations)
        self.checksums.extend(other.checksums)
        self.preview.absorb(other.preview)
        for schema in other.schemas.values():
            self.note_schema(schema)
        for address, rejects in other.rejects.items():
            self.rejects.setdefault(address, Receipt()).absorb(rejects)

    def note_schema(self, schema: Schema) -> None:
        self.schemas[schema] = tuple(map(_both, self.schemas.get(schema, schema), schema))

    def moved_down(self, lines: int) -> "Receipt":
        """Returns the receipt of rows that lie so many lines further down than they say."""
        files = [Staged(file._replace(lines_above=lines), columns) for file, columns in self.files]
        return replace(self, files=files)

    def files_in_order(self) -> list[StagedFile]:
        """Returns the staged files in the input's order, which is the same on every try."""
        files = (staged.file for staged in self.files)
        return sorted(files, key=lambda file: (file.order, file.rank, file.uri))

    def schemas_in_order(self) -> list[Schema]:
        """Sorts the schemas by where each first had rows, so every run orders columns alike."""
        firsts: dict[Schema, Order] = {}
        for file, schema in self.files:
            firsts[schema] = min(file.order, firsts.get(schema, file.order))
        return sorted(
            self.schemas.values(), key=lambda s: (s not in firsts, firsts.get(s, ()), repr(s))
        )


def _both(one: Column, other: Column) -> Column:
    """Joins the statistics of one column in two sets of rows."""
    if one is other:
        return one
    return replace(
        one,
        fields=tuple(map(_both, one.fields, other.fields)),
        longest=max(one.longest, other.longest),
        untyped=one.untyped and other.untyped,
        has_nulls=one.has_nulls or other.has_nulls,
        whole_digits=max(one.whole_digits, other.whole_digits),
        has_fractions=one.has_fractions or other.has_fractions,
    )

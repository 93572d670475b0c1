"""What staging hands on. It does not grow with the number of rows."""

from dataclasses import dataclass, field
from typing import NamedTuple

from beamload.transforms.records.origins import Order
from beamload.transforms.records.tally import Tally
from beamload.transforms.schema.columns import Column, Schema
from beamload.transforms.schema.copying import replace
from beamload.transforms.warehouses.base import StagedFile


class Staged(NamedTuple):
    file: StagedFile
    columns: Schema


@dataclass
class Receipt:
    tally: Tally = field(default_factory=Tally)
    files: list[Staged] = field(default_factory=list)
    schemas: dict[Schema, Schema] = field(default_factory=dict)
    """Each schema that was staged, and the same with what its rows showed."""
    rejects: dict[str | None, "Receipt"] = field(default_factory=dict)
    """The staged rejects, by the address that they go to. None is the table of rejects."""
    source_files: set[str | None] = field(default_factory=set)
    """The values of `_source_file`, which a transform may have altered."""

    def absorb(self, other: "Receipt") -> None:
        self.tally.absorb(other.tally)
        self.files += other.files
        self.source_files |= other.source_files
        for schema in other.schemas.values():
            self.note_schema(schema)
        for address, rejects in other.rejects.items():
            self.rejects.setdefault(address, Receipt()).absorb(rejects)

    def note_schema(self, schema: Schema) -> None:
        self.schemas[schema] = tuple(map(_both, self.schemas.get(schema, schema), schema))

    def schemas_in_order(self) -> list[Schema]:
        """By where each first had rows: the same on every run, and so the columns too."""
        firsts: dict[Schema, Order] = {}
        for file, schema in self.files:
            firsts[schema] = min(file.order, firsts.get(schema, file.order))
        return sorted(
            self.schemas.values(), key=lambda s: (s not in firsts, firsts.get(s, ()), repr(s))
        )


def _both(one: Column, other: Column) -> Column:
    return replace(
        one,
        fields=tuple(map(_both, one.fields, other.fields)),
        longest=max(one.longest, other.longest),
        untyped=one.untyped and other.untyped,
        has_nulls=one.has_nulls or other.has_nulls,
    )

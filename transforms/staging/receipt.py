"""What the steps before publishing add up. It does not grow with the number of rows or files."""

from dataclasses import dataclass, field, replace

from beamload.transforms.records.origins import Order
from beamload.transforms.records.tally import Tally
from beamload.transforms.schema.columns import Column, Schema


@dataclass
class Receipt:
    tally: Tally = field(default_factory=Tally)
    schemas: dict[Schema, Schema] = field(default_factory=dict)
    """Each schema that was staged, and the same with what its rows showed."""
    firsts: dict[Schema, Order] = field(default_factory=dict)
    """Where in the input each schema first had rows."""
    # Of a load that goes by the ledger:
    seen: int | None = None
    reading: str | None = None

    def absorb(self, other: "Receipt | Tally") -> None:
        if isinstance(other, Tally):
            return self.tally.absorb(other)
        self.tally.absorb(other.tally)
        for schema in other.schemas.values():
            self.note_schema(schema)
        for schema, order in other.firsts.items():
            self.note_place(schema, order)
        self.seen = other.seen if self.seen is None else self.seen
        self.reading = self.reading or other.reading
        return None

    def note_schema(self, schema: Schema) -> None:
        self.schemas[schema] = tuple(map(_both, self.schemas.get(schema, schema), schema))

    def note_place(self, schema: Schema, order: Order) -> None:
        self.firsts[schema] = min(order, self.firsts.get(schema, order))

    def schemas_in_order(self) -> list[Schema]:
        """The same way on every run, and so the columns too."""
        firsts = self.firsts
        return sorted(
            self.schemas.values(), key=lambda s: (s not in firsts, firsts.get(s, ()), repr(s))
        )


def _both(one: Column, other: Column) -> Column:
    return replace(
        one,
        fields=tuple(map(_both, one.fields, other.fields)),
        longest=max(one.longest, other.longest),
        has_nulls=one.has_nulls or other.has_nulls,
    )

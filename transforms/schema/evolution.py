"""What a table's columns become when rows of other columns are loaded into it."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from itertools import zip_longest

from beamload.transforms.records.errors import LoadError
from beamload.transforms.schema.binding import Binder, Widen, find, widened
from beamload.transforms.schema.columns import Column, Schema
from beamload.transforms.schema.names import name_key
from beamload.transforms.schema.profile import profile_of


def unify(schemas: Iterable[Schema]) -> Schema:
    """Columns that hold the rows of all these schemas, matched by name."""
    schemas = list(schemas)
    layouts = [profile_of(schema, f"{rank:09}") for rank, schema in enumerate(schemas)]
    rules = Binder(keep_null_type=True).bind(layouts)
    return _with_facts(tuple(rule.column for rule in rules), schemas)


def _with_facts(columns: Schema, schemas: list[Schema]) -> Schema:
    """Adds what the schemas agree on, and what their rows showed."""
    indexes = [{name_key(column.name): column for column in schema} for schema in schemas]
    result = []
    for column in columns:
        found = [index[key] for index in indexes if (key := name_key(column.name)) in index]
        everywhere = len(found) == len(schemas)
        required = everywhere and all(other.mode == "REQUIRED" for other in found)
        result.append(
            replace(
                column,
                mode="REQUIRED" if required else column.mode,
                fields=_with_facts(column.fields, [c.fields for c in found if c.fields]),
                description=next((c.description for c in found if c.description), None),
                longest=max(other.longest for other in found),
                has_nulls=not everywhere or any(other.has_nulls for other in found),
            )
        )
    return tuple(result)


@dataclass(frozen=True)
class Evolution:
    table: str
    strategy: str
    widen: Widen
    storable: Callable[[Column], Column]

    def create(self, incoming: Schema, old: Schema = ()) -> Schema:
        """The columns of a new table, or of one whose `old` columns are being replaced."""
        columns = []
        for column in incoming:
            new = self.storable(_typed(column))
            if known := find(old, column.name):
                same = column.type == "NULL" or _bare(known) == _bare(new)
                if same and not (column.has_nulls and known.mode == "REQUIRED"):
                    new = self._evolved(known, column, "")
                new = replace(new, description=new.description or known.description)
            columns.append(new)
        return tuple(columns)

    def evolve(self, existing: Schema, incoming: Schema, path: str = "") -> Schema:
        """The table's columns after an append or a merge."""
        if self.strategy == "strict":
            if not self._same(existing, incoming):
                raise LoadError(
                    f"The input's columns differ from those of {self.table}, and "
                    f"--schema-strategy is strict. Mend the input, or use update.\n"
                    + side_by_side(existing, incoming)
                )
            return existing
        kept = [self._evolved(known, find(incoming, known.name), path) for known in existing]
        added = [_optional(_typed(new)) for new in incoming if not find(existing, new.name)]
        return (*kept, *(new if path else self.storable(new) for new in added))

    def _evolved(self, known: Column, new: Column | None, path: str) -> Column:
        if known.mode == "REQUIRED" and (new.has_nulls if new else not known.has_default):
            if self.strategy == "relax":
                known = replace(known, mode="NULLABLE")
            elif new is None:
                raise LoadError(
                    f"{self.table} requires the column {path}{known.name}, which the input lacks. "
                    "Add it, or pass --schema-strategy relax."
                )
        if new is None or (known.mode == "REPEATED") != (new.mode == "REPEATED"):
            return known
        if known.type == new.type == "STRUCT":
            return replace(
                known, fields=self.evolve(known.fields, new.fields, f"{path}{known.name}.")
            )
        if known.type == "STRUCT" or new.type == "STRUCT":
            return known
        wider = widened(known, new, self.widen, nested=bool(path))
        if wider == known and new.longest:
            return self.widen(known, replace(known, longest=new.longest), bool(path)) or known
        return wider

    def _same(self, existing: Schema, incoming: Schema) -> bool:
        def same(known: Column | None, new: Column) -> bool:
            if known is None or new.type == "NULL":
                return known is not None
            if known.type == new.type == "STRUCT":
                return known.mode == new.mode and self._same(known.fields, new.fields)
            kinds = {_bare(c).type_name for c in (new, self.storable(new))}
            return _bare(known).type_name in kinds

        return len(existing) == len(incoming) and all(
            same(find(existing, new.name), new) for new in incoming
        )


def changes(old: Schema, new: Schema, path: str = "") -> list[str]:
    """The differences, a sentence each."""
    found = [f"Dropped column {path}{c.name}." for c in old if not find(new, c.name)]
    for column in new:
        name, known = path + column.name, find(old, column.name)
        if known is None:
            found.append(f"Added column {name} {column.type_name}.")
            continue
        if known.type == column.type == "STRUCT":
            found += changes(known.fields, column.fields, f"{name}.")
        elif known.type_name != column.type_name:
            found.append(f"Changed column {name} from {known.type_name} to {column.type_name}.")
        if known.mode == "REQUIRED" and column.mode == "NULLABLE":
            found.append(f"Made column {name} nullable.")
    return found


def side_by_side(table: Schema, incoming: Schema) -> str:
    def shown(column: Column | None) -> str:
        return f"{column.name} {column.type_name}" if column else "-"

    pairs = [(known, find(incoming, known.name)) for known in table]
    pairs += zip_longest([], [new for new in incoming if not find(table, new.name)])
    rows = [("table", "input"), *((shown(known), shown(new)) for known, new in pairs)]
    width = max(len(left) for left, _ in rows)
    marks = [" ", *("!" if a.casefold() != b.casefold() else " " for a, b in rows[1:])]
    return "\n".join(f"{m} {a:{width}}  {b}" for m, (a, b) in zip(marks, rows, strict=True))


def _typed(column: Column) -> Column:
    kind = "STRING" if column.type == "NULL" else column.type
    return replace(column, type=kind, fields=tuple(map(_typed, column.fields)))


def _optional(column: Column) -> Column:
    """The rows already there have no value for a new column."""
    return replace(column, mode="NULLABLE") if column.mode == "REQUIRED" else column


def _bare(column: Column) -> Column:
    return replace(_optional(column), name="", max_length=None)

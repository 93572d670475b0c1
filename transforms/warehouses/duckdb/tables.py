"""Reading and changing the shape of a DuckDB table."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import duckdb

from beamload.transforms.records.errors import LoadError, RaceError
from beamload.transforms.schema.binding import find
from beamload.transforms.schema.columns import Column, Schema
from beamload.transforms.warehouses.duckdb.connection import Connection
from beamload.transforms.warehouses.duckdb.types import column_for, quoted, sql_type
from beamload.transforms.warehouses.rules import Table

_WHERE = (
    "database_name = current_database() AND lower(schema_name) = lower(?) "
    "AND lower(table_name) = lower(?)"
)
_MARK = "(loaded by beamload)"


@dataclass
class DuckTable:
    database: Connection
    schema: str
    name: str

    def __post_init__(self) -> None:
        # With the catalog, since shop.duckdb may have a schema named shop too.
        (catalog,) = self.row("SELECT current_database()")
        self._schema_sql = f"{quoted(catalog)}.{quoted(self.schema)}"
        self.sql = f"{self._schema_sql}.{quoted(self.name)}"

    def row(self, sql: str, *parameters: Any) -> tuple[Any, ...]:
        return next(iter(self.database.execute(sql, parameters).fetchall()), ())

    def describe(self) -> Table | None:
        if columns := self.columns():
            return Table(columns, empty=not self.row(f"SELECT 1 FROM {self.sql} LIMIT 1"))
        return None

    def columns(self) -> Schema:
        facts = self._catalog("is_nullable, column_default, comment FROM duckdb_columns()")
        if not facts:
            return ()
        relation = self.database.sql(f"FROM {self.sql}")
        columns = []
        for name, kind, (nullable, default, comment) in zip(
            relation.columns, relation.types, facts, strict=True
        ):
            comment = None if comment == _MARK else comment
            column = replace(column_for(name, kind), description=comment, has_default=bool(default))
            required = not nullable and column.mode == "NULLABLE"
            columns.append(replace(column, mode="REQUIRED") if required else column)
        return tuple(columns)

    def defaults(self) -> dict[str, str]:
        found = self._catalog("column_name, column_default, data_type FROM duckdb_columns()")
        return {name: f"CAST({value} AS {kind})" for name, value, kind in found if value}

    def create(self, columns: Schema) -> None:
        """Replaces any table of this name, keeping its comment."""
        comments = self._catalog("comment FROM duckdb_tables()")
        definitions = (
            f"{quoted(c.name)} {sql_type(c)}{' NOT NULL' * (c.mode == 'REQUIRED')}" for c in columns
        )
        self.database.execute(f"CREATE SCHEMA IF NOT EXISTS {self._schema_sql}")
        self.database.execute(f"CREATE OR REPLACE TABLE {self.sql} ({', '.join(definitions)})")
        self._comment(f"TABLE {self.sql}", comments[0][0] if comments else None)
        for column in columns:
            self._comment(f"COLUMN {self.sql}.{quoted(column.name)}", column.description)

    def alter(self, current: Schema, planned_from: Schema, columns: Schema) -> None:
        """Another load may have changed the table since the plan was made; so far as that
        change and ours agree, all is well."""
        for column in columns:
            name, now = quoted(column.name), find(current, column.name)
            before = find(planned_from, column.name)
            if now is None:
                self._alter(f"ADD COLUMN {name} {sql_type(column)}")
                self._comment(f"COLUMN {self.sql}.{name}", column.description)
                continue
            if sql_type(now) != sql_type(column):
                filled = before and before.untyped and not self.without_values([now.name])
                if before is None or sql_type(now) != sql_type(before) or filled:
                    raise RaceError(
                        f"The column {column.name} of {self.name} was changed while this load "
                        "was reading, so nothing was loaded. Run it again."
                    )
                try:
                    self._alter(f"ALTER {name} TYPE {sql_type(column)}")
                except duckdb.ConversionException:
                    raise LoadError(
                        f"The input needs {sql_type(column)} in the column {column.name} of "
                        f"{self.name}, whose own values that cannot hold. Alter it to VARCHAR."
                    ) from None
            if _is_relaxed(before, column):
                self._alter(f"ALTER {name} DROP NOT NULL")

    def without_values(self, names: Sequence[str]) -> set[str]:
        counts = self.row(
            f"SELECT {', '.join(f'count({quoted(n)})' for n in names)} FROM {self.sql}"
        )
        return {name for name, count in zip(names, counts, strict=True) if not count}

    def is_marked(self) -> bool:
        return any(_MARK in (comment or "") for comment in self._comments().values())

    def mark(self) -> None:
        """DuckDB keeps no time of creation, so a comment tells this table from a later one."""
        if not self.is_marked():
            comments, table = self._comments(), f"TABLE {self.sql}"
            place = next((place for place, text in comments.items() if not text), table)
            self._comment(place, f"{comments[place] or ''} {_MARK}".strip())

    def has_constraints(self) -> bool:
        constraints = self._catalog("constraint_type FROM duckdb_constraints()")
        indexes = self._catalog("index_name FROM duckdb_indexes()")
        return bool(indexes) or any(kind != "NOT NULL" for (kind,) in constraints)

    def _alter(self, change: str) -> None:
        self.database.execute(f"ALTER TABLE {self.sql} {change}")

    def _comments(self) -> dict[str, str | None]:
        columns = self._catalog("column_name, comment FROM duckdb_columns()")
        return {
            **{
                f"TABLE {self.sql}": row[0] for row in self._catalog("comment FROM duckdb_tables()")
            },
            **{f"COLUMN {self.sql}.{quoted(name)}": comment for name, comment in columns},
        }

    def _comment(self, target: str, text: str | None) -> None:
        if text:
            # COMMENT takes no parameter, so DuckDB itself writes the literal.
            self.database.execute(f"COMMENT ON {target} IS {duckdb.ConstantExpression(text)}")

    def _catalog(self, selection: str) -> list[tuple[Any, ...]]:
        query = f"SELECT {selection} WHERE {_WHERE}"
        return self.database.execute(query, [self.schema, self.name]).fetchall()


def _is_relaxed(before: Column | None, column: Column) -> bool:
    return before is not None and before.mode == "REQUIRED" and column.mode == "NULLABLE"

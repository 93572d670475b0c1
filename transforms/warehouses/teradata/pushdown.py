"""--pushdown: Teradata reads the files into a scratch table itself, through foreign tables.

CSV and JSON are read as text and cast afterwards. A value that does not fit then fails the load,
where a typed foreign table would skip its record.
"""

import json
from collections.abc import Sequence
from dataclasses import replace

from beamload.transforms.formats.base import Context
from beamload.transforms.options.reading import ReadOptions
from beamload.transforms.options.teradata import TeradataOptions
from beamload.transforms.records.errors import LoadError, UsageError, plural
from beamload.transforms.schema.binding import Binder, Rule, find
from beamload.transforms.schema.columns import Column, Schema
from beamload.transforms.schema.evolution import changes
from beamload.transforms.schema.files import load_schema
from beamload.transforms.schema.forms import ORDERS
from beamload.transforms.schema.names import source_name
from beamload.transforms.warehouses.base import Plan, Warehouse
from beamload.transforms.warehouses.ledger import Load
from beamload.transforms.warehouses.rules import Table, among
from beamload.transforms.warehouses.teradata import sampling
from beamload.transforms.warehouses.teradata.bulk import (
    DIGEST,
    NUMBER,
    VARYING,
    Share,
    scratch_columns,
)
from beamload.transforms.warehouses.teradata.catalog import Catalog
from beamload.transforms.warehouses.teradata.locations import location, prefixes
from beamload.transforms.warehouses.teradata.merging import comparable
from beamload.transforms.warehouses.teradata.sql import literal, names, quoted
from beamload.transforms.warehouses.teradata.types import LONGEST_INLINE, type_sql

_FILE = "_beamload_file"
_TEXT = "VARCHAR({}) CHARACTER SET UNICODE"
# Text columns share a row that may have 1 MB; other values are short.
_ROW_CHARACTERS, _SHORT = 250_000, 128


class Pushdown:
    def __init__(
        self, warehouse: Warehouse, options: TeradataOptions, load: Load, reading: ReadOptions
    ) -> None:
        self._warehouse, self._options = warehouse, options
        self._load, self._reading = load, reading
        sampling.check_reading(reading)
        for file in load.files:
            location(file.uri)
        if not (options.authorization or options.public_bucket):
            raise UsageError(
                "beamload never puts storage credentials in SQL, where Teradata's query log would "
                "keep them. For a private container, either pass --authorization NAME, of an "
                "object made with CREATE AUTHORIZATION, or leave --pushdown out so that the "
                "workers read the files. For a public one, pass --public-bucket."
            )
        # Empty files have no rows to read, and would be unlike the others.
        self._files = [file for file in load.files if file.size]
        if not self._files:
            raise LoadError("The files are all empty, so Teradata has nothing to read.")

    def read(
        self, catalog: Catalog, existing: Table | None, run: str, seen: int | None
    ) -> tuple[Plan, Share]:
        old, replacing = existing.columns if existing else (), self._load.action == "replace"
        context = Context(self._reading, load_schema(self._reading.schema_, self._reading), old)
        shape = sampling.shape_of(self._files, context)
        binder = Binder(table_yields=replacing, drop_unknown=self._reading.ignore_unknown_values)
        profiles = sampling.profiles_of(self._files[0], shape, context)
        rules = binder.bind(profiles, context.declared, old)
        incoming = tuple(rule.column for rule in rules)
        columns = among(self._warehouse.columns_after(existing, incoming), incoming)
        places = prefixes(self._files, self._reading)
        share = self._copy(catalog, run, places, shape, rules, columns)
        # Otherwise a file that came meanwhile would be in the table, and not in the ledger.
        if prefixes(self._files, self._reading) != places:
            raise LoadError(
                f"Files appeared in {places[0]} while Teradata was reading, so nothing was "
                "changed. Run the load again."
            )
        sized = tuple(replace(c, longest=share.widths.get(c.name, 0)) for c in incoming)
        wanted = self._warehouse.columns_after(existing, sized)
        load = replace(self._load, rows_loaded=share.rows)
        plan = Plan(load, existing, wanted, among(wanted, sized), run, "", seen)
        notes = *binder.notes, *(changes(old, wanted) if old else ()), *share.notes
        return plan, replace(share, notes=notes)

    def _copy(
        self,
        catalog: Catalog,
        run: str,
        places: Sequence[str],
        shape: sampling.Shape,
        rules: Sequence[Rule],
        columns: Schema,
    ) -> Share:
        session, order_by = catalog.session, self._options.order_by
        varying = [column for column in columns if column.type in VARYING]
        width = min(LONGEST_INLINE // 2, _ROW_CHARACTERS // max(len(varying), 1))
        scratch = scratch_columns(columns, {column.name: width for column in varying}, order_by)
        table = catalog.scratch(run, [*scratch, Column(_FILE, "STRING", max_length=2048)])
        sourced = [(rule, find(scratch, rule.column.name)) for rule in rules if rule.sources]
        values = {column.name: _value(shape, rule, column) for rule, column in sourced if column}
        short = {r.sources[0] for r, column in sourced if column and column.type not in VARYING}
        key = comparable(columns, self._options.key, "--key")
        values[_FILE], rows = "f.Location", 0
        for place in places:
            foreign = quoted(catalog.work_database, catalog.scratch_name(run))
            session.run(self._foreign_table(foreign, place, shape, short, width))
            values[NUMBER] = "1"
            if order_by:
                # With no digest to go by, any two rows count as different.
                number = f"{rows} + ROW_NUMBER() OVER (ORDER BY {values.get(key[0], 'f.Location')})"
                values |= {NUMBER: number, DIGEST: number}
            rows += session.run(
                f"INSERT INTO {table} ({names(values)}) "
                f"SELECT {', '.join(values.values())} FROM {foreign} AS f"
            )
            session.run(f"DROP TABLE {foreign}")
        for name in key:
            if session.rows(f"SELECT TOP 1 1 FROM {table} WHERE {quoted(name)} IS NULL"):
                raise LoadError(
                    f"Some rows have no {name}, which is in --key. Without --pushdown they can be "
                    "set aside as rejects."
                )
        measures = [f"COUNT(DISTINCT {quoted(_FILE)})", *map(_longest, varying)]
        read, *lengths = session.rows(f"SELECT {', '.join(measures)} FROM {table}")[0]
        widths = {column.name: length or 0 for column, length in zip(varying, lengths, strict=True)}
        notes = ["Teradata skips the records that it cannot parse, and does not say how many."]
        if read < len(self._files):
            notes.append(f"Teradata found no rows in {plural(len(self._files) - read, 'file')}.")
        return Share(table, rows, widths, tuple(notes))

    def _foreign_table(
        self, name: str, place: str, shape: sampling.Shape, short: set[str], width: int
    ) -> str:
        using = {"LOCATION": location(place)}
        columns = [f"Location {_TEXT.format(2048)} CASESPECIFIC"]
        rows = {"record_delimiter": "\n", "character_set": "UTF8"}
        if shape.format == "parquet":
            # Teradata takes the columns from the files.
            columns, using = [], using | {"STOREDAS": "PARQUET"}
        elif shape.format == "json":
            columns.append("Payload JSON(8388096) INLINE LENGTH 32000 CHARACTER SET UNICODE")
        else:
            sizes = (_SHORT if key in short else width for key in shape.columns)
            columns += [f"c{place} {_TEXT.format(size)}" for place, size in enumerate(sizes)]
            using |= {
                "ROWFORMAT": json.dumps({"field_delimiter": shape.delimiter, **rows}),
                "HEADER": str(shape.header).upper(),
                "STRIP_ENCLOSING_CHAR": shape.quote or "NONE",
            }
        if authorization := self._options.authorization:
            name += f", EXTERNAL SECURITY {quoted(*authorization.split('.'))}"
        listed = f" ({', '.join(columns)})" * bool(columns)
        clauses = " ".join(f"{word} ({literal(text)})" for word, text in using.items())
        return f"CREATE FOREIGN TABLE {name}{listed} USING ({clauses})"


def _value(shape: sampling.Shape, rule: Rule, column: Column) -> str:
    """SQL for a scratch column's value, over the foreign table `f`."""
    if shape.format == "parquet":
        return f"f.{quoted(source_name(rule.sources[0]))}"
    if shape.format == "csv":
        text = f"f.c{shape.columns.index(rule.sources[0])}"
    else:
        found = [f"f.Payload.{quoted(source_name(key))}" for key in rule.sources]
        text = found[0] if len(found) == 1 else f"COALESCE({', '.join(found)})"
    if column.type in ("STRING", "JSON"):
        return text
    # Teradata's cast passes over commas, so it would take 1,5 for 15.
    seen = rule.profile.bare.seen | rule.profile.strings.seen
    if column.type == "BYTES" or rule.spelling.separator == "," or seen.keys() & ORDERS:
        raise LoadError(
            f"Teradata cannot read the values of {column.name} as {column.type}. Declare the "
            "column as STRING in --schema, or leave --pushdown out."
        )
    # Its cast takes empty text for zero.
    text = f"NULLIF(TRIM({text}), '')"
    if column.type == "BOOL":
        return (
            f"CASE WHEN LOWER({text}) IN ('true', 't', 'yes', 'y') THEN 1 "
            f"WHEN LOWER({text}) IN ('false', 'f', 'no', 'n') THEN 0 "
            f"ELSE CAST({text} AS BYTEINT) END"
        )
    if column.type in ("DATETIME", "TIMESTAMP"):
        text = f"OREPLACE(OREPLACE({text}, 'T', ' '), 'Z', '+00:00')"
    return f"CAST({text} AS {type_sql(column)})"


def _longest(column: Column) -> str:
    return (
        f"MAX({'BYTES' if column.type == 'BYTES' else 'CHARACTER_LENGTH'}({quoted(column.name)}))"
    )

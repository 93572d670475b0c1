"""The SQL that moves rows out of a scratch table. Each change is one statement, so it is atomic."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from beamload.transforms.schema.columns import Column
from beamload.transforms.warehouses.base import Removal
from beamload.transforms.warehouses.bigquery.fields import (
    Fields,
    by_name,
    fields_of,
    kind,
    named,
    paths,
    sql_type,
)
from beamload.transforms.warehouses.bigquery.names import TableName, quoted
from beamload.transforms.warehouses.bigquery.parameters import typed_parameter
from beamload.transforms.warehouses.bigquery.partitions import spans
from beamload.transforms.warehouses.bigquery.service import Resource, Work
from beamload.transforms.warehouses.bigquery.tables import partition_column

_EXAMPLES = 5


def statement(sql: str, *parameters: Resource) -> Work:
    query: Resource = {"query": sql, "useLegacySql": False}
    if parameters:
        query |= {"parameterMode": "NAMED", "queryParameters": list(parameters)}
    return Work({"query": query})


def widen(table: TableName, columns: Sequence[Column]) -> Work:
    changes = (f"ALTER COLUMN {quoted(c.name)} SET DATA TYPE {c.type_name}" for c in columns)
    return statement(f"ALTER TABLE {table.sql} {', '.join(changes)}")


@dataclass(frozen=True)
class Transfer:
    """Statements that take all the rows of `source` to `target`."""

    source: TableName
    source_fields: Fields
    target: TableName
    table: Resource = field(repr=False)
    """The target, as it will be when the statement runs."""

    def everything(self) -> str:
        """Reads every column of the target."""
        where = "".join(f" WHERE {condition}" for condition in self._any_partition)
        return f"SELECT * FROM {self.target.sql} AS {self._target}{where}"

    def insert(self) -> Work:
        columns = ", ".join(self._columns)
        return statement(f"INSERT INTO {self.target.sql} ({columns}) {self._select}")

    def bad_keys(self, keys: Sequence[str], order_by: str | None) -> Work:
        """Finds some keys that are null, or that have no single winning row."""
        source, names = self._source, [f"{self._own}key_{number}" for number in range(len(keys))]
        picked = ", ".join(f"{source}.{quoted(k)} AS {n}" for k, n in zip(keys, names, strict=True))
        rows, rivals = f"SELECT {picked} FROM {self.source.sql} AS {source}", "COUNT(*)"
        if order_by:
            rows = (
                f"SELECT {picked}, TO_JSON_STRING({source}) AS content FROM {self.source.sql} "
                f"AS {source} WHERE TRUE QUALIFY RANK() {self._by_key(keys, order_by)} = 1"
            )
            rivals = "COUNT(DISTINCT content)"
        listed, null = ", ".join(names), " OR ".join(f"{name} IS NULL" for name in names)
        return statement(
            f"SELECT {listed} FROM ({rows}) GROUP BY {listed} HAVING {rivals} > 1 OR {null} "
            f"ORDER BY {listed} LIMIT {_EXAMPLES}"
        )

    def _by_key(self, keys: Sequence[str], order_by: str) -> str:
        partition = ", ".join(f"{self._source}.{quoted(key)}" for key in keys)
        return f"OVER (PARTITION BY {partition} ORDER BY {self._source}.{quoted(order_by)} DESC)"

    def merge(self, keys: Sequence[str], order_by: str | None) -> Work:
        rows = self._select
        if order_by:
            rows += f" WHERE TRUE QUALIFY ROW_NUMBER() {self._by_key(keys, order_by)} = 1"
        same = [f"{self._target}.{quoted(key)} = {self._source}.{quoted(key)}" for key in keys]
        others = [name for name in self._columns if name not in map(quoted, keys)]
        update = ", ".join(f"{name} = {self._source}.{name}" for name in others)
        matched = f"WHEN MATCHED THEN UPDATE SET {update} " if others else ""
        return statement(self._merge(rows, " AND ".join(same + self._any_partition), matched))

    def replace_all(self) -> Work:
        return self._swap(self._any_partition)

    def replace_rows(self, removal: Removal) -> Work:
        files = typed_parameter("files", Column("", "STRING", "REPEATED"), list(removal.values))
        doomed = f"{self._target}.{quoted(removal.column)} IN UNNEST(@files)"
        return self._swap([doomed, *self._any_partition], files)

    def partitions(self) -> Work:
        """Finds the first value of each partition that the source has rows for."""
        column = self.partitioned_by
        value = f"{self._source}.{quoted(column['name'])}"
        if bounds := self.table.get("rangePartitioning", {}).get("range"):
            first, step = int(bounds["start"]), int(bounds["interval"])
            start = f"{value} - MOD(MOD({value}, {step}) + {2 * step - first % step}, {step})"
        else:
            start = f"{kind(column)}_TRUNC({value}, {self.table['timePartitioning']['type']})"
        return statement(
            f"SELECT DISTINCT {start} AS start FROM {self.source.sql} AS {self._source}"
        )

    def replace_partitions(self, starts: Sequence[Any]) -> Work:
        doomed, parameters = self._within(starts)
        return self._swap([doomed], *parameters)

    def _within(self, starts: Sequence[Any]) -> tuple[str, list[Resource]]:
        """A condition on the bare column, since BigQuery prunes by few functions of it."""
        column, parameters = self.partitioned_by, list[Resource]()
        name = f"{self._target}.{quoted(column['name'])}"

        def bound(value: Any) -> str:
            parameters.append(
                typed_parameter(f"p{len(parameters)}", Column("", kind(column)), value)
            )
            return f"@{parameters[-1]['name']}"

        tests = [
            f"{name} >= {bound(first)}" + ("" if end is None else f" AND {name} < {bound(end)}")
            for first, end in spans(self.table, (start for start in starts if start is not None))
        ]
        tests += [f"{name} IS NULL"] * (None in starts)
        # With no rows nothing may match, yet the table may demand a filter on its partitions.
        return f"({' OR '.join(tests) or f'{name} IS NULL AND FALSE'})", parameters

    def _swap(self, conditions: list[str], *parameters: Resource) -> Work:
        doomed = "".join(f" AND {condition}" for condition in conditions)
        delete = f"WHEN NOT MATCHED BY SOURCE{doomed} THEN DELETE "
        return statement(self._merge(self._select, "FALSE", delete), *parameters)

    def _merge(self, rows: str, on: str, clause: str) -> str:
        values = ", ".join(f"{self._source}.{name}" for name in self._columns)
        return (
            f"MERGE {self.target.sql} AS {self._target} USING ({rows}) AS {self._source} "
            f"ON {on} {clause}WHEN NOT MATCHED THEN INSERT ({', '.join(self._columns)}) VALUES ({values})"
        )

    @cached_property
    def _own(self) -> str:
        """Starts every alias. No column or field has it in its name, so none is hidden."""
        names, own = " ".join(paths([*self.source_fields, *fields_of(self.table)])), "_beamload_"
        while own in names:
            own += "_"
        return own

    @property
    def _source(self) -> str:
        return f"{self._own}source"

    @property
    def _target(self) -> str:
        return f"{self._own}target"

    @property
    def _columns(self) -> list[str]:
        return [quoted(column["name"]) for column in self.source_fields]

    @property
    def _select(self) -> str:
        wanted = by_name(fields_of(self.table))
        values = []
        for name, have in zip(self._columns, self.source_fields, strict=True):
            want = wanted[have["name"].lower()]
            values.append(
                f"{_converted(f'{self._source}.{name}', have, want, self._own)} AS {name}"
            )
        return f"SELECT {', '.join(values)} FROM {self.source.sql} AS {self._source}"

    @property
    def partitioned_by(self) -> Resource:
        name = partition_column(self.table) or "_PARTITIONTIME"
        return named(fields_of(self.table), name) or {"name": name, "type": "TIMESTAMP"}

    @property
    def _any_partition(self) -> list[str]:
        """A condition that every row meets, for a table that demands one on its partitions."""
        if not self.table.get("requirePartitionFilter"):
            return []
        column = self.partitioned_by
        value = f"{self._target}.{quoted(column['name'])}"
        least = str(-(2**63)) if kind(column) == "INT64" else f"{kind(column)} '0001-01-01'"
        return [f"({value} IS NULL OR {value} >= {least})"]


def _converted(value: str, have: Resource, want: Resource, own: str) -> str:
    """`value` as the type of `want`. SQL matches the fields of structs by position, not name."""
    if sql_type(have) == sql_type(want):
        return value
    if have.get("mode") == want.get("mode") == "REPEATED":
        one, item, place = {"mode": "NULLABLE"}, f"{own}item", f"{own}place"
        return (
            f"ARRAY(SELECT {_converted(item, have | one, want | one, own + '_')} "
            f"FROM UNNEST({value}) AS {item} WITH OFFSET AS {place} ORDER BY {place})"
        )
    if kind(have) == kind(want) == "STRUCT":
        members = []
        for child in want["fields"]:
            name, member = quoted(child["name"]), f"CAST(NULL AS {sql_type(child)})"
            if found := named(have["fields"], child["name"]):
                member = _converted(f"{value}.{name}", found, child, own)
            members.append(f"{member} AS {name}")
        return f"IF({value} IS NULL, NULL, STRUCT({', '.join(members)}))"
    if kind(have) == "STRING" and kind(want) == "JSON":
        # By default it refuses even 67.174118. What it would truly round is a reject already.
        return f"PARSE_JSON({value}, wide_number_mode => 'round')"
    exact = kind(have) in ("INT64", "NUMERIC") and kind(want) in ("NUMERIC", "BIGNUMERIC")
    if exact or kind(want) in ("RANGE", "INTERVAL"):
        return f"CAST({value} AS {sql_type(want)})"
    return value

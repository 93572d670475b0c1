"""The SQL that moves rows out of a scratch table. Each change is one statement, so it is atomic."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from beamload.transforms.schema.columns import Column
from beamload.transforms.warehouses.base import Removal
from beamload.transforms.warehouses.bigquery.fields import (
    Fields,
    by_name,
    fields_of,
    kind,
    named,
    sql_type,
)
from beamload.transforms.warehouses.bigquery.names import TableName, quoted
from beamload.transforms.warehouses.bigquery.parameters import typed_parameter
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


def bad_keys(source: TableName, keys: Sequence[str], order_by: str | None) -> Work:
    """Finds some keys that are null, or that have no single winning row."""
    names = [f"key_{number}" for number in range(len(keys))]
    picked = ", ".join(f"source.{quoted(k)} AS {name}" for k, name in zip(keys, names, strict=True))
    rows, rivals = f"SELECT {picked} FROM {source.sql} AS source", "COUNT(*)"
    if order_by:
        rows = (
            f"SELECT {picked}, TO_JSON_STRING(source) AS content FROM {source.sql} AS source "
            f"WHERE TRUE QUALIFY RANK() {_by_key(keys, order_by)} = 1"
        )
        rivals = "COUNT(DISTINCT content)"
    listed, null = ", ".join(names), " OR ".join(f"{name} IS NULL" for name in names)
    return statement(
        f"SELECT {listed} FROM ({rows}) GROUP BY {listed} HAVING {rivals} > 1 OR {null} "
        f"ORDER BY {listed} LIMIT {_EXAMPLES}"
    )


def _by_key(keys: Sequence[str], order_by: str) -> str:
    partition = ", ".join(f"source.{quoted(key)}" for key in keys)
    return f"OVER (PARTITION BY {partition} ORDER BY source.{quoted(order_by)} DESC)"


@dataclass(frozen=True)
class Transfer:
    """Statements that take all the rows of `source` to `target`."""

    source: TableName
    source_fields: Fields
    target: TableName
    table: Resource = field(repr=False)
    """The target, as it will be when the statement runs."""

    def insert(self) -> Work:
        columns = ", ".join(self._columns)
        return statement(f"INSERT INTO {self.target.sql} ({columns}) {self._select}")

    def merge(self, keys: Sequence[str], order_by: str | None) -> Work:
        rows = self._select
        if order_by:
            rows += f" WHERE TRUE QUALIFY ROW_NUMBER() {_by_key(keys, order_by)} = 1"
        same = [f"target.{quoted(key)} = source.{quoted(key)}" for key in keys]
        others = [name for name in self._columns if name not in map(quoted, keys)]
        update = ", ".join(f"{name} = source.{name}" for name in others)
        matched = f"WHEN MATCHED THEN UPDATE SET {update} " if others else ""
        return statement(self._merge(rows, " AND ".join(same + self._any_partition), matched))

    def replace_all(self) -> Work:
        return self._swap(self._any_partition)

    def replace_rows(self, removal: Removal) -> Work:
        files = typed_parameter("files", Column("", "STRING", "REPEATED"), list(removal.values))
        doomed = f"target.{quoted(removal.column)} IN UNNEST(@files)"
        return self._swap([doomed, *self._any_partition], files)

    def partitions(self) -> Work:
        """Finds the first value, as text, of each partition that the source has rows for."""
        start = f"CAST({self._partition_start('source')} AS STRING)"
        return statement(f"SELECT DISTINCT {start} AS start FROM {self.source.sql} AS source")

    def replace_partitions(self, starts: Sequence[str | None]) -> Work:
        column, values = self._partitioned_by, [start for start in starts if start is not None]
        name = f"target.{quoted(column['name'])}"
        doomed = f"{self._partition_start('target')} IN UNNEST(@starts)"
        parameters = [typed_parameter("starts", Column("", kind(column), "REPEATED"), values)]
        if bounds := self.table.get("rangePartitioning", {}).get("range"):
            # BigQuery cannot tell the partitions from arithmetic, and would read them all.
            numbers = [int(value) for value in values] or [0]
            ends = {"low": min(numbers), "high": max(numbers) + int(bounds["interval"]) - 1}
            doomed += f" AND {name} BETWEEN @low AND @high"
            parameters += [typed_parameter(end, Column("", "INT64"), n) for end, n in ends.items()]
        null = f" OR {name} IS NULL" if None in starts else ""
        return self._swap([f"({doomed}{null})"], *parameters)

    def _swap(self, conditions: list[str], *parameters: Resource) -> Work:
        doomed = "".join(f" AND {condition}" for condition in conditions)
        delete = f"WHEN NOT MATCHED BY SOURCE{doomed} THEN DELETE "
        return statement(self._merge(self._select, "FALSE", delete), *parameters)

    def _merge(self, rows: str, on: str, clause: str) -> str:
        values = ", ".join(f"source.{name}" for name in self._columns)
        return (
            f"MERGE {self.target.sql} AS target USING ({rows}) AS source ON {on} {clause}"
            f"WHEN NOT MATCHED THEN INSERT ({', '.join(self._columns)}) VALUES ({values})"
        )

    @property
    def _columns(self) -> list[str]:
        return [quoted(column["name"]) for column in self.source_fields]

    @property
    def _select(self) -> str:
        wanted = by_name(fields_of(self.table))
        values = (
            f"{_converted(f'source.{name}', have, wanted[have['name'].lower()])} AS {name}"
            for name, have in zip(self._columns, self.source_fields, strict=True)
        )
        return f"SELECT {', '.join(values)} FROM {self.source.sql} AS source"

    @property
    def _partitioned_by(self) -> Resource:
        name = partition_column(self.table) or "_PARTITIONTIME"
        return named(fields_of(self.table), name) or {"name": name, "type": "TIMESTAMP"}

    def _partition_start(self, alias: str) -> str:
        column = self._partitioned_by
        value = f"{alias}.{quoted(column['name'])}"
        if bounds := self.table.get("rangePartitioning", {}).get("range"):
            start, step = int(bounds["start"]), int(bounds["interval"])
            return f"({value} - MOD(MOD({value} - ({start}), {step}) + {step}, {step}))"
        return f"{kind(column)}_TRUNC({value}, {self.table['timePartitioning']['type']})"

    @property
    def _any_partition(self) -> list[str]:
        """A condition that every row meets, for a table that demands one on its partitions."""
        if not self.table.get("requirePartitionFilter"):
            return []
        column = self._partitioned_by
        value = f"target.{quoted(column['name'])}"
        least = str(-(2**63)) if kind(column) == "INT64" else f"{kind(column)} '0001-01-01'"
        return [f"({value} IS NULL OR {value} >= {least})"]


def _converted(value: str, have: Resource, want: Resource, depth: int = 0) -> str:
    """`value` as the type of `want`. SQL matches the fields of structs by position, not name."""
    if sql_type(have) == sql_type(want):
        return value
    if have.get("mode") == want.get("mode") == "REPEATED":
        one, item, place = {"mode": "NULLABLE"}, f"item_{depth}", f"place_{depth}"
        return (
            f"ARRAY(SELECT {_converted(item, have | one, want | one, depth + 1)} "
            f"FROM UNNEST({value}) AS {item} WITH OFFSET AS {place} ORDER BY {place})"
        )
    if kind(have) == kind(want) == "STRUCT":
        members = []
        for child in want["fields"]:
            name, member = quoted(child["name"]), f"CAST(NULL AS {sql_type(child)})"
            if found := named(have["fields"], child["name"]):
                member = _converted(f"{value}.{name}", found, child, depth)
            members.append(f"{member} AS {name}")
        return f"IF({value} IS NULL, NULL, STRUCT({', '.join(members)}))"
    if kind(have) == "STRING" and kind(want) == "JSON":
        return f"PARSE_JSON({value})"
    exact = kind(have) in ("INT64", "NUMERIC") and kind(want) in ("NUMERIC", "BIGNUMERIC")
    if exact or kind(want) in ("RANGE", "INTERVAL"):
        return f"CAST({value} AS {sql_type(want)})"
    return value

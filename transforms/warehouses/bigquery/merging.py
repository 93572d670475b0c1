"""A merge, from a filled scratch table. The rules are in the SQL that all warehouses share.

The rows change in one statement. Deleted keys are written before it, and count only once the
ledger has the load's fact `_DELETED_THROUGH`, so they need no transaction.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from beamload.transforms.records.errors import LoadError, RowsError, excerpt
from beamload.transforms.schema.binding import find
from beamload.transforms.schema.columns import Column, Schema
from beamload.transforms.warehouses.bigquery import fields, tables
from beamload.transforms.warehouses.bigquery.names import TableName, quoted
from beamload.transforms.warehouses.bigquery.parameters import typed_parameter
from beamload.transforms.warehouses.bigquery.service import Resource, Work
from beamload.transforms.warehouses.bigquery.statements import Transfer
from beamload.transforms.warehouses.bigquery.target import Target, Writing
from beamload.transforms.warehouses.ledger import Load
from beamload.transforms.warehouses.merging import (
    GONE,
    NEW,
    OLD,
    TOMBSTONES,
    UNSORTABLE,
    Merge,
    duplicate_keys_error,
)

_DELETED_THROUGH = "deleted_through"
_SEQUENCE = quoted("_beamload_sequence")
_UNEQUAL = ("JSON", "GEOGRAPHY", "STRUCT")
_CASES = {
    "rows_inserted": "{gone} = 0 AND {key} IS NULL",
    "rows_updated": "{gone} = 0 AND {key} IS NOT NULL",
    "rows_deleted": "{gone} = 1 AND {key} IS NOT NULL",
}


def merge_problems(options: Writing, columns: Schema, *, windowed: bool = False) -> Iterator[str]:
    """Of the key and the order. A window cannot be partitioned by FLOAT64."""
    for option, names in ("--key", options.key), ("--order-by", options.order_by):
        for column in filter(None, (find(columns, name) for name in names)):
            floats = option == "--key" and column.type == "FLOAT64"
            if (
                column.type in _UNEQUAL
                or column.mode == "REPEATED"
                or fields.is_foreign(column)
                or (floats and (windowed or options.order_by))
            ):
                kind = column.native if fields.is_foreign(column) else column.type_name
                yield (
                    f"BigQuery cannot merge by {option} {column.name}, which is {kind}. Choose "
                    f"another column, or declare it, as in --schema {column.name}:"
                    f"{'NUMERIC' if floats else 'STRING'}."
                )


class Merging:
    def __init__(self, target: Target, transfer: Transfer, merge: Merge | None = None) -> None:
        """Without `merge`, beamload has not seen the rows: BigQuery read them, or computed them."""
        self._target, self._transfer, self._seen = target, transfer, merge is not None
        options, staged = target.options, fields.by_name(transfer.source_fields)
        columns = [c for c in target.columns(transfer.table) if c.name.lower() in staged]
        self._merge = merge or Merge.of(tuple(columns), options.key, options.order_by)
        self._staged = f"({transfer.select})"
        self._tombstones = TableName(target.name.dataset, TOMBSTONES + target.name.name)

    def step(
        self, load: Load, earlier: Sequence[Load], alter: Callable[[], None]
    ) -> tuple[Load, Work]:
        """Checks the rows, has the table altered, and gives the load its counts.

        The turn's job runs only if no other load lands first, so the counts can be known before.
        """
        merge, transfer, gone = self._merge, self._transfer, f"{NEW}.{quoted(GONE.name)}"
        self._check()
        alter()
        conditions, parameters = transfer.any_partition, list[Resource]()
        if tables.partition_column(transfer.table) in [column.name for column in merge.key]:
            within, parameters = transfer.within(self._target.starts(transfer))
            conditions = [within]
        rows = f"FROM {transfer.target.sql} AS {OLD} WHERE {' AND '.join(conditions) or 'TRUE'}"
        through = max((int(past.facts.get(_DELETED_THROUGH, 0)) for past in earlier), default=0)
        tombstones = self._tombstones.sql
        counting = f"(SELECT * FROM {tombstones} WHERE {_SEQUENCE} <= {through})"
        dead = counting if self._ready_tombstones(through) else None
        changes = merge.changes(self._staged, f"(SELECT * {rows})", dead, 0, quoted)
        keys = [f"{OLD}.{quoted(column.name)}" for column in merge.key]
        same = merge.same_key(OLD, quoted)
        if load.sequence:
            counts = (
                f"COUNTIF({case.format(gone=gone, key=keys[0])}) AS {name}"
                for name, case in _CASES.items()
            )
            [found] = self._ask(
                f"SELECT {', '.join(counts)} FROM ({changes}) AS {NEW} "
                f"LEFT JOIN (SELECT DISTINCT {', '.join(keys)} {rows}) AS {OLD} ON {same}",
                *parameters,
            )
            load = replace(load, **found)
        names = [quoted(column.name) for column in (*merge.key, *merge.values)]
        settings = ", ".join(f"{name} = {new}" for name, new in merge.assignments(quoted).items())
        sql = (
            f"MERGE {transfer.target.sql} AS {OLD} USING ({changes}) AS {NEW} "
            f"ON {' AND '.join([same, *conditions])} "
            + f"WHEN MATCHED AND {gone} = 1 THEN DELETE " * merge.deletes
            + f"WHEN MATCHED THEN UPDATE SET {settings} " * bool(settings)
            + f"WHEN NOT MATCHED AND {gone} = 0 THEN INSERT ({', '.join(names)}) "
            f"VALUES ({', '.join(f'{NEW}.{name}' for name in names)})"
        )
        if merge.leaves_tombstones:
            # The table is not read again: a deletion older than its row hides nothing newer.
            newest = merge.changes(self._staged, None, dead, 0, quoted)
            remember = merge.remember(f"({newest})", tombstones, load.sequence, quoted)
            sql = f"DELETE FROM {tombstones} WHERE {_SEQUENCE} > {through}; {remember}; {sql}"
            load = replace(load, facts={**load.facts, _DELETED_THROUGH: str(load.sequence)})
        return load, transfer.statement(sql, *parameters)

    def _check(self) -> None:
        merge, options = self._merge, self._target.options
        if not self._seen:
            self._check_unseen()
        keys = ", ".join(f"key_{number}" for number in range(len(merge.key)))
        compared = ", ".join(f"{NEW}.{quoted(column.name)}" for column in merge.compared)
        for query in merge.conflicts(self._staged, f"TO_JSON_STRING(STRUCT({compared}))", quoted):
            if found := self._ask(f"{query} ORDER BY {keys} LIMIT 5"):
                examples = [list(row.values()) for row in found]
                raise duplicate_keys_error(options, examples)  # type: ignore[arg-type]

    def _check_unseen(self) -> None:
        merge = self._merge
        if problems := list(merge_problems(self._target.options, (*merge.key, *merge.order))):
            raise LoadError("\n".join(problems))
        texts = [column for column in merge.order if column.type == "STRING"]
        null = " OR ".join(f"{NEW}.{quoted(column.name)} IS NULL" for column in merge.key)
        tests = [f"COUNTIF({null})"] + [
            f"MIN(IF(REGEXP_CONTAINS({value}, @unsortable), {value}, NULL))"
            for value in (f"{NEW}.{quoted(column.name)}" for column in texts)
        ]
        pattern = typed_parameter("unsortable", Column("", "STRING"), "|".join(UNSORTABLE.values()))
        [found] = self._ask(f"SELECT {', '.join(tests)} FROM {self._staged} AS {NEW}", pattern)
        keyless, *examples = found.values()
        if keyless:
            keys = " or no ".join(column.name for column in merge.key)
            raise RowsError(f"Some rows have no {keys}, so they cannot be merged.")
        for column, example in zip(texts, examples, strict=True):
            if example:
                raise LoadError(
                    f"--order-by {column.name} would compare {excerpt(example)} as text, which is "
                    "wrong for it. Give the column a type of number or time, in the table too."
                )

    def _ready_tombstones(self, through: int) -> bool:
        """Gives the table of deleted keys this merge's columns, if it has a part to play."""
        merge, name, service = self._merge, self._tombstones, self._target.service
        table = (
            service.table(name) if merge.leaves_tombstones or (merge.order and through) else None
        )
        if table is None and not merge.leaves_tombstones:
            return False
        present = fields.columns_of(fields.fields_of(table))
        needed = merge.tombstone_columns(present)
        # With the policy tags that the keys have in the table.
        wanted = fields.new_fields(needed, fields.fields_of(self._transfer.table))
        if table and not through and fields.retyped(fields.fields_of(table), wanted):
            service.delete_table(name)  # It is of a table since dropped or replaced.
            table = None
        if table:
            # Only a column that never had a value can have stopped being text.
            before = tuple(replace(c, untyped=c.type == "STRING") for c in present)
            Target(service, name, self._target.options).alter(table, before, needed)
        else:
            key = tables.encryption(self._transfer.table, "encryptionConfiguration")
            service.lasting_table(name, key | {"schema": {"fields": wanted}})
        return True

    def _ask(self, sql: str, *parameters: Resource) -> list[dict[str, Any]]:
        service, work = self._target.service, self._transfer.statement(sql, *parameters)
        return list(service.results(service.run(work, f"merge into {self._target.name}")))

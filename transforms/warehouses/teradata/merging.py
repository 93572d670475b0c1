"""The statements of a merge. `warehouses.merging` says which rows win."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import accumulate
from typing import Any

from beamload.transforms.records.errors import LoadError
from beamload.transforms.schema.columns import Column
from beamload.transforms.warehouses import merging
from beamload.transforms.warehouses.base import Plan
from beamload.transforms.warehouses.ledger import Load
from beamload.transforms.warehouses.merging import GONE, NEW, OLD, Merge
from beamload.transforms.warehouses.teradata import bulk
from beamload.transforms.warehouses.teradata.alterations import alterations
from beamload.transforms.warehouses.teradata.bulk import DIGEST, NUMBER, Share
from beamload.transforms.warehouses.teradata.catalog import Catalog, Layout
from beamload.transforms.warehouses.teradata.sql import names, quoted
from beamload.transforms.warehouses.teradata.types import Native, for_scratch, grown

_IS_GONE = f"{NEW}.{quoted(GONE.name)} = 1"


class Merger:
    """Gathers the shares in one table, spread by the key, and refuses a key with no one winner."""

    def __init__(self, catalog: Catalog, plan: Plan, merge: Merge, shares: Sequence[Share]) -> None:
        self._catalog, self._session, self._merge = catalog, catalog.session, merge
        self._columns = plan.table_columns
        self._widths, key = bulk.widest(shares), [column.name for column in merge.key]
        columns = bulk.scratch_columns(plan.columns, self._widths, digest=bool(merge.order))
        self._staged = catalog.scratch(plan.run, columns, key)
        others, number = names(c.name for c in columns if c.name != NUMBER), quoted(NUMBER)
        rows = self._session.run_together(
            f"INSERT INTO {self._staged} ({number}, {others}) "
            f"SELECT {number} + {start}, {others} FROM {share.table} WHERE {bulk.IS_DATA}"
            for share, start in zip(
                shares, accumulate([0, *(s.rows for s in shares)]), strict=False
            )
        )
        if rows != plan.load.rows_loaded:
            raise bulk.count_error(catalog.name, plan.load.rows_loaded, rows)
        merge.check_winners(self._staged, f"{NEW}.{quoted(DIGEST)}", quoted, self._first_rows)
        # The columns that every file has, and then each group of the others.
        groups = [group.names for group in merge.groups]
        common = tuple(c.name for c in merge.values if not any(c.name in some for some in groups))
        self._parts = [common, *groups]
        self._flags = [merging.has_flag(n) for n in range(len(groups))]
        data = (
            column
            for column in columns
            if column.name not in (NUMBER, DIGEST, GONE.name, merging.LAYOUT.name)
        )
        marks = (Column(name, "INT64") for name in (GONE.name, *self._flags))
        self._changes = catalog.scratch(plan.run, (*data, *marks), key)
        self._source = f"{self._changes} AS {NEW}"

    def preparations(self, era: int) -> list[str]:
        """The DDL that the table of deleted keys needs before `apply`."""
        catalog, table = self._catalog, self._catalog.tombstones
        layout = catalog.layout(catalog.work_database, catalog.tombstones_name)
        if not (self._merge.order if layout else self._merge.leaves_tombstones):
            return []
        present = layout.columns if layout else ()
        wanted = tuple(map(self._as_remembered, self._merge.tombstone_columns(present)))
        if layout is None:
            return [catalog.creation(table, wanted)]
        changes = alterations(catalog.tombstones_name, table, layout, wanted, self._widths, True)
        if not changes.last:
            return changes.before
        if self._session.rows(
            f"SELECT TOP 1 1 FROM {table} WHERE {quoted(merging.SEQUENCE.name)} >= {era}"
        ):
            raise LoadError(
                f"The deleted keys in {table} have other types than {catalog.name} now has. "
                "Give them the same, or drop that table to forget them."
            )
        return [f"DROP TABLE {table}"]

    def apply(self, table: str, layout: Layout | None, load: Load, era: int) -> Load:
        """Under the lock. With no `layout`, the table is new. Gives the load with its counts."""
        catalog, run, merge, changes = self._catalog, self._session.run, self._merge, self._changes
        remembers = merge.order and catalog.layout(catalog.work_database, catalog.tombstones_name)
        dead = catalog.tombstones if remembers else None
        live = run(self._choosing(table if layout else None, dead, era))
        same, source = merge.same_key(OLD, quoted), self._source
        is_known = f"EXISTS (SELECT 1 FROM {table} AS {OLD} WHERE {same})"
        merge.check_required(self._columns, source, f"NOT {is_known}", quoted, self._first_rows)
        gone = f"{NEW}.{quoted(GONE.name)}"
        tally = f"SELECT {gone}, CAST(COUNT(*) AS BIGINT) FROM {source} WHERE {is_known} GROUP BY 1"
        known = {row[0]: row[1] for row in self._session.rows(tally)}
        if merge.leaves_tombstones:
            run(merge.remember(changes, catalog.tombstones, load.sequence, quoted))
        if merge.deletes:
            doomed = f"SELECT 1 FROM {source} WHERE {_IS_GONE} AND {same}"
            run(f"DELETE FROM {table} AS {OLD} WHERE EXISTS ({doomed})")
            live -= run(f"DELETE FROM {source} WHERE {_IS_GONE}")
        for statement in self._upsert(table, layout, is_known):
            run(statement)
        updated, deleted = known.get(0, 0), known.get(1, 0)
        return replace(
            load, rows_inserted=live - updated, rows_updated=updated, rows_deleted=deleted
        )

    def _choosing(self, table: str | None, tombstones: str | None, era: int) -> str:
        """Only rows' numbers go through the windows, which take no large object."""
        merge, number = self._merge, quoted(NUMBER)
        rows = tuple(Column(f"_beamload_row_{n}", "INT64") for n in range(len(self._parts)))
        groups = (g._replace(names=(r.name,)) for g, r in zip(merge.groups, rows[1:], strict=True))
        steering = dict.fromkeys(c.name for c in (*merge.key, *merge.order, *merge.extra_columns))
        numbers = ", ".join(f"{number} AS {quoted(row.name)}" for row in rows)
        chosen = replace(merge, values=rows, groups=tuple(groups)).changes(
            f"(SELECT {names(steering)}, {numbers} FROM {self._staged})",
            table,
            tombstones,
            era,
            quoted,
        )
        sources = dict.fromkeys([*(c.name for c in merge.key), GONE.name, *self._flags], NEW)
        joins = ""
        for n, (row, part) in enumerate(zip(rows, self._parts, strict=True)):
            sources |= dict.fromkeys(part, f"s{n}")
            joins += f" LEFT JOIN {self._staged} AS s{n} ON {merge.same_key(f's{n}', quoted)}"
            joins += f" AND s{n}.{number} = {NEW}.{quoted(row.name)}"
        values = ", ".join(f"{alias}.{quoted(name)}" for name, alias in sources.items())
        return (
            f"INSERT INTO {self._changes} ({names(sources)}) "
            f"SELECT {values} FROM ({chosen}) AS {NEW}{joins}"
        )

    def _upsert(self, table: str, layout: Layout | None, is_known: str) -> list[str]:
        merge, inserts = self._merge, self._merge.can_insert(self._columns)
        if layout is None:
            return list(self._inserts(table, "1 = 1"))
        if merge.groups or not inserts or not _allows_merge(layout, merge):
            return [
                *self._updates(table),
                *(self._inserts(table, f"NOT {is_known}") if inserts else ()),
            ]
        given, common = [c.name for c in (*merge.key, *merge.values)], self._parts[0]
        update = f" WHEN MATCHED THEN UPDATE SET {_settings(common)}" * bool(common)
        return [
            f"MERGE INTO {table} AS {OLD} USING {self._source} ON {merge.same_key(OLD, quoted)}"
            f"{update} WHEN NOT MATCHED THEN INSERT ({names(given)}) "
            f"VALUES ({names(given, f'{NEW}.')})"
        ]

    def _updates(self, table: str) -> Iterator[str]:
        """A CASE takes no large object, so each group of columns has an UPDATE of its own."""
        same = self._merge.same_key(OLD, quoted)
        settings = {same: _settings(self._parts[0])}
        free = [
            column.name
            for column in self._columns
            if (column.has_default or column.mode != "REQUIRED") and not Native.of(column).identity
        ]
        for flag, part in zip(self._flags, self._parts[1:], strict=True):
            reset = (f"{quoted(name)} = DEFAULT" for name in part if name in free)
            settings[f"{same} AND {NEW}.{flag} = 1"] = _settings(part)
            settings[f"{same} AND {NEW}.{flag} < 0"] = ", ".join(reset) * self._merge.deletes
        update = f"UPDATE {OLD} FROM {table} AS {OLD}, {self._source} SET"
        return (f"{update} {values} WHERE {test}" for test, values in settings.items() if values)

    def _inserts(self, table: str, is_new: str) -> Iterator[str]:
        """Only a column that an INSERT leaves out takes its default, so each such set has one."""
        defaulted = {column.name for column in self._columns if column.has_default}
        groups = zip(self._flags, self._parts[1:], strict=True)
        parts = {flag: part for flag, part in groups if defaulted.intersection(part)}
        kinds = f"SELECT DISTINCT {names(parts)} FROM {self._source}"
        for kind in self._session.rows(kinds) if parts else [[]]:
            flags = dict(zip(parts, kind, strict=True))
            lacked = {name for flag in flags if flags[flag] < 1 for name in parts[flag]}
            given = [
                c.name for c in (*self._merge.key, *self._merge.values) if c.name not in lacked
            ]
            tests = "".join(f" AND {NEW}.{flag} = {value}" for flag, value in flags.items())
            yield (
                f"INSERT INTO {table} ({names(given)}) SELECT {names(given, f'{NEW}.')} "
                f"FROM {self._source} WHERE {is_new}{tests}"
            )

    def _first_rows(self, query: str) -> list[list[Any]]:
        return self._session.rows(f"SELECT TOP 5 * FROM ({query}) AS c ORDER BY 1")

    def _as_remembered(self, column: Column) -> Column:
        plain = for_scratch(replace(Native.of(column), indexed=False).on(column), 0)
        return grown(plain, max(self._widths.get(column.name, 0), 2)) or plain


def _settings(columns: Sequence[str]) -> str:
    return ", ".join(f"{quoted(name)} = {NEW}.{quoted(name)}" for name in columns)


def _allows_merge(layout: Layout, merge: Merge) -> bool:
    """MERGE must match on the whole primary index and on the partitioning, and on no identity."""
    key = {c.name.lower() for c in merge.key if not Native.of(c).identity}
    index = {name.lower() for name in layout.primary_index}
    return bool(index) and index <= key and not layout.partitioned

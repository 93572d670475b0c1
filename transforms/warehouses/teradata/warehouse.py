"""The `Warehouse` interface over Teradata's sessions."""

import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import TypeVar

import pyarrow as pa

from beamload.transforms.options.reading import ReadOptions
from beamload.transforms.options.teradata import TeradataOptions
from beamload.transforms.records.errors import LoadError, UnavailableError, UsageError, excerpt
from beamload.transforms.schema.columns import Column
from beamload.transforms.schema.names import name_key
from beamload.transforms.warehouses.base import Landed, Plan, StagedFile, Warehouse
from beamload.transforms.warehouses.ledger import LEDGER_TABLE, NO_FILES, FileFilter, Load
from beamload.transforms.warehouses.rules import Table
from beamload.transforms.warehouses.teradata import refusals, types
from beamload.transforms.warehouses.teradata.address import check_name, driver_parameters
from beamload.transforms.warehouses.teradata.alterations import check_limits
from beamload.transforms.warehouses.teradata.bulk import Share, Transfer
from beamload.transforms.warehouses.teradata.catalog import Catalog
from beamload.transforms.warehouses.teradata.merging import comparable
from beamload.transforms.warehouses.teradata.publishing import Publication, described
from beamload.transforms.warehouses.teradata.pushdown import Pushdown
from beamload.transforms.warehouses.teradata.session import (
    NO_LOAD_SLOT,
    DriverError,
    Logon,
    Session,
    ignoring,
)
from beamload.transforms.warehouses.teradata.sql import statements

Result = TypeVar("Result")

_NO_ACCESS = 3523


class Teradata(Warehouse):
    """`table` is a name in the destination's database, or DATABASE.NAME."""

    Options = TeradataOptions
    options: TeradataOptions

    def __init__(self, destination: str, table: str, options: TeradataOptions) -> None:
        super().__init__(destination, table, options)
        parameters = driver_parameters(destination)
        database, _, name = table.rpartition(".")
        self._database = database or parameters.get("database")
        self._table = check_name(name, "table")
        if name.lower() == LEDGER_TABLE:
            raise UsageError(f"{LEDGER_TABLE} is the ledger. Choose another --table.")
        for given in filter(None, [self._database, options.work_database]):
            check_name(given, "database")
        self._logon = Logon(parameters, options, self.name)
        self.slots = options.load_slots or TeradataOptions.model_fields["load_slots"].default

    @property
    def name(self) -> str:
        return f"{self._database}.{self._table}" if self._database else self._table

    def check(self, staging: str) -> None:
        def check(catalog: Catalog) -> None:
            if not catalog.history() and self.options.work_database:
                with ignoring(_NO_ACCESS):
                    if Catalog(catalog.session, catalog.database, self._table, None).history():
                        raise LoadError(_other_ledger(catalog))

        self._retried(check)

    def describe(self) -> Table | None:
        return self._retried(lambda catalog: described(catalog, catalog.layout()))

    def history(self, files: FileFilter = NO_FILES) -> list[Load]:
        return self._retried(lambda catalog: catalog.history(files))

    def storable(self, column: Column) -> Column:
        index = map(name_key, self.options.primary_index or self.options.key)
        return types.storable(column, indexed=name_key(column.name) in index)

    def widened(self, column: Column, wider: Column, *, nested: bool) -> Column | None:
        # Any other change would rewrite the rows, which ALTER TABLE refuses.
        return types.grown(column, wider.longest) if column.type == wider.type else None

    def check_plan(self, plan: Plan) -> None:
        check_limits(self.name, plan.table_columns)
        options = self.options
        comparable(plan.columns, options.key, "--key")
        comparable(plan.columns, [options.order_by] if options.order_by else [], "--order-by")
        if plan.existing is None:
            comparable(plan.table_columns, options.primary_index, "--primary-index")

    def is_picky(self, column: Column) -> bool:
        return refusals.is_picky(column)

    def refusals(self, column: Column, values: pa.Array) -> Iterator[tuple[pa.Array, str]]:
        return refusals.refusals(column, values)

    def prepare(self, plan: Plan, files: Sequence[StagedFile]) -> Share | None:
        if not any(file.rows for file in files):
            return None
        transfer, notes = Transfer(plan, files, self.options), []
        if self.options.load_slots and transfer.suits_fastload:
            try:
                return self._retried(transfer.by_fastload, plan.load.load_id, NO_LOAD_SLOT)
            except DriverError as error:
                if error.is_passing:
                    raise
                notes.append(f"FastLoad failed, so plain batches were sent instead. {error}")
        return self._retried(lambda at: transfer.by_batches(at, *notes), plan.load.load_id)

    def publish(
        self, plan: Plan, files: Sequence[StagedFile], prepared: Sequence[Share | None]
    ) -> Landed:
        shares, load_id = [share for share in prepared if share], plan.load.load_id
        try:
            return self._retried(
                lambda at: Publication(at, plan, shares, self.options, self.admit).run(), load_id
            )
        except DriverError as error:
            if error.is_passing:
                raise UnavailableError(
                    f"{error} The load is either wholly in the table or not at all; "
                    "`beamload history` tells which, and running it again is safe."
                ) from None
            # A step after the commit failed, or a second try at once landed the load and swept.
            if landed := self.landed(load_id):
                return Landed(landed, (f"The load has landed, in spite of this: {error}",))
            raise

    def sweep(self, run: str) -> None:
        self._retried(lambda catalog: catalog.sweep(run))

    def rejects_table(self) -> "Teradata":
        ours = {"password", "work_database", "load_slots", "query_band", "staging"}
        kept = {name: getattr(self.options, name) for name in ours}
        options = TeradataOptions(**kept, **dict(self.options.only_access()))
        return Teradata(self.destination, f"{self.table}_rejects", options)

    def push_down(self, load: Load, reading: ReadOptions, seen: int | None) -> Landed:
        pushdown, run = Pushdown(self, self.options, load, reading), uuid.uuid4().hex
        try:
            plan, share = self._retried(
                lambda at: pushdown.read(at, described(at, at.layout()), run, seen), load.load_id
            )
            self.check_plan(plan)
            return self.publish(plan, (), [share])
        finally:
            # What stays behind goes with a later run's sweep.
            with suppress(DriverError):
                self.sweep(run)

    def run_sql(self, sql: str) -> None:
        """Runs and commits each statement in turn. None is tried twice, as it may have run."""
        with self._logon.session() as session:
            for statement in statements(sql):
                try:
                    session.run(statement)
                except DriverError as error:
                    raise LoadError(f"{error} The statement was {excerpt(statement)}.") from None

    def _retried(
        self, work: Callable[[Catalog], Result], load_id: str | None = None, also: int = 0
    ) -> Result:
        def in_place(session: Session) -> Result:
            return work(Catalog(session, self._database, self._table, self.options.work_database))

        return self._logon.retried(in_place, load_id, also)


def _other_ledger(catalog: Catalog) -> str:
    return (
        f"The earlier loads into {catalog.name} are in {catalog.database}.{LEDGER_TABLE}, so with "
        "--work-database their files would be loaded again. Leave it out, or copy those rows to "
        f"{catalog.work_database}.{LEDGER_TABLE} with the table_name {catalog.name.lower()}."
    )

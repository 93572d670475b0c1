"""What a load will need leave to do, asked before it reads anything."""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from beamload.transforms import stores
from beamload.transforms.cloud.google_calls import DeniedError
from beamload.transforms.cloud.google_roles import ROLES, role_for
from beamload.transforms.records.errors import LoadError
from beamload.transforms.warehouses.bigquery import fields
from beamload.transforms.warehouses.bigquery.names import TableName, quoted
from beamload.transforms.warehouses.bigquery.service import Resource, Service
from beamload.transforms.warehouses.bigquery.statements import Transfer, statement
from beamload.transforms.warehouses.bigquery.target import Target
from beamload.transforms.warehouses.ledger import LEDGER_TABLE

_JOBS = "bigquery.jobs.create"
_READ = "bigquery.tables.getData"
_WRITE = "bigquery.tables.updateData"


class Permissions:
    """Collects what is missing, so that one message can name it all."""

    def __init__(self, service: Service) -> None:
        self._service, self._lines = service, list[str]()

    @property
    def problems(self) -> list[str]:
        head = (
            "This account lacks permissions. Grant them, or choose another with --gcp-credentials:"
        )
        return ["\n  ".join([head, *self._lines])] if self._lines else []

    @contextmanager
    def trying(self, permission: str, place: object) -> Iterator[None]:
        try:
            yield
        except DeniedError as error:
            # Without the right to run jobs, a dry run tells nothing of other rights.
            if permission == _JOBS or _JOBS not in error.said:
                role = role_for(error.said) or ROLES[permission]
                self._lines.append(f"{role} on {place}, for {permission} ({error.said})")

    def on_table(self, name: TableName, *permissions: str) -> list[str]:
        lacking = self._service.lacking(name, list(permissions))
        self._lines += [
            f"{ROLES[permission]} on {name}, for {permission}" for permission in lacking
        ]
        return lacking

    def to_run_jobs(self) -> None:
        self._dry_run("SELECT 1", _JOBS, f"the project {self._service.project}")

    def to_stage(self, folder: str) -> None:
        """By trying, since a question to the bucket overlooks rights that are given on a folder."""
        access, uri = self._service.options, f"{folder}{uuid.uuid4().hex}.probe"
        with self.trying("storage.objects.create", folder.rsplit("/", 2)[0]):
            stores.write_bytes(uri, b"", access)
            with self.trying("storage.objects.get", folder.rsplit("/", 2)[0]):
                stores.require(uri, access)
            with suppress(LoadError):
                stores.store_for(uri, access).delete([uri])

    def to_write(self, target: Target, table: Resource | None) -> None:
        name, dataset = target.name.whole, target.name.dataset
        if not target.dataset:
            sql = f"CREATE SCHEMA {quoted(dataset.project)}.{quoted(dataset.name)}"
            self._dry_run(sql, "bigquery.datasets.create", f"the project {dataset.project}")
            return
        ledger, columns = TableName(dataset, LEDGER_TABLE), fields.fields_of(table)
        by_sql = target.needs_sql(table) or fields.as_staged(columns) != columns
        if has_ledger := self._service.table(ledger):
            self.on_table(ledger, _READ, _WRITE)
        if by_sql or not table or not has_ledger:
            probe = TableName(dataset, f"_beamload_{uuid.uuid4().hex}")
            self._dry_run(f"CREATE TABLE {probe.sql} (n INT64)", "bigquery.tables.create", dataset)
        if not table:
            return
        # A scratch table takes the tags too, or it would show the values to the dataset's readers.
        tags = fields.is_tagged(columns) and (by_sql or target.options.if_exists != "append")
        wanted = [_WRITE, *[_READ] * by_sql, *["bigquery.tables.setCategory"] * tags]
        if _READ not in self.on_table(name, *wanted) and tags and by_sql:
            sql = f"SELECT * {Transfer.of_table(name, table).all_rows}"
            self._dry_run(
                sql, "datacatalog.categories.fineGrainedGet", f"the policy tags of {name}"
            )

    def _dry_run(self, sql: str, permission: str, place: object) -> None:
        with self.trying(permission, place):
            self._service.dry_run(statement(sql).configuration, f"check the rights on {place}")

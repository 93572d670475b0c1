"""Teradata for the contract suite: the stand-in, or a live system.

BEAMLOAD_TEST_TERADATA is a destination with an empty database that the tests may fill and clear,
and BEAMLOAD_TEST_TERADATA_PASSWORD its password.
"""

import os
import sys
import threading
import time
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from importlib import import_module
from pathlib import Path
from time import sleep

import pytest

from beamload.transforms.options.teradata import TeradataOptions
from beamload.transforms.warehouses.teradata import Teradata
from beamload.transforms.warehouses.teradata.alterations import comments
from beamload.transforms.warehouses.teradata.catalog import Catalog
from beamload.transforms.warehouses.teradata.sql import quoted
from beamload.transforms.warehouses.teradata.types import storable
from tests.teradata_stand_in.database import PASSWORD, USER, Database
from tests.teradata_stand_in.driver import teradatasql as stand_in_driver
from tests.teradata_stand_in.server import serving
from tests.transforms.warehouses.harness import Harness

_PASSWORD = "BEAMLOAD_TEST_TERADATA_PASSWORD"
_LOST = (
    "[Teradata SQL Driver] [Error 301] [SQLState 08S01] Lost connection to the Teradata Database"
)


class TeradataHarness(Harness):
    options = {"password": f"env:{_PASSWORD}"}  # noqa: RUF012

    def __init__(self, to, stand_in=None):
        self.to, self.stand_in = to, stand_in

    def warehouse(self, table="t", **options):
        return Teradata(self.to, table, TeradataOptions.of(**self.options | options))

    @contextmanager
    def _catalog(self, table="t"):
        with self.warehouse()._logon.session() as session:
            yield Catalog(session, None, table, TeradataOptions())

    def sql(self, statement, *values):
        with self._catalog() as catalog:
            return catalog.session.rows(statement, *values)

    def tables(self):
        with self._catalog() as catalog:
            query = "SELECT TableName FROM DBC.TablesV WHERE UPPER(DatabaseName) = UPPER(?)"
            return {name for (name,) in catalog.session.rows(query, catalog.database)}

    def rows(self, table):
        def value(column, found):
            if found is not None and column.type == "TIMESTAMP":
                return found.astimezone(UTC)
            return bool(found) if found is not None and column.type == "BOOL" else found

        with self._catalog(table) as catalog:
            columns, rows = (
                catalog.layout().columns,
                catalog.session.rows(f"SELECT * FROM {catalog.target}"),
            )
        return [{c.name: value(c, v) for c, v in zip(columns, row, strict=True)} for row in rows]

    def create(self, table, columns):
        with self._catalog(table) as catalog:
            if loads := catalog.history():
                self._let_pass(loads[-1].loaded_at + timedelta(seconds=2.1) - datetime.now(UTC))
            catalog.create(catalog.target, map(storable, columns))
            for statement in comments(catalog.target, columns):
                catalog.session.run(statement)

    @staticmethod
    def _let_pass(time):
        """The dictionary has whole seconds, so a table made at once seems older than the load."""
        sleep(max(time.total_seconds(), 0))

    def outlast_the_clock(self):
        time.sleep(2.1)

    def create_with_defaults(self, table, **defaults):
        columns = ", ".join(f"{c} BIGINT{f' DEFAULT {n}' * bool(n)}" for c, n in defaults.items())
        self.sql(f"CREATE MULTISET TABLE {table} ({columns}) NO PRIMARY INDEX")

    def drop(self, table):
        self.sql(f"DROP TABLE {quoted(table)}")

    @contextmanager
    def failing(self, fault):
        driver, publishing = import_module("teradatasql"), threading.local()
        send = driver.TeradataCursor.executemany

        def cut(cursor, *request):
            if not getattr(publishing, "now", False) or not fault.strikes(request[0]):
                return send(cursor, *request)
            if fault.after:
                send(cursor, *request)
            cursor.connection.close()
            raise driver.OperationalError(_LOST)

        def marked(method):
            def call(*arguments):
                publishing.now = True
                try:
                    return method(*arguments)
                finally:
                    publishing.now = False

            return call

        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(driver.TeradataCursor, "executemany", cut)
            patch.setattr(Teradata, "prepare", marked(Teradata.prepare))
            patch.setattr(Teradata, "publish", marked(Teradata.publish))
            yield


@contextmanager
def stand_in():
    """Also for the processes that the test starts."""
    database, folder = Database(), str(Path(stand_in_driver.__file__).parent)
    with serving(database) as socket, pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, "teradatasql", stand_in_driver)
        patch.setenv("PYTHONPATH", folder, os.pathsep)
        patch.setenv("TERADATA_STAND_IN", socket)
        patch.setenv(_PASSWORD, PASSWORD)
        yield TeradataHarness(f"teradata://{USER}@127.0.0.1/shop", database)


@contextmanager
def harness(request):
    if "BEAMLOAD_TEST_TERADATA" not in os.environ:
        with stand_in() as teradata:
            yield teradata
        return
    live = TeradataHarness(os.environ["BEAMLOAD_TEST_TERADATA"])
    if live.tables():
        pytest.exit(
            "BEAMLOAD_TEST_TERADATA must name an empty database: the tests drop its tables."
        )
    try:
        yield live
    finally:
        for table in live.tables():
            live.drop(table)

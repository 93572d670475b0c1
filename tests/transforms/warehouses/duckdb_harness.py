from contextlib import contextmanager
from unittest import mock

import duckdb

from beamload.transforms.warehouses.duckdb import DuckDB, warehouse
from beamload.transforms.warehouses.duckdb.tables import DuckTable
from tests.transforms.warehouses.harness import Harness


@contextmanager
def harness(request):
    yield DuckDBHarness(request.getfixturevalue("tmp_path") / "w.duckdb")


class DuckDBHarness(Harness):
    def __init__(self, path):
        self.to = str(path)

    def sql(self, query):
        with duckdb.connect(self.to) as database:
            database.execute("SET TimeZone = 'UTC'")
            result = database.sql(query)
            return None if result is None else result.to_arrow_table().to_pylist()

    def tables(self):
        return {row["table_name"] for row in self.sql("FROM duckdb_tables()")}

    def rows(self, table):
        return self.sql(f'FROM "{table}"')

    def create(self, table, columns):
        with duckdb.connect(self.to) as database:
            DuckTable(database, "main", table).create(columns)

    def create_with_defaults(self, table, **defaults):
        columns = ", ".join(f"{c} BIGINT{f' DEFAULT {n}' * bool(n)}" for c, n in defaults.items())
        self.sql(f"CREATE TABLE {table} ({columns})")

    def drop(self, table):
        self.sql(f'DROP TABLE "{table}"')

    @contextmanager
    def failing(self, fault):
        publish, connected = DuckDB.publish, warehouse.connected

        class Failing:
            def __init__(self, database):
                self._database = database

            def __getattr__(self, name):
                return getattr(self._database, name)

            def execute(self, *arguments):
                fails = fault.strikes(arguments[0])
                if not fails or fault.after:
                    self._database.execute(*arguments)
                if fails:
                    raise duckdb.IOException("The test broke this call")
                return self._database

        @contextmanager
        def failing_connection(*arguments):
            with connected(*arguments) as database:
                yield Failing(database)

        def failing_publish(*arguments):
            with mock.patch.object(warehouse, "connected", failing_connection):
                return publish(*arguments)

        with mock.patch.object(DuckDB, "publish", failing_publish):
            yield

"""Stands in for the real module: its classes and bind rules, over a socket to `server.py`.

Put this folder on PYTHONPATH, and the server's socket in TERADATA_STAND_IN.
"""

import datetime
import decimal
import os
import re
import struct
from multiprocessing.connection import Client

_STACK = (
    "\n at gosqldriver/teradatasql.formatError ErrorUtil.go:85\n at runtime.goexit asm_amd64.s:1"
)
_DRIVER = "[Version 20.0.0.76] [Session 0] [Teradata SQL Driver]"
_BINDABLE = str, int, float, decimal.Decimal, datetime.date, datetime.time, bytes, type(None)


class Error(Exception):
    pass


class OperationalError(Error):
    pass


class TeradataConnection:
    def __init__(self, **parameters):
        try:
            self._socket = Client(os.environ["TERADATA_STAND_IN"], "AF_UNIX")
        except OSError:
            cause = f"[Error 444] [SQLState 08001] Failed to connect to {parameters['host']}"
            raise OperationalError(f"{_DRIVER} {cause}{_STACK}") from None
        try:
            self._ask(parameters)
        except Error:
            self.close()
            raise

    def _ask(self, *request):
        try:
            self._socket.send(request)
            error, reply = self._socket.recv()
        except (OSError, EOFError):
            error = (
                f"{_DRIVER} [Error 301] [SQLState 08S01] Lost connection to the Teradata Database"
            )
        if error:
            raise OperationalError(error + _STACK)
        return reply

    def cursor(self):
        return TeradataCursor(self)

    def commit(self):
        self.cursor().execute("{fn teradata_commit}")

    def rollback(self):
        self.cursor().execute("{fn teradata_rollback}")

    def _set_autocommit(self, on):
        state = "on" if on else "off"
        self.cursor().execute(f"{{fn teradata_nativesql}}{{fn teradata_autocommit_{state}}}")

    autocommit = property(fset=_set_autocommit)

    def close(self):
        self._socket.close()


class TeradataCursor:
    def __init__(self, connection):
        self.connection, self.rowcount, self._rows = connection, -1, []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        pass

    def execute(self, sql, values=None):
        self.executemany(sql, [values] if values else None)

    def executemany(self, sql, rows):
        if type(rows) not in (list, tuple, type(None)):
            raise TypeError(f"seqOfParams unexpected type {type(rows)}")
        for row in rows or ():
            if not row:
                raise ValueError("seqOfParams[0] is zero length")
            for value in row:
                if not isinstance(value, _BINDABLE):
                    raise TypeError(f"seqOfParams unexpected type {type(value)}")
                if isinstance(value, int):
                    struct.pack(">q", value)
        if file := re.search(r"\{fn teradata_read_parquet\(([^()]*)\)\}", sql):
            if rows:
                raise OperationalError(f"{_DRIVER} [Error 535] Values and a file{_STACK}")
            rows = _read_parquet(file[1])
        counts, self._rows = self.connection._ask(sql, rows)
        self.rowcount, *self._counts = counts if isinstance(counts, list) else [counts]

    def nextset(self):
        self.rowcount = self._counts.pop(0) if self._counts else -1
        return self.rowcount >= 0

    def fetchone(self):
        return self._rows.pop(0) if self._rows else None


def _read_parquet(path):
    """Only the types that the README and its samples show, and doubles."""
    import pyarrow.parquet as pq

    table = pq.ParquetFile(path).read()
    if not len(table) or {*map(str, table.schema.types)} - {"int64", "double", "string", "binary"}:
        raise OperationalError(f"{_DRIVER} [Error 535] Cannot read {table.schema}{_STACK}")
    return list(zip(*(column.to_pylist() for column in table.columns), strict=True))


connect = TeradataConnection

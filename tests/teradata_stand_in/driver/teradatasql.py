"""Stands in for the real module: its classes and bind rules, over a socket to `server.py`.

Put this folder on PYTHONPATH, and the server's socket in TERADATA_STAND_IN.
"""

import datetime
import decimal
import os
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
        self.rowcount, self._rows = self.connection._ask(sql, rows)

    def fetchone(self):
        return self._rows.pop(0) if self._rows else None


connect = TeradataConnection

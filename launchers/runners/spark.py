"""A Spark standalone cluster, as far as the driver's log tells."""

import re
import socket
import time
from contextlib import suppress

from beamload.transforms.records.errors import LoadError


class Spark:
    def __init__(self, url: str) -> None:
        self.url = url
        self._executors: set[str] = set()
        self._idle_since: float | None = None
        self.application: str | None = None

    def check_master(self) -> None:
        """The driver would try for a minute."""
        for master in self.url.removeprefix("spark://").split(","):
            host, _, port = master.rpartition(":")
            with suppress(OSError, ValueError, OverflowError):
                return socket.create_connection((host.strip("[]"), int(port)), timeout=30).close()
        raise LoadError(f"The Spark master at {self.url} did not answer. Check spark_master_url.")

    def read(self, line: str) -> None:
        if found := re.search(r"Connected to Spark cluster with app ID (\S+)", line):
            self.application = found[1]
        elif found := re.search(r"Granted executor ID (\S+)", line):
            self._executors.add(found[1])
        elif found := re.search(r"Executor (app-\S+) removed", line):
            self._executors.discard(found[1])
        else:
            return
        self._idle_since = None if self._executors else time.monotonic()

    @property
    def seconds_without_executor(self) -> float:
        since = self._idle_since
        return 0 if since is None else time.monotonic() - since

"""An engine's log: kept out of sight, and kept in a file if the job fails."""

import logging
import re
import tempfile
import threading
from contextlib import suppress
from pathlib import Path

_log = logging.getLogger("beamload.engine")

# As SLF4J and Log4j, Spark, and Python's logging write them by default.
_RECORD = re.compile(
    r"\b(DEBUG|INFO|WARN)\]? +(\[.*?\] +)?(org\.apache|org\.sparkproject|akka)\."
    r"|^\d\d/\d\d/\d\d [\d:]+ (DEBUG|INFO|WARN) |^(DEBUG|INFO):apache_beam\."
    r"|^(SLF4J|Using Spark's default log4j|Picked up JAVA_TOOL_OPTIONS)"
)
_REST_OF_RECORD = re.compile(r"\s|Caused by: |This ensures that |(\w+\.)+[\w$]*(Exception|Error)\b")
_FRAME = re.compile(r"\t+(at (\S*/)?(org\.apache|akka|java|jdk|scala|sun)\.|\.\.\. \d+ more)")


class EngineLog:
    def __init__(self, runner: str) -> None:
        # Only its owner can read it.
        handle, self._path = tempfile.mkstemp(prefix=f"beamload-{runner}-", suffix=".log")
        self._file = open(handle, "w", 1, "utf-8", "backslashreplace")  # noqa: PTH123, SIM115
        self._lock, self._kept, self._in_record = threading.Lock(), False, False

    def write(self, line: str) -> None:
        _log.debug("%s", line)
        self._save(line)

    def sift(self, line: str) -> bool:
        """Saves a line of a program's output. True if the engine wrote it."""
        goes_on = self._in_record and _REST_OF_RECORD.match(line)
        self._in_record = bool(goes_on or _RECORD.search(line))
        is_engines = self._in_record or bool(_FRAME.match(line))
        (self.write if is_engines else self._save)(line)
        return is_engines

    def keep(self) -> str:
        """A sentence for the failure's message."""
        self._kept = True
        return f"The engine's log is in {self._path}"

    def close(self) -> None:
        with self._lock, suppress(OSError):
            self._file.close()
        if not self._kept:
            Path(self._path).unlink(missing_ok=True)

    def _save(self, line: str) -> None:
        # If the disk is full and nobody read the engine's output, it would block.
        with self._lock, suppress(OSError, ValueError):
            self._file.write(f"{line}\n")

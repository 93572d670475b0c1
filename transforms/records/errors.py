"""The errors that users are meant to read: one message with the place, the cause and the fix."""

import re
from collections.abc import Container, Sequence
from typing import Any

_QUOTED = re.compile(r"""(?<![\w/])b?('(?:[^'\\\n]|\\.)*'|"(?:[^"\\\n]|\\.)*")""")
_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


class BeamloadError(Exception):
    """Base of every expected error. The command line prints these with no traceback."""

    reports: Sequence[Any] = ()
    """The `LoadReport` of each table, where a launcher got them."""
    report: Any = None
    """What `load` or `check` found, where one of them raised this."""


class UsageError(BeamloadError, ValueError):
    """The request itself is wrong, and nothing was started (exit status 2)."""


class LoadError(BeamloadError):
    """A load or job failed, and running it again unchanged will not help (exit status 1)."""


class UnavailableError(LoadError):
    """A service gave no answer, so what was asked of it may or may not have been done."""


class RaceError(LoadError):
    """Another load, program or upload got in the way. Trying again will mend it."""


class RowsError(LoadError):
    """The table refused these rows. Trying the same files again cannot help; others can load."""


class FetchError(LoadError):
    """A store would not give a file's bytes, which says nothing about the file's content."""


def excerpt(value: object, limit: int = 60) -> str:
    """A user's value for a message: quoted, escaped and short."""
    text = value if isinstance(value, str) else str(value)
    return repr(text if len(text) <= limit else text[:limit] + "…")


def withheld(text: str, names: Container[str] = ()) -> str:
    """A message without the values that `excerpt` put into it. Columns' `names` stay."""

    def shown(found: re.Match[str]) -> str:
        inner = found[0][1:-1]
        return found[0] if not inner or inner in names else "'…'"

    return _QUOTED.sub(shown, text)


def shown_name(uri: str) -> str:
    """A file's name as text. On disk it may have bytes that are not UTF-8, which are escaped."""
    return uri.encode(errors="backslashreplace").decode()


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def printable(text: str) -> str:
    """Escapes control characters, so that a file's content or name cannot drive the terminal."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)

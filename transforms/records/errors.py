"""The errors that users are meant to read: one message with the place, the cause and the fix."""


class BeamloadError(Exception):
    """Base of every expected error. The command line prints these with no traceback."""


class UsageError(BeamloadError, ValueError):
    """The request itself is wrong, and nothing was started (exit status 2)."""


class LoadError(BeamloadError):
    """A load or job failed, and running it again unchanged will not help (exit status 1)."""


def excerpt(value: object, limit: int = 60) -> str:
    """A user's value for a message: quoted, escaped and short."""
    text = value if isinstance(value, str) else str(value)
    return repr(text if len(text) <= limit else text[:limit] + "…")


def shown_name(uri: str) -> str:
    """A file's name as text. On disk it may have bytes that are not UTF-8, which are escaped."""
    return uri.encode(errors="backslashreplace").decode()


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"

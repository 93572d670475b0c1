"""Where an option takes SQL or a .sql file, which of the two a text is."""

import re

_PLAINLY_A_PATH = re.compile(r"\w+://|/(?!\*)|\.\.?/|~/")
_STATEMENT = re.compile(
    r"""
    .*[\r\n]                                          # Several lines.
    | \s*(--|/\*|\#\s)                                # A comment first.
    | [\s(]*[a-z]+(?=[\s;(*]).*([\s;]--|--\s|\s\#\s)  # Any first word, and a comment set apart.
    | [\s(]*(select|with|insert|update|delete|merge|create|alter|drop)\s.*(--|\#|\sfrom\s)
    """,
    re.IGNORECASE | re.VERBOSE,
)


def names_sql_file(text: str) -> bool:
    """A path may have spaces, and SQL may end in a comment that names a file. Does no IO.

    A file whose name reads like a statement is given as `./NAME`.
    """
    if not text.lower().endswith(".sql"):
        return False
    return bool(_PLAINLY_A_PATH.match(text)) or not _STATEMENT.match(text)

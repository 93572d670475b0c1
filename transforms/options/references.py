"""The syntax of a reference to a secret. `beamload.transforms.cloud.secrets` resolves one."""

import re
from typing import Annotated

from pydantic import AfterValidator

from beamload.transforms.records.errors import UsageError

_REFERENCE = re.compile(
    r"env:[A-Za-z_]\w*"
    r"|file:[^\n{}]+"
    r"|projects/[\w.:-]+/(locations/[\w-]+/)?secrets/[\w-]+(/versions/[\w-]+)?"
)
ANONYMOUS = "anonymous"
FEDERATION = re.compile(r"google:(?P<tenant>[\w.-]+)/(?P<client>[0-9a-fA-F-]{36})")
"""With `ANONYMOUS`, the Azure credentials that hold no secret and so need no reference."""


def is_reference(text: str) -> bool:
    return bool(_REFERENCE.fullmatch(text))


def check_reference(text: str) -> str:
    """Returns a reference. Anything else is refused, unechoed, as it may be the secret itself."""
    if not is_reference(text):
        raise UsageError(
            "Give a reference, never the secret itself: env:NAME, file:PATH or "
            "projects/PROJECT/secrets/NAME."
        )
    return text


def account_and_reference(text: str) -> tuple[str | None, str]:
    """The two parts of `[ACCOUNT=]REF`."""
    named = re.fullmatch(r"([a-z0-9-]{1,40})=(.*)", text)
    account, rest = named.groups() if named else (None, text)
    return account, rest if rest == ANONYMOUS or FEDERATION.fullmatch(rest) else check_reference(
        rest
    )


Reference = Annotated[str, AfterValidator(check_reference)]
"""The type of an option that names a secret."""

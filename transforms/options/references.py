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
    if match := re.fullmatch(r"([a-z0-9]{1,24})=(.*)", text):
        return match[1], check_reference(match[2])
    return None, check_reference(text)


Reference = Annotated[str, AfterValidator(check_reference)]
"""The type of an option that names a secret."""

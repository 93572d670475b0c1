"""Secrets travel as references, and are resolved in the process that uses them."""

import base64
import os
import re
from pathlib import Path

from beamload.transforms.cloud.retries import TIMEOUT
from beamload.transforms.options.access import Access
from beamload.transforms.options.references import check_reference
from beamload.transforms.records.errors import LoadError

__all__ = ["check_reference", "resolve"]


def resolve(reference: str, access: Access) -> str:
    """The secret that `env:NAME`, `file:PATH` or a Secret Manager name stands for."""
    kind, _, name = check_reference(reference).partition(":")
    if kind == "env":
        if name not in os.environ:
            raise LoadError(f"The environment variable {name} is not set where the load runs.")
        return os.environ[name]
    data = _from_file(name) if kind == "file" else _from_secret_manager(reference, access)
    try:
        # Editors and `echo` end a file with a line break that is no part of the secret.
        return data.decode().rstrip("\r\n")
    except UnicodeDecodeError:
        raise LoadError(f"The secret in {reference} is not UTF-8 text.") from None


def _from_file(path: str) -> bytes:
    try:
        return Path(path).expanduser().read_bytes()
    except OSError as error:
        raise LoadError(
            f"Cannot read the secret in {path}: {error.strerror}. The file must exist on every "
            "machine that runs the load."
        ) from None


def _from_secret_manager(name: str, access: Access) -> bytes:
    # Imported here: other references need no Google library, and credentials are secrets too.
    from google.api_core.exceptions import from_http_response

    from beamload.transforms.cloud.google_auth import google_session
    from beamload.transforms.cloud.google_calls import explained, retried

    version = name if "/versions/" in name else f"{name}/versions/latest"

    def fetch() -> bytes:
        response = session.get(f"{_secret_manager(name)}/v1/{version}:access", timeout=TIMEOUT)
        if not response.ok:
            raise from_http_response(response)
        return base64.b64decode(response.json()["payload"]["data"])

    with explained(f"read the secret {name}"), google_session(access) as session:
        return retried(fetch)


def _secret_manager(name: str) -> str:
    if region := re.search(r"/locations/([\w-]+)/secrets/", name):
        return f"https://secretmanager.{region[1]}.rep.googleapis.com"
    return "https://secretmanager.googleapis.com"

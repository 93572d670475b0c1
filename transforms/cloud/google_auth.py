"""Signs in to Google, and makes the HTTP sessions that its clients use."""

import json
import os
import warnings
from functools import cache
from typing import Any
from urllib.parse import urlsplit

import google.auth
from google.auth import impersonated_credentials
from google.auth.credentials import AnonymousCredentials, Credentials
from google.auth.exceptions import GoogleAuthError
from google.auth.transport.requests import AuthorizedSession
from google.oauth2 import service_account
from requests.adapters import HTTPAdapter

from beamload.transforms.cloud import retries, secret_manager
from beamload.transforms.cloud.secret_text import secret_text
from beamload.transforms.options.access import Access
from beamload.transforms.records.errors import LoadError
from beamload.transforms.records.lazy import lazy

_SCOPES = ["https://www.googleapis.com/auth/cloud-platform"]
_CONNECTIONS = 64


class _Session(AuthorizedSession):
    """Reads the proxy variables once for each host. That is otherwise half of a request's work."""

    @lazy
    def _settings(self) -> dict[str, Any]:
        return {}

    def merge_environment_settings(self, url: Any, *given: Any, **named: Any) -> Any:
        key = repr((urlsplit(url)[:2], given, named))
        if key not in self._settings:
            self._settings[key] = super().merge_environment_settings(url, *given, **named)
        return self._settings[key]


def google_credentials(access: Access) -> Credentials:
    """Returns `--gcp-credentials` or Google's defaults, after impersonation and delegation."""
    return _signed_in(access.only_access())[0]


def google_project(access: Access) -> str | None:
    """Returns the project that the environment or the credentials name, if any."""
    return os.environ.get("GOOGLE_CLOUD_PROJECT") or _signed_in(access.only_access())[1]


def google_session(access: Access, emulator_variable: str = "") -> AuthorizedSession:
    """Returns an HTTP session for many threads. An emulator is never sent credentials."""
    emulated = os.environ.get(emulator_variable)
    credentials = AnonymousCredentials() if emulated else google_credentials(access)
    session = _Session(credentials)  # type: ignore[no-untyped-call]
    for scheme in ("http://", "https://"):
        session.mount(scheme, HTTPAdapter(pool_maxsize=_CONNECTIONS))
    session.hooks["response"].append(lambda response, **_: retries.answered(response.url))
    return session


def emulator_options(variable: str) -> dict[str, str]:
    """Returns client options for an emulator variable, whose value may be a bare HOST:PORT."""
    host = os.environ.get(variable, "").rstrip("/")
    if not host:
        return {}
    return {"api_endpoint": host if "://" in host else f"http://{host}"}


@cache
def _signed_in(access: Access) -> tuple[Credentials, str | None]:
    with warnings.catch_warnings():
        # The library warns of credentials from strangers; these are the user's own.
        warnings.simplefilter("ignore")
        credentials, project = _given(access.gcp_credentials) or _default()
    if access.gcp_impersonate:
        *chain, target = access.gcp_impersonate
        delegates = [f"projects/-/serviceAccounts/{account}" for account in chain]
        credentials = impersonated_credentials.Credentials(
            credentials, target, _SCOPES, delegates or None, subject=access.gcp_delegate_to
        )
    elif access.gcp_delegate_to:
        if not isinstance(credentials, service_account.Credentials):
            raise LoadError(
                "--gcp-delegate-to needs a service account: give its key with --gcp-credentials, "
                "or name it with --gcp-impersonate."
            )
        credentials = credentials.with_subject(access.gcp_delegate_to)
    return credentials, project


def _given(reference: str | None) -> tuple[Credentials, str | None] | None:
    if reference is None:
        return None
    # Credentials that are kept in Secret Manager are fetched with the default ones.
    text = secret_text(reference, lambda name: secret_manager.fetch(name, _default()[0]))
    try:
        found: tuple[Credentials, str | None]
        found = google.auth.load_credentials_from_dict(json.loads(text), _SCOPES)
        return found
    except (GoogleAuthError, ValueError):
        # The cause may quote the secret.
        raise LoadError(
            f"{reference} does not hold Google credentials. It should be the JSON of a service "
            "account key, an authorized user or an external account."
        ) from None


def _default() -> tuple[Credentials, str | None]:
    try:
        return google.auth.default(_SCOPES)
    except GoogleAuthError:
        if os.environ.get("GOOGLE_APPLICATION_CREDENTIALS"):
            raise LoadError(
                "GOOGLE_APPLICATION_CREDENTIALS does not name a file of Google credentials; "
                "correct it or unset it."
            ) from None
        raise LoadError(
            "No Google credentials were found: run `gcloud auth application-default login`, or "
            "give --gcp-credentials."
        ) from None

"""Entra service principals: by a secret, by a certificate, or by trust in a Google identity."""

import re
from collections.abc import Mapping
from typing import Any

from azure.core.credentials import TokenCredential
from azure.identity import (
    AzureAuthorityHosts,
    CertificateCredential,
    ClientAssertionCredential,
    ClientSecretCredential,
)

from beamload.transforms.options.access import Access
from beamload.transforms.records.errors import LoadError

# As `az ad sp create-for-rbac` prints them, with and without --json-auth.
_NAMES = {
    "tenant": ("tenant", "tenantid"),
    "client": ("client", "clientid", "appid"),
    "secret": ("password", "clientsecret"),
    "certificate": ("certificate",),
}
# Each has its own Entra, with its own ending for the audience of a federated token.
_NATIONAL_CLOUDS = {
    "core.usgovcloudapi.net": (AzureAuthorityHosts.AZURE_GOVERNMENT, "USGov"),
    "core.chinacloudapi.cn": (AzureAuthorityHosts.AZURE_CHINA, "China"),
}


def principal(given: Mapping[str, Any], cloud: str, access: Access) -> TokenCredential:
    """Raises ValueError if `given` is not one. Sends nothing yet."""
    fields = {name.lower().replace("_", ""): value for name, value in given.items()}
    tenant, client, secret, certificate = (
        next((str(fields[name]) for name in names if fields.get(name)), "")
        for names in _NAMES.values()
    )
    # Entra quotes a wrong id in its errors, so a secret in its place must not get that far.
    if not tenant or not re.fullmatch(r"[0-9a-f-]{36}", client, re.I):
        raise ValueError
    authority, ending = _NATIONAL_CLOUDS.get(cloud, (None, ""))
    settings: dict[str, Any] = {"authority": authority, "retry_total": 0}  # The store retries.
    if secret:
        return ClientSecretCredential(tenant, client, secret, **settings)
    if certificate:
        pem = certificate.encode()
        return CertificateCredential(tenant, client, certificate_data=pem, **settings)
    audience = f"api://AzureADTokenExchange{ending}"
    return ClientAssertionCredential(
        tenant, client, lambda: _google_id_token(access, audience), **settings
    )


def _google_id_token(access: Access, audience: str) -> str:
    # Imported here, since Azure's other credentials need none of Google's slow libraries.
    from google.auth import compute_engine, impersonated_credentials
    from google.auth.transport.requests import Request
    from google.oauth2 import service_account

    from beamload.transforms.cloud import google_auth, google_calls

    ours, request = google_auth.google_credentials(access), Request()

    def fetch() -> str:
        token: Any
        if isinstance(ours, compute_engine.Credentials):
            token = compute_engine.IDTokenCredentials(
                request, audience, use_metadata_identity_endpoint=True
            )
        elif isinstance(ours, impersonated_credentials.Credentials):
            token = impersonated_credentials.IDTokenCredentials(ours, audience)
        elif isinstance(ours, service_account.Credentials):
            token = service_account.IDTokenCredentials(
                ours.signer, ours.signer_email, "https://oauth2.googleapis.com/token", audience
            )
        else:
            raise LoadError(
                "An Azure service principal with no password or certificate signs in as a Google "
                "service account, and the Google credentials here are not one's. Name the account "
                "that Entra trusts with --gcp-impersonate."
            )
        token.refresh(request)
        return str(token.token)

    with google_calls.explained("get a Google ID token for Azure"):
        return google_calls.retried(fetch)

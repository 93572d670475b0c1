"""Who the load is, to an Azure storage account."""

import base64
import logging
import os
import re
from collections.abc import Iterator
from functools import cache
from typing import Any

from azure.core.exceptions import ClientAuthenticationError
from azure.identity import DefaultAzureCredential
from azure.storage.blob import BlobServiceClient
from requests import Session
from requests.adapters import HTTPAdapter

from beamload.transforms.cloud import secrets
from beamload.transforms.cloud.retries import TIMEOUT
from beamload.transforms.options.access import Access
from beamload.transforms.options.references import account_and_reference
from beamload.transforms.records.errors import LoadError
from beamload.transforms.stores.azure.addresses import BlobAddress

_CONNECTIONS = 64


def service_clients(address: BlobAddress, access: Access) -> list[BlobServiceClient]:
    """The clients to try, in order: the account's secret; else an identity, then nobody."""
    url = f"https://{address.host}"
    for named, reference in _references(access):
        if named in (None, address.account):
            secret = secrets.resolve(reference, access).strip()
            client = _client(url, secret, reference)
            # A connection string is for its own account, and must not answer for another.
            if named or client.account_name == address.account:
                _check_account(client, address, reference)
                return [client]
    # Another tenant's public container refuses our identity, and admits anyone without one.
    credentials = [identity, None] if (identity := _identity()) else [None]
    return [BlobServiceClient(url, credential, **_settings()) for credential in credentials]


def _references(access: Access) -> Iterator[tuple[str | None, str]]:
    given = [account_and_reference(text) for text in access.azure_credential]
    yield from sorted(given, key=lambda pair: pair[0] is None)
    if os.environ.get("AZURE_STORAGE_CONNECTION_STRING"):
        yield None, "env:AZURE_STORAGE_CONNECTION_STRING"
    for variable in ("AZURE_STORAGE_KEY", "AZURE_STORAGE_SAS_TOKEN"):
        if os.environ.get(variable):
            yield os.environ.get("AZURE_STORAGE_ACCOUNT") or None, f"env:{variable}"


def _client(url: str, secret: str, reference: str) -> BlobServiceClient:
    try:
        if re.search(r"(AccountName|BlobEndpoint|UseDevelopmentStorage)=", secret, re.I):
            return BlobServiceClient.from_connection_string(secret, **_settings())
        if re.search(r"(^|[?&])sig=", secret):
            # The portal also hands out a SAS at the end of a URL.
            return BlobServiceClient(url, secret.rpartition("?")[2], **_settings())
        if base64.b64decode(secret, validate=True):
            return BlobServiceClient(url, secret, **_settings())
    except ValueError:
        pass  # Its message may quote the secret.
    raise LoadError(f"{reference} does not hold an Azure connection string, account key or SAS.")


def _check_account(client: BlobServiceClient, address: BlobAddress, reference: str) -> None:
    if client.account_name not in (None, address.account):
        raise LoadError(
            f"{reference} is a connection string for the account {client.account_name}, not "
            f"{address.account}. Correct --azure-credential."
        )


@cache
def _identity() -> DefaultAzureCredential | None:
    # Having no identity is normal, and the library would log a page about it.
    logging.getLogger("azure.identity").setLevel(logging.ERROR)
    try:
        credential = DefaultAzureCredential()
        credential.get_token("https://storage.azure.com/.default")
    except ClientAuthenticationError:
        return None
    return credential


def _settings() -> dict[str, Any]:
    session = Session()
    for scheme in ("http://", "https://"):
        session.mount(scheme, HTTPAdapter(pool_maxsize=_CONNECTIONS))
    return {
        "session": session,
        "retry_total": 0,  # The store retries.
        "connection_timeout": TIMEOUT[0],
        "read_timeout": TIMEOUT[1],
        "max_single_get_size": 1 << 40,  # A range is one request, whatever its size.
        "max_single_put_size": 16 << 20,
    }

"""Who the load is, to an Azure storage account."""

import base64
import json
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
from beamload.transforms.options.references import ANONYMOUS, FEDERATION, account_and_reference
from beamload.transforms.records.errors import LoadError
from beamload.transforms.stores.azure.addresses import ONELAKE, BlobAddress
from beamload.transforms.stores.azure.principals import principal

_CONNECTIONS = 64

# Having no identity is normal, and the library would log a page about it.
logging.getLogger("azure.identity").setLevel(logging.ERROR)


def service_clients(address: BlobAddress, access: Access) -> list[BlobServiceClient]:
    """The clients to try, in order: the account's secret; else an identity, then nobody."""
    for named, reference in _references(access):
        if named in (None, address.account):
            client = _client(address, reference, access)
            if client.account_name in (None, address.account):
                # OneLake takes no account's key, nor the SAS that is meant for any account.
                if named or address.cloud != ONELAKE or hasattr(client.credential, "get_token"):
                    return [client]
            # A connection string is for its own account, and must not answer for another.
            elif named:
                raise LoadError(
                    f"{reference} is a connection string for the account {client.account_name}, "
                    f"not {address.account}. Correct --azure-credential."
                )
    # Another tenant's public container refuses our identity, and admits anyone without one.
    credentials = [identity, None] if (identity := _identity()) else [None]
    return [_at(address, credential) for credential in credentials]


def _references(access: Access) -> Iterator[tuple[str | None, str]]:
    given = [account_and_reference(text) for text in access.azure_credential]
    yield from sorted(given, key=lambda pair: pair[0] is None)
    if os.environ.get("AZURE_STORAGE_CONNECTION_STRING"):
        yield None, "env:AZURE_STORAGE_CONNECTION_STRING"
    for variable in ("AZURE_STORAGE_KEY", "AZURE_STORAGE_SAS_TOKEN"):
        if os.environ.get(variable):
            yield os.environ.get("AZURE_STORAGE_ACCOUNT") or None, f"env:{variable}"


def _client(address: BlobAddress, reference: str, access: Access) -> BlobServiceClient:
    if reference == ANONYMOUS:
        return _at(address, None)
    try:
        if ids := FEDERATION.fullmatch(reference):
            return _at(address, principal(ids.groupdict(), address.cloud, access))
        secret = secrets.resolve(reference, access).removeprefix("\ufeff").strip()
        if secret.startswith("{"):
            return _at(address, principal(json.loads(secret), address.cloud, access))
        if re.search(r"(AccountName|BlobEndpoint|UseDevelopmentStorage)=", secret, re.I):
            return BlobServiceClient.from_connection_string(secret, **_settings())
        if re.search(r"(^|[?&])sig=", secret):
            # The portal also hands out a SAS at the end of a URL.
            return _at(address, secret.rpartition("?")[2])
        if base64.b64decode(secret, validate=True):
            return _at(address, {"account_name": address.account, "account_key": secret})
    except (TypeError, ValueError):
        pass  # Its message may quote the secret.
    raise LoadError(
        f"{reference} does not hold an Azure connection string, account key or SAS, nor the JSON "
        "of a service principal: tenant, appId, and a password or an unencrypted PEM certificate."
    )


def _at(address: BlobAddress, credential: Any) -> BlobServiceClient:
    return BlobServiceClient(f"https://{address.host}", credential, **_settings())


@cache
def _identity() -> DefaultAzureCredential | None:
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

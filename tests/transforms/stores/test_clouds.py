"""GCS and Azure on the wire: requests, faults and credentials."""

import gzip
import hashlib
import os
import time
import traceback

import pytest
from azure.storage.blob import ContentSettings

from beamload.transforms import stores
from beamload.transforms.cloud import retries
from beamload.transforms.options.access import Access
from beamload.transforms.records.errors import LoadError
from beamload.transforms.stores.azure.addresses import parse_address
from beamload.transforms.stores.azure.auth import service_clients
from beamload.transforms.stores.matching import match
from tests.servers.clouds import AZURE_KEYS, Azurite
from tests.servers.proxy import CUT, HALF_REPLY, LOST_REPLY

ACCESS = Access(azure_credential=Azurite.credentials)


@pytest.fixture(params=["gcs", "azurite"])
def cloud(request):
    return request.getfixturevalue(request.param)


def listed(uri, access=ACCESS):
    return list(match(uri, access))


def test_a_listing_carries_checksums_and_a_range_is_one_request(cloud, proxy):
    data = os.urandom(40 << 20)
    cloud.put("small", b"abc")
    stores.write_bytes(cloud.uri("large"), data, ACCESS)
    wire = proxy(cloud)
    large, small = listed(cloud.uri())
    assert small.checksum == f"md5:{hashlib.md5(b'abc').hexdigest()}"
    assert stores.store_for(large.uri, ACCESS).read(large, 5, 35 << 20) == data[5 : 35 << 20]
    assert len(wire.requests) == 2
    assert wire.bytes_down < 36 << 20


@pytest.mark.parametrize("fault", [429, 503, CUT, LOST_REPLY, HALF_REPLY])
def test_every_call_outlasts_a_fault(cloud, proxy, fault):
    wire = proxy(cloud)
    wire.flaky([fault], every=2)
    store = stores.store_for(cloud.uri(), ACCESS)
    stores.write_bytes(cloud.uri("a"), b"0123456789", ACCESS)
    store.move(cloud.uri("a"), cloud.uri("b"))
    assert [file.uri for file in listed(cloud.uri())] == [cloud.uri("b")]
    assert stores.read_bytes(cloud.uri("b"), ACCESS) == b"0123456789"
    store.delete([cloud.uri("b")])
    assert cloud.names() == []
    assert sum(request.fault == fault for request in wire.requests) >= 4


def test_a_service_that_stays_down_is_explained(cloud, proxy, monkeypatch):
    monkeypatch.setattr(retries, "_PATIENCE", 0.3)
    proxy(cloud).fail(503, times=None)
    with pytest.raises(LoadError, match=r"Cannot list .*stayed busy or down.*Try again later"):
        listed(cloud.uri())


def test_a_dead_endpoint_is_named(cloud, dead_url, monkeypatch):
    monkeypatch.setattr(retries, "_PATIENCE_WITH_NO_CONNECTION", 0.3)
    monkeypatch.setattr(retries, "_answered", set())
    cloud.point_at(dead_url)
    with pytest.raises(LoadError, match=f"{dead_url.removeprefix('http://')} does not answer"):
        listed(cloud.uri("a.csv"))


@pytest.mark.parametrize("name", ["", "a.csv", "*.csv"])
def test_a_missing_bucket_is_named(cloud, name):
    uri = f"{cloud.uri()[:-1]}-typo/{name}"
    with pytest.raises(LoadError, match=r"(bucket|container) \w+-typo does not exist"):
        listed(uri)
    with pytest.raises(LoadError, match=r"(bucket|container) \w+-typo does not exist"):
        stores.write_bytes(f"{uri}x", b"", ACCESS)


def test_content_encoding_is_not_undone(gcs, azurite):
    data = gzip.compress(b"a,b\n" * 100)
    blob = gcs.bucket.blob("a.csv")
    blob.content_encoding = "gzip"
    blob.upload_from_string(data)
    settings = ContentSettings(content_encoding="gzip")
    azurite.clients["first"].upload_blob("a.csv", data, content_settings=settings)
    for uri in (gcs.uri("a.csv"), azurite.uri("a.csv")):
        file = stores.require(uri, ACCESS)
        assert stores.store_for(uri, ACCESS).read(file, 3, 20) == data[3:20]


def test_folder_markers_are_not_files(gcs, azurite):
    gcs.put("d/", b"")
    azurite.clients["first"].upload_blob("d", b"", metadata={"hdi_isfolder": "true"})
    for cloud in (gcs, azurite):
        uri = cloud.put("d/a", b"x")
        assert [file.uri for file in listed(cloud.uri()) + listed(cloud.uri("d"))] == [uri, uri]


def test_the_gcs_client_fetches_no_bucket_for_its_traces(gcs):
    assert gcs.client._bucket_metadata_cache is not None
    assert stores.store_for(gcs.uri(), ACCESS)._client._bucket_metadata_cache is None


def test_gcs_moves_one_generation_within_the_service(gcs, proxy):
    old = stores.require(gcs.put("a", b"old"), ACCESS)
    [new] = listed(gcs.put("a", b"new"))
    assert abs(listed(gcs.uri())[0].modified - time.time()) < 3600
    wire = proxy(gcs)
    store = stores.store_for(gcs.uri(), ACCESS)
    with pytest.raises(LoadError, match="was changed or removed"):
        store.move_version(old, gcs.uri("b"))
    # The emulator overlooks the conditions of a copy and of a deletion.
    wire.fail(412, "rewriteTo/.*/taken")
    with pytest.raises(stores.Changed):
        store.move_version(new, gcs.put("taken", b"other"))
    wire.reset()
    store.move_version(new, gcs.uri("b"))
    copy, delete = (request.path for request in wire.requests)
    assert f"sourceGeneration={new.version}" in copy and "ifGenerationMatch=0" in copy
    assert f"ifGenerationMatch={new.version}" in delete
    assert gcs.names() == ["b", "taken"]


def test_the_gcs_emulator_may_be_given_without_a_scheme(gcs):
    gcs.point_at(gcs.url.removeprefix("http://"))
    assert stores.read_bytes(gcs.put("a", b"x"), Access()) == b"x"


@pytest.mark.parametrize(
    "given", [Azurite.credentials, ("env:AZURITE_first", "env:AZURITE_second")]
)
def test_two_azure_accounts_are_kept_apart(azurite, given):
    uris = [azurite.put("a", account.encode(), account) for account in AZURE_KEYS]
    access = Access(azure_credential=given)
    assert [stores.read_bytes(uri, access) for uri in uris] == [b"first", b"second"]


def test_a_connection_string_for_another_account_is_refused(azurite):
    with pytest.raises(LoadError, match="for the account second, not first"):
        listed(azurite.uri(), Access(azure_credential="first=env:AZURITE_second"))


def test_azures_own_variable_is_the_default(azurite, monkeypatch):
    monkeypatch.setenv("AZURE_STORAGE_CONNECTION_STRING", azurite.connection_string())
    assert stores.read_bytes(azurite.put("a", b"x"), Access()) == b"x"


def test_a_sas_reads_and_its_refusal_does_not_show_it(azurite, monkeypatch):
    sas = azurite.sas(permission="rl")
    monkeypatch.setenv("SAS", f"BlobEndpoint={azurite.url}/first;SharedAccessSignature={sas}")
    access = Access(azure_credential="env:SAS")
    assert stores.read_bytes(azurite.put("a", b"x"), access) == b"x"
    with pytest.raises(LoadError, match=r"may not write it.*Data Contributor") as caught:
        stores.write_bytes(azurite.uri("b"), b"", access)
    assert sas.rpartition("sig=")[2] not in "".join(traceback.format_exception(caught.value))


def test_a_public_container_needs_no_credentials_and_a_private_one_says_so(azurite, monkeypatch):
    monkeypatch.setenv("NOBODY", f"BlobEndpoint={azurite.url}/first")
    access, uri = Access(azure_credential="env:NOBODY"), azurite.put("a", b"x")
    with pytest.raises(LoadError, match="no Azure credentials were found for the account first"):
        listed(azurite.uri(), access)
    azurite.clients["first"].set_container_access_policy({}, public_access="container")
    assert stores.read_bytes(uri, access) == b"x"


def test_a_bare_key_or_sas_goes_to_the_accounts_own_host(monkeypatch):
    """Only builds the clients, which sends nothing."""
    monkeypatch.setenv("KEY", AZURE_KEYS["first"])
    monkeypatch.setenv("SAS", "?sv=2024&sig=abc")
    monkeypatch.setenv("JUNK", "not a key!")
    access = Access(azure_credential=["env:SAS", "one=env:KEY", "three=env:JUNK"])
    [one] = service_clients(parse_address("az://one/c"), access)
    assert (one.primary_hostname, one.credential.account_key) == (
        "one.blob.core.windows.net",
        AZURE_KEYS["first"],
    )
    [two] = service_clients(parse_address("az://two/c"), access)
    assert two.url == "https://two.blob.core.windows.net/?sv=2024&sig=abc"
    with pytest.raises(LoadError, match=r"^env:JUNK does not hold an Azure connection string"):
        service_clients(parse_address("az://three/c"), access)

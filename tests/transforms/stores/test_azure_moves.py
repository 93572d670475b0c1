import time

import pytest

from beamload.transforms import stores
from beamload.transforms.options.access import Access
from beamload.transforms.records.errors import LoadError
from tests.servers.clouds import Azurite

ACCESS = Access(azure_credential=Azurite.credentials)


@pytest.mark.parametrize("account", ["first", "second"])
def test_only_the_version_that_was_seen_moves_and_only_to_a_free_name(azurite, account):
    store, target = stores.store_for(azurite.uri(), ACCESS), azurite.uri("done/a", account)
    old = stores.require(azurite.put("a", b"old"), ACCESS)
    new = stores.require(azurite.put("a", b"new"), ACCESS)
    assert abs(new.modified - time.time()) < 3600
    with pytest.raises(LoadError, match="was changed or removed"):
        store.move_version(old, target)
    store.delete_version(old)
    with pytest.raises(stores.Changed):
        store.move_version(new, azurite.put("taken", b"other", account))
    assert stores.read_bytes(azurite.uri("taken", account), ACCESS) == b"other"
    store.move_version(new, target)
    assert (store.stat(new.uri), stores.read_bytes(target, ACCESS)) == (None, b"new")


def test_the_service_copies_within_an_account(azurite, proxy):
    file = stores.require(azurite.put("a", b"x" * 100_000), ACCESS)
    wire = proxy(azurite)
    stores.store_for(file.uri, ACCESS).move_version(file, azurite.uri("b"))
    assert [request.method for request in wire.requests] == ["PUT", "DELETE"]
    assert wire.bytes_up + wire.bytes_down < 1000

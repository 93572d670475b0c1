"""What the real driver can show with no server: its parameters and its errors."""

import inspect
import socket
from contextlib import ExitStack

import pytest

from beamload.transforms.options.teradata import TeradataOptions
from beamload.transforms.records.errors import LoadError, UnavailableError
from beamload.transforms.warehouses.teradata import Teradata
from tests.teradata_stand_in.driver import teradatasql as stand_in

pytestmark = pytest.mark.slow


@pytest.fixture
def driver():
    return pytest.importorskip("teradatasql", reason="the teradata extra is not installed")


@pytest.fixture
def failure(driver, monkeypatch):
    """The error of a logon to loopback ports that this test holds, and where nothing listens."""
    monkeypatch.setenv("SECRET", "hunter2")
    with ExitStack() as stack:
        held = [stack.enter_context(socket.socket()) for _ in range(2)]
        for one in held:
            one.bind(("127.0.0.1", 0))
        port, tls = (one.getsockname()[1] for one in held)

        def log_on(query):
            destination = f"teradata://me@127.0.0.1:{port}/db?cop=false&https_port={tls}{query}"
            with pytest.raises(LoadError) as error:
                Teradata(destination, "t", TeradataOptions(password="env:SECRET")).check("")
            assert not any(noise in str(error.value) for noise in ("hunter2", ".go:"))
            return error.value

        yield log_on


@pytest.mark.parametrize(
    "query", ["", "&logmech=LDAP&sslmode=REQUIRE&request_timeout=600", "&logdata=env:SECRET"]
)
def test_the_parameters_are_accepted_and_the_connection_is_tried(failure, query):
    error = failure(query)
    assert "connection refused" in str(error)
    assert str(error).endswith("that this machine can reach them.")
    assert isinstance(error, UnavailableError)


@pytest.mark.parametrize("query", ["&sslmod=REQUIRE", "&sslmode=sometimes", "&logmech=guess"])
def test_a_wrong_parameter_is_named_and_not_tried_again(failure, query):
    error = failure(query)
    assert query[1:].partition("=")[0] in str(error)
    assert str(error).endswith("Check the parameters in the destination's URL.")
    assert not isinstance(error, UnavailableError)


@pytest.mark.parametrize("name", ["TeradataConnection", "TeradataCursor"])
def test_the_stand_in_offers_nothing_that_the_driver_lacks(driver, name):
    ours = {member for member, _ in inspect.getmembers(getattr(stand_in, name))}
    assert {m for m in ours if m[0] != "_" or m[1] == "_"} <= set(dir(getattr(driver, name)))

"""Which faults are waited out, and what is raised when they last."""

import ssl
import time

import pytest
import requests
from google.api_core.exceptions import RetryError, ServiceUnavailable
from urllib3.connection import HTTPSConnection
from urllib3.exceptions import ConnectTimeoutError, ProtocolError, SSLError

from beamload.transforms.cloud import retries
from beamload.transforms.cloud.google_auth import google_session
from beamload.transforms.cloud.google_calls import explained, retried
from beamload.transforms.options.access import Access
from beamload.transforms.records.errors import LoadError, UnavailableError


@pytest.fixture
def outcome(monkeypatch):
    """The error that a lasting fault ends in, and after how long on a clock of the test's own."""
    clock = [0.0]
    monkeypatch.setattr(time, "monotonic", lambda: clock[0])
    monkeypatch.setattr(time, "sleep", lambda seconds: clock.__setitem__(0, clock[0] + seconds))
    monkeypatch.setattr(retries, "_answered", set())

    def outcome(error, cause=None):
        def call():
            raise error from cause

        clock[0] = 0.0
        with pytest.raises(LoadError) as caught, explained("read a"):
            retried(call)
        return caught.value, clock[0]

    return outcome


@pytest.mark.parametrize(
    "error",
    [
        requests.exceptions.SSLError(SSLError(ssl.SSLEOFError())),
        SSLError(ssl.SSLError("bad record mac")),
        ssl.SSLEOFError(),
        ProtocolError(),
        TimeoutError(),
        ServiceUnavailable("Busy"),
    ],
)
def test_a_passing_fault_is_waited_out_and_then_left_to_the_runner(outcome, error):
    raised, waited = outcome(error)
    assert isinstance(raised, UnavailableError) and waited > 150


def test_only_a_host_that_never_answered_is_given_up_quickly(outcome):
    cause = ConnectTimeoutError()
    cause.conn = HTTPSConnection("127.0.0.1")
    raised, waited = outcome(requests.ConnectTimeout(), cause)
    assert isinstance(raised, UnavailableError) and waited <= 5
    assert "127.0.0.1:443 does not answer" in str(raised)
    retries.answered("https://127.0.0.1/storage/v1")
    assert outcome(requests.ConnectTimeout(), cause)[1] > 150


def test_a_session_notes_who_answered(gcs, monkeypatch):
    monkeypatch.setattr(retries, "_answered", set())
    google_session(Access(), "STORAGE_EMULATOR_HOST").get(f"{gcs.url}/storage/v1/b")
    assert retries._answered == {f"127.0.0.1:{gcs.port}"}


def test_a_bad_certificate_is_final(outcome):
    raised, waited = outcome(requests.exceptions.SSLError(), ssl.SSLCertVerificationError())
    assert (type(raised), waited) == (LoadError, 0)
    assert "is not trusted" in str(raised)


def test_the_end_of_a_clients_own_retries_is_explained(outcome):
    raised, _ = outcome(RetryError("Timeout", ServiceUnavailable("Busy")))
    assert isinstance(raised, UnavailableError) and "stayed busy or down (Busy)" in str(raised)

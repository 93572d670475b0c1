import base64
import json
import os
import subprocess
import sys

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from google.auth import jwt
from google.auth.credentials import AnonymousCredentials
from google.auth.transport.requests import Request

from beamload.transforms.cloud import google_auth, secret_manager, secrets
from beamload.transforms.cloud.google_auth import google_credentials
from beamload.transforms.cloud.google_calls import explained
from beamload.transforms.options.access import Access
from beamload.transforms.records.errors import LoadError, UsageError
from tests.servers.proxy import Answer, FaultProxy


@pytest.fixture
def service(dead_url):
    """Stands in for Google's token and secret services."""
    server = FaultProxy(int(dead_url.rpartition(":")[2]))
    yield server
    server.close()


@pytest.fixture(autouse=True)
def nobody_signed_in(monkeypatch, tmp_path):
    monkeypatch.delenv("GOOGLE_APPLICATION_CREDENTIALS", raising=False)
    monkeypatch.setenv("CLOUDSDK_CONFIG", str(tmp_path))
    google_auth._signed_in.cache_clear()
    yield
    google_auth._signed_in.cache_clear()


@pytest.fixture
def key(service, monkeypatch):
    pem = rsa.generate_private_key(65537, 2048).private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    info = {"type": "service_account", "client_email": "robot@example.com", "project_id": "p"}
    info |= {"private_key": pem.decode(), "token_uri": f"{service.url}/token"}
    monkeypatch.setenv("KEY", json.dumps(info))
    return "env:KEY"


def test_variables_and_files(monkeypatch, tmp_path):
    monkeypatch.setenv("SECRET", " pass ")
    (tmp_path / "secret").write_text("word \n")
    assert secrets.resolve("env:SECRET", Access()) == " pass "
    assert secrets.resolve(f"file:{tmp_path}/secret", Access()) == "word "
    with pytest.raises(LoadError, match="variable UNSET is not set"):
        secrets.resolve("env:UNSET", Access())
    with pytest.raises(LoadError, match="No such file"):
        secrets.resolve(f"file:{tmp_path}/none", Access())


def test_secret_manager(service, monkeypatch):
    monkeypatch.setattr(secret_manager, "_endpoint", lambda name: service.url)
    monkeypatch.setattr(google_auth, "google_credentials", lambda access: AnonymousCredentials())
    service.fail(503)
    payload = {"payload": {"data": base64.b64encode(b"hunter2").decode()}}
    service.fail(Answer(200, payload), "GET /v1/projects/p/secrets/s/versions/latest:access")
    service.fail(Answer(404, {"error": {"message": "Secret not found."}}))
    assert secrets.resolve("projects/p/secrets/s", Access()) == "hunter2"
    with pytest.raises(LoadError, match=r"versions/3: Secret not found\.$"):
        secrets.resolve("projects/p/secrets/s/versions/3", Access())


def test_credentials_in_secret_manager_are_fetched_with_the_default_ones(key, service, monkeypatch):
    monkeypatch.setattr(secret_manager, "_endpoint", lambda name: service.url)
    monkeypatch.setattr(google_auth, "_default", lambda: (AnonymousCredentials(), None))
    service.fail(Answer(200, {"payload": {"data": base64.b64encode(os.environb[b"KEY"]).decode()}}))
    credentials = google_credentials(Access(gcp_credentials="projects/p/secrets/key"))
    assert credentials.service_account_email == "robot@example.com"


def test_a_variable_needs_none_of_googles_libraries():
    code = """if True:
        import sys
        from beamload.transforms.cloud.secrets import Access, resolve
        resolve("env:PATH", Access())
        print({"google.auth", "google.api_core"} & {*sys.modules})
    """
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


@pytest.mark.parametrize("option", ["gcp_credentials", "azure_credential"])
@pytest.mark.parametrize("text", ["hunter2", "acct=hunter2", '{"key": "hunter2"}', "env:hunter2=="])
def test_a_secret_in_place_of_a_reference_is_refused_unseen(option, text):
    with pytest.raises(UsageError, match="never the secret itself") as caught:
        Access.of(**{option: text})
    assert "hunter2" not in str(caught.value)


def test_no_credentials_is_one_sentence():
    with pytest.raises(LoadError, match=r"^No Google credentials were found: run `gcloud auth"):
        google_credentials(Access())


@pytest.mark.parametrize("text", ["hunter2", '["hunter2"]', '{"type": "hunter2"}'])
def test_bad_credentials_are_not_shown(monkeypatch, text):
    monkeypatch.setenv("KEY", text)
    with pytest.raises(LoadError, match="env:KEY does not hold Google credentials") as caught:
        google_credentials(Access(gcp_credentials="env:KEY"))
    assert "hunter2" not in str(caught.value)


def test_delegation_asks_for_a_token_as_the_user(key, service):
    service.fail(Answer(200, {"access_token": "granted", "expires_in": 3600}))
    credentials = google_credentials(Access(gcp_credentials=key, gcp_delegate_to="a@example.com"))
    credentials.refresh(Request())
    assertion = service.requests[0].body.decode().partition("assertion=")[2].partition("&")[0]
    claims = jwt.decode(assertion, verify=False)
    assert (claims["iss"], claims["sub"]) == ("robot@example.com", "a@example.com")
    assert credentials.token == "granted"


def test_a_refused_key_is_explained(key, service):
    service.fail(Answer(400, {"error": "invalid_grant", "error_description": "Key is disabled."}))
    with (
        pytest.raises(LoadError, match=r"refused the credentials \(invalid_grant: Key is disabled"),
        explained("sign in"),
    ):
        google_credentials(Access(gcp_credentials=key)).refresh(Request())


def test_impersonation_follows_the_chain(key):
    access = Access(gcp_credentials=key, gcp_impersonate="a@x.com,b@x.com", gcp_delegate_to="u@x")
    credentials = google_credentials(access)
    assert credentials.service_account_email == "b@x.com"
    assert credentials._delegates == ["projects/-/serviceAccounts/a@x.com"]
    assert credentials._subject == "u@x"

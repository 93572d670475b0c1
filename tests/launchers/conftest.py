import json
import tempfile
import textwrap
from contextlib import closing

import pytest


@pytest.fixture
def dataflow():
    """A loopback Dataflow. Reach it with `dataflow_endpoint=dataflow.url` and `no_auth`."""
    from tests.launchers.dataflow_server import DataflowServer

    with closing(DataflowServer()) as server:
        yield server


@pytest.fixture
def temporary(tmp_path_factory, monkeypatch):
    """An empty temporary folder for engines, whose JVMs are also made to start quickly."""
    from tests.launchers.engines import QUICK_JVM

    folder = tmp_path_factory.mktemp("tmp")
    monkeypatch.setenv("TMPDIR", str(folder))
    monkeypatch.setenv("JAVA_TOOL_OPTIONS", f"{QUICK_JVM} -Djava.io.tmpdir={folder}")
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    return folder


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Writes a file into the test's own current folder, and returns its path."""
    monkeypatch.chdir(tmp_path)

    def write(name, text="", executable=False):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text))
        path.chmod(0o755 if executable else 0o644)
        return path

    return write


@pytest.fixture
def programs(write, monkeypatch, tmp_path):
    """An empty program for each SDK, and a `java` that prints its arguments."""
    write("bin/java", '#!/bin/sh\necho "$@"', executable=True)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=":")
    return [write("p.py"), write("p.jar"), write("p", "#!/bin/sh", executable=True)]


@pytest.fixture
def google_key(dataflow, dead_url, tmp_path, monkeypatch):
    """Default credentials that the loopback Dataflow honours, for SDKs that insist on some."""
    from cryptography.hazmat.primitives import serialization as text
    from cryptography.hazmat.primitives.asymmetric import rsa

    key = rsa.generate_private_key(65537, 2048)
    pem = key.private_bytes(text.Encoding.PEM, text.PrivateFormat.PKCS8, text.NoEncryption())
    account = {"type": "service_account", "project_id": "shop", "client_email": "test@shop.test"}
    account |= {"private_key": pem.decode(), "token_uri": f"{dataflow.url}/token"}
    (tmp_path / "key.json").write_text(json.dumps(account))
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(tmp_path / "key.json"))
    # Whatever else a signed-in client would ask of Google stays on this machine.
    monkeypatch.setenv("GCE_METADATA_HOST", dead_url.removeprefix("http://"))
    for name, value in {"https_proxy": dead_url, "no_proxy": "localhost,127.0.0.1"}.items():
        monkeypatch.setenv(name, value)
        monkeypatch.setenv(name.upper(), value)

"""A folder's files in the tests' GCS emulator, behind a proxy that delays each request."""

import sys
import tempfile
from contextlib import closing, contextmanager
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1]))

from tests.servers.fixtures import free_port, serving_gcs
from tests.servers.proxy import FaultProxy


@contextmanager
def bucket(folder, latency):
    """Gives the files' address, and the environment in which it leads to the emulator."""
    with tempfile.TemporaryDirectory(dir=folder.parent) as home:
        (files := Path(home, "buckets", "files")).mkdir(parents=True)
        for file in folder.iterdir():
            (files / file.name).hardlink_to(file)
        server = serving_gcs(Path(home), free_port(), f"-data={files.parent}")
        with server as port, closing(FaultProxy(port)) as proxy:
            proxy.latency = latency
            yield "gs://files/", {"STORAGE_EMULATOR_HOST": proxy.url}

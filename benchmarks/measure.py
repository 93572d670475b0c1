"""Runs a contender in a process of its own, and checks what it wrote."""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import nullcontext
from pathlib import Path
from typing import NamedTuple

import duckdb
from bucket import bucket

_CONTENDERS = Path(__file__).with_name("contenders.py")
# Some peers make floats of the prices, so those are compared to the cent.
_DIGEST = """
    SELECT count(*), sum(l_orderkey), sum(l_extendedprice::DECIMAL(18,2)),
        sum(length(l_comment)), sum(l_shipdate::DATE - DATE '1990-01-01')
"""


class Measure(NamedTuple):
    seconds: float
    after_import: float
    cpu: float
    megabytes: float


def digest(source):
    source = source / "*.csv" if source.is_dir() else source
    return duckdb.execute(f"{_DIGEST} FROM query_table(?)", [str(source)]).fetchall()


def measure(contender, source, *more, expected, latency=None):
    """With a `latency`, in seconds, the source is read from GCS."""
    place = nullcontext((source, {})) if latency is None else bucket(source, latency)
    with tempfile.TemporaryDirectory(dir=source.parent) as output, place as (address, settings):
        command = [sys.executable, _CONTENDERS, contender, address, output, *more]
        # Bytecode is cached, as it is for users.
        environment = (
            os.environ | settings | {"PYTHONDONTWRITEBYTECODE": "", "NO_GCE_CHECK": "true"}
        )
        # Through `time`, since a child of this process would inherit its peak memory.
        usage = Path(output, ".usage")
        command = ["/usr/bin/time", "--format=%U %S %M", f"--output={usage}", *command]
        warm(source)
        started = time.monotonic()
        done = subprocess.run(command, stdout=subprocess.PIPE, env=environment, check=True)
        seconds, importing = time.monotonic() - started, float(done.stdout.splitlines()[0])
        user, system, kibibytes = map(float, usage.read_text().split())
        if expected and (found := digest(_written(Path(output)))) != expected:
            sys.exit(f"{contender} wrote {found} from {source}, where {expected} is right.")
    return Measure(seconds, seconds - importing, user + system, kibibytes * 1024 / 1e6)


def warm(source):
    """Puts the input in the page cache, so that no contender waits for the disk."""
    for path in source.iterdir() if source.is_dir() else [source]:
        with path.open("rb") as file:
            while file.read(1 << 20):
                pass


def _written(output):
    files = [*output.rglob("*.parquet")] or [*output.glob("*.jsonl")]
    return files[0].with_name(f"*{files[0].suffix}")

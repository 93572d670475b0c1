"""Small inputs that unfold into a great deal: each is read, or refused, in little memory."""

import gzip
import json
import subprocess
import sys

import pyarrow as pa
import pytest

from tests.samples import avro, parquet

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="Needs /proc.")]

# It drops the batches, and is ended if it passes its caps.
READER = """
import re, resource, sys
resource.setrlimit(resource.RLIMIT_DATA, (4 << 30, 4 << 30))
resource.setrlimit(resource.RLIMIT_CPU, (60, 60))
from beamload.transforms.loading import checking, executor
from beamload.transforms.staging.run import Run

request = checking.request_without_table(sys.argv[1], None, max_bad_records=10**9)
found = executor.value_of(checking.check(executor.Threads(Run.new(None, None)), request))
print(re.findall(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[0])
print(ascii(found["error"] or found["rows_read"] - found["rows_rejected"]))
"""


def one_long_text(store_schema=False):
    column = pa.DictionaryArray.from_arrays([0] * 60_000, ["x" * 50_000])
    return lambda: parquet(pa.table({"v": column}), store_schema=store_schema)


def late_long_text():
    texts = pa.DictionaryArray.from_arrays([0] * 20_000 + [1] * 4000, ["a", "x" * 400_000])
    return parquet(pa.table({"v": pa.StructArray.from_arrays([texts], ["a"])}), store_schema=False)


def packed_avro():
    return avro({"v": "string"}, [{"v": "x" * 50_000}] * 8000, codec="zstandard")


def lines(record, count):
    return lambda: "".join(f"{json.dumps(record(n))}\n" for n in range(count)).encode()


def deep(n):
    return json.loads('{"a":' * 90 + str(n) + "}" * 90)


@pytest.mark.parametrize(
    ("name", "make", "outcome"),
    [
        ("dictionary.parquet", one_long_text(), "60000"),
        ("kept-dictionary.parquet", one_long_text(store_schema=True), "60000"),
        ("late-dictionary.parquet", late_long_text, "24000"),
        ("packed.avro", packed_avro, "8000"),
        ("blank.jsonl.gz", lambda: gzip.compress(b'{"a": 1}' + b" \r\n" * 10**7), "1"),
        ("texts.jsonl.gz", lambda: gzip.compress(b'{"a": "%b"}\n' % (b"x" * 10**6)) * 600, "600"),
        ("ids.jsonl", lines(lambda n: {"m": {f"u{n}": {"n": n}}}, 300_000), "--schema 'm:JSON'"),
        ("array.jsonl", lines(lambda _: {"a": [7] * 5_000_000}, 1), "1"),
        ("tiny.jsonl", lambda: b'{"a":1}\n' * 10**7, "10000000"),
        ("deep.jsonl", lines(deep, 20_000), "20000"),
        ("sparse.jsonl", lines(lambda n: {f"k{n % 1000}": n}, 200_000), "200000"),
    ],
)
def test_it_takes_little_memory(tmp_path, name, make, outcome):
    (path := tmp_path / name).write_bytes(make())
    printed = subprocess.check_output([sys.executable, "-c", READER, path], text=True)
    kibibytes, found = printed.splitlines()
    assert outcome in found
    assert int(kibibytes) < 600 << 10

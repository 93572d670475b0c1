"""Odd and large texts are read, or refused, in time and memory that fit their size."""

import gzip
import subprocess
import sys
from pathlib import Path

import pytest

from tests import support

pytestmark = pytest.mark.slow

PROGRAM = """
import resource, sys
from beamload.transforms import LoadError
from tests import support

resource.setrlimit(resource.RLIMIT_CPU, (20, 20))
try:
    print(support.read(sys.argv[1]).table.num_rows, "rows")
except LoadError as error:
    print(error)
kilobytes = int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
assert kilobytes < 1_000_000, kilobytes
"""
START = b"a,b\n1,2\n"
REFUSED = "line 3: a quote is opened and not closed within 64 MiB"
CASES = {
    "line ends in an open quote": (
        lambda: gzip.compress(START + b'3,"') + gzip.compress(b"\n" * (4 << 20)) * 1000,
        REFUSED,
    ),
    "a stray quote": (lambda: START + b'3,"' + b"12345,some words of text\n" * 3_500_000, REFUSED),
    "blank lines": (lambda: START + b"\n" * (16 << 20) + b"3,4\n", "2 rows"),
    "blank rows": (lambda: START + b",\n" * (8 << 20), "1 rows"),
    "a cell of many lines": (
        lambda: START + b'3,"' + b'a ""b"" c\n' * 6_000_000 + b'"\n',
        "2 rows",
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_within_a_cap(tmp_path, case):
    content, expected = CASES[case]
    command = [sys.executable, "-c", PROGRAM, support.write(tmp_path / "a.csv", content())]
    root = Path(support.__file__).parents[1]
    done = subprocess.run(command, cwd=root, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    assert expected in done.stdout

"""`beamload watch --every 1s` into DuckDB: latency, an idle round's cost, and memory over time.

uv run benchmarks/watch.py
"""

import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import psutil

LOADED_FILES, BATCHES = 100_000, 1000


@contextmanager
def watching(files, *flags, loaded=False):
    """A watch on a folder that has so many files. It prints a line for each batch."""
    with tempfile.TemporaryDirectory() as name:
        inbox, command = Path(name, "in"), [sys.executable, "-m", "beamload.launchers"]
        inbox.mkdir()
        words = [inbox, "--to", f"{name}/w.duckdb"]
        for number in range(files):
            arrive(inbox, number)
        if loaded:
            subprocess.run([*command, "load", *words, "--quiet"], check=True)
        flags = ["--every=1s", "--min-age=0", f"--report={name}/report.json", *flags]
        with subprocess.Popen([*command, "watch", *words, *flags], stdout=subprocess.PIPE) as watch:
            yield inbox, watch
            watch.terminate()


def arrive(inbox, number):
    (inbox / ".part").write_text(f"id,name\n{number},name {number}\n")
    (inbox / ".part").rename(inbox / f"{number:06}.csv")


def latency():
    with watching(1) as (inbox, watch):
        watch.stdout.readline()
        seconds = []
        for number in range(1, 11):
            time.sleep(number / 10)
            arrive(inbox, number)
            started = time.monotonic()
            watch.stdout.readline()
            seconds.append(time.monotonic() - started)
    return f"A small file lands in {statistics.median(seconds):.1f} s, at most {max(seconds):.1f} s"


def idle():
    with watching(LOADED_FILES, loaded=True) as (inbox, watch):
        report, process, times = inbox.with_name("report.json"), psutil.Process(watch.pid), []
        for _ in range(5):
            while not report.exists():
                time.sleep(0.01)
            report.unlink()
            times.append(sum(process.cpu_times()[:2]))
    return f"An idle round over {LOADED_FILES:,} files takes {(times[-1] - times[1]) / 3:.1f} CPU s"


def memory():
    with watching(BATCHES, "--batch-files=1") as (_, watch):
        sizes = [
            watch.stdout.readline() and psutil.Process(watch.pid).memory_info().rss // 10**6
            for _ in range(BATCHES)
        ]
    return f"{sizes[99]} MB after 100 batches, and {sizes[-1]} MB after {BATCHES:,}"


for measure in (latency, idle, memory):
    if measure.__name__ in (sys.argv[1:] or [measure.__name__]):
        print(measure(), flush=True)

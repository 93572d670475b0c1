"""Makes the inputs, and measures a contender in a process of its own."""

import argparse
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple


class Measure(NamedTuple):
    cpu: float
    """User and system seconds, of all threads."""
    megabytes: float
    rows: float


def argument_parser(description, megabytes):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("only", nargs="*", help="Just the runs with one of these in their names.")
    parser.add_argument("--megabytes", type=float, default=megabytes, help="Of each input.")
    parser.add_argument("--rounds", type=int, default=1, help="Give the quickest of so many runs.")
    parser.add_argument(
        "--folder", type=Path, default=Path(tempfile.gettempdir(), "beamload-benchmarks")
    )
    return parser


def is_wanted(name, arguments):
    return not arguments.only or any(word in name for word in arguments.only)


def made(shape, size, folder):
    """Returns an input's path. Each is made once, and is the same on every run."""
    import shapes

    path = folder / str(size) / shape
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        shapes.dice.seed(1)
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            shapes.SHAPES[shape](Path(scratch, shape), size)
            Path(scratch, shape).rename(path)
    return path


def measure(script, contenders, files, rounds):
    """Returns each contender's quickest run. They take turns, since a machine's speed drifts."""
    runs = [[_run(script, name, files) for name in contenders] for _ in range(rounds)]
    return dict(zip(contenders, map(min, zip(*runs, strict=True)), strict=True))


def _run(script, contender, files):
    """Runs `SCRIPT CONTENDER SMALL SOURCE FOLDER`, which ends by calling `print_measure`."""
    with tempfile.TemporaryDirectory(dir=files[0].parent) as folder:
        command = [sys.executable, Path(__file__).with_name(script), contender, *files, folder]
        printed = subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout
    return Measure(*map(float, printed.splitlines()[-1].split()))


def print_measure(work, count_rows):
    started = time.process_time()
    work()
    seconds = time.process_time() - started
    # Unlike getrusage, this does not count what the parent process had.
    peak = int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])
    print(seconds, peak * 1024 / 1e6, count_rows())


def print_row(cells):
    print(f"| {' | '.join(cells)} |", flush=True)


def print_heading(names):
    print_row(names)
    print("|---|" + "--:|" * (len(names) - 1))

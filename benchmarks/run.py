"""Makes each shape of file, loads it with beamload and with DuckDB, and prints Markdown.

uv run --group benchmarks benchmarks/run.py
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import shapes
import text_shapes

SHAPES = text_shapes.SHAPES | shapes.SHAPES
# Each run is a shape, our contender if not the usual ones, and the peer.
RUNS = {name: (name, None, None if name.endswith(".avro") else "duckdb") for name in SHAPES} | {
    "lineitem.csv, declared types": ("lineitem.csv", "declared", "sampled"),
    "plain.csv, a transform on rows": ("plain.csv", "rows", "sql"),
    "plain.csv, --select, --where and --require": ("plain.csv", "shaped", "sql"),
}


class Measure(NamedTuple):
    cpu: float
    megabytes: float
    rows: float


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", help="Just the runs with one of these in their names.")
    parser.add_argument("--megabytes", type=float, default=50, help="The size of each input.")
    parser.add_argument(
        "--through", choices=["command", "transforms"], nargs="+", default=["command", "transforms"]
    )
    parser.add_argument("--rounds", type=int, default=1)
    parser.add_argument(
        "--folder", type=Path, default=Path(tempfile.gettempdir(), "beamload-benchmarks")
    )
    arguments = parser.parse_args()
    ways, ratios = arguments.through, {way: [] for way in arguments.through}
    print("| Shape | DuckDB |", *(f"{way.title()} | × | Peak MB |" for way in ways))
    print("|---|--:|" + "--:|" * 3 * len(ways))
    for name, (shape, ours, peer) in RUNS.items():
        if not any(word in name for word in arguments.only or [""]):
            continue
        files = [
            made(shape, size, arguments.folder) for size in (20_000, int(arguments.megabytes * 1e6))
        ]
        theirs = peer and measure(peer, files, arguments.rounds)
        cells = [name, f"{theirs.cpu:.2f}" if theirs else ""]
        for way in [ours] if ours else ways:
            found = measure(way, files, arguments.rounds)
            if theirs and found.rows != theirs.rows:
                sys.exit(f"{name}: {way} loaded {found.rows:,} rows, and DuckDB {theirs.rows:,}.")
            if theirs and not ours:
                ratios[way].append(found.cpu / theirs.cpu)
            ratio = f"{found.cpu / theirs.cpu:.1f}" if theirs else ""
            cells += [f"{found.cpu:.2f}", ratio, f"{found.megabytes:,.0f}"]
        print(f"| {' | '.join(cells)} |", flush=True)
    means = (f"| {statistics.geometric_mean(found):.2f} | |" for found in ratios.values() if found)
    print("| Geometric mean | |", *means)


def made(shape, size, folder):
    """Each input is made once, and is the same on every run."""
    path = folder / str(size) / shape
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        shapes.dice.seed(1)
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            SHAPES[shape](Path(scratch, shape), size)
            Path(scratch, shape).rename(path)
    return path


def measure(contender, files, rounds):
    results = []
    for _ in range(rounds):
        with tempfile.TemporaryDirectory(dir=files[0].parent) as folder:
            command = [
                sys.executable,
                Path(__file__).with_name("contenders.py"),
                contender,
                *files,
                folder,
            ]
            printed = subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout
        results.append(map(float, printed.splitlines()[-1].split()))
    return Measure(*map(statistics.median, zip(*results, strict=True)))


if __name__ == "__main__":
    main()

"""Loads each shape of file into a new DuckDB table, and prints the CPU time as Markdown.

uv run --group benchmarks benchmarks/run.py
"""

import statistics
import sys

from measuring import argument_parser, is_wanted, made, measure, print_heading, print_row
from shapes import SHAPES

# Each run is a shape, our contender if not the usual ones, and the peer.
RUNS = {name: (name, None, None if name.endswith(".avro") else "duckdb") for name in SHAPES} | {
    "lineitem.csv, declared types": ("lineitem.csv", "declared", "sampled"),
    "plain.csv, a transform on rows": ("plain.csv", "rows", "sql"),
    "plain.csv, --select, --where and --require": ("plain.csv", "shaped", "sql"),
}
WAYS = ["command", "transforms"]


def main():
    parser = argument_parser(__doc__, megabytes=50)
    parser.add_argument("--through", choices=WAYS, nargs="+", default=WAYS)
    arguments = parser.parse_args()
    ratios = {way: [] for way in arguments.through}
    headings = [heading for way in ratios for heading in (way.title(), "×", "Peak MB")]
    print_heading(["Shape", "DuckDB", *headings])
    for name, (shape, ours, peer) in RUNS.items():
        if not is_wanted(name, arguments):
            continue
        sizes = [20_000, int(arguments.megabytes * 1e6)]
        files = [made(shape, size, arguments.folder) for size in sizes]
        ways = [ours] if ours else arguments.through
        measures = measure("contenders.py", [*filter(None, [peer]), *ways], files, arguments.rounds)
        theirs = measures.get(peer)
        cells = [name, f"{theirs.cpu:.2f}" if theirs else ""]
        for way in ways:
            found = measures[way]
            if theirs and found.rows != theirs.rows:
                sys.exit(f"{name}: {way} loaded {found.rows:,} rows, and DuckDB {theirs.rows:,}.")
            if theirs and not ours:
                ratios[way].append(found.cpu / theirs.cpu)
            ratio = f"{found.cpu / theirs.cpu:.1f}" if theirs else ""
            cells += [f"{found.cpu:.2f}", ratio, f"{found.megabytes:,.0f}"]
        print_row(cells)
    means = [f"| {statistics.geometric_mean(found):.2f} | |" for found in ratios.values() if found]
    print("| Geometric mean | |", *means)


if __name__ == "__main__":
    main()

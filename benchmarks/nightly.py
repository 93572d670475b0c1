"""Appends each shape of file to an existing BigQuery table, and prints the CPU time as Markdown.

    uv run --group benchmarks benchmarks/nightly.py --tables main

BigQuery and GCS are the emulators that the tests use, on loopback. Their own time is not counted.
"""

import os
import statistics
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import requests
import teradata
from measuring import argument_parser, is_wanted, made, measure, print_heading, print_row

sys.path.append(str(Path(__file__).parents[1]))
from tests.servers import fixtures, tools

MAIN_SHAPES = ["lineitem.csv", "lineitem.jsonl", "nested.jsonl", "lineitem.parquet"]
OTHER_SHAPES = [
    "plain.csv.gz",
    "all-quoted.csv",
    "semicolons.csv",
    "flat.jsonl",
    "logs.jsonl",
    "events.jsonl",
    "nested.parquet",
]
TITLES = {
    "duckdb": "DuckDB",
    "command": "Command",
    "transforms": "`LoadFiles`",
    "polars": "Polars",
    "beam": "Beam's reader",
    "dlt": "dlt",
    "dlt-arrow": "dlt with Arrow",
}
TABLES = {
    "main": (MAIN_SHAPES, 1, ["duckdb", "command", "transforms", "polars"]),
    # These take minutes on the whole size.
    "rivals": (MAIN_SHAPES, 0.2, ["command", "beam", "dlt", "dlt-arrow"]),
    "others": (OTHER_SHAPES, 1, ["duckdb", "command", "transforms"]),
}
"""The shapes, the share of the size, and the contenders, who are compared with the first."""
_LINEITEM_ROWS_IN_A_MEGABYTE = 8000


@contextmanager
def emulators():
    """Serves GCS and BigQuery, with a bucket and a dataset, to this process and its children."""
    program, settings = tools.local_bigquery()
    gcs_port = fixtures.free_port()
    port = fixtures.free_port()
    gcs = f"http://127.0.0.1:{gcs_port}"
    bigquery = f"http://127.0.0.1:{port}"
    os.environ["NO_GCE_CHECK"] = "true"
    os.environ["STORAGE_EMULATOR_HOST"] = gcs
    os.environ["BIGQUERY_EMULATOR_HOST"] = bigquery
    command = [program, "--host", "127.0.0.1", "--port", port, "--grpc-port", fixtures.free_port()]
    with (
        tempfile.TemporaryDirectory() as folder,
        fixtures.serving_gcs(Path(folder), gcs_port),
        fixtures._serving(Path(folder), port, [*command, "--data-dir", "data"], **settings),
    ):
        requests.post(f"{gcs}/storage/v1/b", json={"name": "nightly"}).raise_for_status()
        dataset = {"datasetReference": {"projectId": "local", "datasetId": "nightly"}}
        address = f"{bigquery}/bigquery/v2/projects/local/datasets"
        requests.post(address, json=dataset).raise_for_status()
        yield


def print_table(shapes, share, names, arguments):
    first, *others = names
    ratios = {name: [] for name in others}
    size = int(arguments.megabytes * share * 1e6)
    print_heading([f"{size / 1e6:g} MB", *(TITLES[name] for name in names)])
    for shape in shapes:
        files = [made(shape, each, arguments.folder) for each in (1_000_000, size)]
        measures = measure("appenders.py", names, files, arguments.rounds)
        baseline = measures[first]
        cells = [shape, f"{baseline.cpu:.2f}"]
        for name in others:
            found = measures[name]
            if found.rows != baseline.rows:
                sys.exit(f"{shape}: {name} has {found.rows:,} rows, and {first} {baseline.rows:,}.")
            ratios[name].append(found.cpu / baseline.cpu)
            cells.append(f"{found.cpu:.2f} ({ratios[name][-1]:.1f}×)")
        print_row(cells)
    means = [f"{statistics.geometric_mean(found):.2f}×" for found in ratios.values()]
    print_row(["Geometric mean", "", *means])
    print()


def main():
    parser = argument_parser(__doc__, megabytes=100)
    choices = [*TABLES, "teradata"]
    parser.add_argument("--tables", choices=choices, nargs="+", default=choices)
    arguments = parser.parse_args()
    with emulators():
        for name, (shapes, share, names) in TABLES.items():
            wanted = [shape for shape in shapes if is_wanted(shape, arguments)]
            if name in arguments.tables and wanted:
                print_table(wanted, share, names, arguments)
    if "teradata" in arguments.tables:
        teradata.main(int(arguments.megabytes * _LINEITEM_ROWS_IN_A_MEGABYTE))


if __name__ == "__main__":
    main()

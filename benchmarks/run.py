"""Makes the data, runs beamload and its peers in turn, and prints the figures as Markdown.

uv run --group benchmarks benchmarks/run.py
"""

import argparse
import statistics

from data import FOLDER, SCHEMA, Data
from measure import Measure, digest, measure

LATENCIES = {"1,000 files from GCS": 0, "1,000 files from GCS, 20 ms away": 0.02}
# Each run is a contender, an input, the input whose rows it must give, and perhaps a schema.
RUNS = {
    "CSV: beamload, declared types": ("beamload", "csv", "csv", SCHEMA),
    "CSV: beamload, types from all rows": ("beamload", "csv", "csv"),
    "CSV: DuckDB, types from a sample": ("duckdb", "csv", "csv"),
    "CSV: DuckDB, types from all rows": ("duckdb_all_rows", "csv", "csv"),
    "CSV: Polars": ("polars", "csv", "csv"),
    "CSV: Polars as one step in Beam": ("polars_in_beam", "csv", "csv"),
    "CSV: dlt, Arrow path": ("dlt", "csv", "csv"),
    "CSV: Beam ReadFromText, to JSON": ("beam_text", "csv", "csv", SCHEMA),
    "JSON Lines: beamload, declared types": ("beamload", "json_lines", "csv", SCHEMA),
    "JSON Lines: beamload, types from all rows": ("beamload", "json_lines", "csv"),
    "JSON Lines: DuckDB, declared types": ("duckdb", "json_lines", "csv", SCHEMA),
    "JSON Lines: DuckDB, types from all rows": ("duckdb_all_rows", "json_lines", "csv"),
    "Parquet: beamload": ("beamload", "parquet", "csv"),
    "Parquet: DuckDB": ("duckdb", "parquet", "csv"),
    "Avro: beamload": ("beamload", "avro", "csv"),
    "Avro: Beam ReadFromAvro, to JSON": ("beam_avro", "avro", "csv"),
    "0.1% bad rows": ("beamload", "bad_rows", "csv", SCHEMA),
    "Quoted newlines": ("beamload", "quoted_newlines", "csv", SCHEMA),
    "10,000 files": ("beamload", "small_files", "csv", SCHEMA),
    **dict.fromkeys(LATENCIES, ("beamload", "thousand_files", "thousand_files", SCHEMA)),
    "1,008 columns": ("beamload", "wide", "wide"),
    "CSV, a tenth": ("beamload", "tenth.csv", "tenth.csv"),
    "gzip": ("beamload", "gzip", "csv"),
    "gzip, a tenth": ("beamload", "tenth.gzip", "tenth.csv"),
    "JSON array": ("beamload", "json_array", "csv"),
    "JSON array, a tenth": ("beamload", "tenth.json_array", "tenth.csv"),
    "Ten rows into DuckDB": ("beamload_command", "ten_rows", None),
    "Ten rows, after a million files": ("beamload_command_again", "old_table", None),
    "Importing Beam": ("import_beam", "ten_rows", None),
}
_DECLARED, _INFERRED, *_ = RUNS
# A figure of one run over that of another, and the most that it should be.
TARGETS = [
    ("seconds", _DECLARED, "CSV: DuckDB, types from a sample", 1.5),
    ("seconds", _DECLARED, "CSV: Beam ReadFromText, to JSON", 1 / 12),
    ("seconds", _INFERRED, "CSV: DuckDB, types from all rows", 0.8),
    *(
        ("after_import", f"JSON Lines: beamload, {types}", f"JSON Lines: DuckDB, {types}", most)
        for types, most in [("declared types", 2), ("types from all rows", 1.5)]
    ),
    ("after_import", "Parquet: beamload", "Parquet: DuckDB", 2),
    ("after_import", "Avro: beamload", "Avro: Beam ReadFromAvro, to JSON", 1 / 8),
    ("seconds", "0.1% bad rows", _DECLARED, 1.5),
    ("seconds", "Quoted newlines", _DECLARED, 1.5),
    ("seconds", "10,000 files", _DECLARED, 3),
    *(
        (figure, whole, f"{name}, a tenth", most)
        for whole, name in [(_INFERRED, "CSV"), ("gzip", "gzip"), ("JSON array", "JSON array")]
        for figure, most in [("seconds", 11), ("megabytes", 1.25)]
    ),
]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", help="Just the runs with one of these in their names.")
    parser.add_argument("--scale", type=float, default=1, help="TPC-H's scale factor.")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--folder", default=FOLDER)
    parser.add_argument("--chart", metavar="FILE.svg", help="Also draw the CSV runs.")
    arguments = parser.parse_args()
    names = [name for name in RUNS if any(word in name for word in arguments.only or [""])]
    results = run(names, Data(arguments.folder, arguments.scale), arguments.rounds)
    medians = {n: Measure(*map(statistics.median, zip(*results[n], strict=True))) for n in names}

    print("| Run | Seconds | After import | CPU seconds | Peak MB |\n|---|--:|--:|--:|--:|")
    for name, (seconds, after_import, cpu, megabytes) in medians.items():
        print(f"| {name} | {seconds:.1f} | {after_import:.1f} | {cpu:.1f} | {megabytes:,.0f} |")
    print("\n| Run | Against | Figure | Ratio | Target | |\n|---|---|---|--:|--:|---|")
    for figure, ours, theirs, most in TARGETS:
        if ours in results and theirs in results:
            pairs = zip(results[ours], results[theirs], strict=True)
            ratio = statistics.median(getattr(a, figure) / getattr(b, figure) for a, b in pairs)
            cells = ours, theirs, figure.replace("_", " "), f"{ratio:.3g}", f"{most:.3g}"
            print(f"| {' | '.join(cells)} | {'met' if ratio <= most else 'missed'} |")
    if arguments.chart:
        draw({name[5:]: m for name, m in medians.items() if name[:4] == "CSV:"}, arguments.chart)


def run(names, data, rounds):
    inputs = {name for run in names for name in RUNS[run][1:3] if name}
    paths = {n: getattr(data.tenth if "." in n else data, n.rpartition(".")[2]) for n in inputs}
    digests = {name: digest(paths[name]) for name in {RUNS[run][2] for run in names} if name}
    measure("beamload_command", data.ten_rows, expected=None)  # Writes the bytecode.
    results = {name: [] for name in names}
    for _ in range(rounds):
        for name in names:
            contender, source, like, *more = RUNS[name]
            settings = {"expected": digests.get(like), "latency": LATENCIES.get(name)}
            results[name].append(measure(contender, paths[source], *more, **settings))
    return results


def draw(medians, path):
    from matplotlib.figure import Figure

    names = sorted(medians, key=lambda name: -medians[name].seconds)
    figure = Figure(figsize=(7.5, 2.8), layout="constrained")
    axes = figure.subplots()
    colours = ["#1f6fb2" if name.startswith("beamload") else "#aab2ba" for name in names]
    bars = axes.barh(names, [medians[name].seconds for name in names], color=colours)
    axes.bar_label(bars, fmt="%.1f", padding=3)
    axes.set_xlabel("Seconds from lineitem.csv to staged files, whole process")
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, metadata={"Date": None})


if __name__ == "__main__":
    main()

"""One timed process: `contenders.py NAME SOURCE OUTPUT [SCHEMA]` turns the source into files.

Each imports only what it uses, and prints how long that took.
"""

import logging
import os
import sys
import time

WORKERS = len(os.sched_getaffinity(0))
_DUCKDB_TYPES = {"INT64": "BIGINT", "NUMERIC": "DECIMAL(38,9)", "STRING": "VARCHAR", "DATE": "DATE"}


def imported():
    print(time.monotonic() - STARTED, flush=True)


def columns(schema):
    return dict(column.split(":") for column in schema.split(","))


def run_beam(build, *flags):
    import apache_beam as beam
    from apache_beam.options.pipeline_options import PipelineOptions

    # It warns that its default mode is not parallel, though that gives each worker a thread.
    logging.getLogger("apache_beam.runners.portability.fn_api_runner").setLevel(logging.ERROR)
    flags = ["--runner=FnApiRunner", f"--direct_num_workers={WORKERS}", *flags]
    pipeline = beam.Pipeline(options=PipelineOptions(flags))
    build(pipeline)
    pipeline.run(test_runner_api=False).wait_until_finish()


def beamload(source, output, schema=None):
    from beamload.transforms import ReadFiles, StageParquet

    imported()
    reader = ReadFiles(source, schema=schema, max_bad_records=10**6)
    run_beam(lambda pipeline: pipeline | reader | StageParquet(output))


def beamload_command(source, output):
    from beamload.launchers.cli import main

    imported()
    main(["load", source, "--to", f"{output}/w.duckdb"])


def beamload_command_again(database, output):
    import shutil

    shutil.copy(database, f"{output}/w.duckdb")
    beamload_command(database.replace("old.duckdb", "ten.csv"), output)


def import_beam(source, output):
    import apache_beam  # noqa: F401

    imported()


def _duckdb(query, source, output, **parameters):
    import duckdb

    imported()
    database = duckdb.connect(config={"autoinstall_known_extensions": False})
    database.execute("SET enable_progress_bar = false")
    parameters |= {"source": source, "output": f"{output}/all.parquet"}
    database.execute(f"COPY (FROM {query}) TO $output", parameters)


def duckdb(source, output, schema=None):
    """With its defaults, which take a CSV file's types from a sample."""
    if schema:
        types = {name: _DUCKDB_TYPES[kind] for name, kind in columns(schema).items()}
        return _duckdb("read_json($source, columns = $types)", source, output, types=types)
    reader = "read_parquet" if source.endswith(".parquet") else "read_csv"
    return _duckdb(f"{reader}($source)", source, output)


def duckdb_all_rows(source, output):
    reader = "read_csv" if source.endswith(".csv") else "read_json"
    _duckdb(f"{reader}($source, sample_size = -1)", source, output)


def _polars(source, output):
    import polars

    polars.scan_csv(source, try_parse_dates=True).sink_parquet(f"{output}/all.parquet")


def polars(source, output):
    import polars  # noqa: F401

    imported()
    _polars(source, output)


def polars_in_beam(source, output):
    """A floor for any loader on Beam: the fastest peer as the only step, with no checks."""
    import apache_beam as beam
    import polars  # noqa: F401

    imported()
    run_beam(lambda p: p | beam.Impulse() | beam.Map(lambda _: _polars(source, output)))


def dlt(source, output):
    """Its Arrow path."""
    os.environ["RUNTIME__DLTHUB_TELEMETRY"] = "false"
    import dlt
    import pyarrow.csv

    imported()
    destination = dlt.destinations.filesystem(output)
    pipeline = dlt.pipeline("rows", pipelines_dir=f"{output}/_work", destination=destination)
    batches = (batch for batch in pyarrow.csv.open_csv(source))
    pipeline.run(batches, table_name="rows", loader_file_format="parquet")


def _listen_on_loopback():
    """Beam's servers for worker processes bind every address, and have no option for it."""
    from grpc._server import _Server

    bind = _Server.add_insecure_port
    _Server.add_insecure_port = lambda server, at: bind(server, at.replace("[::]", "localhost"))


def _to_json(read, output):
    import json

    import apache_beam as beam

    imported()
    _listen_on_loopback()
    write = beam.Map(json.dumps, default=str) | beam.io.WriteToText(f"{output}/part", ".jsonl")
    run_beam(lambda p: p | read(beam) | write, "--direct_running_mode=multi_processing")


def beam_text(source, output, schema):
    import csv

    kinds = columns(schema)

    def parse(line):
        cells = zip(kinds.items(), next(csv.reader([line])), strict=True)
        return {name: int(cell) if kind == "INT64" else cell for (name, kind), cell in cells}

    _to_json(lambda b: b.io.ReadFromText(source, skip_header_lines=1) | b.Map(parse), output)


def beam_avro(source, output):
    _to_json(lambda beam: beam.io.ReadFromAvro(source), output)


if __name__ == "__main__":
    STARTED = time.monotonic()
    globals()[sys.argv[1]](*sys.argv[2:])

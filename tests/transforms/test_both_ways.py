"""Threads and Beam follow one order of steps, so they give the same tables and reports."""

import gc
import gzip
import json
import subprocess
import sys

import apache_beam as beam
import pytest

from beamload.transforms import LoadError, MapRows, ReadFiles, WriteToDuckDB
from beamload.transforms.warehouses.ledger import LEDGER_TABLE
from tests.pipelines.test_cases import CASES
from tests.support import as_flags, beamload, load, run, write
from tests.transforms.warehouses.duckdb_harness import DuckDBHarness

WAYS = {"threads": [], "beam": ["--direct_num_workers=1"]}
SKIP = {"if_bad_file": "skip"}
GOOD = "id,v\n1,\n2,x\n"
RAGGED = "id,v\n3,y\n4,z,extra\n5,w\n"
# c.csv is bad only once b.csv is out, since until then the column is text.
IN_TURN = {
    "a.csv": "id,at\n1,2024-01-01T00:00:00Z\n2,2024-01-02T00:00:00Z\n",
    "b.csv": "id,at\n3,unknown\n4,2024-01-02T00:00:00Z,extra\n5,2024-01-02T00:00:00Z\n",
    "c.csv": "id,at\n6,0001-01-01T00:00:00+01:00\n7,2024-01-03T00:00:00Z\n",
}
FOLDERS = {
    "bad in turn": (IN_TURN, SKIP, 2),
    "a bad file": ({"a.csv": GOOD, "b.csv": RAGGED}, {}, 0),
    "a bad file set aside": ({"a.csv": GOOD, "b.csv": RAGGED}, SKIP, 2),
    "only bad files": ({"b.csv": RAGGED}, SKIP, 0),
    "rejects": ({"a.csv": GOOD, "b.csv": RAGGED}, {"max_bad_records": 1, "split_size": 7}, 4),
    "a share": ({"a.csv": GOOD, "b.csv": RAGGED}, {"max_bad_records": "20%", "min_rows": 4}, 4),
    "an error message": ({"a.csv": GOOD, "b.json": '{"error": "slow down"}'}, SKIP, 2),
    "a copy": ({"a.csv": GOOD, "b.csv": GOOD}, {"if_duplicate": "skip"}, 2),
    "a packed copy": (
        {"a.csv": GOOD, "b.csv.gz": gzip.compress(GOOD.encode())},
        {"if_duplicate": "skip"},
        2,
    ),
    "rows that clash": (
        {"a.csv": GOOD, "b.csv": "id,v\n7,x\n7,y\n"},
        {"if_exists": "merge", "key": "id", **SKIP},
        2,
    ),
    "partitions": ({"k=1/a.csv": GOOD, "k=2/a.csv": "id\n7\n", "empty.csv": ""}, {}, 3),
    "shaped": ({"a.csv": GOOD, "b.csv": RAGGED}, {"select": "id + 1 AS n", **SKIP}, 2),
    "a cut file and a renaming": (
        {
            "a.csv": "id,v,w\n1,x,y\nTRAILER,1\n",
            "b.csv": "id,v,w\n2,x,y\n",
            "c.csv": "id,u,w\n3,x,y\n",
        },
        {"rename": "u=v", **SKIP},
        2,
    ),
    "a merge": (
        {"a.csv": "id,seq,op\n1,1,I\n2,1,I\n", "b.csv": "id,seq,op\n1,2,D\n,3,I\n"},
        {"if_exists": "merge", "key": "id", "order_by": "seq", "delete_when": "op=D", **SKIP},
        2,
    ),
}


def outcome(folder, way, commands):
    """What the commands print and what they leave in the database, without what names a run."""
    database, printed = DuckDBHarness(folder / way / "w.duckdb"), []
    (folder / way).mkdir()
    for words in commands:
        result = beamload(*words, "--to", database.to, "--table", "t", "--json", *WAYS[way])
        report = json.loads(result.out.replace(database.to, "DATABASE"))
        printed.append((result.status, report | {"load_id": None}))
    tables = {name: database.rows(name) for name in database.tables()}
    files = [row for row in tables.pop(LEDGER_TABLE, []) if row["file_uri"]]
    tables["files"] = [{k: v for k, v in row.items() if k.startswith("file_")} for row in files]
    for row in tables.get("t_rejects", []):
        del row["load_id"]
    return printed, {name: repr(rows) for name, rows in tables.items()}


def fill(folder, files):
    for name, content in files.items():
        write(folder / name, content)
    return folder


@pytest.mark.parametrize("name", FOLDERS)
def test_a_folder_is_checked_and_loaded_alike(name, tmp_path):
    files, options, rows = FOLDERS[name]
    words = fill(tmp_path / "in", files), *as_flags(options)
    threads, on_beam = (outcome(tmp_path, w, [("check", *words), ("load", *words)]) for w in WAYS)
    assert on_beam == threads
    (check_status, checked), (status, loaded) = threads[0]
    assert (loaded["rows_loaded"], check_status) == (rows, status)
    assert checked["rows_read"] == loaded["rows_read"]


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_a_case_is_loaded_alike(case, tmp_path):
    expected = json.loads((case / "expected.json").read_text())
    options = {k: v for k, v in expected.get("args", {}).items() if k != "layout"}
    inputs = sorted(case.glob("input*"))
    loads = [[one] for one in inputs] if expected.get("one_load_each") else [inputs]
    commands = [("load", *some, "--max-bad-records=9", *as_flags(options)) for some in loads]
    assert outcome(tmp_path, "beam", commands) == outcome(tmp_path, "threads", commands)


@pytest.mark.parametrize("way", WAYS)
def test_a_check_shows_only_the_files_that_would_land(way, tmp_path):
    folder = fill(tmp_path / "in", {"a.csv": GOOD, "b.csv": RAGGED})
    ((_, found),), _ = outcome(tmp_path, way, [("check", folder, "--if-bad-file=skip")])
    assert (found["nulls"], found["first_rows"]) == ({"id": 0, "v": 1}, [["1", None], ["2", "x"]])


class Audit(beam.PTransform):
    def __init__(self, path):
        self.path = str(path)

    def expand(self, reading):
        total = reading.batches | beam.Map(len) | beam.CombineGlobally(sum)
        _ = total | beam.io.WriteToText(self.path, shard_name_template="")
        return reading.batches


@pytest.mark.parametrize(("files", "aside"), [({"a.csv": GOOD}, 0), (IN_TURN, 2)])
def test_a_users_own_ptransform_runs_once_with_skip(files, aside, tmp_path):
    folder, audit = fill(tmp_path / "in", files), tmp_path / "audit"
    report = load(folder, tmp_path / "w.duckdb", transform=Audit(audit), **SKIP)
    assert (report.rows_loaded, report.files_set_aside, audit.read_text()) == (2, aside, "2\n")


@pytest.mark.parametrize(
    "wrap", [lambda step: "Tidy" >> step, lambda step: "Both" >> (step | MapRows(dict))]
)
def test_a_mended_function_gets_its_file_again_however_it_is_wrapped(wrap, tmp_path):
    folder = fill(tmp_path / "in", {"a.csv": "id,q\n1,2\n", "b.csv": "id,q\n2,0\n3,5\n"})

    def loaded(helper):
        step = MapRows(lambda row: {"id": row["id"], "share": helper(row["q"])})
        report = load(folder, tmp_path / "w.duckdb", transform=wrap(step), **SKIP)
        return report.rows_loaded, report.files_set_aside

    assert loaded(lambda q: 10 // q) == (1, 1)
    assert loaded(lambda q: 10 // q) == (0, 0)
    assert loaded(lambda q: q and 10 // q) == (2, 0)


def test_a_reader_and_a_writer_refuse_a_servers_error(tmp_path):
    database = DuckDBHarness(tmp_path / "w.duckdb")
    error = '{"error": "rate limit", "status": 429}'
    folder = fill(tmp_path / "in", {"a.csv": GOOD, "b.csv": "id,v\n3,y\n", "c.json": error})

    def copy(source):
        return run(lambda p: p | ReadFiles(source) | WriteToDuckDB(database.to, "t"))

    with pytest.raises(LoadError, match=r"c\.json shares no column"):
        copy(folder)
    assert database.tables() == set()
    copy(folder / "a.csv")
    with pytest.raises(LoadError, match=r"c\.json looks like an error message"):
        copy(folder / "c.json")
    assert len(database.rows("t")) == 2


@pytest.mark.parametrize("way", WAYS)
def test_a_function_sees_each_row_once(way, tmp_path):
    """A late value widens a column, and a late line break misleads a range."""
    log = tmp_path / "seen"
    code = f"def f(row):\n    print(row['id'], file=open({str(log)!r}, 'a'))\n    return row\n"
    words = "--transform", f"{write(tmp_path / 'f.py', code)}:f", "--split-size=30"
    first = write(tmp_path / "a.csv", "id,n,s\n0,1,x\n")
    rows = "".join(f"{number},1,x\n" for number in range(1, 40))
    second = write(tmp_path / "b.csv", f'id,n,s\n{rows}40,1.5,"a\n41,1,b\n42,1,c"\n')
    outcome(tmp_path, way, [("load", first, *words), ("load", second, *words)])
    assert sorted(map(int, log.read_text().split())) == list(range(41))


HOST = """
import gc, logging, apache_beam as beam, pyarrow as pa

def state():
    loggers = logging.root.manager.loggerDict.items()
    levels = {n: x.level for n, x in loggers if n.startswith("azure") and getattr(x, "level", 0)}
    coder = type(beam.coders.registry.get_coder(pa.RecordBatch))
    return gc.get_threshold(), logging.root.level, levels, coder

before = state()
import beamload.launchers
from beamload.transforms import *
import beamload.transforms.stores.azure.store
labels = {ReadFiles("az://account/box/a.csv").label for _ in range(2)}
assert (state(), labels) == (before, {"ReadFiles(a.csv)"}), (state(), before, labels)
"""


def test_importing_and_building_leave_the_host_as_it_was():
    result = subprocess.run([sys.executable, "-c", HOST], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


def test_a_pipeline_gives_the_garbage_collector_back(tmp_path):
    before = gc.get_threshold()
    gc.set_threshold(1234)
    try:
        load(write(tmp_path / "a.csv", GOOD), tmp_path / "w.duckdb")
        assert gc.get_threshold()[0] == 1234
    finally:
        gc.set_threshold(*before)


def test_a_check_shows_only_the_size_of_a_huge_value(tmp_path):
    content = json.dumps({"a": [1] * 500_000}) + '\n{"a": [2]}\n'
    folder = fill(tmp_path / "in", {"a.jsonl": content})
    ((_, found),), _ = outcome(tmp_path, "threads", [("check", folder)])
    assert found["first_rows"] == [["(4 MB)"], ["[2]"]]

"""The graph's shape, and steps that share a pipeline."""

import json
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import apache_beam as beam
import pyarrow.parquet as pq
import pytest
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.transforms.environments import EmbeddedPythonEnvironment

from beamload.transforms import (
    FromRows,
    LoadError,
    LoadFiles,
    MapRows,
    ReadFiles,
    RunBigQuerySql,
    StageParquet,
    ToRows,
    WriteToDuckDB,
)
from beamload.transforms.graph.executor import start
from beamload.transforms.loading import sequence
from beamload.transforms.loading.rejects import save_to_file
from beamload.transforms.loading.request import Request, read_options
from beamload.transforms.options.access import Access
from beamload.transforms.options.writing import LedgerOptions, WriteOptions
from beamload.transforms.staging.run import Run
from beamload.transforms.warehouses.folder import Folder
from tests.support import run, write
from tests.transforms.warehouses.duckdb_harness import DuckDBHarness

RAGGED = "id,name\n1,Ann\n2\n"


@pytest.fixture
def database(tmp_path):
    return DuckDBHarness(tmp_path / "w.duckdb")


def test_a_load_is_a_few_composites_and_a_chain_of_shuffles(caplog):
    pipeline = beam.Pipeline("FnApiRunner")
    _ = pipeline | "Load" >> LoadFiles("a.csv", "w.duckdb", "t", transform=MapRows(dict))
    steps = pipeline.to_runner_api().components.transforms.values()
    names = [step.unique_name.split("/") for step in steps]
    top = {name[1].partition("(")[0] for name in names if len(name) == 2}
    assert top == {
        *["Start", "Survey", "Split", "Scan", "Resolve", "Stage", "Plan", "Fit"],
        *["Publish", "Published", "Finish", "Raise"],
    }
    shuffles = [s.unique_name for s in steps if s.spec.urn == "beam:transform:group_by_key:v1"]
    assert len(shuffles) == 7
    kinds = Counter(step.spec.urn for step in steps)
    assert (kinds["beam:transform:reshuffle:v1"], kinds["beam:transform:pardo:v1"]) == (3, 17)
    assert caplog.text == ""


@pytest.mark.parametrize("order", [("lenient", "strict"), ("strict", "lenient")])
def test_each_writer_keeps_its_own_limit(order, tmp_path, database):
    source, limits = write(tmp_path / "a.csv", RAGGED), {"lenient": 5, "strict": 0}

    def build(pipeline):
        reading = pipeline | ReadFiles(source)
        for table in order:
            _ = reading | WriteToDuckDB(database.to, table, max_bad_records=limits[table])

    with pytest.raises(LoadError, match=r"\(now 0\)"):
        run(build)
    assert "strict" not in database.tables()


def test_each_readers_rejects_go_where_it_says(tmp_path, database):
    places = {"a": tmp_path / "a.jsonl", "b": tmp_path / "b.jsonl", "c": None}
    for name in places:
        write(tmp_path / name / "in.csv", RAGGED)

    def build(pipeline):
        readings = [
            pipeline | ReadFiles(f"{tmp_path}/{name}/*.csv", max_bad_records=3, rejects=place)
            for name, place in places.items()
        ]
        return [r.batches for r in readings] | beam.Flatten() | WriteToDuckDB(database.to, "t")

    assert run(build)[0].rows_rejected == 3
    kept = [json.loads(places[name].read_text()) for name in "ab"] + database.rows("t_rejects")
    assert [row["file"] for row in kept] == [f"{tmp_path}/{name}/in.csv" for name in "abc"]


def test_no_two_uses_have_one_label():
    pipeline = beam.Pipeline("FnApiRunner")
    for folder in "ab":
        reading = pipeline | ReadFiles(f"{folder}/*.csv")
        _ = pipeline | LoadFiles(f"{folder}/*.csv", "w.duckdb", "t")
        _ = reading | StageParquet(f"{folder}/out")
        _ = reading | MapRows(lambda row: row) | ToRows() | FromRows()
        _ = pipeline | RunBigQuerySql("SELECT 1", "bigquery://project/shop")
    assert len({part.full_label for part in pipeline.transforms_stack[0].parts}) == 14
    names = [step.unique_name for step in pipeline.to_runner_api().components.transforms.values()]
    assert len(set(names)) == len(names)


def test_a_stored_graph_loads_on_each_run(tmp_path, database):
    pipeline = beam.Pipeline("FnApiRunner")
    _ = pipeline | LoadFiles(tmp_path / "in", database.to, "t")
    _ = pipeline | ReadFiles(tmp_path / "in/0.csv") | WriteToDuckDB(database.to, "u")
    stored = pipeline.to_runner_api(default_environment=EmbeddedPythonEnvironment.default())
    for number in range(2):
        write(tmp_path / f"in/{number}.csv", f"n\n{number}\n")
        pipeline.runner.run_via_runner_api(stored, PipelineOptions([])).wait_until_finish()
    assert (database.rows("t"), database.rows("u")) == ([{"n": 0}, {"n": 1}], [{"n": 0}] * 2)


def test_an_engine_that_computes_lost_results_again_gets_its_id_with_the_graph():
    assert isinstance(start(beam.Pipeline("FlinkRunner", PipelineOptions([]))), Run)
    jar = PipelineOptions(["--output_executable_path=a.jar"])
    assert not isinstance(start(beam.Pipeline("FlinkRunner", jar)), Run)


class TestFolder:
    @pytest.fixture
    def stage(self, tmp_path):
        def stage(name, content, **options):
            folder = Folder(str(tmp_path / "out"), "", WriteOptions(**options))
            source = str(write(tmp_path / name, content))
            request = Request((source,), read_options(), LedgerOptions(), folder)
            return sequence.load_here(request, Run.new(None, folder.staging)).raised()

        return stage

    def test_it_keeps_one_schema(self, stage, tmp_path):
        stage("a.csv", "id,name\n1,Ann\n")
        with pytest.raises(LoadError, match=r"(?s)one schema.*city"):
            stage("b.csv", "id,name,city\n2,Bob,Oslo\n")
        stage("c.csv", "name,id\nCy,3\n")
        stage("d.csv", "id\n4\n")
        parts = list(tmp_path.glob("out/*.parquet"))
        assert [pq.read_schema(part).names for part in parts] == [["id", "name"]] * 3

    def test_loads_at_once_all_land(self, stage, tmp_path):
        with ThreadPoolExecutor(6) as pool:
            list(pool.map(lambda n: stage(f"{n}.csv", f"id\n{n}\n"), range(6)))
        assert sorted(pq.read_table(tmp_path / "out")["id"].to_pylist()) == list(range(6))
        numbers = sorted(int(path.stem) for path in tmp_path.glob("out/_manifests/*"))
        assert numbers == [1, 2, 3, 4, 5, 6]

    def test_replaces_at_once_leave_the_rows_of_one(self, stage, tmp_path):
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(lambda n: stage(f"{n}.csv", f"id\n{n}\n", if_exists="replace"), range(4)))
        assert len(pq.read_table(tmp_path / "out")) == 1

    def test_it_stages_where_it_is_told(self, tmp_path, gcs, proxy):
        source, wire = write(tmp_path / "a.csv", "id\n1\n"), proxy(gcs)
        run(lambda p: p | ReadFiles(source) | StageParquet(tmp_path / "out", staging=gcs.uri("s")))
        assert pq.read_table(tmp_path / "out").to_pylist() == [{"id": 1}]
        assert wire.sent("upload") and gcs.names() == []


def test_loads_at_once_share_a_file_of_rejects(tmp_path):
    def save(number):
        rows = [{"load_id": str(number), "line": line} for line in range(50)]
        save_to_file(lambda: rows, str(tmp_path / "bad.jsonl"), str(number), Access())

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(save, [*range(8), 0]))
    assert len((tmp_path / "bad.jsonl").read_text().splitlines()) == 8 * 50

"""`beamload load` on real engines, against the table that the direct runner makes."""

import json
import signal
import subprocess
import sys
from contextlib import closing

import duckdb
import pytest

from tests.launchers import engines
from tests.launchers.waiting import LOOPBACK, descendants, is_alive, listening_addresses, until

pytestmark = engines.MARKS

ROWS = 20_000
# Notes who handles each batch, and holds the first worker back until a second has turned up.
WITNESS = """\
import os, pathlib, threading, time
import beamload.transforms

def see(batch):
    folder = pathlib.Path(__file__).with_name("workers")
    folder.mkdir(exist_ok=True)
    worker = folder / f"{os.getpid()}-{threading.get_ident()}"
    deadline = time.time() + (0 if worker.exists() else 400)
    worker.write_text(beamload.transforms.__file__)
    while len(os.listdir(folder)) < 2 and time.time() < deadline:
        time.sleep(0.05)
    return batch
"""
# Holds the load up in its middle, until the test has killed a worker.
HOLDS = """\
import pathlib, time

def add(row):
    here = pathlib.Path(__file__)
    if row["a"] == 1500:
        here.with_name("reached").touch()
        while not here.with_name("killed").exists():
            time.sleep(0.05)
    return row | {"c": row["a"] + row["b"]}
"""
# Beam's container, with no container: its entry point, in an environment that has only Beam.
BOOT = """\
#!/bin/sh
home=$(mktemp -d {folder}/worker-XXXXXX)
{venv}/bin/python -m venv --without-pip $home/venv
echo {venv}/lib/python*/site-packages > $(echo $home/venv/lib/python*/site-packages)/beam.pth
cd $home
unset PYTHONPATH
export PATH=$home/venv/bin:$PATH PIP_COMPILE=0 RUN_PYTHON_SDK_IN_DEFAULT_ENVIRONMENT=1
exec {boot} --semi_persist_dir=$home "$@"
"""


def command(folder, runner, *flags, source="orders.csv"):
    engine = [f"--{name}={value}" for name, value in engines.engine_options(runner).items()]
    load = [sys.executable, "-m", "beamload.launchers", "load", folder / source, "--table=t"]
    return [*load, f"--to={folder}/w.duckdb", f"--runner={runner}", *engine, *flags]


def loaded(folder, runner, *flags):
    with (folder / "orders.csv").open("w") as file:
        file.write("id,code,note,price,day\n")
        for n in range(ROWS):
            file.write(f'{n},{n:06},"a\n{n},""é""",{n}.25,2024-01-{n % 28 + 1:02}\n')
    (folder / "witness.py").write_text(WITNESS)
    split = ["--split-size=100000", f"--transform={folder}/witness.py:see"]
    subprocess.run(command(folder, runner, *split, *flags), check=True, timeout=600)
    with closing(duckdb.connect(folder / "w.duckdb")) as database:
        return database.sql("DESCRIBE t").fetchall(), database.sql("FROM t ORDER BY id").fetchall()


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    table = loaded(tmp_path_factory.mktemp("direct"), "direct", "--direct_num_workers=2")
    assert len(table[1]) == ROWS and table[1][7][:3] == (7, "000007", 'a\n7,"é"')
    return table


@pytest.mark.parametrize("runner", ["prism", "spark"])
def test_the_table_equals_the_direct_runners(runner, expected, tmp_path, temporary):
    assert loaded(tmp_path, runner) == expected
    assert len(list(tmp_path.glob("workers/*"))) >= 2
    assert {path.suffix for path in temporary.iterdir()} == {".lock"}


def survives(write, runner, flags, lose_a_worker):
    """A load with a transform and rejects lands whole and once. Gives what it said."""
    rows = "".join(f"{n},1{',2' * (n % 1000 == 7)}\n" for n in range(3000))
    folder = write("orders.csv", f"a,b\n{rows}").parent
    flags = [*flags, f"--transform={write('f.py', HOLDS)}:add", "--max-bad-records=3"]
    words = command(folder, runner, *flags, "--split-size=4000", "--timeout=600")
    with (
        listening_addresses() as addresses,
        subprocess.Popen(words, stderr=subprocess.PIPE, text=True) as process,
    ):
        try:
            until(lambda: (folder / "reached").exists() or process.poll() is not None, 600)
            lose_a_worker()
            write("killed")
            said = process.communicate()[1]
        finally:
            process.terminate()  # Unlike a kill, this lets it stop its job server and workers.
    assert process.returncode == 0, said
    assert addresses <= LOOPBACK
    with closing(duckdb.connect(folder / "w.duckdb")) as database:
        kept = [(n, 1, n + 1) for n in range(3000) if n % 1000 != 7]
        assert database.sql("FROM t ORDER BY a").fetchall() == kept
        assert database.sql("SELECT count(*) FROM t_rejects").fetchall() == [(3,)]
    return said


def test_a_flink_cluster_that_loses_one_of_two_task_managers(write, tmp_path_factory):
    """The job then has to fit into one, with Flink's default network memory."""
    with engines.flink_cluster(tmp_path_factory.mktemp("flink"), managers=2) as cluster:

        def lose_a_worker():
            managers = engines.ask(f"{cluster.address}/taskmanagers")["taskmanagers"]
            busiest = min(managers, key=lambda manager: manager["freeSlots"])
            engines.kill(cluster.workers[int(busiest["id"].removeprefix("worker-"))])

        flags = f"--flink_master={cluster.address}", "--parallelism=4"
        said = survives(write, "flink", flags, lose_a_worker)
    assert "will be tried again" in said and f"{cluster.address}/#/job/" in said


def test_a_spark_cluster_that_loses_its_worker(write, tmp_path_factory):
    with engines.spark_cluster(tmp_path_factory.mktemp("spark")) as (cluster, add_worker):

        def lose_a_worker():
            engines.kill(cluster.workers[0])
            add_worker()

        said = survives(write, "spark", [f"--spark_master_url={cluster.address}"], lose_a_worker)
    assert "Spark application app-" in said


def test_workers_in_clean_processes_are_sent_beamload(expected, tmp_path):
    boot = tmp_path / "boot.sh"
    venv = engines.bare_beam()
    boot.write_text(BOOT.format(folder=tmp_path, venv=venv, boot=engines.worker_boot()))
    boot.chmod(0o755)
    flags = ["--environment_type=PROCESS", f"--environment_options=process_command={boot}"]
    flags += ["--parallelism=2"]
    assert loaded(tmp_path, "flink", *flags) == expected
    places = [path.read_text() for path in tmp_path.glob("workers/*")]
    assert len(places) >= 2
    assert all(place.startswith(f"{tmp_path}/worker-") for place in places)


@pytest.mark.parametrize("runner", ["prism", "flink", "spark"])
def test_a_bad_file_fails_as_plainly_as_on_the_direct_runner(runner, write, tmp_path):
    write("orders.csv", "a,b\n1,2\n1,2,3\n")
    direct, other = (
        subprocess.run(command(tmp_path, name), capture_output=True, text=True)
        for name in ("direct", runner)
    )
    assert "line 3" in direct.stderr
    said, _, error = other.stderr.partition("Error: ")
    assert (other.returncode, error) == (1, direct.stderr.partition("Error: ")[2])
    assert f"has started on {runner}." in said and "Traceback" not in said


def test_ctrl_c_ends_the_engine_and_its_workers_and_is_reported(write, tmp_path, temporary):
    write("orders.csv", "a,b\n1500,2\n")
    words = command(tmp_path, "prism", f"--transform={write('f.py', HOLDS)}:add", "--json")
    with subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        until(lambda: (tmp_path / "reached").exists() or process.poll() is not None)
        family = descendants(process.pid)
        process.send_signal(signal.SIGINT)
        report, said = process.communicate()
    assert process.returncode == 130 and len(family) == 2 and not any(map(is_alive, family))
    assert json.loads(report)["status"] == "failed" and b"Traceback" not in said
    assert list(temporary.iterdir()) == []

"""`beamload load` on real engines, against the table that the direct runner makes."""

import subprocess
import sys
from contextlib import closing

import duckdb
import pytest

from tests.launchers import engines
from tests.launchers.waiting import descendants, is_alive, until

pytestmark = pytest.mark.slow

ROWS = 20_000
# Notes who handles each batch, and holds the first worker back until a second has turned up.
WITNESS = """\
import os, pathlib, threading, time
import beamload.transforms

def see(batch):
    folder = pathlib.Path(__file__).with_name("workers")
    folder.mkdir(exist_ok=True)
    worker = folder / f"{os.getpid()}-{threading.get_ident()}"
    deadline = time.time() + (0 if worker.exists() else 60)
    worker.write_text(beamload.transforms.__file__)
    while len(os.listdir(folder)) < 2 and time.time() < deadline:
        time.sleep(0.05)
    return batch
"""
# Beam's container, with no container: its entry point, in an environment that has only Beam.
BOOT = """\
#!/bin/sh
home=$(mktemp -d {folder}/worker-XXXXXX)
{venv}/bin/python -m venv --without-pip $home/venv
echo {venv}/lib/python*/site-packages > $(echo $home/venv/lib/python*/site-packages)/beam.pth
cd $home
unset PYTHONPATH
export PATH=$home/venv/bin:$PATH RUN_PYTHON_SDK_IN_DEFAULT_ENVIRONMENT=1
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


@pytest.mark.parametrize("runner", ["prism", "flink", "spark"])
def test_the_table_equals_the_direct_runners(runner, expected, tmp_path):
    assert loaded(tmp_path, runner) == expected
    assert len(list(tmp_path.glob("workers/*"))) >= 2


@pytest.fixture
def stock_flink(tmp_path_factory):
    """With the network memory that Flink 1.20 gives a task manager by default."""
    with engines.flink_cluster(tmp_path_factory.mktemp("flink"), slots=4, network="128m") as url:
        yield url


def test_a_load_with_a_transform_and_rejects_fits_a_stock_flink_cluster(stock_flink, write):
    folder = write("orders.csv", "a,b\n1,2\n3,4,5\n6,7\n").parent
    code = write("f.py", "def f(row): return row | {'c': row['a'] + row['b']}")
    flags = [f"--flink_master={stock_flink}", "--parallelism=4"]
    flags += [f"--transform={code}:f", "--max-bad-records=1"]
    with subprocess.Popen(command(folder, "flink", *flags)) as process:
        try:
            assert process.wait(timeout=300) == 0
        finally:
            process.terminate()  # Unlike a kill, this lets it stop its job server and workers.
    with closing(duckdb.connect(folder / "w.duckdb")) as database:
        assert database.sql("FROM t ORDER BY a").fetchall() == [(1, 2, 3), (6, 7, 13)]
        assert database.sql("SELECT count(*) FROM t_rejects").fetchall() == [(1,)]


def test_workers_in_clean_processes_are_sent_beamload(expected, tmp_path):
    boot = tmp_path / "boot.sh"
    venv = engines.bare_beam()
    boot.write_text(BOOT.format(folder=tmp_path, venv=venv, boot=engines.worker_boot()))
    boot.chmod(0o755)
    flags = ["--environment_type=PROCESS", f"--environment_options=process_command={boot}"]
    flags += ["--parallelism=2", "--sdk_worker_parallelism=2"]
    assert loaded(tmp_path, "flink", *flags) == expected
    workers = {path.name.partition("-")[0]: path.read_text() for path in tmp_path.glob("workers/*")}
    assert len(workers) >= 2
    assert all(place.startswith(f"{tmp_path}/worker-") for place in workers.values())


@pytest.mark.parametrize("runner", ["prism", "flink", "spark"])
def test_a_bad_file_fails_as_plainly_as_on_the_direct_runner(runner, write, tmp_path):
    write("orders.csv", "a,b\n1,2\n1,2,3\n")
    direct, other = (
        subprocess.run(command(tmp_path, name), capture_output=True, text=True)
        for name in ("direct", runner)
    )
    assert "line 3" in direct.stderr
    assert (other.returncode, other.stderr) == (1, direct.stderr)


def test_sigterm_ends_the_engine_and_its_workers(write, tmp_path):
    write("orders.csv", "a,b\n1,2\n")
    witness = write("witness.py", WITNESS)
    with subprocess.Popen(command(tmp_path, "prism", f"--transform={witness}:see")) as process:
        until(lambda: (tmp_path / "workers").exists() or process.poll() is not None)
        family = descendants(process.pid)
        process.terminate()
    assert process.returncode == 143 and len(family) == 2 and not any(map(is_alive, family))

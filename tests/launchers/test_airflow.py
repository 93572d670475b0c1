"""The operators, run by the real Airflow."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.launchers.waiting import is_alive
from tests.servers.tools import installed, run
from tests.transforms.warehouses.duckdb_harness import DuckDBHarness

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
AIRFLOW = "3.3.2"
# The example, and more tasks: one that dies after its load has landed, and two that are killed.
MORE = """
import os, signal, threading, time
from datetime import timedelta
from beamload.launchers import LoadError


class DiesOnce(LoadOperator):
    def execute(self, context):
        report = super().execute(context)
        assert context["ti"].try_number > 1
        Path("second-try").write_text(report["status"])


class Killed(LaunchOperator):
    def execute(self, context):
        def kill():
            while not Path("pid").exists():
                time.sleep(0.05)
            self.on_kill()

        threading.Thread(target=kill).start()
        try:
            super().execute(context)
        except LoadError as error:
            Path("killed").write_text(str(error))


class KilledLoad(LoadOperator):
    def execute(self, context):
        signal.signal(signal.SIGUSR1, lambda *_: self.on_kill())
        try:
            super().execute(context)
        except LoadError as error:
            Path("killed-load").write_text(str(error))


with dag:
    again = {"force": True, "retry_delay": timedelta(0)}
    DiesOnce(task_id="dies", source=orders.source, to="twice.duckdb", **again)
    Killed(task_id="killed", program="sleeps.py")
    KilledLoad(task_id="stop", source=orders.source, to="never.duckdb", transform="kills.py:kill")
"""
SLEEPS = """\
import os, pathlib, time
pathlib.Path("new").write_text(str(os.getpid()))
os.rename("new", "pid")
time.sleep(600)
"""
KILLS = """\
import os, pathlib, signal, time
def kill(batch):
    os.kill(os.getpid(), signal.SIGUSR1)
    while not pathlib.Path("killed-load").exists():
        time.sleep(0.05)
    return batch
"""


def airflow_packages():
    def install(folder):
        pinned = ("-c", ROOT / "templates/constraints.txt", f"apache-airflow-core=={AIRFLOW}")
        where = ("--python", sys.executable, "--target", folder / "packages")
        run(sys.executable, "-m", "uv", "pip", "install", *where, *pinned)

    return installed(f"airflow-{AIRFLOW}-{sys.implementation.cache_tag}", install) / "packages"


def test_the_example_dag(write, tmp_path):
    for name in ("data", "launch/python"):
        shutil.copytree(ROOT / "examples" / name, tmp_path / "dags" / name)
    write("dags/orders.py", (ROOT / "examples/airflow_dag.py").read_text() + MORE)
    write("dags/.airflowignore", "launch"), write("sleeps.py", SLEEPS), write("kills.py", KILLS)
    settings = {"AIRFLOW_HOME": str(tmp_path), "AIRFLOW__CORE__LOAD_EXAMPLES": "False"}
    settings["PYTHONPATH"] = str(airflow_packages())
    for words in ("db migrate", "dags test orders"):
        command = [sys.executable, "-m", "airflow", *words.split()]
        subprocess.run(command, env=os.environ | settings, check=True, timeout=600)

    def text(name):
        return (tmp_path / name).read_text()

    rows = len(DuckDBHarness(tmp_path / "shop.duckdb").rows("orders"))
    assert json.loads(text("report.json"))["rows_loaded"] == rows == 5
    assert text("sum.txt") == "sum: 55\n"
    assert text("second-try") == "skipped"
    assert len(DuckDBHarness(tmp_path / "twice.duckdb").rows("orders")) == rows
    assert "was cancelled" in text("killed") and not is_alive(int(text("pid")))
    assert "was cancelled" in text("killed-load")
    assert DuckDBHarness(tmp_path / "never.duckdb").tables() == set()

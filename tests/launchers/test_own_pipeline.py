"""beamload's own graphs: what is refused, and what reaches Dataflow."""

import io
import json
import signal
import subprocess
import sys
import zipfile

import pytest

from beamload.launchers.loads.failures import own_error
from beamload.launchers.loads.own_pipeline import Needs, Place, run_pipeline
from beamload.launchers.loads.worker_package import build_wheel
from beamload.transforms.records.errors import LoadError, UsageError
from tests.launchers.waiting import until

BIGQUERY = ("bigquery://p/d",)
IN_THE_CLOUD = Needs(("gs://b/a.csv",), BIGQUERY, (None,))
DATAFLOW = "--project=p --region=r --temp_location=gs://b/t"
REPORTED = """Traceback (most recent call last):
  File "x.py", line 1, in f
beamload.transforms.records.errors.LoadError: a.csv, line 3: too many fields.
Fix it. [while running 'Load/Report']
"""


@pytest.mark.parametrize(
    ("runner", "flags", "needs", "complaint"),
    [
        ("dataflow", DATAFLOW, Needs(("/a.csv",), BIGQUERY, (None,)), "cannot reach /a.csv"),
        ("dataflow", DATAFLOW, Needs((), BIGQUERY, ("/staging",)), "cannot reach /staging"),
        ("dataflow", DATAFLOW, Needs((), ("w.duckdb",), (None,)), "a DuckDB file on this machine"),
        ("dataflow", DATAFLOW, Needs((), BIGQUERY, (None,), ("env:PW",)), "cannot read env:PW"),
        ("dataflow", "--project p", IN_THE_CLOUD, "needs --region, --temp-location"),
        ("flink", "--flink-master=f.test:8081", IN_THE_CLOUD, "Give --staging"),
        ("spark", "--spark_master_url=spark://s.test:1", IN_THE_CLOUD, "Give --staging"),
        ("spark", "--spark_master_url=yarn", Needs((), ("w.duckdb",), ("gs://b/s",)), "DuckDB"),
        ("dataflow", DATAFLOW, Needs((), BIGQUERY, ("gs://b/s", "/second")), "reach /second"),
        ("flink", "--flink-master=f.test:1", Needs((), BIGQUERY, ("gs://b/s", None)), "--staging"),
        ("flink", "--environment_type=docker", Needs(("/a",), BIGQUERY, ("gs://b/s",)), "reach /a"),
        ("portable", "", IN_THE_CLOUD, "needs the option job_endpoint"),
        ("prism", "--prism_location=gone", IN_THE_CLOUD, "gone does not exist"),
        ("direct", "--tabel=t", IN_THE_CLOUD, "Did you mean --table"),
        ("flink", "--paralelism=2", IN_THE_CLOUD, "Did you mean --parallelism"),
        ("direct", "--template_location=t", IN_THE_CLOUD, "Add --runner dataflow"),
    ],
)
def test_what_cannot_work_is_refused_first(runner, flags, needs, complaint):
    with pytest.raises(UsageError, match=complaint):
        run_pipeline(pytest.fail, needs, Place(runner, flags.split(), ["--table"]))


@pytest.mark.parametrize("flag", ["job_endpoint", "flink_master"])
def test_a_cluster_that_does_not_answer(flag, dead_url):
    from beamload.launchers.runners.job_service import ClusterWatch

    watch = ClusterWatch("flink", {"job_name": "j", flag: dead_url.removeprefix("http://")}, print)
    with pytest.raises(LoadError, match=f"did not answer.*Check {flag}"):
        watch.begin()


def test_an_engine_that_does_not_start(write):
    prism = write("prism", "#!/bin/sh\necho no memory; exit 1", executable=True)
    with pytest.raises(LoadError, match=r"(?s)job server for prism did not start.*no memory"):
        run_pipeline(id, IN_THE_CLOUD, Place("prism", [f"--prism_location={prism}"]))


def test_our_errors_come_back_as_they_were_raised():
    def refuse(_):
        raise UsageError("Not so.")

    def build(pipeline):
        import apache_beam as beam

        pipeline | beam.Create([1]) | beam.Map(refuse)

    with pytest.raises(UsageError, match=r"^Not so\.$"):
        run_pipeline(build, IN_THE_CLOUD, Place())
    assert repr(own_error(REPORTED)) == repr(LoadError("a.csv, line 3: too many fields.\nFix it."))
    assert own_error(REPORTED.replace("beamload.transforms", "other")) is None


def wheel_text(wheel, suffix):
    archive = zipfile.ZipFile(wheel)
    return archive.read(next(name for name in archive.namelist() if name.endswith(suffix))).decode()


def test_the_workers_wheel_requires_only_the_extras_that_are_needed(tmp_path):
    teradata = Needs((), ("teradata://u@h",), (None,)).extras
    assert "teradatasql" not in wheel_text(build_wheel(tmp_path, IN_THE_CLOUD.extras), "METADATA")
    metadata = wheel_text(build_wheel(tmp_path, teradata), "METADATA")
    assert "Requires-Dist: teradatasql" in metadata and "extra ==" not in metadata


@pytest.fixture
def load(gcs, dataflow, google_key):
    """Starts `beamload load` for Dataflow. Beam keeps its credentials, so each has a process."""

    def load(*flags):
        source = gcs.put("a.csv", "n\n1\n")
        command = [sys.executable, "-m", "beamload.launchers", "load", source, "--runner=dataflow"]
        command += ["--to=bigquery://shop/d", "--project=shop", "--region=europe-west1"]
        command += [f"--staging={gcs.uri('s')}", f"--dataflow_endpoint={dataflow.url}", *flags]
        return subprocess.Popen(command, stderr=subprocess.PIPE, text=True)

    return load


@pytest.mark.slow
def test_the_dataflow_graph_is_built_offline(load, gcs, dataflow, tmp_path):
    from apache_beam.portability.api import beam_runner_api_pb2 as model

    process = load(f"--template_location={tmp_path}/job.json")
    assert "nothing is loaded" in process.communicate()[1] and process.returncode == 0
    assert dataflow.requests == []
    assert json.loads((tmp_path / "job.json").read_text())["name"].startswith("beamload-")

    def staged(suffix):
        name = next(name for name in gcs.names() if name.endswith(suffix))
        return gcs.bucket.blob(name).download_as_bytes()

    graph = model.Pipeline.FromString(staged("pipeline.pb")).components
    assert "Report" in {step.unique_name for step in graph.transforms.values()}
    assert all(".whl" in str(each.dependencies) for each in graph.environments.values())
    assert "def build(" in wheel_text(io.BytesIO(staged(".whl")), "beamload/pipelines/load.py")


@pytest.mark.slow
def test_a_load_that_fails_on_dataflow(load, dataflow):
    dataflow.states = ["FAILED"]
    dataflow.on_create = lambda job: (job.log(REPORTED, "ERROR"), job.log("Failed.", "ERROR"))
    process = load()
    errors = process.communicate()[1]
    assert process.returncode == 1 and f"/{dataflow.jobs[0].id}?project=shop" in errors
    assert errors.endswith("Error: a.csv, line 3: too many fields.\nFix it.\n")
    assert "Traceback" not in errors


@pytest.mark.slow
def test_sigterm_cancels_a_load_on_dataflow(load, dataflow):
    dataflow.states = ["RUNNING"]
    with load() as process:
        until(lambda: dataflow.jobs or process.poll() is not None)
        process.terminate()
        process.communicate()
    assert process.returncode == 128 + signal.SIGTERM
    assert dataflow.jobs[0].requested == ["CANCELLED"]

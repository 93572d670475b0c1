"""The example programs on real engines."""

import json
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import grpc
import pytest
from apache_beam.portability.api import beam_job_api_pb2 as api
from apache_beam.portability.api import beam_job_api_pb2_grpc as stubs
from google.cloud.dataflow_v1beta3 import Job

from beamload.launchers import DataflowSettings, JavaProgram, JobFailed, Launch
from beamload.launchers.programs.processes import Steps
from beamload.launchers.runners import servers
from beamload.launchers.runners.flink import ENDED
from tests.launchers import engines
from tests.launchers.waiting import LOOPBACK, descendants, is_alive, listening_addresses, until

pytestmark = engines.MARKS

PYTHON = engines.EXAMPLES / "python/squares.py"
SLEEPS = """\
    import pathlib, time
    import apache_beam as beam
    from apache_beam.options.pipeline_options import PipelineOptions

    def sleep(path):
        pathlib.Path(path).touch()
        time.sleep(600)

    with beam.Pipeline(options=PipelineOptions()) as pipeline:
        pipeline | beam.Create([str(pathlib.Path("started").absolute())]) | beam.Map(sleep)
"""


def example(sdk, runner):
    """The program, and the options that say where the engine is."""
    if sdk == "java":
        return engines.java_example(runner), {}
    return PYTHON if sdk == "python" else engines.go_example(), engines.engine_options(runner)


def squares(program, folder, options=None, on_line=None, **settings):
    """One set of options for every SDK. The label is on by default, so False must arrive."""
    options = {"output": folder / "sum", "upTo": 4, "with-label": False, **(options or {})}
    before = descendants()
    job = Launch(program, options=options, **settings).run(on_line, timeout=600)
    assert (job.state, job.exit_status) == ("done", 0)
    assert descendants() <= before
    return (folder / "sum").read_text()


@pytest.mark.parametrize(
    ("sdk", "runner"),
    [
        *((sdk, r) for sdk in ("python", "java", "go") for r in ("direct", "flink", "spark")),
        ("python", "prism"),
        ("go", "prism"),
    ],
)
def test_example(sdk, runner, tmp_path, temporary):
    (program, options), lines = example(sdk, runner), []
    with listening_addresses() as addresses:
        assert squares(program, tmp_path, options, lines.append, runner=runner) == "30\n"
    assert addresses <= LOOPBACK and (addresses or runner not in ("flink", "spark"))
    assert list(temporary.iterdir()) == []
    assert len(lines) < 40 and "Traceback" not in str(lines), "\n".join(lines)


def test_a_failure_on_flink_shows_its_cause_and_names_the_log(write):
    source = SLEEPS.replace("time.sleep(600)", "raise KeyError('the cause')")
    program = write("p.py", f"    import logging; logging.basicConfig(level='INFO')\n{source}")
    with pytest.raises(JobFailed, match=r"KeyError.*the cause") as failure:
        Launch(program, runner="flink", options=engines.engine_options("flink")).run(timeout=600)
    message, _, log = str(failure.value).partition("\nThe engine's log is in ")
    assert "org.apache.flink" not in message and "org.apache.flink" in Path(log).read_text()


def test_java_job_class(tmp_path):
    jar = engines.java_example("direct")
    program = JavaProgram(jar=jar, job_class="example.Squares", jvm_option="-Xmx256m")
    assert squares(program, tmp_path) == "30\n"


def test_java_failure_shows_the_cause(tmp_path):
    with pytest.raises(JobFailed, match="missing a property named 'upToo'"):
        squares(engines.java_example("direct"), tmp_path, {"up_too": 1})


def test_go_source_is_built_in_its_module_and_run_here(tmp_path, monkeypatch):
    engines.go_example()
    monkeypatch.setenv("GOTOOLCHAIN", "auto")
    monkeypatch.chdir(tmp_path)
    program = engines.EXAMPLES / "go/squares.go"
    assert squares(program, tmp_path, {"output": "sum"}, runner="prism") == "30\n"


def test_go_source_with_no_module_gets_one(write):
    source = (
        'package main\nimport ("fmt"; "os")\nfunc main() { fmt.Println(os.Args[1:]); os.Exit(7) }'
    )
    program = write("alone.go", source)
    with pytest.raises(JobFailed) as failure:
        Launch(program, options={"upTo": 2}).run()
    assert failure.value.job.exit_status == 7
    assert failure.value.job.last_lines == ["[--runner=direct --up_to=2]"]
    assert list(program.parent.iterdir()) == [program]


def test_go_source_that_does_not_compile(write):
    with pytest.raises(JobFailed, match=r"(?s)Building bad.go failed.*undefined: nothing"):
        write("bad.go", "package main\nfunc main() { nothing() }")
        Launch("bad.go").run()


@contextmanager
def job_server(runner, folder, **options):
    server = servers.job_server(runner, engines.engine_options(runner) | options, folder)
    with servers.serving([server], Steps(print), print):
        yield server.endpoint


@pytest.mark.parametrize("sdk", ["python", "go"])
def test_portable(sdk, tmp_path):
    with job_server("prism", tmp_path) as endpoint:
        program, _ = example(sdk, "portable")
        assert squares(program, tmp_path, {"jobEndpoint": endpoint}, runner="portable") == "30\n"


def test_cancel_reaches_a_job_server(write, tmp_path):
    """The workers are apart from the program, so the job would outlive it."""
    lines, pool = [], servers.worker_pool()
    with job_server("prism", tmp_path) as endpoint, servers.serving([pool], Steps(print), print):
        options = {"environment_type": "EXTERNAL", "environment_config": pool.endpoint}
        options["job_endpoint"] = endpoint
        launch = Launch(write("p.py", SLEEPS), runner="portable", options=options)
        with launch.start(lines.append) as job:
            until((tmp_path / "started").exists)
        with grpc.insecure_channel(endpoint) as channel:
            (found,) = stubs.JobServiceStub(channel).GetJobs(api.GetJobsRequest()).job_info
    assert job.state == "cancelled"
    assert lines[-1] == f"Cancelling job {found.job_id}."
    assert found.state in (api.JobState.CANCELLING, api.JobState.CANCELLED)


@pytest.fixture(scope="module")
def flink(tmp_path_factory):
    with engines.flink_cluster(tmp_path_factory.mktemp("flink")) as cluster:
        yield cluster.address


def states_on(flink):
    return {job["jid"]: job["state"] for job in engines.ask(f"{flink}/jobs/overview")["jobs"]}


@pytest.mark.parametrize("sdk", ["python", "java", "go"])
def test_sigterm_cancels_the_job_on_a_flink_cluster(sdk, flink, write, tmp_path):
    program, options = example(sdk, "flink")
    if sdk == "python":
        program = write("p.py", SLEEPS)
    else:
        # More tasks than the cluster has slots for, so the job waits.
        options |= {"output": "sum", "parallelism": 50}
    flags = [f"-o{key}={value}" for key, value in {**options, "flink_master": flink}.items()]
    command = [sys.executable, "-m", "beamload.launchers", "launch", program, "--runner=flink"]
    earlier = states_on(flink).keys()
    with subprocess.Popen([*command, *flags]) as launcher:
        try:
            (job,) = until(lambda: states_on(flink).keys() - earlier or launcher.poll(), 300)
            until(lambda: sdk != "python" or (tmp_path / "started").exists() or launcher.poll())
            family = descendants(launcher.pid)
        finally:
            launcher.terminate()
    assert launcher.returncode == 128 + signal.SIGTERM
    assert family and not any(map(is_alive, family))
    until(lambda: states_on(flink)[job] in ENDED)
    assert states_on(flink)[job] == "CANCELED"


@pytest.mark.parametrize("sdk", ["python", "go"])
def test_a_real_sdk_submits_to_a_loopback_dataflow(sdk, gcs, dataflow, request):
    program, _ = example(sdk, "dataflow")
    request.getfixturevalue("google_key")
    dataflow.states = ["DONE"]
    options = {
        "output": gcs.uri("sum"),
        "dataflowEndpoint": dataflow.url,
        "usePublicIps": False,
        "labels": {"team": "data"},
        "experiments": ["one", "two"],
    }
    settings = DataflowSettings(
        project=dataflow.project,
        region=dataflow.region,
        temp_location=gcs.uri("tmp"),
        service_account="worker@shop.test",
        max_num_workers=3,
    )
    job = Launch(program, runner="dataflow", options=options, dataflow=settings).run(timeout=600)
    assert (job.state, job.id) == ("done", dataflow.jobs[0].id)
    created = Job.from_json(json.dumps(dataflow.jobs[0].created), ignore_unknown_fields=True)
    (pool,) = created.environment.worker_pools
    assert (created.name, dict(created.labels)) == (job.name, {"team": "data"})
    assert pool.ip_configuration.name == "WORKER_IP_PRIVATE"
    assert pool.autoscaling_settings.max_num_workers == 3
    assert created.environment.service_account_email == "worker@shop.test"
    assert {"one", "two"} <= {*created.environment.experiments}

"""Google's client library against a loopback Dataflow."""

import asyncio
import json

import pytest
from click.testing import CliRunner
from google.cloud.dataflow_v1beta3 import JobState

from beamload.launchers import (
    DataflowAccess,
    DataflowJob,
    DataflowSettings,
    Following,
    JobFailed,
    Launch,
)
from beamload.launchers.cli import main
from beamload.transforms.records.errors import LoadError, UsageError
from tests.launchers.dataflow_server import ENDED
from tests.launchers.waiting import is_alive, until

# Stands for a pipeline: it creates jobs as an SDK does, in a fraction of the time.
SUBMITS = """\
    import http.client, json, os, sys, time
    given = dict(flag[2:].partition("=")[::2] for flag in sys.argv[1:])
    print("pid", os.getpid())
    for suffix in given.get("suffixes", "").split(",") if "idle" not in given else ():
        job = {"name": given["job_name"] + suffix, "type": 2 if "streaming" in given else 1}
        server = http.client.HTTPConnection(given["dataflow_endpoint"].removeprefix("http://"))
        server.request("POST", "/v1b3/projects/shop/locations/europe-west1/jobs", json.dumps(job))
        print(given.get("log", "").format(json.load(server.getresponse())["id"]), file=sys.stderr)
    time.sleep(600 if "stay" in given else 0)
    sys.exit(int(given.get("status", 0)))
"""


@pytest.fixture
def launch(dataflow, write):
    def launch(options=None, **settings):
        place = {"project": dataflow.project, "region": dataflow.region}
        settings = place | {"temp_location": "gs://b/t", "poll_seconds": 0.01} | settings
        options = {"dataflow_endpoint": dataflow.url, "no_auth": True} | (options or {})
        program = write("sums.py", SUBMITS)
        return Launch(
            program, runner="dataflow", options=options, dataflow=DataflowSettings(**settings)
        )

    return launch


def handle(dataflow, job, **following):
    access = DataflowAccess(dataflow_endpoint=dataflow.url, no_auth=True)
    following = Following(poll_seconds=0.001, **following)
    return DataflowJob(dataflow.project, dataflow.region, job.id, access, following)


def program_lives(job):
    return is_alive(int(job.last_lines[0].removeprefix("pid ")))


@pytest.mark.parametrize("log", ["INFO: Submitted job: {}", "Created job with id: [{}]"])
def test_the_id_comes_from_the_log_whatever_the_name(dataflow, launch, log):
    job = launch({"log": log, "suffixes": "-renamed"}).run()
    assert (job.state, job.id) == ("done", dataflow.jobs[0].id)
    console = "https://console.cloud.google.com/dataflow/jobs"
    assert job.console_url == f"{console}/europe-west1/{job.id}?project=shop"


def test_a_silent_program_has_its_job_found_by_name_as_it_runs(dataflow, launch):
    dataflow.states = ["RUNNING"]
    older = dataflow.add("sums", "DONE")
    other = dataflow.add("sums-of-others", "RUNNING")
    with launch({"stay": True}, exact_name=True).start() as job:
        assert until(lambda: job.id) == dataflow.jobs[-1].id != older.id
        assert job.state == "running"
    assert job.state == "cancelled" and not program_lives(job)
    assert (dataflow.jobs[-1].state, other.requested) == ("CANCELLED", [])


def test_a_failed_job_fails_the_launch_though_the_program_did_not(dataflow, launch):
    dataflow.states = ["RUNNING", "RUNNING", "FAILED"]
    dataflow.on_create = lambda job: (job.log("Starting"), job.log("Out of quota", "ERROR"))
    lines = []
    with pytest.raises(JobFailed, match=r"failed. See https://.*\nOut of quota") as failure:
        launch().run(lines.append)
    assert (failure.value.job.state, failure.value.job.exit_status) == ("failed", 0)
    assert lines.count("Starting") == 1


def test_a_job_cancelled_elsewhere(dataflow, launch):
    dataflow.states = ["RUNNING", "CANCELLED"]
    with pytest.raises(JobFailed, match="was cancelled") as failure:
        launch().run()
    assert failure.value.job.state == "cancelled"


def test_a_crashed_program_leaves_its_job_and_says_so(dataflow, launch):
    dataflow.states = ["RUNNING"]
    with pytest.raises(JobFailed, match=r"exit status 5.\nDataflow job \S+ is running"):
        launch({"status": 5}).run()
    assert dataflow.jobs[0].requested == []


def test_a_program_that_starts_no_job(launch):
    with pytest.raises(JobFailed, match=r"no Dataflow job named sums-\w{8} was found"):
        launch({"idle": True}).run()


def test_writing_a_template_asks_dataflow_nothing(dataflow, launch):
    assert launch({"idle": True, "template_location": "t.json"}).run().state == "done"
    assert dataflow.requests == []


def test_no_access_is_reported_before_the_program_starts(launch):
    with pytest.raises(JobFailed, match="Cannot list the Dataflow jobs of other") as failure:
        launch(project="other").run()
    assert failure.value.job.last_lines == []


def test_waits_for_an_earlier_run(dataflow, launch):
    earlier = dataflow.add("sums-0123abcd", "RUNNING")
    for number in range(5):
        dataflow.add(f"sums-other{number}", "RUNNING")
    lines = []
    with launch().start(lines.append) as job:
        until(lambda: len(dataflow.requests) > 6)
        assert lines == [
            f"Dataflow job {earlier.id} (sums-0123abcd) is running. Waiting for it to end."
        ]
        earlier.states = ["DONE"]
        assert job.wait().id == dataflow.jobs[6].id


@pytest.mark.parametrize(
    ("if_running", "streaming", "options", "state"),
    [
        ("skip", False, {}, "skipped"),
        ("wait", True, {}, "skipped"),
        ("ignore", False, {}, "done"),
        ("skip", True, {"update": True, "suffixes": "-2", "log": "Submitted job: {}"}, "done"),
    ],
)
def test_if_running(dataflow, launch, if_running, streaming, options, state):
    dataflow.add("sums", "RUNNING", streaming=streaming)
    assert launch(options, if_running=if_running).run().state == state
    assert len(dataflow.jobs) == (1 if state == "skipped" else 2)


def test_several_jobs_are_all_followed(dataflow, launch):
    def second_fails(job):
        job.states = ["RUNNING", "FAILED"] if job.name.endswith("-b") else job.states

    dataflow.on_create = second_fails
    with pytest.raises(JobFailed) as failure:
        launch({"suffixes": "-a,-b,-c"}, multiple_jobs=True).run()
    assert [job.state for job in failure.value.job.dataflow_jobs] == ["done", "failed", "done"]
    assert str(failure.value).startswith(f"Dataflow job {dataflow.jobs[1].id} failed")


def test_several_jobs_are_all_cancelled(dataflow, launch):
    dataflow.states = ["RUNNING"]
    with launch({"suffixes": "-a,-b", "stay": True}, multiple_jobs=True, poll_seconds=0.1).start():
        until(lambda: len(dataflow.jobs) == 2)
    assert [job.requested for job in dataflow.jobs] == [["CANCELLED"]] * 2


@pytest.mark.parametrize("stay", [{}, {"stay": True}])
@pytest.mark.parametrize(
    ("options", "settings"), [({}, {"detach": True}), ({"streaming": True}, {})]
)
def test_detaching_leaves_the_job_and_ends_the_program(dataflow, launch, stay, options, settings):
    dataflow.states = ["PENDING", "PENDING", "RUNNING"]
    job = launch(options | stay, **settings).run()
    assert (job.state, job.id) == ("detached", dataflow.jobs[0].id)
    assert dataflow.jobs[0].requested == [] and not program_lives(job)


@pytest.mark.parametrize(
    ("options", "drain", "state"),
    [
        ({"streaming": True}, True, "DRAINED"),
        ({"streaming": True}, False, "CANCELLED"),
        ({}, True, "CANCELLED"),
    ],
)
def test_only_a_stream_is_drained(dataflow, launch, options, drain, state):
    dataflow.states = ["RUNNING"]
    with launch(options, drain=drain, wait_for_streaming=True).start() as job:
        until(lambda: job.id and job.exit_status == 0)
    assert (dataflow.jobs[0].requested, dataflow.jobs[0].state) == ([state], state)


def test_a_job_that_will_not_stop_is_named(dataflow, launch):
    dataflow.states = ["RUNNING"]
    job = launch().start()
    until(lambda: job.id)
    dataflow.routes["PUT", r"jobs/([^/]+)"] = lambda *_: dataflow._find("gone")
    with pytest.raises(JobFailed, match=f"(?s)may still be running.*{job.id}"):
        job.cancel()


@pytest.mark.parametrize(
    "state", [*(state.name.removeprefix("JOB_STATE_") for state in JobState), "YET_TO_BE_INVENTED"]
)
def test_every_state(dataflow, state):
    job = handle(dataflow, dataflow.add("j", state, "DONE"))
    if state in ("FAILED", "CANCELLED"):
        with pytest.raises(LoadError, match=state.lower()):
            job.wait()
    else:
        assert job.wait().state == (state.lower() if state in ENDED else "done")


def test_waiting_outlasts_passing_faults_but_not_its_time_out(dataflow):
    dataflow.faults = [("GET", 503, "Busy"), ("GET", 429, "Slow down")]
    assert asyncio.run(handle(dataflow, dataflow.add("j")).wait_async()).succeeded
    with pytest.raises(TimeoutError, match="is queued after"):
        handle(dataflow, dataflow.add("k", "QUEUED")).wait(0.01)


def test_stopping(dataflow):
    dataflow.faults = [("PUT", 400, "Not yet ready")]
    assert handle(dataflow, dataflow.add("j", "PENDING")).cancel().state == "cancelled"
    assert handle(dataflow, dataflow.add("k", "DONE")).cancel().state == "done"
    assert handle(dataflow, dataflow.add("l", "DRAINING")).cancel().state == "cancelled"
    with pytest.raises(UsageError, match="batch job"):
        handle(dataflow, dataflow.add("m", "RUNNING")).drain()
    dataflow.faults = [("PUT", 400, "Not yet ready")]
    with pytest.raises(LoadError, match=r"will not stop.*Not yet ready"):
        handle(dataflow, dataflow.add("n", "PENDING"), cancel_timeout=0).cancel()


def test_the_job_command(dataflow, write):
    write(
        "beamload.toml",
        f"""\
        [profiles.prod]
        options = {{ dataflow_endpoint = "{dataflow.url}", no_auth = true }}
        dataflow = {{ project = "shop", region = "europe-west1", poll_seconds = 0.001 }}
        """,
    )

    def beamload(*arguments):
        return CliRunner().invoke(main, [*arguments, "--profile", "prod"])

    dataflow.states = ["RUNNING"]
    write("sums.py", SUBMITS)
    flags = ("--runner=dataflow", "--temp-location=gs://b/t", "--detach", "--json", "-ostreaming")
    launched = beamload("launch", "sums.py", *flags)
    job_id = json.loads(launched.stdout)["job_id"]
    assert f"beamload job wait {job_id} --project shop --region europe-west1" in launched.stderr
    assert json.loads(beamload("job", "status", job_id, "--json").stdout)["state"] == "running"
    assert beamload("job", "wait", job_id, "--timeout=0.01").exit_code == 1
    assert "is drained" in beamload("job", "drain", job_id).stdout
    assert beamload("job", "wait", job_id).exit_code == 0

    batch = dataflow.add("batch", "RUNNING").id
    assert beamload("job", "drain", batch).exit_code == 2
    assert "is cancelled" in beamload("job", "cancel", batch).stdout
    waited = beamload("job", "wait", batch, "--json")
    assert (waited.exit_code, json.loads(waited.stdout)["state"]) == (1, "cancelled")
    assert (
        beamload(
            "job", "cancel", dataflow.add("s", "CANCELLING").id, "--cancel-timeout=.01"
        ).exit_code
        == 1
    )
    assert "could not be found" in beamload("job", "status", "gone").stderr
    assert beamload("job", "status", "a/../b").exit_code == 2
    assert "Give --project and --region" in CliRunner().invoke(main, ["job", "status", "j"]).stderr


@pytest.mark.parametrize(("states", "launches"), [("RUNNING DONE", 0), ("DONE", 0), ("FAILED", 1)])
def test_joining_an_earlier_try(dataflow, launch, states, launches):
    dataflow.add("sums", *states.split())
    job = launch(exact_name=True, if_running="join").run()
    assert (job.state, job.id, len(dataflow.jobs)) == ("done", dataflow.jobs[-1].id, 1 + launches)

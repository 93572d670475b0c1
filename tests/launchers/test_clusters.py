"""Watching a cluster: against a loopback server with Flink's answers, and lines of Spark's log."""

import json
import tempfile
import threading
from contextlib import nullcontext
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest

from beamload.launchers import DataflowSettings, JobFailed, Launch
from beamload.launchers.runners import cluster_watch, flink
from beamload.launchers.runners.cluster_watch import ClusterWatch
from beamload.transforms.records.errors import LoadError
from tests.support import beamload

WAITING = "at SortMergeResultPartition.requestGuaranteedBuffers(SortMergeResultPartition.java:344)"


def job(state, deploying=0):
    return {
        "jobs": [{"jid": "7", "name": "sum", "state": state, "tasks": {"deploying": deploying}}]
    }


def managers(count, slots=4, megabytes=128):
    memory = {"networkMemory": megabytes << 20}
    return {
        "taskmanagers": [{"id": "m", "slotsNumber": slots, "memoryConfiguration": memory}] * count
    }


@pytest.fixture
def cluster():
    """Answers from `answers`. Of a tuple it gives each once, and the last for ever."""
    over = threading.Event()

    class Flink(BaseHTTPRequestHandler):
        def do_GET(self):
            answer = server.answers[self.path[1:]]
            if isinstance(answer, tuple):
                answer, server.answers[self.path[1:]] = answer[0], answer[1:] or answer
            over.wait() if answer is None else self.answer(answer)

        def do_PATCH(self):
            server.cancelled.add(self.path)
            self.answer({})

        def answer(self, body):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps(body).encode())

    with ThreadingHTTPServer(("127.0.0.1", 0), Flink) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        server.cancelled, server.address = set(), f"127.0.0.1:{server.server_port}"
        server.answers = {"config": {"flink-version": "1.20.3"}, "jobmanager/config": []}
        server.answers |= {"jobs/overview": {"jobs": []}, "taskmanagers": managers(1)}
        yield server
        over.set()
        server.shutdown()


def test_a_job_is_cancelled_though_the_cluster_misses_a_request(cluster, monkeypatch):
    monkeypatch.setattr(flink, "_TIMEOUT_SECONDS", 0.5)
    cluster.answers["jobs/overview"] = None, job("RUNNING")
    ClusterWatch("flink", {"job_name": "sum", "flink_master": cluster.address}, print).stop()
    assert cluster.cancelled == {"/jobs/7?mode=cancel"}


@pytest.mark.parametrize(
    ("version", "has", "parallelism", "complaint"),
    [
        ("1.20.3", managers(1), 4, None),
        ("1.20.3", managers(0), 1, "has 0 slots.*Start a task manager"),
        ("1.20.3", managers(1), 5, "needs 5. Give --parallelism 4"),
        ("1.20.3", managers(20), 80, "at least 6,916 network buffers.*have 4,096"),
        ("2.2.0", managers(1), 80, None),
        ("2.2.0", managers(1, megabytes=32), 4, "sort-shuffle.min-buffers: 64"),
    ],
)
def test_whether_a_cluster_can_hold_a_job(cluster, version, has, parallelism, complaint):
    cluster.answers |= {"config": {"flink-version": version}, "taskmanagers": has}
    with pytest.raises(LoadError, match=complaint) if complaint else nullcontext():
        flink.Flink(cluster.address).check_room({"parallelism": parallelism}, 7)


def test_a_new_try_waits_until_the_cluster_has_dropped_a_lost_task_manager(cluster):
    def beats(**times):
        (usual,) = managers(1)["taskmanagers"]
        listed = [usual | {"id": id, "timeSinceLastHeartbeat": at} for id, at in times.items()]
        return {"taskmanagers": listed}

    cluster.answers["taskmanagers"] = beats(a=1, b=1), beats(a=2, b=1), beats(a=3)
    pauses = []
    flink.Flink(cluster.address).wait_for_room({}, 7, SimpleNamespace(pause=pauses.append))
    assert len(pauses) == 2


def test_a_cluster_that_starts_task_managers_on_demand_may_have_none(cluster):
    grows = [{"key": "kubernetes.cluster-id", "value": "c"}]
    cluster.answers |= {"jobmanager/config": grows, "taskmanagers": managers(0)}
    assert flink.Flink(cluster.address).check_room({"parallelism": 9}, 7) is None


def test_a_load_that_cannot_fit_starts_nothing_and_reports_that(cluster, programs, write):
    write("bin/java", "#!/bin/sh\ntouch started", executable=True)
    cluster.answers["taskmanagers"] = managers(1, megabytes=8)
    flags = "--runner=flink", f"--flink_master={cluster.address}", "--parallelism=4", "--json"
    outcome = beamload("load", source := write("a.csv", "a\n1\n"), "--to=w.duckdb", *flags)
    assert (outcome.status, outcome.json["status"]) == (1, "failed")
    assert "taskmanager.network.sort-shuffle.min-buffers" in outcome.json["error"]
    assert not source.with_name("started").exists()


def test_a_job_that_waits_for_buffers_is_cancelled(cluster, programs, write, monkeypatch, tmp_path):
    monkeypatch.setattr(flink, "_STARVED_SECONDS", 0)
    monkeypatch.setattr(cluster_watch, "_POLL_SECONDS", 0)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    write("bin/java", "#!/bin/sh\nsleep 600", executable=True)
    cluster.answers["jobs/overview"] = {"jobs": []}, job("RUNNING", deploying=1)
    cluster.answers["taskmanagers/m/thread-dump"] = {"threads": []}, {"threads": [WAITING]}
    options = {"flink_master": cluster.address, "job_name": "sum"}
    with pytest.raises(JobFailed, match=r"waits for network buffers.*min-buffers"):
        Launch("p.jar", runner="flink", options=options).run(timeout=120)
    assert cluster.cancelled == {"/jobs/7?mode=cancel"}


@pytest.mark.parametrize(
    ("states", "launches"), [("RUNNING RUNNING FINISHED", 0), ("FINISHED", 0), ("FAILED", 1)]
)
def test_joining_an_earlier_try(cluster, programs, monkeypatch, states, launches):
    monkeypatch.setattr(cluster_watch, "_POLL_SECONDS", 0)
    cluster.answers["jobs/overview"] = tuple(map(job, states.split()))
    settings = DataflowSettings(job_name="sum", exact_name=True, if_running="join")
    options = {"flink_master": cluster.address}
    ended = Launch("p.jar", runner="flink", options=options, dataflow=settings).run()
    assert (ended.state, len(ended.last_lines)) == ("done", launches)


def test_spark_is_not_waited_for_without_an_executor(monkeypatch):
    monkeypatch.setattr(cluster_watch, "_POLL_SECONDS", 0)
    watch = ClusterWatch("spark", {"job_name": "j", "spark_master_url": "spark://s.test:1"}, print)
    for line, starves in [
        ("INFO SparkContext: Running Spark version 3.5.0", False),
        ("INFO StandaloneSchedulerBackend: Connected to Spark cluster with app ID app-1", True),
        ("INFO StandaloneSchedulerBackend: Granted executor ID app-1/0 on hostPort h:1", False),
        ("INFO StandaloneSchedulerBackend: Executor app-1/0 removed: worker lost", True),
    ]:
        watch.read(line)
        with pytest.raises(LoadError, match="no worker") if starves else nullcontext():
            watch.poll(patience=0)

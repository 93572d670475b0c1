"""Requests to a Beam job server, and to a Flink cluster."""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

import grpc
import requests
from apache_beam.portability.api import beam_job_api_pb2 as api
from apache_beam.portability.api import beam_job_api_pb2_grpc as stubs
from apache_beam.runners.portability.portable_runner import TERMINAL_STATES

from beamload.launchers.runners.engines import flink_cluster
from beamload.transforms.cloud.retries import retried
from beamload.transforms.records.errors import LoadError

_TIMEOUT_SECONDS = 30


@contextmanager
def _service(endpoint: str) -> Iterator[Any]:
    try:
        with grpc.insecure_channel(endpoint, [("grpc.max_receive_message_length", -1)]) as channel:
            yield stubs.JobServiceStub(channel)
    except grpc.RpcError as error:
        raise LoadError(
            f"The job server at {endpoint} did not answer: {error.details()}. Check job_endpoint."
        ) from None


def engine_flags(endpoint: str) -> list[str]:
    """The options of the engine itself, such as Flink's --checkpointing_interval."""
    with _service(endpoint) as service:
        request = api.DescribePipelineOptionsRequest()
        described = service.DescribePipelineOptions(request, timeout=_TIMEOUT_SECONDS)
    return [f"--{option.name}" for option in described.options]


class ClusterWatch:
    """Cancels a launch's jobs where they would outlive it: on a job server or a Flink cluster.

    Elsewhere the engine, or Spark's driver, ends with the launch's own processes.
    """

    def __init__(
        self, runner: str, options: Mapping[str, Any], say: Callable[[str], object]
    ) -> None:
        self._name, self._say = options["job_name"], say
        self._clusters: list[_JobServer | _Flink] = []
        # Both, since a job server that is told to cancel only stops watching Flink's job.
        if runner == "flink" and (master := flink_cluster(options)):
            self._clusters.append(_Flink(master))
        if options.get("job_endpoint"):
            self._clusters.append(_JobServer(options["job_endpoint"]))
        self._earlier: set[str] = set()

    def begin(self) -> None:
        """Notes others' jobs of the same name, and so checks that the cluster answers."""
        self._earlier = {job for cluster in self._clusters for job in cluster.active(self._name)}

    def stop(self) -> None:
        for cluster in self._clusters:
            for job_id in set(cluster.active(self._name)) - self._earlier:
                self._say(f"Cancelling job {job_id}.")
                cluster.cancel(job_id)


class _JobServer:
    def __init__(self, endpoint: str) -> None:
        self._endpoint = endpoint

    def active(self, name: str) -> Iterator[str]:
        with _service(self._endpoint) as service:
            jobs = service.GetJobs(api.GetJobsRequest(), timeout=_TIMEOUT_SECONDS).job_info
        for job in jobs:
            # Python calls every job "job", and gives the real name as an option.
            option = dict(job.pipeline_options.items()).get("beam:option:job_name:v1")
            if job.state not in TERMINAL_STATES and name in (job.job_name, option):
                yield job.job_id

    def cancel(self, job_id: str) -> None:
        with _service(self._endpoint) as service:
            service.Cancel(api.CancelJobRequest(job_id=job_id), timeout=_TIMEOUT_SECONDS)


class _Flink:
    def __init__(self, master: str) -> None:
        self._url = (master if "://" in master else f"http://{master}").rstrip("/")

    def active(self, name: str) -> Iterator[str]:
        # A job server takes Go's job name for the application's, and derives another from it.
        derived = f"{name.replace('-', '0')}-"
        for job in self._request("GET", "overview").json()["jobs"]:
            is_ours = job["name"] == name or re.fullmatch(rf"{derived}\w*-\d+-\w+", job["name"])
            if is_ours and job["state"] not in ("FINISHED", "FAILED", "CANCELED"):
                yield job["jid"]

    def cancel(self, job_id: str) -> None:
        self._request("PATCH", f"{job_id}?mode=cancel")

    def _request(self, method: str, path: str) -> requests.Response:
        ask = partial(requests.request, method, f"{self._url}/jobs/{path}")
        try:
            # A busy cluster can be late, and giving up would leave the job running.
            answer = retried(partial(ask, timeout=_TIMEOUT_SECONDS), _is_late)
            answer.raise_for_status()
        except requests.RequestException as error:
            cause = "timed out" if _is_late(error) else "no connection"
            cause = str(error) if isinstance(error, requests.HTTPError) else cause
            raise LoadError(
                f"The Flink cluster at {self._url} did not answer ({cause}). Check flink_master."
            ) from None
        return answer


def _is_late(error: BaseException) -> bool:
    return isinstance(error, requests.ReadTimeout)

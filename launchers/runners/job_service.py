"""Requests to a Beam job server."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import grpc
from apache_beam.portability.api import beam_job_api_pb2 as api
from apache_beam.portability.api import beam_job_api_pb2_grpc as stubs
from apache_beam.runners.portability.portable_runner import TERMINAL_STATES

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


class JobService:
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

"""The program behind `servers.py`. Beam finds or downloads a job server, and this becomes it.

It imports only Beam, since it may run in a program's own environment.
"""

import os
import sys
from typing import NoReturn

from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.runners.portability.flink_runner import FlinkJarJobServer
from apache_beam.runners.portability.prism_runner import PrismJobServer
from apache_beam.runners.portability.spark_runner import SparkJarJobServer
from apache_beam.runners.worker.worker_pool_main import BeamFnExternalWorkerPoolServicer

_JOB_SERVERS = {"flink": FlinkJarJobServer, "spark": SparkJarJobServer, "prism": PrismJobServer}


def _become_job_server(runner: str, flags: list[str]) -> NoReturn:
    try:
        command, _ = _JOB_SERVERS[runner](PipelineOptions(flags)).subprocess_cmd_and_endpoint()
    except (OSError, RuntimeError, ValueError) as error:
        option = "prism_location" if runner == "prism" else f"{runner}_job_server_jar"
        sys.exit(f"{error}\nTo use a copy that is on this machine, set the option {option}.")
    os.execvp(command[0], [str(part) for part in command])


if __name__ == "__main__":
    kind, *arguments = sys.argv[1:]
    if kind == "workers":
        _, server = BeamFnExternalWorkerPoolServicer.start(port=int(arguments[0]))
        server.wait_for_termination()
    else:
        _become_job_server(kind, arguments)

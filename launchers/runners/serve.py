"""The program behind `servers.py`. Beam finds or downloads a job server, and this becomes it."""

import os
import sys
from typing import NoReturn

from apache_beam.options.pipeline_options import JobServerOptions, PipelineOptions
from apache_beam.runners.portability.flink_runner import FlinkJarJobServer
from apache_beam.runners.portability.prism_runner import PrismJobServer
from apache_beam.runners.portability.spark_runner import SparkJarJobServer
from apache_beam.runners.worker.worker_pool_main import BeamFnExternalWorkerPoolServicer

from beamload.launchers.programs.java import JVM_FLAGS

_JOB_SERVERS = {"flink": FlinkJarJobServer, "spark": SparkJarJobServer, "prism": PrismJobServer}


def _become_job_server(runner: str, flags: list[str]) -> NoReturn:
    options = PipelineOptions(flags)
    java = options.view_as(JobServerOptions)
    java.job_server_jvm_properties = [*JVM_FLAGS, *java.job_server_jvm_properties]
    try:
        command, _ = _JOB_SERVERS[runner](options).subprocess_cmd_and_endpoint()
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

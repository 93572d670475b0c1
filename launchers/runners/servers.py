"""The servers that a launch starts on this machine: job servers, and a pool of Python workers."""

import logging
import os
import socket
import sys
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from beamload.launchers.programs.java import require_java
from beamload.launchers.programs.processes import LAST_LINES, Command, Steps
from beamload.launchers.runners.engines import flink_cluster
from beamload.transforms.records.errors import LoadError, UsageError

_log = logging.getLogger("beamload.launchers.runners.servers")

_FLINK_ON_LOOPBACK = """\
jobmanager.bind-host: localhost
jobmanager.rpc.address: localhost
taskmanager.bind-host: localhost
taskmanager.host: localhost
rest.bind-address: localhost
rest.address: localhost
"""

JOB_SERVER_OPTIONS = (
    "artifacts_dir",
    "flink_job_server_jar",
    "flink_master",
    "flink_version",
    "jar_cache_dir",
    "job_port",
    "job_server_java_launcher",
    "job_server_jvm_properties",
    "prism_location",
    "spark_job_server_jar",
    "spark_master_url",
)


@dataclass(frozen=True)
class Server:
    name: str
    command: Command
    port: int

    @property
    def endpoint(self) -> str:
        return f"localhost:{self.port}"

    def is_up(self) -> bool:
        try:
            socket.create_connection(("localhost", self.port), timeout=1).close()
        except OSError:
            return False
        return True


@contextmanager
def serving(wanted: Sequence[Server], steps: Steps) -> Iterator[Callable[[], None]]:
    """Starts servers for as long as the block runs. Yields a call that waits until they are up."""
    output: deque[str] = deque(maxlen=LAST_LINES)

    def keep(line: str) -> None:
        output.append(line)
        _log.debug("%s", line)

    def wait() -> None:
        for server, process in zip(wanted, processes, strict=True):
            while not server.is_up():
                if process.status is not None:
                    process.stop()
                    raise LoadError("\n".join([f"The {server.name} did not start:", *output]))
                steps.pause()

    with ExitStack() as stack:
        processes = [stack.enter_context(steps.running(each.command, keep)) for each in wanted]
        yield wait


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


def check_job_server(runner: str, options: Mapping[str, Any]) -> None:
    if runner != "prism":
        require_java(options.get("job_server_java_launcher") or "java")
    key = "prism_location" if runner == "prism" else f"{runner}_job_server_jar"
    location = str(options.get(key) or "")
    if location and "://" not in location and not Path(location).is_file():
        raise UsageError(f"{key}: {location} does not exist. Check the name.")


def job_server(runner: str, options: Mapping[str, Any], workspace: Path) -> Server:
    check_job_server(runner, options)
    port = int(options.get("job_port") or free_port())
    options = {**options, "job_port": port}
    options["artifacts_dir"] = options.get("artifacts_dir") or workspace / "artifacts"
    flags = []
    for key in JOB_SERVER_OPTIONS:
        values = options.get(key) or []
        flags += [f"--{key}={v}" for v in (values if isinstance(values, list) else [values])]
    command = _serve(runner, flags, engine_environment(runner, options, workspace))
    return Server(f"job server for {runner}", command, port)


def worker_pool() -> Server:
    """Workers that import what this process can."""
    port = free_port()
    path = os.pathsep.join(str(Path(entry).absolute()) for entry in sys.path)
    return Server("worker pool", _serve("workers", [str(port)], {"PYTHONPATH": path}), port)


def engine_environment(runner: str, options: Mapping[str, Any], workspace: Path) -> dict[str, str]:
    """Keeps an embedded Flink or Spark on loopback; left alone, they listen on every address."""
    wanted = {}
    if runner == "flink" and not flink_cluster(options):
        # Flink 2 reads only the first, and Flink before 1.19 only the second.
        for name in ("config.yaml", "flink-conf.yaml"):
            (workspace / name).write_text(_FLINK_ON_LOOPBACK)
        wanted["FLINK_CONF_DIR"] = str(workspace)
    if runner == "spark" and str(options.get("spark_master_url") or "local").startswith("local"):
        wanted["SPARK_LOCAL_IP"] = "127.0.0.1"
    return {name: value for name, value in wanted.items() if name not in os.environ}


def _serve(kind: str, arguments: list[str], environment: Mapping[str, str]) -> Command:
    return Command(
        (sys.executable, "-P", "-m", "beamload.launchers.runners.serve", kind, *arguments),
        environment,
    )

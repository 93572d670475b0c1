"""Builds the example programs and the engines, once, under the user's cache folder."""

import hashlib
import os
import shutil
import subprocess
import sys
import zipfile
from contextlib import ExitStack, contextmanager, suppress
from importlib import metadata
from pathlib import Path

import requests

from beamload.launchers.programs.java import JVM_FLAGS
from beamload.launchers.runners.servers import free_port
from tests.launchers.waiting import until
from tests.servers.tools import installed, need, run

EXAMPLES = Path(__file__).parents[2] / "examples" / "launch"
BEAM = metadata.version("apache-beam")

_DRIVERS = {
    "flink": "org.apache.beam.runners.flink.FlinkJobServerDriver",
    "spark": "org.apache.beam.runners.spark.SparkJobServerDriver",
}


def _digest(folder):
    files = sorted(p for p in folder.rglob("*") if p.is_file() and "target" not in p.parts)
    return hashlib.sha256(b"".join(path.read_bytes() for path in files)).hexdigest()[:8]


def java_example(runner):
    """The example's jar. The runner and all that it needs are beside it, in lib/."""

    def install(folder):
        shutil.copytree(EXAMPLES / "java/src", folder / "src")
        pom = shutil.copy(EXAMPLES / "java/pom.xml", folder)
        # Maven writes its errors to standard output.
        flags = ("-B", "-q", "-Dorg.slf4j.simpleLogger.logFile=System.err", f"-Drunner={runner}")
        run(need("mvn", "Maven"), *flags, "-f", pom, "package")

    need("java", "Java 11 or later")
    name = f"java-{runner}-{_digest(EXAMPLES / 'java')}"
    return installed(name, install) / "target" / runner / "squares.jar"


def job_server_jar(runner):
    """A runner's own jar holds its job server, so this one need only name the class."""
    jar = java_example(runner).with_name("job-server.jar")
    # Under another name first, since another test's engine may be reading it.
    partial = jar.with_suffix(f".{os.getpid()}")
    with zipfile.ZipFile(partial, "w") as archive:
        manifest = f"Main-Class: {_DRIVERS[runner]}\nClass-Path: squares.jar\n"
        archive.writestr("META-INF/MANIFEST.MF", manifest)
    return partial.replace(jar)


def _go_program(name, package):
    """Built inside the example's module, so that all share one set of compiled packages."""

    def install(folder):
        module = shutil.copytree(EXAMPLES / "go", folder / "module")
        go = need("go", "Go 1.21 or later")
        command = ("build", "-C", module, "-mod=mod", "-o", folder / name, package)
        run(go, *command, GOTOOLCHAIN="auto")

    return installed(f"{name}-{_digest(EXAMPLES / 'go')}", install) / name


def go_example():
    return _go_program("squares", ".")


def prism():
    return _go_program("prism", "github.com/apache/beam/sdks/v2/go/cmd/prism")


def worker_boot():
    """The entry point of Beam's Python container, which installs what a job has staged."""
    return _go_program("boot", "github.com/apache/beam/sdks/v2/python/container")


def bare_beam():
    """An environment with Beam and no beamload, like that container's."""

    def install(folder):
        uv, venv = (sys.executable, "-m", "uv"), folder / "venv"
        run(*uv, "venv", "--python", sys.executable, venv)
        wanted = ("--compile-bytecode", "pip", f"apache-beam[gcp]=={BEAM}")
        run(*uv, "pip", "install", "--python", venv / "bin/python", *wanted)

    return installed(f"beam-{BEAM}-{sys.implementation.cache_tag}", install) / "venv"


def engine_options(runner):
    """Keeps Beam from downloading the engine."""
    if runner == "prism":
        return {"prism_location": str(prism())}
    return {f"{runner}_job_server_jar": str(job_server_jar(runner))} if runner in _DRIVERS else {}


@contextmanager
def flink_cluster(folder, slots=2, network="64m"):
    """A session cluster of one job manager and one task manager. Yields its REST address."""
    rest = free_port()
    settings = {
        **dict.fromkeys(("jobmanager.bind-host", "jobmanager.rpc.address"), "localhost"),
        **dict.fromkeys(("taskmanager.bind-host", "taskmanager.host"), "localhost"),
        **dict.fromkeys(("rest.bind-address", "rest.address"), "localhost"),
        "jobmanager.rpc.port": free_port(),
        "rest.port": rest,
        "taskmanager.numberOfTaskSlots": slots,
        "taskmanager.cpu.cores": 2,
        "taskmanager.memory.task.heap.size": "512m",
        "taskmanager.memory.task.off-heap.size": "128m",
        "taskmanager.memory.managed.size": "256m",
        "taskmanager.memory.network.min": network,
        "taskmanager.memory.network.max": network,
        "taskmanager.memory.framework.heap.size": "128m",
        "taskmanager.memory.framework.off-heap.size": "128m",
        "taskmanager.memory.jvm-metaspace.size": "256m",
        "taskmanager.memory.jvm-overhead.min": "192m",
        "taskmanager.memory.jvm-overhead.max": "192m",
        "io.tmp.dirs": folder,
    }
    (folder / "config.yaml").write_text("".join(f"{k}: {v}\n" for k, v in settings.items()))
    java = ("java", *JVM_FLAGS, "-cp", str(java_example("flink")))
    with ExitStack() as stack:
        log = stack.enter_context((folder / "flink.log").open("w"))
        for main in (
            "entrypoint.StandaloneSessionClusterEntrypoint",
            "taskexecutor.TaskManagerRunner",
        ):
            command = (*java, f"org.apache.flink.runtime.{main}", "--configDir", str(folder))
            process = stack.enter_context(subprocess.Popen(command, stdout=log, stderr=log))
            stack.callback(process.kill)
        url = f"http://localhost:{rest}"

        def has_slots():
            with suppress(requests.RequestException):
                return requests.get(f"{url}/overview", timeout=5).json().get("slots-total")

        until(has_slots, seconds=300)
        yield url

"""The tables of Beam's options, against the real SDKs' own lists."""

import re
import subprocess
import zipfile
from pathlib import Path

import pytest

from beamload.launchers.programs.known_options import table
from tests.launchers import engines
from tests.servers.tools import installed, need, run

# For its own workers. A program of another SDK may well have options with these names.
GO_INTERNAL = {"id", "options", "worker", "control_endpoint", "logging_endpoint"}
# Of a runner that is not offered, and common as programs' own.
KAFKA_STREAMS = {"application_id", "bootstrap_servers", "kafka_streams_job_server_jar"}
GO_EXAMPLE = {"output", "up_to", "with_label"}


def ours(sdk, *groups):
    return {flag for group in groups or table(sdk) for flag in table(sdk)[group].split()}


def output(*command):
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    return done.stdout


def python_flags():
    from beamload.launchers.programs.beam_flags import beam_parser

    return {flag[2:] for flag in beam_parser()._option_string_actions}


def go_flags():
    flags = re.findall(r"(?m)^  -(\w+)", output(engines.go_example(), "--help"))
    return {*flags} - GO_INTERNAL - GO_EXAMPLE


def java_flags(runner):
    lister = Path(__file__).with_name("ListOptions.java")
    listed = output("java", *engines.QUICK_JVM.split(), "-cp", engines.java_example(runner), lister)
    return set(re.findall(r"(?m)^\w+$", listed))


def java_dataflow_flags():
    """From the runner's jar alone, since it depends on some hundred others."""

    def install(folder):
        artifact = "-Dartifact=org.apache.beam:beam-runners-google-cloud-dataflow-java:2.76.0"
        copy = "org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy"
        run(need("mvn", "Maven"), "-B", "-q", copy, artifact, f"-DoutputDirectory={folder}")

    (jar,) = installed("java-dataflow-runner-2.76.0", install).glob("*.jar")
    classes = re.findall(r"(?m)^(.*/options/\w+Options)\.class$", "\n".join(names_in(jar)))
    setters = re.findall(r" void set(\w+)\(", output("javap", "-cp", jar, *classes))
    return {name if name[:2].isupper() else name[0].lower() + name[1:] for name in setters}


def names_in(jar):
    with zipfile.ZipFile(jar) as archive:
        return archive.namelist()


def test_python():
    assert ours("python") == python_flags() - KAFKA_STREAMS


@pytest.mark.slow
def test_go():
    assert ours("go") == go_flags()


@pytest.mark.slow
@pytest.mark.parametrize("runner", ["direct", "flink", "spark"])
def test_java(runner):
    google = ["google"] * (runner != "direct")
    assert ours("java", "any", runner, *google) == java_flags(runner)


@pytest.mark.slow
def test_java_on_dataflow():
    assert ours("java", "dataflow") == java_dataflow_flags() - ours("java", "any", "google")

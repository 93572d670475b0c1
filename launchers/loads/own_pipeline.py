"""Runs one of beamload's own graphs on any runner."""

import logging
import re
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import apache_beam as beam
import grpc
from apache_beam.options.pipeline_options import PipelineOptions, PortableOptions
from apache_beam.runners.portability.portable_runner import PortableRunner
from apache_beam.runners.runner import PipelineState
from apache_beam.transforms.environments import ExternalEnvironment, python_sdk_capabilities

from beamload.launchers.loads.apart import run_apart
from beamload.launchers.loads.failures import own_error
from beamload.launchers.loads.parameters import Wanted
from beamload.launchers.loads.place import Place
from beamload.launchers.loads.placement import (
    Needs,
    check_placement,
    implied_options,
    workers_are_here,
)
from beamload.launchers.loads.worker_package import build_wheel
from beamload.launchers.programs.beam_flags import check_values
from beamload.launchers.programs.processes import LAST_LINES, Steps
from beamload.launchers.runners import job_names, servers
from beamload.launchers.runners.cluster_watch import ClusterWatch
from beamload.launchers.runners.engine_log import EngineLog
from beamload.launchers.runners.engines import KEEP_WORKERS_MILLIS
from beamload.launchers.runners.flink import MORE_BUFFERS
from beamload.launchers.runners.settings import DataflowAccess, DataflowSettings, Following
from beamload.transforms.loading.request import picked
from beamload.transforms.loading.sequence import cores
from beamload.transforms.options.access import Access
from beamload.transforms.records.errors import LoadError, UnavailableError, UsageError

Build = Callable[[beam.Pipeline], object]

_BEAM_RUNNERS = {"direct": "FnApiRunner", "dataflow": "DataflowRunner"}
_LARGEST_GRAPH = 10 * 10**6
_SPARK_PATIENCE_SECONDS = 120
_FLINK_TRIES = 3
_OUTAGE_SECONDS = 30
_NOISE = (
    "Traceback (most recent call last)",
    "[while running '",
    "desired worker parallelism",
    "must be binary-compatible",
    "Unparseable argument",
    "Discarding unparseable args",
)


def run_pipeline(build: Build, needs: Needs, place: Place, steps: Steps) -> None:
    """Builds a graph and runs it to its end. Whatever ends the wait for it cancels it."""
    check_values(place.flags)
    job, runner = _Job(build, needs, place), place.runner
    with _without_beams_noise(), ExitStack() as stack:
        if runner == "direct":
            return run_apart(lambda: _run_here(job.built()), steps)
        workspace = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="beamload-")))
        if runner == "dataflow" or job.options["environment_type"] != "LOOPBACK":
            job.send_beamload(workspace)
        if runner == "dataflow":
            return _run_on_dataflow(job, steps)
        return _run_portably(job, steps, workspace, stack)


def write_flex_job(wanted: Wanted, beam_flags: Sequence[str]) -> None:
    """Writes the job for Dataflow's Flex launcher, whose flags are not ours to refuse."""
    from beamload.pipelines.load import build

    loads, report, watch = wanted
    graph = (
        watch.build
        if watch
        else partial(build, loads=loads, report_uris=[report] if report else [])
    )
    flags = [*beam_flags, "--streaming"] if watch else beam_flags
    job = _Job(graph, Needs.of(loads, report), Place("dataflow", flags))
    check_placement(job.needs, "dataflow", job.options)
    with tempfile.TemporaryDirectory(prefix="beamload-") as workspace:
        # A template's spec names its image for the workers, but a launch may drop that.
        if not job.options.get("sdk_container_image"):
            job.send_beamload(Path(workspace))
        _submit(job.built())


class _Job:
    """A graph, the user's flags, and the options that are supplied on top of them."""

    def __init__(self, build: Build, needs: Needs, place: Place) -> None:
        self._build, self.needs, self.place = build, needs, place
        self.runner, self._flags, given = place.runner, place.flags, place.options
        self.beam_runner: PortableRunner | None = None
        self.supplied = implied_options(place, needs)
        if self.runner == "direct":
            # Beam's `in_memory` mode gives each worker a thread too. `multi_threading` adds only
            # gRPC servers, which listen on every address and serve this machine's files to anyone.
            self._flags.insert(0, f"--direct_num_workers={cores()}")
            return
        self.stem = job_names.valid_name(given["job_name"]) if "job_name" in given else None
        settings = place.dataflow or DataflowSettings()
        is_exact = self.stem and (settings.exact_name or given["job_name"] != settings.job_name)
        stem = self.stem or "beamload"
        self.supplied["job_name"] = stem if is_exact else job_names.unique(stem)
        # It runs `pip freeze`, which is slow, and fails where there is no pip.
        self._flags.append("--experiments=disable_logging_submission_environment")
        if self.runner != "dataflow":
            self._flags.insert(0, f"--environment_cache_millis={KEEP_WORKERS_MILLIS}")

    @property
    def options(self) -> dict[str, Any]:
        return self.place.options | self.supplied

    def send_beamload(self, workspace: Path) -> None:
        self._flags.append(f"--extra_package={build_wheel(workspace, self.needs.extras)}")

    def built(self) -> beam.Pipeline:
        runner = _BEAM_RUNNERS.get(self.runner, "PortableRunner")
        try:
            options = PipelineOptions(self._flags, runner=runner, **self.supplied)
            pipeline = beam.Pipeline(self.beam_runner, options)
        except ValueError as error:
            raise UsageError(str(error).replace(" \n", "\n")) from None
        self._build(pipeline)
        return pipeline


class _PoolRunner(PortableRunner):
    """Stages nothing for workers on this machine. Beam would leave its folders for that behind."""

    def default_environment(self, options: PipelineOptions) -> ExternalEnvironment:
        pool = options.view_as(PortableOptions).environment_config
        return ExternalEnvironment(pool, capabilities=python_sdk_capabilities())


def _run_here(pipeline: "beam.Pipeline") -> None:
    try:
        # False skips a trial round trip of the graph through its serialized form.
        pipeline.run(test_runner_api=False).wait_until_finish()
    except Exception as failure:
        if error := own_error(failure):
            raise error from None
        raise


def _run_on_dataflow(job: _Job, steps: Steps) -> None:
    from beamload.launchers.runners.dataflow_watch import DataflowWatch

    def say_unless_traceback(line: str) -> None:
        """Dataflow repeats a worker's traceback for every attempt; the last error is raised."""
        if not line.startswith(("Traceback (", "During handling", " ")) and line:
            steps.say(line)

    if job.place.only_writes_job:
        _submit(job.built())
        steps.say("Built the Dataflow job. It was not started, so nothing is loaded.")
        return
    following = job.place.dataflow.given() if job.place.dataflow else {}
    settings = DataflowSettings.of(**picked(Following, following))
    access = DataflowAccess.like_pipeline(job.options, Access())
    watch = DataflowWatch(job.options, access, settings, say_unless_traceback)
    # A run of the same name may be an earlier try, whose launcher was killed.
    if job.stem:
        watch.take_turn(job.stem, steps)
    # First, since Beam takes half a minute to find that it has no credentials.
    watch.begin()
    pipeline = job.built()
    try:
        steps.pause(0)
        watch.adopt(_submit(pipeline).job_id())
        watch.follow(steps)
    except LoadError as failure:
        reported = (own_error(text) for each in watch.jobs for text in reversed(each.errors))
        raise next(filter(None, reported), failure) from None
    except BaseException:
        watch.stop()
        raise


def _submit(pipeline: "beam.Pipeline") -> Any:
    from apache_beam.runners.dataflow.internal.apiclient import DataflowJobAlreadyExistsError

    from beamload.transforms.cloud.google_calls import explained

    if (size := pipeline.to_runner_api().ByteSize()) > _LARGEST_GRAPH:
        logging.getLogger("beamload").warning(
            f"The job's graph has {size / 10**6:.0f} MB, and Dataflow may refuse one above 10 MB. "
            "If it does, split the job file."
        )
    try:
        with explained("start the Dataflow job"):
            return pipeline.run(test_runner_api=False)
    except (DataflowJobAlreadyExistsError, OSError) as error:
        raise LoadError(f"Cannot start the Dataflow job: {error}") from None


def _run_portably(job: _Job, steps: Steps, workspace: Path, stack: ExitStack) -> None:
    options, watch = job.options, ClusterWatch(job.runner, job.options, steps.say)
    wanted = _servers(job, watch, workspace)
    pipeline = job.built()
    shuffles = sum(label.endswith("GroupByKey") for label in pipeline.applied_labels)
    if watch.flink:
        watch.flink.check_room(options, shuffles)
    watch.begin()
    log = stack.enter_context(closing(EngineLog(job.runner)))

    def read(line: str) -> None:
        watch.read(line)
        log.write(line)

    check_servers = stack.enter_context(servers.serving(wanted, steps, read))

    def run() -> None:
        result = pipeline.run(test_runner_api=False)
        steps.say(f"Job {result._job_id} has started on {job.runner}.")
        # `wait_until_finish` cannot be stopped, and prints a traceback if its server is.
        while not PipelineState.is_terminal(result.state):
            steps.pause(0.2)
            check_servers()
            watch.poll(job.place.timeout or _SPARK_PATIENCE_SECONDS)
        result.wait_until_finish()

    for tries_left in reversed(range(_FLINK_TRIES)):
        try:
            try:
                run()
                return
            except BaseException:
                watch.stop()
                raise
        except (RuntimeError, grpc.RpcError, LoadError) as failure:
            error = None if isinstance(failure, LoadError) else own_error(failure)
            cause = str(error or _cause(failure))
            # The other engines retry a piece of work themselves.
            may_pass = "in state FAILED" in str(failure) and MORE_BUFFERS not in cause
            may_pass &= error is None or isinstance(error, UnavailableError)
            if not (watch.flink and may_pass and tries_left):
                message = f"The job failed on {job.runner}: {cause}"
                raise error or LoadError(f"{message}\n{log.keep()}") from None
            steps.say(f"The job failed, and will be tried again: {cause.splitlines()[-1]}")
            steps.pause(_OUTAGE_SECONDS if error else 0)
            watch.flink.wait_for_room(options, shuffles, steps)


def _servers(job: _Job, watch: ClusterWatch, workspace: Path) -> list[servers.Server]:
    options, wanted = job.options, []
    if not options.get("job_endpoint"):
        implied = {}
        if watch.flink and not options.get("flink_job_server_jar"):
            implied["flink_version"] = watch.flink.version
        shared = str(job.needs.stagings[0] or options.get("temp_location")).rstrip("/")
        if not workers_are_here(job.runner, options) and shared.startswith(("/", "gs://")):
            # The engine's machines read beamload's wheel from there.
            implied["artifacts_dir"] = f"{shared}/artifacts"
        wanted.append(servers.job_server(job.runner, implied | options, workspace))
        job.supplied["job_endpoint"] = wanted[-1].endpoint
    if options["environment_type"] == "LOOPBACK":
        # Beam's own loopback workers would print their tracebacks into this process.
        wanted.append(servers.worker_pool())
        job.supplied |= {"environment_type": "EXTERNAL", "environment_config": wanted[-1].endpoint}
        job.beam_runner = _PoolRunner()
    return wanted


def _cause(failure: Exception) -> str:
    if isinstance(failure, grpc.RpcError):
        return f"its job server gave no answer ({failure.details()})."
    lines = [line for line in str(failure).splitlines() if not line.startswith("\tat ")]
    cause = re.sub(r"^Pipeline \S+ failed in state FAILED: ", "", "\n".join(lines[-LAST_LINES:]))
    lacks_buffers = "Insufficient number of network buffers" in cause
    return f"the cluster has too few network buffers. {MORE_BUFFERS}" if lacks_buffers else cause


@contextmanager
def _without_beams_noise() -> Iterator[None]:
    """Drops Beam's tracebacks, since the failure is raised, and warnings that do not apply."""

    def is_useful(record: logging.LogRecord) -> bool:
        if "apache_beam" not in Path(record.pathname).parts:
            return True
        if record.module == "portable_runner":
            return False
        return not record.exc_info and not any(text in record.getMessage() for text in _NOISE)

    # Beam would do this later, adding a handler that lacks the filter.
    logging.basicConfig()
    handlers = list(logging.root.handlers)
    for handler in handlers:
        handler.addFilter(is_useful)
    try:
        yield
    finally:
        for handler in handlers:
            handler.removeFilter(is_useful)

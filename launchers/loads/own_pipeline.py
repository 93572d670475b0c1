"""Runs one of beamload's own graphs on any runner."""

import logging
import sys
import tempfile
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from beamload.launchers.loads.failures import own_error
from beamload.launchers.loads.placement import Needs, check_placement
from beamload.launchers.programs.processes import LAST_LINES, Steps
from beamload.launchers.programs.signals import signals_as_exits
from beamload.launchers.runners import job_names, servers
from beamload.launchers.runners.engines import (
    check_runner_options,
    default_environment,
    is_direct,
    runner_name,
)
from beamload.launchers.runners.settings import DataflowAccess, DataflowSettings
from beamload.pipelines.table_load import TableLoad
from beamload.transforms.loading.sequence import cores
from beamload.transforms.options.access import Access
from beamload.transforms.records.errors import BeamloadError, LoadError, UsageError, printable

if TYPE_CHECKING:
    import apache_beam as beam

    from beamload.launchers.programs.beam_flags import BeamFlags

Build = Callable[["beam.Pipeline"], object]

_BEAM_RUNNERS = {"direct": "FnApiRunner", "dataflow": "DataflowRunner"}
_KEEP_WORKERS = "600000"
_NOISE = (
    "Traceback (most recent call last)",
    "[while running '",
    "desired worker parallelism",
    "must be binary-compatible",
    "Unparseable argument",
    "Discarding unparseable args",
)


@dataclass(frozen=True)
class Place:
    """Where a graph is to run."""

    runner: str = "direct"
    beam_flags: Sequence[str] = ()
    known_flags: Collection[str] = ()
    """The caller's own, offered as corrections for a flag that nobody knows."""

    @property
    def is_direct(self) -> bool:
        return is_direct(self.runner)

    @property
    def needs_beam(self) -> bool:
        """Importing Beam takes seconds, and in this process the steps run as well without it."""
        return bool(self.beam_flags) or not self.is_direct


def run_pipeline(build: Build, needs: Needs, place: Place) -> None:
    """Builds a graph and runs it to its end; Ctrl-C or SIGTERM cancels it."""
    runner = runner_name(place.runner)
    from beamload.launchers.programs.beam_flags import BeamFlags

    flags = BeamFlags(place.beam_flags, place.known_flags)
    if runner in ("direct", "dataflow", "prism"):
        flags.refuse_unknown()
    flags.refuse_misspelled()
    supplied = _supplied_options(runner, flags, needs)
    options = flags.values | supplied
    check_placement(needs, runner, options)
    check_runner_options(runner, options)

    with signals_as_exits(), _without_beams_noise(), ExitStack() as stack:
        if runner == "direct":
            return _run_here(_built(build, runner, flags, supplied))
        workspace = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="beamload-")))
        if runner == "dataflow" or options["environment_type"] != "LOOPBACK":
            from beamload.launchers.loads.worker_package import build_wheel

            wheel = str(build_wheel(workspace, needs.extras))
            supplied["extra_packages"] = [*(options["extra_packages"] or []), wheel]
        if runner == "dataflow":
            return _run_on_dataflow(lambda: _built(build, runner, flags, supplied), options)
        return _run_portably(build, runner, flags, supplied, workspace, stack)


def write_flex_job(
    loads: Sequence[TableLoad], report: str | None, beam_flags: Sequence[str]
) -> None:
    """Writes the job for Dataflow's Flex launcher, whose flags are not ours to refuse."""
    from beamload.launchers.loads.worker_package import build_wheel
    from beamload.launchers.programs.beam_flags import BeamFlags
    from beamload.pipelines.load import build

    flags, needs = BeamFlags(beam_flags, ()), Needs.of(loads, report)
    supplied = _supplied_options("dataflow", flags, needs)
    check_placement(needs, "dataflow", flags.values | supplied)
    with tempfile.TemporaryDirectory(prefix="beamload-") as workspace:
        # A template's spec names its image for the workers, but a launch may drop that.
        if not flags.values["sdk_container_image"]:
            supplied["extra_packages"] = [str(build_wheel(Path(workspace), needs.extras))]
        graph = partial(build, loads=loads, report_uris=[report] if report else [])
        _submit(_built(graph, "dataflow", flags, supplied))


def _supplied_options(runner: str, flags: "BeamFlags", needs: Needs) -> dict[str, Any]:
    given = flags.values
    if given["template_location"] and runner != "dataflow":
        raise UsageError("--template_location writes a Dataflow job. Add --runner dataflow.")
    if runner == "direct":
        # Beam's `in_memory` mode gives each worker a thread too. `multi_threading` adds only gRPC
        # servers, which listen on every address and serve this machine's files to anyone.
        return {} if flags.has("direct_num_workers") else {"direct_num_workers": cores()}
    name = given["job_name"]
    supplied: dict[str, Any] = {
        "job_name": job_names.valid_name(name) if name else job_names.unique("beamload"),
        # It runs `pip freeze`, which is slow, and fails where there is no pip.
        "experiments": [*(given["experiments"] or []), "disable_logging_submission_environment"],
    }
    if runner != "dataflow":
        environment = given["environment_type"] or default_environment(runner, given)
        supplied["environment_type"] = environment.upper()
        if not flags.has("environment_cache_millis"):
            # Else Flink and Spark stop the workers after each step, and install them again.
            supplied["environment_cache_millis"] = _KEEP_WORKERS
    elif not given["temp_location"] and (needs.stagings[0] or "").startswith("gs://"):
        supplied["temp_location"] = f"{str(needs.stagings[0]).rstrip('/')}/dataflow"
    return supplied


def _built(
    build: Build, runner: str, flags: "BeamFlags", supplied: dict[str, Any]
) -> "beam.Pipeline":
    import apache_beam as beam
    from apache_beam.options.pipeline_options import PipelineOptions

    beam_runner = _BEAM_RUNNERS.get(runner, "PortableRunner")
    try:
        pipeline = beam.Pipeline(
            options=PipelineOptions(flags.flags, runner=beam_runner, **supplied)
        )
    except ValueError as error:
        raise UsageError(str(error).replace(" \n", "\n")) from None
    build(pipeline)
    return pipeline


def _run_here(pipeline: "beam.Pipeline") -> None:
    try:
        # False skips a trial round trip of the graph through its serialized form.
        pipeline.run(test_runner_api=False).wait_until_finish()
    except Exception as failure:
        if error := own_error(failure):
            raise error from None
        raise


def _run_on_dataflow(build: Callable[[], "beam.Pipeline"], options: dict[str, Any]) -> None:
    from beamload.launchers.runners.dataflow_watch import DataflowWatch

    if options["template_location"] or options["dry_run"]:
        _submit(build())
        return _say("Built the Dataflow job. It was not started, so nothing is loaded.")
    access = DataflowAccess.like_pipeline(options, Access())
    watch = DataflowWatch(options, access, DataflowSettings(), _say)
    # First, since Beam takes half a minute to find that it has no credentials.
    watch.begin()
    pipeline = build()
    try:
        watch.adopt(_submit(pipeline).job_id())
        watch.jobs[0].wait(on_line=_say_unless_traceback)
    except LoadError as failure:
        reported = (own_error(text) for job in watch.jobs for text in reversed(job.errors))
        raise next(filter(None, reported), failure) from None
    except (KeyboardInterrupt, SystemExit):
        watch.stop()
        raise


def _submit(pipeline: "beam.Pipeline") -> Any:
    from apache_beam.runners.dataflow.internal.apiclient import DataflowJobAlreadyExistsError

    from beamload.transforms.cloud.google_calls import explained

    try:
        with explained("start the Dataflow job"):
            return pipeline.run(test_runner_api=False)
    except (DataflowJobAlreadyExistsError, OSError) as error:
        raise LoadError(f"Cannot start the Dataflow job: {error}") from None


def _say(line: str) -> None:
    """Standard output is the report's."""
    print(printable(line), file=sys.stderr)


def _say_unless_traceback(line: str) -> None:
    """Dataflow repeats a worker's traceback for every attempt; the last error is raised."""
    if not line.startswith(("Traceback (", "During handling", " ")) and line:
        _say(line)


def _run_portably(
    build: Build,
    runner: str,
    flags: "BeamFlags",
    supplied: dict[str, Any],
    workspace: Path,
    stack: ExitStack,
) -> None:
    import grpc

    from beamload.launchers.runners import job_service

    options = flags.values | supplied
    wanted = []
    if not options["job_endpoint"]:
        wanted.append(servers.job_server(runner, options, workspace))
        supplied["job_endpoint"] = wanted[-1].endpoint
    if options["environment_type"] == "LOOPBACK":
        # Beam's own loopback workers would print their tracebacks into this process.
        wanted.append(servers.worker_pool())
        supplied |= {"environment_type": "EXTERNAL", "environment_config": wanted[-1].endpoint}
    endpoint = options["job_endpoint"] or supplied["job_endpoint"]

    wait_for_servers = stack.enter_context(servers.serving(wanted, Steps(_say)))
    pipeline = _built(build, runner, flags, supplied)
    wait_for_servers()
    if flags.has_unknown:
        flags.refuse_unknown(job_service.engine_flags(endpoint))
    watch = job_service.ClusterWatch(runner, options, _say)
    watch.begin()
    try:
        pipeline.run(test_runner_api=False).wait_until_finish()
    except (KeyboardInterrupt, SystemExit):
        watch.stop()
        raise
    except BeamloadError:
        raise
    except (RuntimeError, grpc.RpcError) as failure:
        cause = "\n".join(str(failure).splitlines()[-LAST_LINES:])
        raise own_error(failure) or LoadError(f"The job failed on {runner}: {cause}") from None


@contextmanager
def _without_beams_noise() -> Iterator[None]:
    """Drops Beam's tracebacks, since the failure is raised, and warnings that do not apply."""

    def is_useful(record: logging.LogRecord) -> bool:
        if "apache_beam" not in Path(record.pathname).parts:
            return True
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

"""The handle of a launch, and the thread that sees the launch through."""

import asyncio
import atexit
import logging
import threading
from collections import deque
from collections.abc import Callable
from contextlib import ExitStack, closing
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self

from beamload.launchers.programs.processes import LAST_LINES, Process, Steps, Stopped
from beamload.launchers.programs.signals import signals_as_exits
from beamload.launchers.runners import credentials, servers
from beamload.launchers.runners.engine_log import EngineLog
from beamload.launchers.runners.engines import workers_are_contained
from beamload.launchers.runners.plan import Plan
from beamload.launchers.runners.settings import DataflowAccess
from beamload.transforms.records.errors import BeamloadError, LoadError

if TYPE_CHECKING:
    from beamload.launchers.runners.cluster_watch import ClusterWatch
    from beamload.launchers.runners.dataflow import DataflowJob
    from beamload.launchers.runners.dataflow_watch import DataflowWatch

State = Literal["starting", "running", "done", "detached", "skipped", "failed", "cancelled"]

_ASYNC_TICK_SECONDS = 0.05

_log = logging.getLogger("beamload.launchers")


class JobFailed(LoadError):
    """A launch failed or was cancelled. `job` has the exit status and the last lines."""

    job: "Job"


class Job:
    """A launch under way. It is cancelled when a `with` block, or this process, ends first."""

    def __init__(
        self, plan: Plan, on_line: Callable[[str], object] | None, held: ExitStack
    ) -> None:
        self.name: str | None = plan.values.get("job_name")
        self.state: State = "starting"
        self.exit_status: int | None = None
        """The program's own, if it ended by itself; 128 plus the number, after a signal."""
        self._plan, self._on_line = plan, on_line or _log.info
        self._steps = Steps(self._say)
        self._lines: deque[str] = deque(maxlen=LAST_LINES)
        self._speaking = threading.RLock()
        self._dataflow: DataflowWatch | None = None
        self._cluster: ClusterWatch | None = None
        self._log: EngineLog | None = None
        self._process: Process | None = None
        self._failure: Exception | None = None
        self._ended = threading.Event()
        held.enter_context(signals_as_exits())
        atexit.register(self._stop)
        held.callback(atexit.unregister, self._stop)
        threading.Thread(target=self._supervise, args=(held,), daemon=True).start()

    @property
    def last_lines(self) -> list[str]:
        """The end of the program's output."""
        with self._speaking:
            return list(self._lines)

    @property
    def dataflow_jobs(self) -> "list[DataflowJob]":
        """The Dataflow jobs that the program has started so far."""
        return list(self._dataflow.jobs) if self._dataflow else []

    @property
    def id(self) -> str | None:
        """The first Dataflow job's id, as soon as there is one."""
        return next((job.id for job in self.dataflow_jobs), None)

    @property
    def console_url(self) -> str | None:
        return next((job.console_url for job in self.dataflow_jobs), None)

    def as_json(self) -> dict[str, Any]:
        return {
            "state": self.state,
            "exit_status": self.exit_status,
            "job_name": self.name,
            "job_id": self.id,
            "job_ids": [each.id for each in self.dataflow_jobs],
            "console_url": self.console_url,
        }

    def wait(self, timeout: float | None = None) -> Self:
        """Raises `JobFailed`, or `TimeoutError`, which leaves the job running. Ctrl-C cancels."""
        try:
            self._ended.wait(timeout)
        except (KeyboardInterrupt, SystemExit):
            self.cancel()
            raise
        if not self._ended.is_set():
            raise TimeoutError(f"The job is still {self.state} after {timeout:g} s.")
        if self._failure and not isinstance(self._failure, BeamloadError):
            raise self._failure
        if self.state in ("failed", "cancelled"):
            raise self._error()
        return self

    async def wait_async(self, timeout: float | None = None) -> Self:
        """Like `wait`. Cancelling the task leaves the job running, unless it is in `async with`."""
        try:
            async with asyncio.timeout(timeout):
                while not self._ended.is_set():
                    await asyncio.sleep(_ASYNC_TICK_SECONDS)
        except TimeoutError:
            raise TimeoutError(f"The job is still {self.state} after {timeout:g} s.") from None
        return self.wait()

    def cancel(self) -> None:
        """Ends the process tree, and cancels or drains the remote job. An ended job is left be.

        Raises `JobFailed` if a remote job may still be running.
        """
        if not self._ended.is_set():
            self._stop()
            if self.state == "cancelled" and self._failure:
                raise self._error()

    async def cancel_async(self) -> None:
        await asyncio.to_thread(self.cancel)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.cancel()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *error: object) -> None:
        await self.cancel_async()

    def _stop(self) -> None:
        self._steps.stopping.set()
        # Not left to the other thread, which may be waiting for Dataflow to answer.
        if self._process and not self._cluster:
            self._process.stop()
        self._ended.wait()

    def _error(self) -> JobFailed:
        error = JobFailed(self._plan.mask(str(self._failure or "The job was cancelled.")))
        error.job = self
        return error

    def _say(self, line: str) -> None:
        with self._speaking:
            try:
                self._on_line(self._plan.mask(line))
            except Exception as error:
                # If nobody read the program's output, it would block.
                _log.warning("The job's output is no longer shown: %r", error)
                self._on_line = _log.debug

    def _read(self, line: str) -> None:
        if watch := self._dataflow or self._cluster:
            watch.read(line)
        masked = self._plan.mask(line)
        if self._log and (self._log.sift(masked) or self._steps.stopping.is_set()):
            return
        with self._speaking:
            self._lines.append(masked)
            self._say(line)

    def _read_engine(self, line: str) -> None:
        assert self._cluster and self._log
        self._cluster.read(line)
        self._log.write(self._plan.mask(line))

    def _supervise(self, held: ExitStack) -> None:
        state: State
        try:
            with held:
                state = self._launch(held)
        except Exception as failure:
            elsewhere = {job.state for job in self.dataflow_jobs} - {"done"} == {"cancelled"}
            state = "cancelled" if elsewhere or self._steps.stopping.is_set() else "failed"
            self._failure = None if isinstance(failure, Stopped) else failure
        self.state = state
        self._ended.set()

    def _launch(self, held: ExitStack) -> State:
        plan, steps = self._plan, self._steps
        self._prepare()
        watch = self._watch()
        joins = watch is not None and plan.settings.if_running == "join" and watch.join()
        if not joins and self._dataflow and not self._dataflow.take_turn(plan.stem, steps):
            return "skipped"
        if watch and not joins:
            watch.begin()
        try:
            if watch and joins:
                self._say(f"A job named {self.name} exists, so nothing is launched.")
                self.state = "running"
                return "done" if watch.follow(steps) else "detached"
            if self._cluster:
                self._log = held.enter_context(closing(EngineLog(plan.runner)))
            wanted = [plan.server] if plan.server else []
            return self._run(held.enter_context(servers.serving(wanted, steps, self._read_engine)))
        except (Stopped, LoadError) as error:
            if watch and steps.stopping.is_set():
                watch.stop()
            elif self._log:
                raise LoadError(f"{error}\n{self._log.keep()}") from None
            raise

    def _prepare(self) -> None:
        plan, steps = self._plan, self._steps
        for address in plan.downloads:
            self._say(f"Downloading {address}")
            for _ in plan.workspace.fetch(address, plan.access):
                steps.pause(0)
            plan.spell()
        for note in plan.notes:
            self._say(note)
        contained = workers_are_contained(plan.values["runner"], plan.values)
        plan.program.prepare(plan.values, plan.workspace, steps, contained=contained)
        if path := plan.command.environment.get(credentials.VARIABLE):
            credentials.write_credentials(Path(path), plan.access, plan.chain)

    def _watch(self) -> "DataflowWatch | ClusterWatch | None":
        """What stops the part of the job that is not on this machine."""
        plan, options = self._plan, self._plan.values
        if plan.server:
            del options["job_endpoint"]
        if plan.submits_to_dataflow:
            from beamload.launchers.runners.dataflow_watch import DataflowWatch

            access = DataflowAccess.like_pipeline(options, plan.access)
            self._dataflow = DataflowWatch(options, access, plan.settings, self._say)
            return self._dataflow
        if plan.runner not in ("direct", "dataflow"):
            from beamload.launchers.runners.cluster_watch import ClusterWatch

            self._cluster = ClusterWatch(plan.runner, options, self._say)
        return self._cluster

    def _run(self, check_servers: Callable[[], None]) -> State:
        steps, dataflow, cluster = self._steps, self._dataflow, self._cluster
        with steps.running(self._plan.command, self._read) as process:
            self._process, self.state = process, "running"
            try:
                while process.status is None and not (dataflow and dataflow.may_leave()):
                    steps.pause()
                    check_servers()
                    if cluster:
                        cluster.poll()
            except (Stopped, LoadError):
                # While its workers still run, or the cluster would show the job as failed.
                if cluster:
                    cluster.stop()
                raise
            self.exit_status = process.status
        self._process = None
        steps.pause(0)
        if self.exit_status is None:
            return "detached"
        if self.exit_status:
            summary = f"The program failed with exit status {self.exit_status}."
            jobs = dataflow.outcomes() if dataflow else []
            ending = ["Its last lines:", *self.last_lines] if self.last_lines else []
            raise LoadError("\n".join([summary, *jobs, *ending]))
        return "detached" if dataflow and not dataflow.follow(steps) else "done"

"""What the commands that run one of beamload's own pipelines share."""

import logging
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any

import click

from beamload.launchers.cli.flags import Command, Flag, completing
from beamload.launchers.runners.engines import RUNNERS

if TYPE_CHECKING:
    from beamload.launchers.loads.place import Place

SETTINGS = {"ignore_unknown_options": True}
"""Flags that the command lacks are Beam's."""

_log = logging.getLogger("beamload")
_flag = partial(click.option, cls=Flag, section="Running")


def running_flags(command: Command) -> Command:
    """The command gets `runner` and `as_json`. The rest are for `place`."""

    def keep(ctx: click.Context, param: click.Parameter, value: Any) -> None:
        ctx.meta.setdefault(__name__, {})[param.name] = value

    kept = partial(_flag, expose_value=False, callback=keep)
    options = (
        _flag(
            "--runner",
            default="",
            metavar=f"[{'|'.join(RUNNERS)}]",
            shell_complete=completing(RUNNERS),
            help="Where to run. Beam's own flags pass through. Default: direct, in this process.",
        ),
        kept("--profile", metavar="NAME", help="Take the runner and Beam's options from it."),
        kept("--config", type=click.Path(), help="The profiles' file. Default: beamload.toml."),
        kept(
            "--timeout",
            type=click.FloatRange(0, min_open=True),
            metavar="SECONDS",
            help="Cancel the job if it takes longer.",
        ),
        _flag("--json", "as_json", is_flag=True, help="Print the report as JSON."),
        verbosity_flags,
    )
    for option in reversed(options):
        command = option(command)
    return command


def verbosity_flags(command: Command) -> Command:
    def level(level: int, *names: str, help: str) -> Callable[[Command], Command]:
        def set_level(ctx: click.Context, param: click.Parameter, wanted: bool) -> None:
            if wanted:
                _log.setLevel(level)

        return _flag(*names, is_flag=True, expose_value=False, callback=set_level, help=help)

    verbose = level(logging.DEBUG, "-v", "--verbose", help="Show every note, and an engine's log.")
    quiet = level(logging.WARNING, "-q", "--quiet", help="Show only warnings and errors.")
    return verbose(quiet(command))


def is_quiet() -> bool:
    return _log.level > logging.INFO


def is_verbose() -> bool:
    return _log.level == logging.DEBUG


def place_flags() -> dict[str, Any]:
    """The profile, its file and the time-out."""
    return dict(click.get_current_context().meta.get(__name__, {}))


def place(runner: str, beam_flags: list[str], values: dict[str, Any], to: str = "") -> "Place":
    from beamload.launchers.loads.place import Place

    return Place.of(runner, beam_flags, values, to, known_flags=own_flags(), **place_flags())


def own_flags() -> list[str]:
    context = click.get_current_context(silent=True)
    return [name for param in context.command.params for name in param.opts] if context else []


def sources_and_beam_flags(words: Sequence[str]) -> tuple[list[str], list[str]]:
    """The sources come before Beam's flags, since a word after one may be its value."""
    split = next((n for n, word in enumerate(words) if word.startswith("-")), len(words))
    if not split and words:
        import difflib

        name = words[0].partition("=")[0]
        if name.replace("_", "-") == "--dry-run":
            raise click.UsageError("There is no --dry-run. `beamload check` rehearses a load.")
        raise click.NoSuchOption(name, possibilities=difflib.get_close_matches(name, own_flags()))
    if not split:
        raise click.UsageError("Give a SOURCE: a file, a folder or a pattern.")
    return list(words[:split]), list(words[split:])


@contextmanager
def progress_bar() -> Iterator[None]:
    """On a terminal it takes the place of the progress lines."""
    if not sys.stderr.isatty() or is_quiet():
        yield
        return
    from rich import progress as bars
    from rich.console import Console

    from beamload.launchers.loads import progress

    class Bar(bars.Progress):
        def get_renderables(self) -> Any:
            if state.total:
                # A byte short, since a full bar would stop its clock.
                done = min(state.done, state.total - 1)
                for task in self.task_ids:
                    self.update(task, description=state.name, total=state.total, completed=done)
            return super().get_renderables()

    columns = bars.TextColumn("{task.description}"), bars.BarColumn(), bars.DownloadColumn()
    with progress.listening() as state:
        bar = Bar(*columns, bars.TimeElapsedColumn(), console=Console(stderr=True), transient=True)
        bar.add_task("Starting", total=None)
        progress.log.disabled = True
        with bar:
            yield

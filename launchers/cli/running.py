"""What the commands that run one of beamload's own pipelines share."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import click

from beamload.launchers.cli.flags import Command
from beamload.transforms.records import progress

if TYPE_CHECKING:
    from beamload.launchers.loads.own_pipeline import Place

SETTINGS = {"ignore_unknown_options": True}
"""Flags that the command lacks are Beam's."""


def running_flags(command: Command) -> Command:
    runner = click.option(
        "--runner",
        default="direct",
        metavar="[direct|prism|dataflow|flink|spark|portable]",
        help="Where to run. Beam's own flags pass through. Default: direct, in this process.",
    )
    as_json = click.option("--json", "as_json", is_flag=True, help="Print the report as JSON.")
    return runner(as_json(command))


def place(runner: str, beam_flags: list[str], values: dict[str, Any], to: str = "") -> "Place":
    """Takes `project` out of `values` if only Dataflow needs it: one flag serves BigQuery too."""
    from beamload.launchers.loads.own_pipeline import Place

    if runner.lower().startswith("dataflow") and "project" in values:
        beam_flags = [*beam_flags, f"--project={values['project']}"]
        if not to.lower().startswith("bigquery://"):
            del values["project"]
    return Place(runner, beam_flags, own_flags())


def own_flags() -> list[str]:
    context = click.get_current_context(silent=True)
    return [name for param in context.command.params for name in param.opts] if context else []


def sources_and_beam_flags(words: Sequence[str]) -> tuple[list[str], list[str]]:
    """The sources come before Beam's flags, since a word after one may be its value."""
    split = next((n for n, word in enumerate(words) if word.startswith("-")), len(words))
    if not split and words:
        import difflib

        name = words[0].partition("=")[0]
        raise click.NoSuchOption(name, possibilities=difflib.get_close_matches(name, own_flags()))
    if not split:
        raise click.UsageError("Give a SOURCE: a file, a folder or a pattern.")
    return list(words[:split]), list(words[split:])


@contextmanager
def progress_bar() -> Iterator[None]:
    if not sys.stderr.isatty():
        yield
        return
    from rich import progress as bars
    from rich.console import Console

    columns = bars.TextColumn("{task.description}"), bars.BarColumn(), bars.DownloadColumn()
    with bars.Progress(
        *columns, bars.TimeElapsedColumn(), console=Console(stderr=True), transient=True
    ) as bar:
        listener = _listener(bar)
        progress.listeners.append(listener)
        try:
            yield
        finally:
            progress.listeners.remove(listener)


def _listener(bar: Any) -> Callable[[progress.Step, int], None]:
    task, sizes = bar.add_task("Starting", total=None), {"found": 0, "scanned": 0, "read": 0}

    def listen(step: progress.Step, size: int) -> None:
        sizes[step] += size
        total = sizes["found"]
        name = {"found": "Listing", "scanned": "Scanning", "read": "Reading"}[step]
        name = "Finishing" if step == "read" and sizes[step] >= total else name
        # A byte short, since a full bar would stop its clock.
        done = 0 if step == "found" else min(sizes[step], total - 1)
        bar.update(task, description=name, total=total, completed=done)

    return listen

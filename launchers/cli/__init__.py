"""The `beamload` command. Each subcommand is a module, imported only when it is used."""

import atexit
import gc
from pkgutil import resolve_name
from typing import Any

import click

from beamload.transforms.records.errors import BeamloadError, UsageError, printable

_COMMANDS = {
    "load": "Load files into a table.",
    "check": "Read files as a load would, and write nothing.",
    "history": "List the loads into a table.",
    "run": "Run a job file: several loads, then SQL.",
    "template": "List, build and run the Dataflow Flex Templates.",
    "launch": "Run a Python, Java or Go Beam pipeline.",
    "job": "Follow or stop a Dataflow job.",
    "bigquery": "Run queries; create tables and datasets.",
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return resolve_name(f"{__name__}.{cmd_name}:{cmd_name}") if cmd_name in _COMMANDS else None

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(_COMMANDS.items()))

    def invoke(self, ctx: click.Context) -> Any:
        # Beam's 2,000 modules make every full collection slow, the one at exit too.
        gc.set_threshold(50_000)
        atexit.register(gc.freeze)
        try:
            return super().invoke(ctx)
        except BeamloadError as error:
            click.echo(f"Error: {printable(str(error))}", err=True)
            ctx.exit(2 if isinstance(error, UsageError) else 1)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="beamload")
def main() -> None:
    """Load files into BigQuery, Teradata or DuckDB, exactly and once, on Apache Beam."""

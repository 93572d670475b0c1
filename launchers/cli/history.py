"""`beamload history`."""

import json
from typing import Any

import click

from beamload.launchers.cli.flags import flags, given
from beamload.launchers.cli.load import TO_HELP
from beamload.launchers.cli.output import print_table, say
from beamload.transforms.options.bigquery import BigQueryAccess
from beamload.transforms.options.teradata import TeradataOptions
from beamload.transforms.options.writing import WriteOptions


@click.command()
@click.option("--to", required=True, metavar="DESTINATION", help=TO_HELP)
@click.option("--table", required=True, metavar="NAME", help="The table.")
@click.option("--files", is_flag=True, help="List each load's files.")
@click.option("--json", "as_json", is_flag=True, help="Print a JSON object for each load.")
@flags(BigQueryAccess, TeradataOptions, skip={*WriteOptions.names()} - {*BigQueryAccess.names()})
def history(to: str, table: str, files: bool, as_json: bool, **values: Any) -> None:
    """List the loads into a table, oldest first."""
    from beamload.transforms.warehouses import warehouse_class
    from beamload.transforms.warehouses.ledger import ALL_FILES

    kind = warehouse_class(to)
    warehouse = kind(to, table, kind.Options.of(**given(values)))
    loads = warehouse.history(ALL_FILES)
    if as_json:
        for load in loads:
            listed = [file._asdict() for file in load.files]
            click.echo(
                json.dumps(vars(load) | {"loaded_at": load.loaded_at.isoformat(), "files": listed})
            )
    elif not loads:
        say(f"The ledger has no load into {warehouse.name}.")
    else:
        rows: list[list[str]] = []
        for load in loads:
            uris = [file.uri for file in load.files] or ["-"]
            more = f" and {len(uris) - 1:,} more" * (len(uris) > 1 and not files)
            counts = f"{load.rows_loaded:,}", f"{load.rows_rejected:,}"
            when = f"{load.loaded_at:%Y-%m-%d %H:%M:%S}"
            rows.append([when, load.load_id, load.action, *counts, uris[0] + more])
            rows += [[""] * 5 + [uri] for uri in uris[1:] if files]
        print_table(["time (UTC)", "load id", "action", "rows", "rejected", "files"], rows)

"""Survey: what the table is, what its ledger says, and which files there are."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from beamload.transforms.formats.base import Context
from beamload.transforms.loading.choosing import Known, choose
from beamload.transforms.loading.request import Request
from beamload.transforms.options.reading import ParseOptions, ReadOptions
from beamload.transforms.reading.splits import Listing, matched_files, plain_context
from beamload.transforms.records.tally import Tally
from beamload.transforms.schema.binding import find
from beamload.transforms.schema.columns import SOURCE_FILE, Schema
from beamload.transforms.schema.files import load_schema
from beamload.transforms.staging.run import Run
from beamload.transforms.stores import StoredFile
from beamload.transforms.warehouses import rules
from beamload.transforms.warehouses.base import Warehouse
from beamload.transforms.warehouses.ledger import NO_FILES, FileFilter, Load, find_load
from beamload.transforms.warehouses.rules import Table


@dataclass(frozen=True)
class Standing:
    """How things stand with a table."""

    table: Table | None = None
    landed: bool = False
    """A load with this run's id is in the table already."""
    sequence: int = 0
    """The number of its latest load."""


@dataclass
class Survey(Listing):
    """Its `files` are those that were chosen."""

    standing: Standing = field(default_factory=Standing)
    reading: str = ""
    """A digest of the reading options, for the ledger."""
    by_ledger: bool = False
    """Files were chosen for being new, so no other load may take them meanwhile."""
    replaced: tuple[str, ...] = ()
    """The chosen files whose earlier rows are to go."""

    @property
    def seen(self) -> int | None:
        return self.standing.sequence if self.by_ledger else None


def look(
    warehouse: Warehouse, run: Run, tally: Tally, files: FileFilter = NO_FILES
) -> tuple[Standing, Sequence[Load]]:
    """Reads the ledger, for the loads that still count. Raises what is known to be wrong."""
    warehouse.check(run.staging)
    table, history = warehouse.describe(), warehouse.history(files)
    landed = find_load(history, run.load_id) is not None
    if landed:
        tally.note(f"The load {run.load_id} has landed before, so nothing was changed.")
    else:
        rules.check_table(warehouse.name, warehouse.options, table)
    sequence = history[-1].sequence if history else 0
    return Standing(table, landed, sequence), rules.counted(history, table)


def survey(request: Request, run: Run, transformed: bool = False) -> Survey:
    warehouse, listing, files = request.warehouse, Tally(), list[StoredFile]()
    appends = warehouse.options.if_exists == "append"
    found = Survey(Context(request.reading), by_ledger=appends and not request.ledger.force)
    # The listing comes first: it says which part of the ledger, which grows for ever, is needed.
    with listing.catching():
        files = matched_files(request.sources, request.reading, listing)
    with found.tally.catching():
        wanted = FileFilter.like(files) if appends else NO_FILES
        found.standing, earlier = look(warehouse, run, found.tally, wanted)
        if found.standing.landed:
            return found
        found.tally.absorb(listing)
        table, found.reading = found.standing.table, _digest(request.reading)
        if not request.ledger.pushdown:
            found.context = _context(request, table, transformed)
        known = {f.uri: Known(f.stored, load.reading or "") for load in earlier for f in load.files}
        found.files, found.replaced = choose(files, known, request, found.reading, found.tally)
        if found.tally.counts.files_skipped and table and table.empty:
            found.tally.note(
                "The table is empty, yet files were skipped. To load them, pass --force."
            )
    return found


def _context(request: Request, table: Table | None, transformed: bool) -> Context:
    """The table's types govern parsing, unless the rows may reach it in another shape."""
    context, warehouse = plain_context(request.reading), request.warehouse
    if table is None:
        return replace(context, checksums=True)
    strategy, options = warehouse.options.schema_strategy, context.options
    if find(table.columns, SOURCE_FILE) and not warehouse.replaces_table and not transformed:
        options = options.model_copy(update={"source_columns": True})
    yields = transformed or (warehouse.replaces_table and strategy != "strict")
    columns = _nullable(table.columns) if yields or strategy == "relax" else table.columns
    return Context(options, context.declared, columns, warehouse.widen, yields, checksums=True)


def _digest(options: ReadOptions) -> str:
    """Of the options that are set, so that it stays the same when beamload gains one."""
    names = {*ParseOptions.model_fields, "truncate_nanoseconds"}
    chosen = options.model_dump(include=names, exclude_defaults=True)
    declared = [(c.name, c.type_name) for c in load_schema(options.schema_, options)]
    return hashlib.sha256(repr((sorted(chosen.items()), declared)).encode()).hexdigest()[:16]


def _nullable(columns: Schema) -> Schema:
    return tuple(
        replace(c, mode="NULLABLE" if c.mode == "REQUIRED" else c.mode, fields=_nullable(c.fields))
        for c in columns
    )

"""What publishing is to do, once everything is staged."""

from dataclasses import dataclass, replace

from beamload.transforms.loading.sources import Listing, gathered, note_copies
from beamload.transforms.records.errors import LoadError, excerpt
from beamload.transforms.schema.binding import find
from beamload.transforms.schema.columns import SOURCE_FILE, Schema
from beamload.transforms.schema.evolution import Evolution, changes, unify
from beamload.transforms.staging.receipt import Receipt
from beamload.transforms.staging.run import Run
from beamload.transforms.warehouses.base import Landed, Plan, Table, Warehouse, not_empty_error
from beamload.transforms.warehouses.ledger import WITH_SOURCE, Load, counted, find_load


@dataclass
class Draft:
    """A load on its way through the last steps. Without a plan there is nothing to publish."""

    receipt: Receipt
    plan: Plan | None = None
    schema: Schema = ()
    """For the report: the table's columns, in the input's types where it merely stores those."""
    changes: tuple[str, ...] = ()
    landed: Landed | None = None


def plan_load(
    receipt: Receipt, sources: Listing, warehouse: Warehouse, run: Run, max_bad_records: int
) -> Draft:
    draft = Draft(Receipt())
    draft.receipt.absorb(receipt)
    receipt, tally = draft.receipt, draft.receipt.tally
    if tally.failures:
        return draft
    with tally.catching():
        history, existing = warehouse.history(), warehouse.describe()
        draft.schema = existing.columns if existing else ()
        if find_load(history, run.load_id):
            tally.note(f"The load {run.load_id} has landed before, so nothing was changed.")
            return draft
        tally.check(max_bad_records)
        if receipt.reading and not tally.counts["files chosen"]:
            return draft
        warehouse.check(run.staging)
        check_table(warehouse, existing)
        schemas = receipt.schemas_in_order()
        incoming = unify(schemas) if schemas else draft.schema
        if not incoming and not tally.rejected:
            tally.note("The input has no columns, so no table was made.")
            return draft
        earlier = counted(history, existing) if warehouse.options.if_exists == "append" else ()
        note_copies(gathered(sources)[0], earlier, warehouse, tally)
        _plan(draft, warehouse, run, existing, incoming)
    return draft


def check_table(warehouse: Warehouse, table: Table | None) -> None:
    if table is None and warehouse.options.if_missing == "fail":
        raise LoadError(
            f"{warehouse.name} does not exist, and --if-missing is fail. Check the name, or "
            "create the table."
        )
    if table and not table.empty and warehouse.options.if_exists == "fail":
        raise not_empty_error(warehouse.name)


def table_columns(warehouse: Warehouse, existing: Table | None, incoming: Schema) -> Schema:
    """The table's columns once rows with these columns have landed."""
    strategy = warehouse.options.schema_strategy
    evolution = Evolution(
        warehouse.name,
        strategy,
        warehouse.widen,
        warehouse.storable,
    )
    if existing is None or (warehouse.replaces_table and strategy != "strict"):
        return evolution.create(incoming, existing.columns if existing else ())
    return evolution.evolve(existing.columns, incoming)


def _plan(
    draft: Draft, warehouse: Warehouse, run: Run, existing: Table | None, incoming: Schema
) -> None:
    receipt, options = draft.receipt, warehouse.options
    if not incoming:
        raise LoadError("No record could be read, so there are no columns to make a table of.")
    for name in filter(None, (*options.key, options.order_by)):
        if not find(incoming, name):
            names = ", ".join(column.name for column in incoming[:20])
            raise LoadError(
                f"The input has no column {excerpt(name)} to merge by; it has {names}. "
                "Mend --key or --order-by."
            )
    with_source = find(incoming, SOURCE_FILE) is not None
    counts = receipt.tally.counts
    if counts["files replaced"] and counts["staged"] and not with_source:
        raise LoadError(f"--if-changed replace needs {SOURCE_FILE} in the rows. Keep that column.")
    columns = table_columns(warehouse, existing, incoming)
    load = Load(
        run.load_id,
        options.if_exists,
        reading=receipt.reading and receipt.reading + WITH_SOURCE * with_source,
        fresh=existing is None or warehouse.replaces_table,
    )
    staged = tuple(filter(None, (find(columns, column.name) for column in incoming)))
    draft.plan = Plan(load, existing, columns, staged, run.token, run.staging, receipt.seen)
    notes = changes(existing.columns, columns) if existing else []
    schema = []
    for column in columns:
        given = find(incoming, column.name)
        if given and given.type_name != column.type_name == warehouse.storable(given).type_name:
            if not given.max_length and not column.max_length:
                notes.append(
                    f"Column {column.name} {given.type_name} is stored as {column.type_name}."
                )
            column = replace(given, name=column.name)
        schema.append(column)
    draft.schema, draft.changes = tuple(schema), tuple(notes)

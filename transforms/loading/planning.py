"""Plan: the table's columns, and every rule that can refuse the load before it is published."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from beamload.transforms.loading.surveying import Survey, look
from beamload.transforms.reading.resolving import Resolution
from beamload.transforms.records.errors import LoadError
from beamload.transforms.records.tally import Tally, miscount_error
from beamload.transforms.schema.binding import find
from beamload.transforms.schema.columns import SOURCE_FILE, Schema
from beamload.transforms.schema.evolution import changes, unify
from beamload.transforms.staging.fitting import refit
from beamload.transforms.staging.intake import LOAD_COLUMNS, Writer
from beamload.transforms.staging.receipt import Receipt, Staged
from beamload.transforms.staging.run import Run
from beamload.transforms.stores.checksums import Term
from beamload.transforms.warehouses import rules
from beamload.transforms.warehouses.base import Landed, Plan, Removal, StagedFile, Warehouse
from beamload.transforms.warehouses.ledger import WITH_SOURCE, FileRecord, Load
from beamload.transforms.warehouses.merging import GONE, Merge


@dataclass
class Draft:
    """A load on its way through the last steps. Without a plan there is nothing to publish."""

    run: Run
    receipt: Receipt = field(default_factory=Receipt)
    plan: Plan | None = None
    prepared: list[Any] = field(default_factory=list)
    schema: Schema = ()
    """For the report: the table's columns, in the input's types where it merely stores those."""
    changes: tuple[str, ...] = ()
    landed: Landed | None = None

    @property
    def tally(self) -> Tally:
        return self.receipt.tally


class Share(NamedTuple):
    """Staged files that one worker is to fit to the table."""

    run: Run
    plan: Plan
    files: list[Staged]


class Fitted(NamedTuple):
    receipt: Receipt
    prepared: list[Any]


def plan(facts: Iterable[Any], writer: Writer, run: Run) -> Iterator[Share | Draft]:
    """Takes all that reading and staging handed on."""
    draft, survey, terms = Draft(run), None, dict[str, Term]()
    for fact in facts:
        if isinstance(fact, Receipt):
            draft.receipt.absorb(fact)
        elif isinstance(fact, Tally):
            draft.tally.absorb(fact)
        elif isinstance(fact, Term):
            terms[fact.uri] = terms[fact.uri].plus(fact) if fact.uri in terms else fact
        elif isinstance(fact, Resolution) and isinstance(fact.listing, Survey):
            survey = fact.listing
    with draft.tally.catching():
        draft.plan = None if draft.tally.failures else _plan(draft, survey, writer)
    files, draft.receipt.files = draft.receipt.files, []
    if draft.plan:
        count = min(len(files), writer.warehouse.slots or len(files))
        yield from (Share(run, draft.plan, files[slot::count]) for slot in range(count))
    if draft.plan and survey:
        # Only now, so that the names do not go along with every share.
        summed = (
            f._replace(checksum=terms[f.uri].checksum(f)) if f.uri in terms else f
            for f in survey.files
        )
        load = replace(draft.plan.load, files=tuple(map(FileRecord.of, sorted(summed))))
        draft.plan = replace(draft.plan, load=load, removal=Removal(SOURCE_FILE, survey.replaced))
    yield draft


def fit(work: Share | Draft, writer: Writer) -> Fitted | Draft:
    """Gives a share the table's types, and moves it next to the table where that is needed."""
    if isinstance(work, Draft):
        return work
    receipt, prepared = Receipt(), []
    for staged in work.files:
        receipt.absorb(refit(staged, work.plan, writer, work.run))
    if writer.warehouse.slots and not writer.rehearses and not receipt.tally.failures:
        with receipt.tally.catching():
            prepared.append(writer.warehouse.prepare(work.plan, in_order(receipt.files)))
    return Fitted(receipt, prepared)


def approve(results: Iterable[Fitted | Draft], writer: Writer) -> Draft:
    """Takes in the fitted shares, and records a failure unless every check passes."""
    receipt, prepared, warehouse = Receipt(), [], writer.warehouse
    for result in results:
        receipt.absorb(result.receipt)
        prepared += result.prepared
        if isinstance(result, Draft):
            planned = result
    draft = replace(planned, receipt=receipt, prepared=prepared)
    if (plan := draft.plan) is None:
        return draft
    with draft.tally.catching():
        draft.tally.check(writer.max_bad_records)
        counts, files = draft.tally.counts, in_order(receipt.files)
        if (rows := sum(file.rows for file in files)) != counts.staged:
            raise miscount_error(f"{counts.staged} staged, but {rows} in the files")
        rules.check_rows(warehouse.name, warehouse.options, plan.existing, rows)
        # The warehouse would find them too, but only after the rejects were saved.
        if plan.merge and (writer.rehearses or counts.rejected):
            from beamload.transforms.warehouses.duckdb.merging import check_keys

            check_keys(files, plan.merge, warehouse.options)
        load = replace(plan.load, rows_loaded=rows, rows_rejected=counts.rejected)
        draft.plan = replace(plan, load=load)
    return draft


def in_order(files: Iterable[Staged]) -> list[StagedFile]:
    """The input's order, and the same on every try."""
    return sorted((file for file, _ in files), key=lambda file: (file.order, file.rank, file.uri))


def _plan(draft: Draft, survey: Survey | None, writer: Writer) -> Plan | None:
    warehouse, run, tally = writer.warehouse, draft.run, draft.tally
    # Reading takes time, in which another load, or another try of this one, may change the table.
    if survey and (not survey.files or survey.standing.table == warehouse.describe()):
        standing = survey.standing
    else:
        standing, _ = look(warehouse, run, tally)
    existing = standing.table
    draft.schema = existing.columns if existing else ()
    if standing.landed:
        return None
    if not writer.rehearses:
        tally.check(writer.max_bad_records)
    if survey and not survey.files:
        return None
    schemas, options = draft.receipt.schemas_in_order(), warehouse.options
    incoming = tuple(c for c in unify(schemas) if c != GONE) if schemas else draft.schema
    if not incoming:
        if tally.counts.rejected:
            tally.check(writer.max_bad_records)
            raise LoadError("No record could be read, so there are no columns to make a table of.")
        tally.note("The input has no columns, so no table was made.")
        return None
    with_source = find(incoming, SOURCE_FILE) is not None
    if survey and survey.replaced and tally.counts.staged and not with_source:
        raise LoadError(f"--if-changed replace needs {SOURCE_FILE} in the rows. Keep that column.")
    if all(find(draft.schema, c.name) for c in LOAD_COLUMNS) and not warehouse.replaces_table:
        incoming += tuple(c for c in LOAD_COLUMNS if not find(incoming, c.name))
    columns = warehouse.columns_after(existing, incoming)
    staged, merge = columns if warehouse.keeps_files else rules.among(columns, incoming), None
    if options.key:
        # A deletion, or a file with only some columns, has no values for the others.
        staged = tuple(replace(c, mode="NULLABLE") if c.mode == "REQUIRED" else c for c in staged)
        given = [
            (*schema, *LOAD_COLUMNS) for schema in dict.fromkeys(c for _, c in draft.receipt.files)
        ]
        merge = Merge.of(staged, options.key, options.order_by, options.delete_column, given)
        staged += merge.extra_columns
    draft.schema, draft.changes = _for_the_report(warehouse, draft.schema, incoming, columns)
    reading = survey.reading + WITH_SOURCE * with_source if survey else None
    planned = Plan(
        Load(run.load_id, warehouse.options.if_exists, tally.counts.staged, reading=reading),
        existing,
        columns,
        staged,
        run.scratch,
        run.staging,
        survey.seen if survey else None,
        merge=merge,
    )
    warehouse.check_columns(existing, columns)
    warehouse.check_plan(planned)
    return planned


def _for_the_report(
    warehouse: Warehouse, before: Schema, incoming: Schema, columns: Schema
) -> tuple[Schema, tuple[str, ...]]:
    notes, schema = changes(before, columns) if before else [], []
    for column in columns:
        given = find(incoming, column.name)
        if given and given.type_name != column.type_name == warehouse.storable(given).type_name:
            if not given.max_length and not column.max_length:
                notes.append(
                    f"Column {column.name} {given.type_name} is stored as {column.type_name}."
                )
            column = replace(given, name=column.name)
        schema.append(column)
    return tuple(schema), tuple(notes)

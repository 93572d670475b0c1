"""What the table and its ledger mean for a load: which files to read, and in which types."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import NamedTuple

from beamload.transforms import stores
from beamload.transforms.formats.base import Context
from beamload.transforms.loading.planning import check_table
from beamload.transforms.loading.request import Request
from beamload.transforms.loading.sources import Source
from beamload.transforms.options.reading import ReadOptions
from beamload.transforms.reading.splits import matched_files
from beamload.transforms.records.errors import LoadError, UsageError, shown_name
from beamload.transforms.schema.binding import find
from beamload.transforms.schema.columns import SOURCE_FILE, Schema
from beamload.transforms.schema.files import load_schema
from beamload.transforms.staging.receipt import Receipt
from beamload.transforms.stores import StoredFile
from beamload.transforms.warehouses.base import Table
from beamload.transforms.warehouses.ledger import WITH_SOURCE, Load, counted, find_load

_AT_ONCE = 16
_READING = (
    "format delimiter quote encoding skip_leading_rows no_header null_marker date_format "
    "decimal_separator allow_jagged_rows ignore_unknown_values truncate_nanoseconds"
)


class Candidate(NamedTuple):
    file: StoredFile
    known: StoredFile | None = None
    """The file as it was when it was last loaded."""
    reading: str = ""
    """The ledger's digest of how it was read then."""


def plain_context(options: ReadOptions) -> Context:
    if options.format in ("orc", "datastore_backup"):
        raise UsageError(f"--format {options.format} needs --pushdown into BigQuery.")
    return Context(options, load_schema(options.schema_, options))


def table_context(request: Request, table: Table | None, *, transformed: bool) -> Context:
    """The table's types govern parsing, unless the rows may reach it in another shape."""
    context, warehouse = plain_context(request.reading), request.warehouse
    if table is None:
        return context
    strategy, options = warehouse.options.schema_strategy, context.options
    if find(table.columns, SOURCE_FILE) and not warehouse.replaces_table and not transformed:
        options = options.model_copy(update={"source_columns": True})
    yields = transformed or (warehouse.replaces_table and strategy != "strict")
    columns = _nullable(table.columns) if yields or strategy == "relax" else table.columns
    return Context(options, context.declared, columns, warehouse.widen, yields)


class Survey:
    """Looks at the table and the ledger, and raises what is already known to be wrong."""

    def __init__(self, request: Request, load_id: str, staging: str, receipt: Receipt) -> None:
        self.request, self.receipt, warehouse = request, receipt, request.warehouse
        warehouse.check(staging)
        self.table, history = warehouse.describe(), warehouse.history()
        self.landed = find_load(history, load_id) is not None
        if not self.landed:
            check_table(warehouse, self.table)
        self._earlier: Sequence[Load] = ()
        receipt.reading = _digest(request.reading)
        if warehouse.options.if_exists == "append":
            if not request.ledger.force:
                receipt.seen = history[-1].sequence if history else 0
            self._earlier = counted(history, self.table)

    def candidates(self) -> Iterator[Candidate]:
        """All files but those that are plainly as they were."""
        request, tally = self.request, self.receipt.tally
        files = () if self.landed else matched_files(request.sources, request.reading, tally)
        for candidate in self._looked_up(map(_recordable, files)):
            file, known = candidate.file, candidate.known
            if known and known[:3] == file[:3] and not request.ledger.force:
                _skip(candidate, self.receipt)
                continue
            if known and known.size != file.size:
                _check_changed(candidate, request)
            yield candidate
        if tally.counts["files skipped"] and self.table and self.table.empty:
            tally.note("The table is empty, yet files were skipped. To load them, pass --force.")

    def _looked_up(self, files: Iterable[StoredFile]) -> Iterable[Candidate]:
        """Holds the listing and not the history, which grows for as long as the table lives."""
        if not self._earlier:
            return map(Candidate, files)
        listed = {file.uri: Candidate(file) for file in files}
        for load in self.request.warehouse.with_files(self._earlier, "file_uri", listed.keys()):
            for known in load.files:
                listed[known.uri] = Candidate(listed[known.uri].file, known, load.reading or "")
        return listed.values()


def choose(
    candidates: Sequence[Candidate], request: Request, receipt: Receipt, *, may_read: bool = True
) -> list[Source]:
    """The files to load. One that may only have been touched is read, if its store cannot tell."""

    compares = may_read and not request.ledger.force

    def with_checksum(candidate: Candidate) -> Candidate:
        file, known = candidate.file, candidate.known
        if compares and known and known.checksum and known.size == file.size:
            store = stores.store_for(file.uri, request.reading)
            file = file._replace(checksum=store.checksum(file, known.checksum))
        return candidate._replace(file=file)

    sources, tally = [], receipt.tally
    with tally.catching(), ThreadPoolExecutor(_AT_ONCE) as pool:
        some_known = any(candidate.known for candidate in candidates)
        each = pool.map if some_known and not stores.is_local(candidates[0].file.uri) else map
        for candidate in each(with_checksum, candidates):
            file, known = candidate.file, candidate.known
            same = known and (known.size, known.checksum) == (file.size, file.checksum)
            if same and file.checksum and not request.ledger.force:
                _skip(candidate, receipt)
                continue
            replaces = known is not None and request.ledger.if_changed == "replace"
            if known:
                _check_changed(candidate, request)
            if replaces:
                tally.counts["files replaced"] += 1
                tally.note("its earlier rows were replaced.", file.uri)
            elif known:
                tally.note("was loaded before, and those rows stay.", file.uri)
            tally.counts["files chosen"] += 1
            sources.append(Source(file, replaces))
    return sources


def _recordable(file: StoredFile) -> StoredFile:
    if (name := shown_name(file.uri)) != file.uri:
        raise LoadError(
            f"The name {name} is not UTF-8, so the ledger cannot record it. Rename the file."
        )
    return file


def _skip(candidate: Candidate, receipt: Receipt) -> None:
    receipt.tally.counts["files skipped"] += 1
    if candidate.reading.removesuffix(WITH_SOURCE) != receipt.reading:
        note = "skipped, though it was loaded with other reading options. To redo it, replace."
        receipt.tally.note(note, candidate.file.uri)


def _check_changed(candidate: Candidate, request: Request) -> None:
    uri, table = candidate.file.uri, request.warehouse.name
    if request.ledger.if_changed == "fail" and not request.ledger.force:
        raise LoadError(
            f"{uri} has changed since it was loaded into {table}. Pass --if-changed append to "
            "add all its rows, --if-changed replace to swap its earlier rows for them, or use "
            "--if-exists merge or replace."
        )
    if request.ledger.if_changed == "replace" and not candidate.reading.endswith(WITH_SOURCE):
        raise LoadError(
            f"{uri} was loaded into {table} without --source-columns, so its earlier rows cannot "
            "be found. Load all files once with --if-exists replace --source-columns."
        )


def _digest(options: ReadOptions) -> str:
    """Of the options that are set, so that it stays the same when beamload gains one."""
    chosen = options.model_dump(include={*_READING.split()}, exclude_defaults=True)
    declared = [(c.name, c.type_name) for c in load_schema(options.schema_, options)]
    return hashlib.sha256(repr((sorted(chosen.items()), declared)).encode()).hexdigest()[:16]


def _nullable(columns: Schema) -> Schema:
    return tuple(
        replace(c, mode="NULLABLE" if c.mode == "REQUIRED" else c.mode, fields=_nullable(c.fields))
        for c in columns
    )

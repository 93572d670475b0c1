"""The ledger on BigQuery, where no transaction spans a load job and a second table.

A table's changes take turns, and a turn is a job id, which BigQuery lets run only once. A run
writes its intent, submits the job under the turn's id with a label that names that intent, and
writes the outcome. Whoever finds an intent with no outcome asks the job, so a crash loses nothing.
"""

import tempfile
import uuid
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

import pyarrow.parquet as pq

from beamload.transforms.cloud.google_calls import DeniedError
from beamload.transforms.cloud.retries import Pauses
from beamload.transforms.records.errors import LoadError, RaceError, UnavailableError
from beamload.transforms.schema.columns import Column, arrow_schema
from beamload.transforms.warehouses.bigquery import fields, tables
from beamload.transforms.warehouses.bigquery.fields import fields_of
from beamload.transforms.warehouses.bigquery.names import JobName, TableName, digest
from beamload.transforms.warehouses.bigquery.parameters import query_parameters
from beamload.transforms.warehouses.bigquery.service import (
    ATTEMPT_LABEL,
    Job,
    Resource,
    Service,
    Work,
    bad_records,
    may_repeat,
    overlaid,
    succeeded,
)
from beamload.transforms.warehouses.bigquery.statements import statement
from beamload.transforms.warehouses.ledger import (
    LEDGER_COLUMNS,
    LEDGER_TABLE,
    NO_FILES,
    NOTE,
    FileFilter,
    FileRecord,
    Load,
    Row,
    file_of,
    find_load,
    history_query,
    ledger_batches,
    ledger_rows,
    load_cells,
    loads_from,
)

Entry = dict[str, Any]
"""The rows of one attempt in one state: their shared cells, `files` and `facts`."""
Step = Callable[[Load, Sequence[Load]], tuple[Load, Work]]
"""From a load and the table's history: the load as it will be recorded, and the job to run."""

_COLUMNS = (
    *LEDGER_COLUMNS,
    Column("state", "STRING"),
    Column("turn", "INT64"),
    Column("attempt", "STRING"),
)
INTENT, LANDED, FAILED, WITHDRAWN = "intent", "landed", "failed", "withdrawn"
_TABLE = {
    "description": "Which files beamload has loaded into which table. Do not edit.",
    "schema": {"fields": fields.new_fields(_COLUMNS)},
    # A partitioned table takes 30,000 jobs a day in place of 1,500, and a range never expires.
    "rangePartitioning": {
        "field": "format_version",
        "range": {"start": "0", "end": "100", "interval": "1"},
    },
    "clustering": {"fields": ["table_name"]},
}
# Listing rows is free but cannot filter, so a long ledger is queried.
_LONGEST_LISTED = 50_000
_JOB_HISTORY = timedelta(days=175)
_LONGEST_SUBMISSION = timedelta(days=1)


@dataclass(frozen=True)
class _Standing:
    loads: list[Load]
    next_turn: int


class Ledger:
    """One table's part of its dataset's ledger."""

    def __init__(self, service: Service, table: TableName) -> None:
        self._service, self._table = service, table.whole
        self.name = TableName(table.dataset, LEDGER_TABLE)
        self._resource: Resource | None = None

    def history(self, files: FileFilter = NO_FILES) -> list[Load]:
        return self._standing(files).loads

    def land(self, load: Load, seen: int | None, key: Resource, step: Step) -> Load:
        """Takes the table's next free turn. `key` is the encryption of a new ledger."""
        action, pauses, unseen = f"load {self._table}", Pauses(), FileFilter.unseen(seen)
        while True:
            standing = self._standing(unseen)
            if load.action != NOTE and (done := find_load(standing.loads, load.load_id)):
                return done
            try:
                numbered, work = step(load, standing.loads)
            except LoadError:
                # A twin of this try may have landed meanwhile, and cleaned up.
                if done := find_load(self.history(), load.load_id):
                    return done
                raise
            job, outcome = self._take(standing.next_turn, numbered, work, key)
            if outcome and not job.error_result:
                return _loads([outcome], unseen)[0]
            if outcome and not (may_repeat(job) and pauses.wait()):
                succeeded(job, action)

    def _take(self, turn: int, load: Load, work: Work, key: Resource) -> tuple[Job, Entry | None]:
        """The turn's job, and its outcome if that job was ours."""
        # A ledger that is made anew counts from 1 again, so its jobs need other ids.
        era = self._created(key)["creationTime"]
        name = self._service.job_name(f"beamload_{digest(str(self._table), era)}_{turn}")
        attempt = uuid.uuid4().hex
        ours = {"state": INTENT, "turn": turn, "attempt": attempt, "job_id": str(name)}
        ours["loaded_at"] = datetime.now(UTC)
        intent = (
            load_cells(self._table.name, load) | ours | {"files": load.files, "facts": load.facts}
        )
        self._append(intent)
        self._yield_to_other_projects(intent)
        labels = {"labels": {ATTEMPT_LABEL: attempt, "beamload_load": _label(load.load_id)}}
        work = replace(work, configuration=overlaid(work.configuration, labels))
        _, is_new = self._service.submit(name, work, f"load {self._table}")
        try:
            job = self._service.wait(name)
        except LoadError as error:
            if isinstance(error, DeniedError) and not is_new:
                raise  # The turn went to another account.
            message = f"{error} The job may still land; a rerun will find out."
            raise UnavailableError(message) from error
        return job, self._settle(job, intent) if _attempt(job) == attempt else None

    def _standing(self, files: FileFilter) -> _Standing:
        """Waits for a job that is running, and writes down the outcomes that nobody has."""
        entries = self._entries(files)
        jobs = {name: self._finished(name, entry) for name, entry in _open(entries).items()}
        attempts = {entry["attempt"] for entry in entries}
        if any(job and _attempt(job) not in attempts for job in jobs.values()):
            # That job's intent was written after the rows were read.
            entries = self._entries(files)
        for name, entry in _open(entries).items():
            if job := jobs.get(name):
                intent = self._intent(job, entries)
                outcome = (
                    self._settle(job, intent) if intent else self._record(_bare(entry, FAILED))
                )
                entries.append(outcome)
        turns = (entry["turn"] for entry in entries if entry["state"] in (LANDED, FAILED))
        loads = _loads((entry for entry in entries if entry["state"] == LANDED), files)
        return _Standing(loads, max(turns, default=0) + 1)

    def _intent(self, job: Job, entries: list[Entry]) -> Entry | None:
        """Read again with all its files, which its outcome must name too."""

        def found(among: list[Entry]) -> Entry | None:
            wanted = _attempt(job), INTENT
            return next((e for e in among if (e["attempt"], e["state"]) == wanted), None)

        intent = found(entries)
        return intent and found(self._entries(FileFilter(intent["sequence"] - 1)))

    def _finished(self, job_id: str, intent: Entry) -> Job | None:
        name = JobName.parse(job_id)
        if job := self._service.job(name):
            return job if job.state == "DONE" else self._service.wait(name)
        if datetime.now(UTC) - intent["loaded_at"] > _JOB_HISTORY:
            modified = int((self._service.table(self._table) or {}).get("lastModifiedTime", 0))
            if modified > intent["loaded_at"].timestamp() * 1000:
                raise LoadError(
                    f"The load {intent['load_id']} into {self._table} was cut off on "
                    f"{intent['loaded_at']:%Y-%m-%d}, and BigQuery no longer knows whether it "
                    f"landed. Look, then set state to '{LANDED}' or '{FAILED}' in the rows of "
                    f"{self.name} whose attempt is '{intent['attempt']}'."
                )
        return None

    def _settle(self, job: Job, intent: Entry) -> Entry:
        if job.error_result:
            return self._record(_bare(intent, FAILED))
        self._service.keep_expiry(job)
        outcome = {"state": LANDED, "loaded_at": job.ended}
        if job.job_type == "load":
            rejected = max(bad_records(job), intent["rows_rejected"])
            outcome |= {"rows_loaded": job.output_rows, "rows_rejected": rejected}
        return self._record(intent | outcome)

    def _record(self, outcome: Entry) -> Entry:
        # The job itself stays the proof, so a reader who may not write still gets the truth.
        with suppress(LoadError):
            self._append(outcome)
        return outcome

    def _yield_to_other_projects(self, ours: Entry) -> None:
        """A job id locks only within a project. Of two runs that write and then look, one sees."""
        entries = [entry for entry in self._entries() if entry["turn"] == ours["turn"]]
        gone = {entry["attempt"] for entry in entries if entry["state"] == WITHDRAWN}
        for entry in entries:
            live = entry["state"] != INTENT or (
                datetime.now(UTC) - entry["loaded_at"] < _LONGEST_SUBMISSION
            )
            if live and entry["job_id"] != ours["job_id"] and entry["attempt"] not in gone:
                self._append(_bare(ours, WITHDRAWN))
                project = JobName.parse(entry["job_id"]).project
                raise RaceError(
                    f"Another run is loading {self._table} with jobs in the project {project}, so "
                    f"this one changed nothing. Run it again later, or with --project {project}."
                )

    def _created(self, key: Resource) -> Resource:
        """One patch gives a ledger of an earlier format its missing columns."""
        pauses = Pauses()
        while True:
            # If its ledger expired, a load would take every file again.
            ledger = self._service.lasting_table(self.name, _TABLE | key, self._resource)
            wanted = fields.evolved(fields_of(ledger), (), _COLUMNS, LEDGER_TABLE)
            if len(wanted) == len(fields_of(ledger)):
                self._resource = ledger
                return ledger
            patched = self._service.patch(self.name, {"schema": {"fields": wanted}}, ledger["etag"])
            if not patched and not pauses.wait():
                raise UnavailableError(f"{self.name} is too busy to be given columns. Try again.")
            self._resource = patched or self._service.table(self.name)

    def _entries(self, files: FileFilter = NO_FILES) -> list[Entry]:
        ledger = self._resource = self._service.table(self.name)
        if ledger is None:
            return []
        if tables.row_count(ledger) <= _LONGEST_LISTED:
            rows = self._service.table_rows(self.name, ledger)
        else:
            present = [field["name"] for field in fields_of(ledger)]
            query, parameters = history_query(self.name.sql, present, self._table.name, files, "@")
            work = statement(query, *query_parameters([*parameters.items()])["queryParameters"])
            rows = self._service.ask(work, f"read {self.name}")
        return _folded((row for row in rows if row["table_name"] == self._table.name), files)

    def _append(self, entry: Entry) -> None:
        """In the columns that the ledger has, which only a new turn adds to."""
        columns = fields.columns_of(fields_of(self._resource))
        load = {
            "destinationTable": self.name.reference,
            "sourceFormat": "PARQUET",
            "schema": {"fields": fields.new_fields(columns)},
            "writeDisposition": "WRITE_APPEND",
            "createDisposition": "CREATE_NEVER",
        }
        with tempfile.TemporaryDirectory(prefix="beamload-") as folder:
            path = Path(folder, "ledger.parquet")
            with pq.ParquetWriter(path, arrow_schema(columns)) as writer:
                for batch in ledger_batches(entry, entry["files"], entry["facts"], columns):
                    writer.write_batch(batch)
            self._service.run(Work({"load": load}, path), f"write to {self.name}")


def _folded(rows: Iterable[Row], wanted: FileFilter) -> list[Entry]:
    entries: dict[tuple[str, str], Entry] = {}
    # An attempt's intent and its outcome name the same files and facts.
    files = defaultdict[str, dict[str, FileRecord]](dict)
    facts = defaultdict[str, dict[str, str]](dict)
    for row in rows:
        attempt = row["attempt"]
        if file := file_of(row, wanted):
            files[attempt][file.uri] = file
        if row.get("fact_name"):
            facts[attempt][row["fact_name"]] = row["fact_value"]
        if (attempt, row["state"]) not in entries:
            shared = {k: cell for k, cell in row.items() if not k.startswith(("file_", "fact_"))}
            own = {"files": files[attempt].values(), "facts": facts[attempt]}
            entries[attempt, row["state"]] = shared | own
    return list(entries.values())


def _loads(entries: Iterable[Entry], files: FileFilter) -> list[Load]:
    rows = (row for entry in entries for row in ledger_rows(entry, entry["files"], entry["facts"]))
    return loads_from(rows, files)


def _open(entries: list[Entry]) -> dict[str, Entry]:
    """For each job id with no outcome, its latest intent."""
    settled = {entry["turn"] for entry in entries if entry["state"] in (LANDED, FAILED)}
    gone = {entry["attempt"] for entry in entries if entry["state"] == WITHDRAWN}
    intents = (e for e in entries if e["turn"] not in settled and e["attempt"] not in gone)
    return {entry["job_id"]: entry for entry in sorted(intents, key=lambda e: e["loaded_at"])}


def _bare(entry: Entry, state: str) -> Entry:
    return entry | {"files": (), "facts": {}, "state": state}


def _attempt(job: Job) -> str | None:
    return (job.labels or {}).get(ATTEMPT_LABEL)


def _label(text: str) -> str:
    return "".join(c if c.isascii() and c.isalnum() else "-" for c in text.lower())[:63]

"""Loads without a pipeline, and the jobs that they send."""

import re
import uuid
from dataclasses import dataclass, replace

import pyarrow as pa
import pyarrow.parquet as pq

from beamload.transforms import stores
from beamload.transforms.options.bigquery import BigQueryOptions
from beamload.transforms.schema.binding import find
from beamload.transforms.schema.columns import SOURCE_FILE, arrow_schema
from beamload.transforms.schema.files import parse_schema
from beamload.transforms.warehouses.base import Plan, Removal, StagedFile
from beamload.transforms.warehouses.bigquery import BigQuery
from beamload.transforms.warehouses.ledger import LEDGER_TABLE, FileRecord, Load
from beamload.transforms.warehouses.merging import Merge
from tests.servers.proxy import Answer, Edit

LEDGER = LEDGER_TABLE
TURN = r'POST \S*/jobs.*"jobId": "beamload_[0-9a-f]{20}_\d+"'
"""Matches the request that submits the job of a turn."""


@dataclass
class Staged:
    warehouse: BigQuery
    plan: Plan
    files: list

    def publish(self):
        try:
            self.warehouse.check_plan(self.plan)
            return self.warehouse.publish(self.plan, self.files, [])
        finally:
            self.warehouse.sweep(self.plan.run)


class Loader:
    def __init__(self, cloud, staging):
        self.cloud, self.staging = cloud, staging

    def warehouse(self, table="t", **options):
        return BigQuery(self.cloud.destination, table, BigQueryOptions.of(**options))

    def stage(self, schema, *parts, table="t", source=None, replaced=(), **options):
        """Each part is a staged file's rows, as tuples."""
        warehouse, run = self.warehouse(table, **options), uuid.uuid4().hex[:12]
        existing, history, incoming = (
            warehouse.describe(),
            warehouse.history(),
            parse_schema(schema),
        )
        columns = warehouse.columns_after(existing, incoming)
        names, files = [column.name for column in incoming], []
        staged = tuple(find(columns, name) for name in names)
        for number, rows in enumerate(parts):
            uri = f"{self.staging}{run}-{number}.parquet"
            records = [dict(zip(names, row, strict=True)) for row in rows]
            with stores.store_for(uri, warehouse.options).create(uri) as stream:
                pq.write_table(pa.Table.from_pylist(records, arrow_schema(staged)), stream)
            files.append(StagedFile(uri, len(rows), 100))
        load = Load(
            options.get("load_id", run),
            warehouse.options.if_exists,
            rows_loaded=sum(map(len, parts)),
            files=(FileRecord(source or f"/{run}.csv", 1, "1"),),
        )
        seen = history[-1].sequence if history else 0
        plan = Plan(
            load, existing, columns, staged, run, self.staging, seen, Removal(SOURCE_FILE, replaced)
        )
        if key := warehouse.options.key:
            plan = replace(plan, merge=Merge.of(staged, key, warehouse.options.order_by))
        return Staged(warehouse, plan, files)

    def __call__(self, *arguments, **options):
        return self.stage(*arguments, **options).publish()

    def rows(self, table="t"):
        return sorted((tuple(row.values()) for row in self.cloud.rows(table)), key=repr)


def jobs(wire, kind=None):
    """The configurations of the jobs that were sent, but for dry runs and the ledger's."""
    sent = [request.json["configuration"] for request in wire.sent(r"^POST \S*/jobs(\?| )")]
    found = [
        (name, job[name])
        for job in sent
        for name in ("load", "copy", "query")
        if name in job and not job.get("dryRun")
        if job[name].get("destinationTable", {}).get("tableId") != LEDGER
    ]
    return [job for name, job in found if name == kind] if kind else [name for name, _ in found]


def pretend(wire, when, *, rows=0, error=None, state="DONE", times=None):
    """Answers the matching jobs in the emulator's place, where it cannot run them."""
    started = {}

    def answer(request):
        if request.method == "POST" and "/jobs" in request.path and request.matches(when):
            if request.matches("/cancel|dryRun"):
                return None
            job = request.json
            if job["jobReference"]["jobId"] in started:
                return 409
            if len(started) == times:
                return None
            job["jobReference"]["location"] = "US"
            job["status"] = {"state": state} | ({"errorResult": error} if error else {})
            job["statistics"] = {"endTime": "4102444800000", "load": {"outputRows": str(rows)}}
            started[job["jobReference"]["jobId"]] = job
            return Answer(200, job)
        job = next(
            (job for name, job in started.items() if re.search(f"/jobs/{name}[?/]", request.path)),
            None,
        )
        return job and Answer(200, {"job": job} if "/cancel" in request.path else job)

    wire.rule(answer)


def edit(wire, when, **members):
    wire.fail(Edit(lambda reply: reply.update(members)), when, times=None)

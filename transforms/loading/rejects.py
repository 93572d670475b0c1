"""Where rejected records are kept. Saving a load's rejects twice keeps them once."""

import hashlib
import json
import re
from collections.abc import Iterable
from dataclasses import replace
from itertools import islice

import pyarrow as pa

from beamload.transforms import stores
from beamload.transforms.loading.planning import plan_load
from beamload.transforms.options.access import Access
from beamload.transforms.records.errors import LoadError
from beamload.transforms.records.origins import Origins
from beamload.transforms.records.rejects import REJECT_FIELDS, Reject
from beamload.transforms.records.tally import Tally
from beamload.transforms.schema.columns import Column, arrow_schema
from beamload.transforms.staging.fitting import fit
from beamload.transforms.staging.receipt import Receipt
from beamload.transforms.staging.run import Run
from beamload.transforms.staging.stager import Stager
from beamload.transforms.warehouses.base import StagedFile, Warehouse

_BATCH_ROWS = 10_000
REJECT_COLUMNS = tuple(Column(*field) for field in REJECT_FIELDS.items())


def save_to_table(rejects: Iterable[Reject], table: Warehouse, run: Run) -> str:
    """A small load of its own, named by its content."""
    receipt, content, remaining = Receipt(), 0, iter(rejects)
    stager = Stager(table, run, receipt)
    while some := list(islice(remaining, _BATCH_ROWS)):
        content += sum(int(hashlib.sha256(repr(r).encode()).hexdigest()[:12], 16) for r in some)
        receipt.tally.counts["writer received"] += len(some)
        batch = pa.RecordBatch.from_pylist(
            [r.as_row(run.load_id) for r in some], arrow_schema(REJECT_COLUMNS)
        )
        stager.add(batch, REJECT_COLUMNS, Origins.unknown(len(some)), ("", 0))
    stager.close()
    own = replace(run, load_id=f"{run.load_id[:100]}_{content:x}")
    draft, staged = plan_load(receipt, (), table, own, 0), []
    for item in (item for file in stager.files for item in fit(file, draft, table, run, 0)):
        if isinstance(item, StagedFile):
            staged.append(item)
        elif isinstance(item, Tally):
            draft.receipt.tally.absorb(item)
    if problem := draft.receipt.tally.failure or next(iter(draft.receipt.tally.examples), None):
        raise LoadError(
            f"The rejects cannot be kept in {table.name}, so nothing was loaded. Name a folder "
            f"for them with --rejects.\n  {problem}"
        )
    if draft.plan:
        load = replace(draft.plan.load, rows_loaded=sum(file.rows for file in staged))
        plan = replace(draft.plan, load=load, run=f"{run.token}_r")
        try:
            table.publish(plan, staged, [table.prepare(plan, staged)] if table.slots else [])
        finally:
            table.sweep(plan.run)
    return table.name


def save_to_file(rejects: Iterable[Reject], address: str, load_id: str, access: Access) -> str:
    """JSON Lines. What the file held is kept, since the ledger will not read those files again."""
    uri = stores.normalize(address)
    if not re.search(r"\.(jsonl?|ndjson)$", uri, re.I):
        uri = f"{uri.rstrip('/')}/{re.sub(r'[^0-9A-Za-z_-]', '_', load_id)}.jsonl"
    store = stores.store_for(uri, access)
    earlier = stores.read_bytes(uri, access).splitlines() if store.stat(uri) else []
    known = set(earlier)
    with store.create(uri) as stream:
        stream.writelines(line + b"\n" for line in earlier)
        lines = (_line(reject, load_id) for reject in rejects)
        stream.writelines(line + b"\n" for line in lines if line not in known)
    return uri


def _line(reject: Reject, load_id: str) -> bytes:
    return json.dumps(reject.as_row(load_id), ensure_ascii=False).encode(errors="backslashreplace")

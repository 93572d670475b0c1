"""Is everything in? The files as they are now, and the table's rows, against the ledger."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from beamload.transforms.loading.accounting import UNCOUNTED
from beamload.transforms.loading.choosing import Known, compared
from beamload.transforms.loading.request import Request
from beamload.transforms.loading.surveying import list_sources
from beamload.transforms.records.errors import LoadError
from beamload.transforms.records.tally import LOADED, SET_ASIDE
from beamload.transforms.stores.matching import covers
from beamload.transforms.warehouses import rules
from beamload.transforms.warehouses.ledger import ALL_FILES, NOTE, Load

_TROUBLES = ("waiting", SET_ASIDE, "changed")


def verify(request: Request) -> dict[str, Any]:
    """As JSON. A file is read only if it was touched, and its store has no checksum."""
    warehouse, listing = request.warehouse, list_sources(request)
    table = warehouse.describe()
    history = rules.counted(warehouse.history(ALL_FILES), table)
    known, files = Known.of(history, merges=False), dict[str, tuple[str, str | None]]()
    for file in compared([*listing.files, *listing.young], known, request):
        if found := known.record_of(file):
            files[file.uri] = found[0].status, found[0].reason
        elif file.size or file.uri in known.loaded:
            files[file.uri] = "changed" if file.uri in known.loaded else "waiting", None
    for uri in known.loaded.keys() - files.keys():
        if any(covers(source, uri) for source in request.sources):
            files[uri] = "gone", None
    if not files and not listing.tally.counts.files_passed_over:
        raise LoadError(
            f"No file matches {request.sources[0]}, now or in the ledger. Check the path."
        )
    counts = Counter(status for status, _ in files.values())
    expected, rows = _rows_of(history), warehouse.count_rows() if table else None
    return {
        "table": warehouse.name,
        "status": "failed"
        if any(counts[s] for s in _TROUBLES) or expected not in (None, rows)
        else "ok",
        "files_landed": counts[LOADED],
        **{f"files_{status}": counts[status] for status in (*_TROUBLES, "gone")},
        "files_passed_over": listing.tally.counts.files_passed_over - len(listing.young),
        "rows_in_table": rows,
        "rows_in_ledger": expected,
        "files": [
            {"uri": uri, "status": status, "reason": reason}
            for uri, (status, reason) in sorted(
                files.items(), key=lambda p: (p[1][0] not in _TROUBLES, p[0])
            )
            if status != LOADED
        ],
    }


def _rows_of(history: Sequence[Load]) -> int | None:
    """What the table should have, if the ledger has counted every change since it was empty."""
    loads = [load for load in history if load.action != NOTE]
    if not loads or not loads[0].fresh or any(UNCOUNTED in load.facts for load in loads):
        return None
    # Version 1 counted neither a merge's rows nor those that a changed file replaced.
    old = [load for load in loads if any(file.rows_loaded is None for file in load.files)]
    names = [file.uri for load in old for file in load.files]
    if len(set(names)) < len(names) or any(x.action == "replace-partitions" for x in loads):
        return None
    if any(
        load.action == "merge" and load.rows_loaded and load.rows_inserted is None for load in loads
    ):
        return None
    return sum(
        (load.rows_inserted or 0) - (load.rows_deleted or 0)
        if load.action == "merge"
        else load.rows_loaded
        for load in loads
    )

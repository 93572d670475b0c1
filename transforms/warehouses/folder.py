"""A folder of Parquet files as a table. A manifest, written last, lists each load's files."""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import Any

import pyarrow.parquet as pq

from beamload.transforms import stores
from beamload.transforms.options.writing import WriteOptions
from beamload.transforms.records.errors import UsageError
from beamload.transforms.schema.columns import arrow_schema
from beamload.transforms.schema.files import parse_schema
from beamload.transforms.warehouses.base import Landed, Plan, StagedFile, Table, Warehouse
from beamload.transforms.warehouses.ledger import (
    NO_FILES,
    FileFilter,
    Load,
    admit,
    find_load,
    ledger_rows,
    load_cells,
    loads_from,
)


class Folder(Warehouse):
    keeps_order = keeps_files = True

    def __init__(self, destination: str, table: str, options: WriteOptions) -> None:
        if options.if_exists not in ("append", "replace", "fail"):
            raise UsageError("A folder of Parquet files takes append, replace or fail.")
        folder = stores.normalize(destination).rstrip("/") + "/"
        super().__init__(folder, folder, options)
        self.rejects_folder = f"{folder}_rejects/"
        self.staging = f"{folder}_staging/"
        """Inside the folder, so that publishing only renames."""

    def describe(self) -> Table | None:
        manifests = self._live(self._manifests())
        if not manifests:
            return None
        empty = not any(manifest["ledger"][0]["rows_loaded"] for manifest in manifests)
        return Table(parse_schema(manifests[-1]["schema"]), empty)

    def history(self, files: FileFilter = NO_FILES) -> list[Load]:
        return [_load(manifest, files) for manifest in self._manifests()]

    def publish(self, plan: Plan, files: Sequence[StagedFile], prepared: Sequence[Any]) -> Landed:
        store, manifests = stores.store_for(self.destination, self.options), self._manifests()
        history = [_load(manifest) for manifest in manifests]
        load = find_load(history, plan.load.load_id)
        if load is None:
            names = [f"part-{plan.run}-{number:05}.parquet" for number in range(len(files) or 1)]
            for name, file in zip(names, files, strict=False):
                # An earlier try may have got this far.
                if store.stat(file.uri) or not store.stat(self.destination + name):
                    store.move(file.uri, self.destination + name)
            if not files:
                with store.create(self.destination + names[0]) as stream:
                    pq.write_table(arrow_schema(plan.columns).empty_table(), stream)
            load = admit(replace(plan.load, fresh=self.replaces_table), history, None)
            schema = [column.as_json() for column in plan.table_columns]
            rows = list(ledger_rows(load_cells("", load), load.files))
            manifest = {"files": names, "schema": schema, "ledger": rows}
            uri = f"{self.destination}_manifests/{load.sequence:06}-{plan.run}.json"
            stores.write_bytes(uri, json.dumps(manifest, default=str).encode(), self.options)
            manifests = self._manifests()
        replaced = manifests[: len(manifests) - len(self._live(manifests))]
        store.delete(self.destination + name for old in replaced for name in old["files"])
        return Landed(load)

    def sweep(self, run: str) -> None:
        with suppress(OSError):
            if stores.is_local(self.staging):
                Path(self.staging).rmdir()

    def rejects_table(self) -> Warehouse:
        return Folder(str(self.rejects_folder), "", WriteOptions())

    def _manifests(self) -> list[dict[str, Any]]:
        store = stores.store_for(self.destination, self.options)
        files = sorted(store.list(f"{self.destination}_manifests/"))
        return [json.loads(b"".join(store.blocks(f))) for f in files if f.uri.endswith(".json")]

    @staticmethod
    def _live(manifests: list[dict[str, Any]]) -> list[dict[str, Any]]:
        starts = [place for place, manifest in enumerate(manifests) if _load(manifest).fresh]
        return manifests[max(starts, default=0) :]


def _load(manifest: dict[str, Any], files: FileFilter = NO_FILES) -> Load:
    rows = (r | {"loaded_at": datetime.fromisoformat(r["loaded_at"])} for r in manifest["ledger"])
    return loads_from(rows, files)[0]

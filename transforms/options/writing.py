"""Options of every writer."""

from typing import Any, Literal, Self

from pydantic import Field, model_validator

from beamload.transforms.options.access import Access
from beamload.transforms.options.base import Names, Options

IfExists = Literal["append", "replace", "merge", "fail", "replace-partitions"]


class RejectOptions(Options):
    max_bad_records: int = Field(
        default=0, ge=0, description="How many records may be rejected before the load fails."
    )
    rejects: str | None = Field(
        default=None,
        description="A folder, or a .jsonl file, for rejected records, in place of TABLE_rejects.",
    )
    truncate_nanoseconds: bool = Field(
        default=False, description="Cut times to microseconds, where they would be rejected."
    )


class MapOptions(RejectOptions, Access):
    schema_: Any = Field(
        default=None,
        alias="schema",
        description="The result's column types. Columns that it leaves out are derived.",
    )


class WriteOptions(RejectOptions, Access):
    if_exists: IfExists = Field(
        default="append", description="What to do with the table's present rows."
    )
    key: Names = Field(default=(), description="The columns that identify a row in a merge.")
    order_by: str | None = Field(
        default=None,
        description="In a merge, of rows with one key, keep the greatest in this column.",
    )
    if_missing: Literal["create", "fail"] = Field(
        default="create", description="What to do if the table does not exist."
    )
    schema_strategy: Literal["update", "relax", "strict"] = Field(
        default="update",
        description="update adds columns and widens types; relax also makes REQUIRED columns "
        "nullable; strict fails on any difference.",
    )
    allow_empty: bool = Field(
        default=False, description="Let a replace leave a filled table empty."
    )
    staging: str | None = Field(
        default=None,
        description="Folder for staged files. Default: Beam's temp location, else a local one.",
    )
    load_id: str | None = Field(
        default=None,
        min_length=1,
        max_length=128,
        description="Names the load. A load whose id has already landed in the table is skipped.",
    )

    @model_validator(mode="after")
    def _check_merge(self) -> Self:
        if self.if_exists == "merge" and not self.key:
            raise ValueError("--if-exists merge needs --key, the columns that identify a row")
        if self.if_exists != "merge" and (self.key or self.order_by):
            raise ValueError("--key and --order-by only apply with --if-exists merge")
        return self


class LedgerOptions(Options):
    if_changed: Literal["fail", "append", "replace"] = Field(
        default="fail", description="What to do with a file that has changed since it was loaded."
    )
    force: bool = Field(default=False, description="Load every file, whatever the ledger says.")
    pushdown: bool = Field(
        default=False,
        description="Have BigQuery or Teradata parse the files itself, which is not exact.",
    )

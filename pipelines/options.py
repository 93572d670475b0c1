"""The options of the ready-made pipelines."""

from typing import Any, Literal

from pydantic import Field

from beamload.transforms.options.access import Access
from beamload.transforms.options.base import Options, Texts
from beamload.transforms.options.bigquery import BigQueryOptions
from beamload.transforms.options.reading import ReadOptions
from beamload.transforms.options.shaping import ShapeOptions
from beamload.transforms.options.teradata import TeradataOptions
from beamload.transforms.options.writing import LedgerOptions, WriteOptions


class LoadOptions(Options):
    """What a load takes besides the options of its reader, its ledger and its warehouse."""

    transform: Any = Field(
        default=None, description="FILE.py:function, in any store, to run on the rows."
    )
    transform_on: Literal["rows", "batches"] | None = Field(
        default=None,
        description="What the function takes: dicts or Arrow batches. Default: batches if its "
        "parameter is named or annotated so, else rows.",
    )
    transform_schema: Any = Field(
        default=None, description="Column types of the function's result. Default: derived."
    )
    after_sql: Texts = Field(
        default=(), description="SQL, or a .sql file, to run in the warehouse after the load."
    )


class ReportOptions(Options):
    report: str | None = Field(
        default=None, description="File, in any store, for the report: a JSON object per table."
    )


class JobOptions(ReportOptions, Access):
    var: Texts = Field(default=(), description="NAME=VALUE, for a variable of the job file.")


LOAD_MODELS = (ReadOptions, ShapeOptions, WriteOptions, LedgerOptions, LoadOptions)
"""The options of a load into any warehouse."""
WAREHOUSE_MODELS = (BigQueryOptions, TeradataOptions)

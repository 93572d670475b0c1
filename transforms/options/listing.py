"""Options that decide which files a source stands for."""

from typing import Literal

from pydantic import Field

from beamload.transforms.options.base import Duration, Options, Texts


class ListOptions(Options):
    if_no_files: Literal["fail", "skip"] = Field(
        default="fail", description="What to do if a source matches no file."
    )
    no_partition_columns: bool = Field(
        default=False, description="Do not make columns of folders that are named KEY=VALUE."
    )
    exclude: Texts = Field(
        default=(), description="Pattern of names, folders or paths to pass over, such as *.bak."
    )
    min_age: Duration = Field(
        default=None, description="Files written more recently than this, such as 10m, wait."
    )

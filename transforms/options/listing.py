"""Options that decide which files a source stands for."""

from typing import Literal

from pydantic import Field

from beamload.transforms.options.base import Options


class ListOptions(Options):
    if_no_files: Literal["fail", "skip"] = Field(
        default="fail", description="What to do if a source matches no file."
    )

"""Options of a watch."""

from pydantic import Field

from beamload.transforms.options.base import Duration, Options

ONLY_FOR_A_LOAD = ("force", "load_id", "pushdown")


class WatchOptions(Options):
    every: Duration = Field(
        default="2m", validate_default=True, description="How often to look for new files."
    )
    batch_files: int = Field(
        default=1000, gt=0, le=1000, description="The most files in one batch."
    )

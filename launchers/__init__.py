"""Runs loads, launches Beam pipelines, and holds the command line."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from beamload.launchers.loads.flex import run_template
    from beamload.launchers.loads.functions import check, load
    from beamload.launchers.programs.sdks import GoProgram, JavaProgram, PythonProgram
    from beamload.launchers.runners.dataflow import DataflowJob, JobStatus
    from beamload.launchers.runners.job import Job, JobFailed
    from beamload.launchers.runners.launch import Launch
    from beamload.launchers.runners.settings import (
        DataflowAccess,
        DataflowSettings,
        FlexSettings,
        Following,
    )
    from beamload.transforms.records.errors import LoadError, UsageError
    from beamload.transforms.records.report import LoadReport

__all__ = [
    "DataflowAccess",
    "DataflowJob",
    "DataflowSettings",
    "FlexSettings",
    "Following",
    "GoProgram",
    "JavaProgram",
    "Job",
    "JobFailed",
    "JobStatus",
    "Launch",
    "LoadError",
    "LoadReport",
    "PythonProgram",
    "UsageError",
    "check",
    "load",
    "run_template",
]

# Imported on first use, so that `beamload --help` pays for none of them.
_MODULES = {
    "runners.dataflow": ("DataflowJob", "JobStatus"),
    "loads.flex": ("run_template",),
    "loads.functions": ("check", "load"),
    "runners.job": ("Job", "JobFailed"),
    "runners.launch": ("Launch",),
    "programs.sdks": ("GoProgram", "JavaProgram", "PythonProgram"),
    "runners.settings": ("DataflowAccess", "DataflowSettings", "FlexSettings", "Following"),
}


def __getattr__(name: str) -> Any:
    if name in ("LoadError", "LoadReport", "UsageError"):
        return resolve_name(f"beamload.transforms:{name}")
    for module, names in _MODULES.items():
        if name in names:
            return resolve_name(f"{__name__}.{module}:{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__

"""Defaults and named profiles, from a TOML file."""

import tomllib
from pathlib import Path
from typing import Any, NamedTuple

from beamload.launchers.runners.settings import DataflowSettings
from beamload.transforms.records.errors import UsageError, excerpt

CONFIG_FILE = "beamload.toml"


class Section(NamedTuple):
    origin: str
    options: dict[str, Any]
    dataflow: DataflowSettings


def read_config(config: str | Path | None, profile: str | None) -> tuple[Section, Section]:
    """The file's defaults, and the profile. Either may be empty."""
    path = Path(config or CONFIG_FILE)
    try:
        wanted = config or profile or path.exists()
        tables = tomllib.loads(path.read_text("utf-8-sig")) if wanted else {}
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}. Check --config.") from None
    except ValueError as error:
        raise UsageError(f"{path} is not valid TOML: {error}.") from None
    _check_table(tables, f"{path}", ("defaults", "profiles"))
    profiles = _check_table(tables.get("profiles", {}), f"{path}, [profiles]")
    if profile and profile not in profiles:
        known = ", ".join(profiles) or "none"
        raise UsageError(f"{path} has no profile {excerpt(profile)}. It has: {known}.")
    return (
        _section(tables.get("defaults", {}), f"defaults in {path}", f"{path}, [defaults]"),
        _section(
            profiles[profile] if profile else {},
            f"profile {profile}",
            f"{path}, [profiles.{profile}]",
        ),
    )


def _section(table: Any, origin: str, place: str) -> Section:
    _check_table(table, place, ("runner", "options", "dataflow"))
    options = _check_table(table.get("options", {}), f"{place}, options")
    settings = _check_table(table.get("dataflow", {}), f"{place}, dataflow")
    try:
        dataflow = DataflowSettings.of(**settings)
    except UsageError as error:
        raise UsageError(f"{place}, dataflow: {error}") from None
    runner = {"runner": table["runner"]} if "runner" in table else {}
    return Section(origin, options | runner, dataflow)


def _check_table(table: Any, place: str, keys: tuple[str, ...] = ()) -> dict[str, Any]:
    if not isinstance(table, dict):
        raise UsageError(f"{place} must be a table.")
    for key in table if keys else ():
        if key not in keys:
            raise UsageError(f"{place}: {excerpt(key)} is unknown here. Use {', '.join(keys)}.")
    return table

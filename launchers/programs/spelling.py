"""How each SDK spells an option on its command line."""

from collections.abc import Collection, Mapping
from typing import Any, ClassVar

from beamload.launchers.programs.options import Option, as_text, snake_case


class Spelling:
    renamed: ClassVar[Mapping[str, str]] = {}
    pairs: ClassVar[Mapping[str, str]] = {
        "environment_options": "=",
        "resource_hints": "=",
        "sdk_harness_container_image_overrides": ",",
    }
    """Mappings that take a flag for each entry, and what joins key and value. Others are JSON."""
    joined: ClassVar[Collection[str]] = ()
    """Lists that take one flag, with commas."""

    def __init__(self) -> None:
        self.notes: list[str] = []

    def flags(self, name: str, option: Option) -> list[str]:
        flag, value = self.flag(name, option.written), option.value
        if isinstance(value, bool):
            return self.switch(name, flag, value)
        return [f"{flag}={as_text(item)}" for item in self._items(name, value)]

    def flag(self, name: str, written: str) -> str:
        return f"--{self.renamed.get(name, name)}"

    def switch(self, name: str, flag: str, on: bool) -> list[str]:
        return [flag if on else f"{flag}=false"]

    def _items(self, name: str, value: Any) -> list[Any]:
        if isinstance(value, dict) and name in self.pairs:
            return [f"{key}{self.pairs[name]}{as_text(item)}" for key, item in value.items()]
        if not isinstance(value, list):
            return [value]
        return [",".join(map(as_text, value))] if value and name in self.joined else value


class JavaSpelling(Spelling):
    renamed: ClassVar = {
        "disk_type": "workerDiskType",
        "environment_config": "defaultEnvironmentConfig",
        "environment_type": "defaultEnvironmentType",
        "flexrs_goal": "flexRSGoal",
        "machine_type": "workerMachineType",
        "service_account_email": "serviceAccount",
        "spark_master_url": "sparkMaster",
    }
    pairs: ClassVar = {"environment_options": "=", "resource_hints": "="}

    def flag(self, name: str, written: str) -> str:
        if name in self.renamed:
            return f"--{self.renamed[name]}"
        # Capitals in a row, as in inputURL, would not survive the way through snake case.
        if written.isalnum() and written[0].islower() and snake_case(written) == name:
            return f"--{written}"
        first, *rest = name.split("_")
        return f"--{first}{''.join(word.capitalize() for word in rest)}"


class GoSpelling(Spelling):
    renamed: ClassVar = {"job_endpoint": "endpoint"}
    # Go keeps only the last of a repeated flag, unless the flag is made for it.
    joined = ("dataflow_service_options", "experiments")

    def switch(self, name: str, flag: str, on: bool) -> list[str]:
        if name == "use_public_ips" and not on:
            return ["--no_use_public_ips"]
        return super().switch(name, flag, on)

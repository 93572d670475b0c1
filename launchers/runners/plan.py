"""Works out a launch's exact command, and refuses what cannot work. Starts nothing."""

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from beamload.launchers.programs.java import JVM_FLAGS
from beamload.launchers.programs.options import Layer, Option, merge
from beamload.launchers.programs.processes import Command
from beamload.launchers.programs.sdks import Program
from beamload.launchers.programs.workspace import Workspace
from beamload.launchers.runners import credentials, job_names, servers
from beamload.launchers.runners.engines import (
    check_runner_options,
    default_environment,
    runner_name,
)
from beamload.launchers.runners.masking import Mask
from beamload.launchers.runners.settings import DataflowSettings
from beamload.transforms import stores
from beamload.transforms.options.access import Access
from beamload.transforms.records.errors import UsageError

SUPPLIED = "supplied by beamload"

_ENGINES = ("prism", "flink", "spark")
_IMPERSONATE = "impersonate_service_account"
# The launcher reads these itself.
_TEXTS = (
    "environment_type",
    "flink_master",
    _IMPERSONATE,
    "job_endpoint",
    "job_name",
    "project",
    "region",
    "runner",
    "spark_master_url",
    "temp_location",
)


class Plan:
    def __init__(
        self,
        program: Program,
        layers: Sequence[Layer],
        arguments: Sequence[str],
        settings: DataflowSettings,
        access: Access,
        workspace: Workspace,
    ) -> None:
        self.program, self.settings, self.access = program, settings, access
        self.workspace, self._arguments = workspace, tuple(arguments)
        self._options = merge([("default", {"runner": "direct"}), *layers])
        self._check_texts()
        self._asked_runner: str = self._options["runner"].value
        self.runner = runner_name(self._asked_runner)
        self._options["runner"] = replace(self._options["runner"], value=self.runner)
        if program.sdk == "go" and "endpoint" in self._options:
            self._options["job_endpoint"] = self._options.pop("endpoint")
        check_runner_options(self.runner, self.values)
        self.downloads = [name for name in program.addresses if not stores.is_local(name)]
        for address in program.addresses:
            workspace.path(address)

        self.server: servers.Server | None = None
        self._withheld: set[str] = set()
        self._variables: dict[str, str] = {}
        self._name_job()
        self._supply_for_runner()
        self._sign_in()
        for name, value in program.supplied(self.runner, workspace).items():
            self._supply(name, value)
        self.spell()

    @property
    def values(self) -> dict[str, Any]:
        """The merged options by our names, the runner's among them."""
        return {name: option.value for name, option in self._options.items()}

    @property
    def submits_to_dataflow(self) -> bool:
        only_writes = any(self.values.get(name) for name in ("template_location", "dry_run"))
        return self.runner == "dataflow" and not only_writes

    def spell(self) -> None:
        """Sets the command. A downloaded program may declare flags that change it."""
        spelling = self.program.spelling(self.workspace)
        self._flags = {
            name: spelling.flags(name, option)
            for name, option in self._options.items()
            if name not in self._withheld
        }
        self._flags["runner"] = [f"--runner={self._sdk_runner()}"]
        self.notes = spelling.notes
        start = self.program.command(self.runner, self.workspace)
        flags = [flag for group in self._flags.values() for flag in group]
        self.command = Command(
            (*start.arguments, *flags, *self._arguments), {**start.environment, **self._variables}
        )
        requirements = getattr(self.program, "requirement", ())
        served = self.server.command.arguments if self.server else ()
        self.mask = Mask([*self.command.arguments, *served, *requirements])

    def describe(self) -> str:
        """The command, and the origin of each option, with secrets masked."""
        lines = [self._shown(self.command), ""]
        rows = []
        for name, option in self._options.items():
            absent = "not a flag of the program" if name in self._withheld else "no flag"
            flags = self._flags.get(name) or [f"({name}: {absent})"]
            rows += [(self.mask(flag).replace("\n", "\\n"), option.origin) for flag in flags]
        width = min(60, max(len(flag) for flag, _ in rows))
        lines += [f"  {flag:{width}}  {origin}" for flag, origin in rows]
        remarks = [f"Downloads first: {address}" for address in self.downloads]
        remarks += [f"Starts first: {self._shown(self.server.command)}"] if self.server else []
        remarks += [f"Sets {name}={value}" for name, value in self.command.environment.items()]
        return "\n".join([*lines, "", *remarks, *self.notes]).rstrip()

    def _shown(self, command: Command) -> str:
        return shlex.join(map(self.mask, command.arguments))

    def _check_texts(self) -> None:
        for name in _TEXTS:
            option = self._options.get(name)
            if option and option.value is False and name != "runner":
                del self._options[name]
            elif option and not isinstance(option.value, str):
                raise UsageError(f"The option {name} ({option.origin}) takes one text value.")

    def _supply(self, name: str, value: Any) -> None:
        self._options.setdefault(name, Option(value, SUPPLIED, name))

    def _name_job(self) -> None:
        """The option `job_name` is exact. The setting, and the default, get a suffix."""
        given, settings = self._options.get("job_name"), self.settings
        if not given and self.runner == "direct":
            return
        self._supply("job_name", job_names.name_from(self.program.name))
        option = self._options["job_name"]
        self.stem = name = job_names.valid_name(option.value)
        is_setting = not given or option.origin.startswith(DataflowSettings.ORIGIN)
        if is_setting and not settings.exact_name and not self.values.get("update"):
            name = job_names.unique(name)
        self._options["job_name"] = replace(option, value=name)

    def _supply_for_runner(self) -> None:
        runner, sdk, values = self.runner, self.program.sdk, self.values
        if runner == "dataflow":
            if sdk == "go":
                self._supply("staging_location", f"{values['temp_location'].rstrip('/')}/staging")
            return
        uses_job_server = sdk != "java" or runner == "prism" or "job_endpoint" in values
        if runner != "direct" and uses_job_server:
            self._supply("environment_type", default_environment(runner, values))
        if runner == "direct" or "job_endpoint" in values:
            return
        if sdk == "go" and runner != "prism":
            self.server = servers.job_server(runner, values, self.workspace.folder)
            self._supply("job_endpoint", self.server.endpoint)
            self._withheld |= {*servers.JOB_SERVER_OPTIONS}
            return
        self._variables |= servers.engine_environment(runner, values, self.workspace.folder)
        if sdk == "go":
            # Prism is a part of every Go program.
            self._withheld.add("prism_location")
        elif sdk == "python":
            # The program starts the job server that matches its own version of Beam.
            servers.check_job_server(runner, values)
            if runner != "prism":
                self._open_java_modules()

    def _open_java_modules(self) -> None:
        name = "job_server_jvm_properties"
        self._supply(name, [])
        option = self._options[name]
        given = option.value if isinstance(option.value, list) else [option.value]
        self._options[name] = replace(option, value=[*JVM_FLAGS, *given])

    def _sign_in(self) -> None:
        access = self.access
        if access.gcp_impersonate:
            chain = ",".join(access.gcp_impersonate)
            self._options[_IMPERSONATE] = Option(chain, "--gcp-impersonate", _IMPERSONATE)
        self.chain: list[str] = []
        """The accounts that the credentials file acts as, for an SDK that has no flag for them."""
        if self.program.sdk == "go" and _IMPERSONATE in self._options:
            self.chain = self.values[_IMPERSONATE].split(",")
            self._withheld.add(_IMPERSONATE)
            if not access.gcp_credentials:
                credentials.default_file()
        if self.chain or access.gcp_credentials:
            self._variables[credentials.VARIABLE] = str(self.workspace.folder / "credentials.json")

    def _sdk_runner(self) -> str:
        runner, values = self.runner, self.values
        if self.program.sdk == "go":
            return runner
        if self.program.sdk == "python" and runner == "direct":
            return _python_direct_runner(self._asked_runner, values)
        if runner in _ENGINES and "job_endpoint" in values:
            return "PortableRunner"
        return f"{runner.capitalize()}Runner"


def _python_direct_runner(asked: str, options: Mapping[str, Any]) -> str:
    """Beam's `DirectRunner` would first download Prism, and hide it if that failed."""
    if "switching" in asked.lower():
        return "SwitchingDirectRunner"
    streams = options.get("streaming") or "bundlebased" in asked.lower()
    return "BundleBasedDirectRunner" if streams else "FnApiRunner"

"""Works out a launch's exact command, and refuses what cannot work. Starts nothing."""

import os
import shlex
import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from beamload.launchers.programs.known_options import is_beams, near_miss, options_of
from beamload.launchers.programs.options import Layer, Option, merge
from beamload.launchers.programs.processes import Command
from beamload.launchers.programs.sdks import Program
from beamload.launchers.programs.spelling import Spelling
from beamload.launchers.programs.workspace import Workspace
from beamload.launchers.runners import credentials, job_names, servers
from beamload.launchers.runners.engines import (
    KEEP_WORKERS_MILLIS,
    check_runner_options,
    default_environment,
    runner_name,
    submits_jar,
)
from beamload.launchers.runners.masking import Mask
from beamload.launchers.runners.settings import DataflowSettings
from beamload.transforms import stores
from beamload.transforms.options.access import Access
from beamload.transforms.records.errors import UsageError

SUPPLIED = "supplied by beamload"
CALL = "this call"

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
        try:
            check_runner_options(self.runner, self.values)
        except UsageError as error:
            slips = filter(None, map(near_miss, self._options))
            raise UsageError(" ".join([str(error), *slips])) from None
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
        passed = [name for name in self._options if name not in self._withheld]
        self.left_out = [name for name in passed if not self._takes(name, spelling)]
        self._flags = {
            name: spelling.flags(name, self._options[name])
            for name in passed
            if name not in self.left_out
        }
        self._flags["runner"] = [f"--runner={self._sdk_runner()}"]
        slips = {name: warning for name in passed if (warning := near_miss(name))}
        self.notes = [*spelling.notes, *(slips[n] for n in slips if not spelling.declares(n))]
        if self.left_out:
            self.notes.append(
                f"Left out, since Beam's {self.program.sdk.capitalize()} SDK has no such option on "
                f"{self.runner}: {', '.join(self.left_out)}. If one is the program's own, give it "
                "as an argument."
            )
        start = self.program.command(self.runner, self.workspace)
        flags = [flag for group in self._flags.values() for flag in group]
        self.command = Command(
            (*start.arguments, *flags, *self._arguments), {**start.environment, **self._variables}
        )
        requirements = getattr(self.program, "requirement", ())
        served = self.server.command.arguments if self.server else ()
        self.mask = Mask([*self.command.arguments, *served, *requirements])

    def _takes(self, name: str, spelling: Spelling) -> bool:
        """What is no option of Beam's, in any SDK, is the program's own."""
        sdk, origin = self.program.sdk, self._options[name].origin
        if name in options_of(sdk, self.runner) or not is_beams(name) or origin == SUPPLIED:
            return True
        # Many of Java's, such as jobId, are common names, and only a jar shows all that it takes.
        doubtful = sdk != "java" and name not in options_of("python") and origin == CALL
        return doubtful or origin.endswith(f" for {sdk}") or spelling.declares(name)

    def outline(self) -> dict[str, Any]:
        """The command, and the origin of each option, with secrets masked."""
        server = self.server.command.arguments if self.server else ()
        options = {
            name: {
                "flags": list(map(self.mask, self._flags.get(name, []))),
                "origin": option.origin,
            }
            for name, option in self._options.items()
        }
        return {
            "command": list(map(self.mask, self.command.arguments)),
            "options": options,
            "left_out": self.left_out,
            "downloads": self.downloads,
            "job_server": list(map(self.mask, server)),
            "environment": dict(self.command.environment),
            "notes": self.notes,
        }

    def describe(self) -> str:
        outline, rows = self.outline(), []
        for name, option in outline["options"].items():
            absent = "not a flag of the program" if name in self._withheld else "no flag"
            absent = "left out" if name in self.left_out else absent
            flags = option["flags"] or [f"({name}: {absent})"]
            rows += [(flag.replace("\n", "\\n"), option["origin"]) for flag in flags]
        width = min(60, max(len(flag) for flag, _ in rows))
        lines = [shlex.join(outline["command"]), ""]
        lines += [*(f"  {flag:{width}}  {origin}" for flag, origin in rows), ""]
        lines += [f"Downloads first: {address}" for address in self.downloads]
        lines += [f"Starts first: {shlex.join(outline['job_server'])}"] if self.server else []
        lines += [f"Sets {name}={value}" for name, value in self.command.environment.items()]
        return "\n".join([*lines, *self.notes]).rstrip()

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
        # Beam leaves its temporary files behind, but for requirements they are a cache.
        if runner != "direct" and "requirements_file" not in values:
            self._variables["TMPDIR"] = str(self.workspace.folder)
        uses_job_server = sdk != "java" or runner == "prism" or "job_endpoint" in values
        if runner != "direct" and uses_job_server:
            self._supply("environment_type", default_environment(runner, values))
        if sdk == "python" and runner != "direct" and self.values["environment_type"] == "LOOPBACK":
            # A worker that is stopped also prints tracebacks into the program's output.
            self._supply("environment_cache_millis", KEEP_WORKERS_MILLIS)
            # gRPC's own resolver adds ::1 to localhost. Beam's workers then take a port that is
            # free there, and the engine may find a stranger on that of 127.0.0.1.
            self._variables["GRPC_DNS_RESOLVER"] = os.environ.get("GRPC_DNS_RESOLVER", "native")
        if runner == "direct" or "job_endpoint" in values:
            return
        folder = self.workspace.folder
        if sdk == "java":
            self._variables |= servers.engine_environment(runner, values, folder)
        elif sdk == "go" and runner == "prism":
            return  # Prism is a part of every Go program.
        elif sdk == "go" or not submits_jar(runner, values):
            # A Python program needs the job server of its own version of Beam.
            start = self.program.command(runner, self.workspace)
            python = start.arguments[0] if sdk == "python" else sys.executable
            self.server = servers.job_server(runner, values, folder, python)
            self._supply("job_endpoint", self.server.endpoint)
            self._withheld |= {*servers.job_server_options()} if sdk == "go" else set()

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
        if runner in _ENGINES and "job_endpoint" in values and not self.server:
            return "PortableRunner"
        return f"{runner.capitalize()}Runner"


def _python_direct_runner(asked: str, options: Mapping[str, Any]) -> str:
    """Beam's `DirectRunner` would first download Prism, and hide it if that failed."""
    if "switching" in asked.lower():
        return "SwitchingDirectRunner"
    streams = options.get("streaming") or "bundlebased" in asked.lower()
    return "BundleBasedDirectRunner" if streams else "FnApiRunner"

"""The programs that can be launched, one class for each SDK."""

import os
import sys
from abc import abstractmethod
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self

from pydantic import BeforeValidator, Field, model_validator

from beamload.launchers.programs.environments import Environment
from beamload.launchers.programs.java import engine_flags, require_java
from beamload.launchers.programs.processes import Command, Steps, require_tool
from beamload.launchers.programs.python_spelling import PythonSpelling
from beamload.launchers.programs.spelling import GoSpelling, JavaSpelling, Spelling
from beamload.launchers.programs.workspace import Workspace
from beamload.transforms.options.base import Options, Texts
from beamload.transforms.records.errors import UsageError

Address = Annotated[str, BeforeValidator(lambda v: os.fspath(v) if isinstance(v, Path) else v)]
"""A path on this machine, or an address in GCS or Azure."""


class Program(Options):
    sdk: ClassVar[str]

    @property
    @abstractmethod
    def addresses(self) -> list[str]:
        """The files that it needs; the program itself comes first."""

    @property
    def name(self) -> str:
        return Path(self.addresses[0].rstrip("/")).absolute().stem

    @abstractmethod
    def command(self, runner: str, workspace: Workspace) -> Command:
        """The command, up to the pipeline's options. `UsageError` if a tool is missing."""

    @abstractmethod
    def spelling(self, workspace: Workspace) -> Spelling: ...

    def supplied(self, runner: str, workspace: Workspace) -> Mapping[str, Any]:
        """Pipeline options that follow from the program."""
        return {}

    def prepare(
        self, options: Mapping[str, Any], workspace: Workspace, steps: Steps, *, contained: bool
    ) -> None:
        """Builds what the command needs. `contained` says that the workers run in containers."""


class PythonProgram(Program):
    sdk = "python"

    file: Address | None = Field(default=None, description="The program's file.")
    module: str | None = Field(
        default=None, description="Python: run this module, in place of a file."
    )
    interpreter: Address | None = Field(
        default=None, description="Python: the interpreter. Default: the one that runs beamload."
    )
    interpreter_option: Texts = Field(
        default=(), description="Python: an option for it, such as -O."
    )
    requirement: Texts = Field(
        default=(), description="Python: a package for the program's cached virtual environment."
    )
    requirements_file: Address | None = Field(
        default=None, description="Python: a file of such packages."
    )
    system_packages: bool = Field(
        default=False, description="Python: that environment also sees the interpreter's packages."
    )

    @model_validator(mode="after")
    def _one_program(self) -> Self:
        if bool(self.file) == bool(self.module):
            raise ValueError("Give exactly one of a file and a module")
        if self.module and not all(part.isidentifier() for part in self.module.split(".")):
            raise ValueError("--module takes a dotted name, such as jobs.nightly")
        empty = "requirement" in self.model_fields_set and not self._has_requirements
        if empty and not self.system_packages:
            raise ValueError(
                "An environment with no requirements and no system packages lacks Beam. "
                "Require apache-beam, or turn system_packages on"
            )
        return self

    @property
    def _has_requirements(self) -> bool:
        return bool(self.requirement or self.requirements_file)

    @property
    def addresses(self) -> list[str]:
        return [address for address in (self.file, self.requirements_file) if address]

    @property
    def name(self) -> str:
        return self.module.rpartition(".")[2] if self.module else super().name

    def command(self, runner: str, workspace: Workspace) -> Command:
        python, variables = self._interpreter(), {"PYTHONUNBUFFERED": "1"}
        if environment := self._environment(workspace):
            folder = environment.folder / "bin"
            python = str(folder / "python")
            variables["PATH"] = os.pathsep.join([str(folder), *os.get_exec_path()])
        program = ["-m", self.module] if self.module else [str(workspace.path(self.addresses[0]))]
        return Command((python, *self.interpreter_option, *program), variables)

    def spelling(self, workspace: Workspace) -> Spelling:
        if not self.module:
            return PythonSpelling(workspace.path(self.addresses[0]))
        roots = ["", *os.environ.get("PYTHONPATH", "").split(os.pathsep)]
        roots += [] if self.interpreter else sys.path
        stems = [Path(root, *self.module.split(".")) for root in roots]
        files = [file for stem in stems for file in (stem.with_suffix(".py"), stem / "__main__.py")]
        return PythonSpelling(next(filter(Path.is_file, files), None))

    def prepare(
        self, options: Mapping[str, Any], workspace: Workspace, steps: Steps, *, contained: bool
    ) -> None:
        if environment := self._environment(workspace):
            environment.build(steps)

    def _interpreter(self) -> str:
        return require_tool(self.interpreter or sys.executable, "Check --interpreter.")

    def _environment(self, workspace: Workspace) -> Environment | None:
        if not self._has_requirements:
            return None
        file = workspace.path(self.requirements_file) if self.requirements_file else None
        return Environment(self._interpreter(), self.requirement, file, self.system_packages)


class JavaProgram(Program):
    sdk = "java"

    jar: Address = Field(description="The jar, which holds the runner too.")
    job_class: str | None = Field(
        default=None, description="Java: the class to run. Default: the jar's."
    )
    jvm_option: Texts = Field(
        default=(), description="Java: an option for the JVM, such as -Xmx4g."
    )

    @property
    def addresses(self) -> list[str]:
        return [self.jar]

    @property
    def name(self) -> str:
        return self.job_class.rpartition(".")[2] if self.job_class else super().name

    def command(self, runner: str, workspace: Workspace) -> Command:
        jar = str(workspace.path(self.jar))
        program = ("-cp", jar, self.job_class) if self.job_class else ("-jar", jar)
        flags = engine_flags(workspace.folder) if runner in ("flink", "spark") else []
        return Command((require_java(), *flags, *self.jvm_option, *program))

    def spelling(self, workspace: Workspace) -> Spelling:
        return JavaSpelling(workspace.path(self.jar))


class GoProgram(Program):
    sdk = "go"

    source: Address | None = Field(
        default=None, description="A source file, or a package's folder."
    )
    binary: Address | None = Field(default=None, description="A program that is built already.")
    worker_binary: Address | None = Field(
        default=None,
        description="Go: the binary for the workers. Default: the one that is launched.",
    )

    @model_validator(mode="after")
    def _one_program(self) -> Self:
        if bool(self.source) == bool(self.binary):
            raise ValueError("Give exactly one of a Go source file and a launcher binary")
        if self.source and self.worker_binary:
            raise ValueError("--worker-binary goes with a launcher binary, not with source")
        return self

    @property
    def addresses(self) -> list[str]:
        return [address for address in (self.source, self.binary, self.worker_binary) if address]

    def command(self, runner: str, workspace: Workspace) -> Command:
        if self.source:
            _require_go()
            return Command((str(workspace.folder / "program"),))
        binary = workspace.path(self.addresses[0])
        if binary.exists() and not os.access(binary, os.X_OK):
            raise UsageError(f"{binary} is not a .py, .jar or .go file, and is not executable.")
        return Command((str(binary),))

    def spelling(self, workspace: Workspace) -> Spelling:
        return GoSpelling(workspace.path(self.source) if self.source else None)

    def supplied(self, runner: str, workspace: Workspace) -> Mapping[str, Any]:
        worker = workspace.folder / "worker" if self.source else workspace.path(self.addresses[-1])
        return {} if runner == "direct" else {"worker_binary": worker}

    def prepare(
        self, options: Mapping[str, Any], workspace: Workspace, steps: Steps, *, contained: bool
    ) -> None:
        """Builds source. `go run` would hide the exit status, and run in the module's folder."""
        if not self.source:
            return
        go, source = _require_go(), workspace.path(self.source)
        folder, target = (source, ".") if source.is_dir() else (source.parent, f"./{source.name}")
        what = f"Building {self.source}"
        steps.say(what)
        if not any((parent / "go.mod").exists() for parent in (folder, *folder.parents)):
            folder = workspace.copy_of(source, "module")
            steps.run(what, Command((go, "mod", "init", "program"), folder=folder), quiet=True)
            steps.run(what, Command((go, "mod", "tidy"), folder=folder))
        program, worker = workspace.folder / "program", workspace.folder / "worker"
        steps.run(what, Command((go, "build", "-o", str(program), target), folder=folder))
        if not contained:
            worker.symlink_to(program)
        elif options["worker_binary"] == worker:
            # Beam would do this itself, but only if it is started inside the module.
            is_arm = str(options.get("machine_type")).startswith(("t2a", "c4a", "n4a"))
            linux = {"GOOS": "linux", "GOARCH": "arm64" if is_arm else "amd64", "CGO_ENABLED": "0"}
            steps.run(what, Command((go, "build", "-o", str(worker), target), linux, folder))


def _require_go() -> str:
    return require_tool("go", "Install Go and put it on the PATH, or launch a built binary.")


def program_at(address: str | Path | None, **settings: Any) -> Program:
    """The program of the SDK that the file's name implies."""
    name = os.fspath(address or "")
    kind: type[Program]
    if not name or name.lower().endswith((".py", ".pyz")):
        kind, key = PythonProgram, "file"
    elif name.lower().endswith(".jar"):
        kind, key = JavaProgram, "jar"
    else:
        kind, key = GoProgram, "source" if name.endswith(".go") or Path(name).is_dir() else "binary"
    for setting in settings.keys() - kind.model_fields.keys():
        flag = setting.replace("_", "-")
        raise UsageError(f"--{flag} does not apply to a {kind.sdk.capitalize()} program.")
    return kind.of(**{key: name or None}, **settings)

"""The JVM, for Java programs and for job servers."""

from pathlib import Path

from beamload.launchers.programs.processes import require_tool

# Flink and Spark reach into these by reflection, which Java 17 forbids unless they are opened.
_OPENED = (
    "java.io",
    "java.lang",
    "java.lang.invoke",
    "java.net",
    "java.nio",
    "java.util",
    "java.util.concurrent",
    "java.util.concurrent.atomic",
    "sun.nio.ch",
)


def require_java(name: str = "java") -> str:
    return require_tool(name, "Install Java 11 or later, and put it on the PATH.")


def engine_flags(workspace: Path) -> list[str]:
    """For a JVM that runs Flink or Spark, whose temporary files then go with the workspace."""
    opened = [f"--add-opens=java.base/{package}=ALL-UNNAMED" for package in _OPENED]
    return [*opened, f"-Djava.io.tmpdir={workspace}"]

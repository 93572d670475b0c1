"""What a Flex Template's image runs. One image serves all the templates."""

import sys
from collections.abc import Mapping, Sequence

from beamload.launchers.cli.output import printable
from beamload.launchers.loads.own_pipeline import Needs, write_flex_job
from beamload.pipelines.job_file import read_job
from beamload.pipelines.options import JobOptions
from beamload.pipelines.table_load import TableLoad
from beamload.pipelines.templates import TEMPLATES, Template
from beamload.transforms.records.errors import BeamloadError, UsageError


def main() -> None:
    try:
        run(sys.argv[1:])
    except BeamloadError as error:
        print(f"Error: {printable(str(error))}", file=sys.stderr)
        sys.exit(2 if isinstance(error, UsageError) else 1)


def run(arguments: Sequence[str], *, as_json: bool = False) -> None:
    """With `--template_location` it writes the job and returns; without, it runs it here."""
    parameters, beam_flags = _sorted_out(arguments)
    settings = dict(_pairs(beam_flags))
    loads = loads_of(_template_for(parameters), parameters, settings.get("project"))
    report = parameters.get("report")
    if "template_location" not in settings:
        from beamload.launchers.cli.reports import run_and_report

        flags = [flag for flag in beam_flags if not flag.startswith("--project=")]
        return run_and_report(
            loads, runner="direct", beam_flags=flags, report=report, as_json=as_json
        )
    from beamload.pipelines.load import build

    return write_flex_job(
        lambda pipeline: build(pipeline, loads, [report] if report else []),
        Needs.of(loads, report),
        beam_flags,
    )


def loads_of(
    template: Template, parameters: Mapping[str, str], project: str | None
) -> list[TableLoad]:
    values = template.values(parameters)
    values.pop("report", None)
    if address := values.pop("job", None):
        options = JobOptions.of(**values)
        return read_job(address, options.var, options.only_access())
    if project and values["to"].startswith("bigquery://"):
        values["project"] = project
    return [TableLoad.of(values.pop("source"), **values)]


def _template_for(parameters: Mapping[str, str]) -> Template:
    if "job" in parameters:
        return TEMPLATES["load-job"]
    is_teradata = parameters.get("to", "").startswith("teradata://")
    return TEMPLATES["files-to-teradata" if is_teradata else "files-to-bigquery"]


def _sorted_out(arguments: Sequence[str]) -> tuple[dict[str, str], list[str]]:
    """The templates' parameters that have a value, and Beam's flags."""
    ours = {name for template in TEMPLATES.values() for name in template.fields}
    pairs = _pairs(arguments)
    flags = [
        f"--{name}" + f"={value}" * (value is not None) for name, value in pairs if name not in ours
    ]
    return {name: value for name, value in pairs if name in ours and value}, flags


def _pairs(arguments: Sequence[str]) -> list[tuple[str, str | None]]:
    """Takes `--name=value` and `--name value` alike."""
    pairs: list[tuple[str, str | None]] = []
    for word in arguments:
        if word.startswith("--"):
            name, equals, value = word[2:].partition("=")
            pairs.append((name, value if equals else None))
        elif pairs and pairs[-1][1] is None:
            pairs[-1] = pairs[-1][0], word
        else:
            raise UsageError("A word belongs to no parameter. Give each as --name=value.")
    return pairs

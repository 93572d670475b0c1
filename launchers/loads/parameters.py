"""From a Flex Template's arguments to its loads. One image serves all the templates."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from beamload.launchers.loads.place import flag_pairs
from beamload.pipelines.job_file import read_job
from beamload.pipelines.options import LOAD_MODELS, JobOptions
from beamload.pipelines.table_load import TableLoad
from beamload.pipelines.templates import TEMPLATES, Template
from beamload.transforms.warehouses import warehouse_class


class Launched(NamedTuple):
    loads: list[TableLoad]
    report: str | None
    beam_flags: list[str]
    writes_job: bool

    @classmethod
    def of(cls, arguments: Sequence[str]) -> "Launched":
        parameters, beam_flags = _sorted_out(arguments)
        settings = dict(flag_pairs(beam_flags))
        loads = loads_of(_template_for(parameters), parameters, settings.get("project"))
        return cls(loads, parameters.get("report"), beam_flags, "template_location" in settings)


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


def rehearsal_of(
    template: Template, parameters: Mapping[str, str], project: str | None
) -> tuple[list[TableLoad], list[str]]:
    """A DuckDB file may stand in for the warehouse. Also gives the parameters that it lacks."""
    to = parameters.get("to", "")
    if not to or "://" in to:
        return loads_of(template, parameters, project), []
    values = template.values({**parameters, "to": template.destination}) | {"to": to}
    values.pop("report", None)
    takes = {
        name for model in (*LOAD_MODELS, warehouse_class(to).Options) for name in model.names()
    }
    lacked = sorted(
        values.keys() - takes - {"source", "to", "table"} | values.keys() & {"pushdown"}
    )
    values = {name: value for name, value in values.items() if name not in lacked}
    return [TableLoad.of(values.pop("source"), **values)], lacked


def _template_for(parameters: Mapping[str, str]) -> Template:
    if "job" in parameters:
        return TEMPLATES["load-job"]
    is_teradata = parameters.get("to", "").startswith("teradata://")
    return TEMPLATES["files-to-teradata" if is_teradata else "files-to-bigquery"]


def _sorted_out(arguments: Sequence[str]) -> tuple[dict[str, str], list[str]]:
    """The templates' parameters that have a value, and Beam's flags."""
    ours = {name for template in TEMPLATES.values() for name in template.fields}
    pairs = flag_pairs(arguments)
    flags = [
        f"--{name}" + f"={value}" * (value is not None) for name, value in pairs if name not in ours
    ]
    return {name: value for name, value in pairs if name in ours and value}, flags

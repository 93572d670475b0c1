"""How to reach Dataflow, and how to treat a job there."""

from collections.abc import Mapping
from typing import Any, ClassVar, Literal, Self

from pydantic import Field

from beamload.transforms.options.access import Access
from beamload.transforms.options.base import Options
from beamload.transforms.options.bigquery import JsonObject


class DataflowAccess(Access):
    dataflow_endpoint: str | None = Field(
        default=None, description="Another address for Dataflow's API."
    )
    no_auth: bool = Field(default=False, description="Send no credentials to Dataflow's API.")

    @classmethod
    def like_pipeline(cls, options: Mapping[str, Any], access: Access) -> Self:
        """Reaches Dataflow where, and as whom, a pipeline with these options does."""
        values = {key: options[key] for key in ("dataflow_endpoint", "no_auth") if options.get(key)}
        if (chain := options.get("impersonate_service_account")) and not access.gcp_impersonate:
            values["gcp_impersonate"] = chain.split(",")
        return cls.of(**dict(access.only_access()) | values)


class Following(Options):
    poll_seconds: float = Field(
        default=10, gt=0, description="Seconds between questions to Dataflow."
    )
    cancel_timeout: float = Field(
        default=300, ge=0, description="Seconds to wait for a job to stop."
    )


class _Starting(Following):
    job_name: str | None = Field(
        default=None, description="The job's name. Default: the program's, or the template's."
    )
    exact_name: bool = Field(default=False, description="Add no random suffix to the job's name.")
    project: str | None = Field(
        default=None, description="The Google Cloud project that runs the job."
    )
    region: str | None = Field(
        default=None, description="The Dataflow region, such as europe-west1."
    )
    temp_location: str | None = Field(
        default=None, description="gs://BUCKET/FOLDER for temporary files."
    )
    service_account: str | None = Field(default=None, description="The workers' service account.")
    max_num_workers: int | None = Field(default=None, gt=0, description="The most workers to use.")


class DataflowSettings(_Starting):
    """The name applies on every runner; the rest applies only on Dataflow."""

    ORIGIN: ClassVar = "Dataflow settings"

    if_running: Literal["wait", "skip", "ignore", "join"] = Field(
        default="wait",
        description="What to do if a job of this name is active. With --exact-name, join takes "
        "that job, or one that has succeeded, for its own.",
    )
    multiple_jobs: bool = Field(
        default=False,
        description="The program starts several jobs, whose names start with the job name.",
    )
    detach: bool = Field(
        default=False, description="Return once the job exists, and leave it running."
    )
    wait_for_streaming: bool = Field(
        default=False, description="Follow a streaming job to its end, not just until it runs."
    )
    drain: bool = Field(
        default=False, description="When stopped, drain a streaming job; do not cancel it."
    )

    def pipeline_options(self, on_dataflow: bool) -> dict[str, Any]:
        own = {*Following.names(), "exact_name"}
        keys = (
            [name for name in _Starting.names() if name not in own] if on_dataflow else ["job_name"]
        )
        return {key: getattr(self, key) for key in keys if getattr(self, key)}


class FlexSettings(_Starting):
    spec: str | None = Field(
        default=None, description="The gs:// file that `beamload template build` wrote."
    )
    image: str | None = Field(default=None, description="A built image, in place of --spec.")
    environment: JsonObject = Field(
        default=None, description="JSON that is laid over the launch's runtime environment."
    )

    def runtime_environment(self) -> dict[str, Any]:
        named = {
            "tempLocation": self.temp_location,
            "serviceAccountEmail": self.service_account,
            "maxWorkers": self.max_num_workers,
            "sdkContainerImage": self.image,
        }
        return {key: value for key, value in named.items() if value} | (self.environment or {})

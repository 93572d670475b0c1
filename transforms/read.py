"""The readers."""

from collections.abc import Iterable
from typing import Any, ClassVar

from apache_beam.pvalue import AsList, PCollection

from beamload.transforms.graph.executor import OnBeam, call, flow_from
from beamload.transforms.graph.reading import EarlyRows, decoded
from beamload.transforms.graph.rejects import Origin, guard
from beamload.transforms.graph.steps import Reading, Step, bounded, in_one_window
from beamload.transforms.loading.request import Request, Sources, normalized, read_options
from beamload.transforms.loading.sequence import resolved
from beamload.transforms.loading.surveying import Survey, survey
from beamload.transforms.options.reading import ReadOptions
from beamload.transforms.records.errors import UsageError
from beamload.transforms.staging.intake import Writer
from beamload.transforms.staging.run import Run
from beamload.transforms.warehouses.nowhere import Nowhere


class ReadFiles(Step):
    """Reads files into Arrow batches; the format is told from each file's content or extension.

    `sources` are paths, folders or patterns. Leave them out to read a PCollection of those.
    `options` are the reading options. The result is a `Reading`.
    """

    format: ClassVar[str | None] = None

    def __init__(self, sources: Sources | None = None, **options: Any) -> None:
        self.sources = () if sources is None else normalized(sources)
        if self.format:
            options = {"format": self.format, **options}
        self.read_options = read_options(**options)
        shown = {"source": self.sources[0]} if self.sources else {}
        super().__init__(self.read_options, **shown)

    def build(self, given: Any) -> Reading:
        piped = isinstance(given, PCollection)
        if piped == bool(self.sources):
            raise UsageError("Give a reader its sources, or a PCollection of them, and not both.")
        options = self.read_options
        sources = AsList(in_one_window(bounded(given))) if piped else self.sources
        # A reader stages nothing, so its run need not be new each time that the graph runs.
        run = Run.new(None, None)
        surveys = flow_from(given.pipeline | "Survey" >> call(_survey, sources, options, run))
        origin = Origin(options.reject_limit, options.rejects, read_options=options)
        early = EarlyRows(origin) if options.schema_ else None
        on = OnBeam(given.pipeline, run)
        splits = resolved(on, surveys, Writer(Nowhere(options)), scanning=early)
        reading, _ = decoded(splits, origin, early)
        guard(origin, options)
        return reading


def _survey(sources: Iterable[str], options: ReadOptions, run: Run) -> Survey:
    return survey(Request.without_table(tuple(sorted(sources)), options), run)


class ReadCsv(ReadFiles):
    format = "csv"


class ReadJson(ReadFiles):
    format = "json"


class ReadAvro(ReadFiles):
    format = "avro"


class ReadParquet(ReadFiles):
    format = "parquet"

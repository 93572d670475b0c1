"""The readers."""

from typing import Any, ClassVar

from apache_beam.pvalue import AsList, PCollection

from beamload.transforms.graph.reading import Read
from beamload.transforms.graph.rejects import Origin, guard
from beamload.transforms.graph.steps import Step, bounded, in_one_window, once
from beamload.transforms.loading.request import Sources, normalized, read_options
from beamload.transforms.reading.listing import list_files
from beamload.transforms.records.errors import UsageError


class ReadFiles(Step):
    """Reads files into Arrow batches; the format is told from each file's content or extension.

    `sources` are paths, folders or patterns. Leave them out to read a PCollection of those.
    `options` are the reading options. The result is a `Reading`.
    """

    format: ClassVar[str | None] = None

    def __init__(self, sources: Sources | None = None, **options: Any) -> None:
        self.sources = () if sources is None else normalized(sources)
        self.reading = read_options(**({"format": self.format} if self.format else {}) | options)
        shown = {"source": self.sources[0]} if self.sources else {}
        super().__init__(self.reading, **shown)

    def expand(self, given: Any) -> Any:  # A `Reading`, which Beam cannot take as a hint.
        piped = isinstance(given, PCollection)
        if piped == bool(self.sources):
            raise UsageError("Give a reader its sources, or a PCollection of them, and not both.")
        sources = AsList(in_one_window(bounded(given))) if piped else self.sources
        origin = Origin(self.reading.max_bad_records, self.reading.rejects)
        read = given.pipeline | "List" >> once(list_files, sources, self.reading) | Read(origin)
        guard(origin, self.reading)
        return read.reading


class ReadCsv(ReadFiles):
    format = "csv"


class ReadJson(ReadFiles):
    format = "json"


class ReadAvro(ReadFiles):
    format = "avro"


class ReadParquet(ReadFiles):
    format = "parquet"

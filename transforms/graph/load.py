"""The graph of a whole load: the steps of `loading.sequence`, on a runner."""

from collections.abc import Sequence

import apache_beam as beam
from apache_beam.pvalue import PCollection

from beamload.transforms.graph.reading import Read
from beamload.transforms.graph.rejects import Origin
from beamload.transforms.graph.steps import batches_of, once, start
from beamload.transforms.graph.writing import write
from beamload.transforms.loading.pushdown import push_down
from beamload.transforms.loading.request import Request
from beamload.transforms.loading.surveying import survey
from beamload.transforms.staging.run import Run


def load(
    pipeline: beam.Pipeline,
    request: Request,
    transforms: Sequence[beam.PTransform],
    run: Run | None = None,
) -> PCollection:
    """Gives one report, which may be of a failure."""
    options = request.warehouse.options
    ours = run or start(pipeline, options.load_id, options.staging)
    if request.ledger.pushdown:
        return pipeline | "PushDown" >> once(push_down, request, ours)
    origin = Origin(request.reading.max_bad_records, request.reading.rejects)
    read = pipeline | "Choose" >> once(survey, request, ours, bool(transforms)) | Read(origin)
    rows = read.reading
    for transform in transforms:
        rows = rows | transform
    return write(batches_of(rows), read.facts, request.writer(), ours)

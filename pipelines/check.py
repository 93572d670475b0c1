"""The check pipeline."""

import json
import sys
from collections.abc import Sequence

import apache_beam as beam
from apache_beam.pvalue import AsSingleton

from beamload.pipelines.inspection import Inspection, inspect, summary
from beamload.transforms import stores
from beamload.transforms.graph.steps import Gate, Merge
from beamload.transforms.loading.choosing import plain_context, table_context
from beamload.transforms.loading.request import Request
from beamload.transforms.options.reading import ReadOptions
from beamload.transforms.read import match, read_parts


def build(
    pipeline: beam.Pipeline,
    sources: Sequence[str],
    options: ReadOptions,
    request: Request | None,
    result_uri: str,
) -> None:
    """Reads every file, whatever the ledger says, and saves the summary as JSON."""
    table = request.warehouse.describe() if request else None
    context = (
        table_context(request, table, transformed=False) if request else plain_context(options)
    )
    matched = (
        pipeline
        | beam.Impulse()
        | "Match"
        >> beam.FlatMap(match, sources, options, context).with_outputs(
            "context", "findings", main="parts"
        )
    )
    # No limit, so that every reject is counted.
    gate = Gate(sys.maxsize, None)
    reading, resolution, _ = read_parts(matched.parts, matched.context, [matched.findings], gate)
    settings = AsSingleton(resolution), request, table
    _ = (
        (reading.counts, reading.batches | "Inspect" >> beam.Map(inspect, *settings))
        | beam.Flatten()
        | beam.CombineGlobally(Merge(Inspection)).without_defaults()
        | "Summarize" >> beam.Map(summary, *settings)
        | "Save"
        >> beam.Map(
            lambda found: stores.write_bytes(result_uri, json.dumps(found).encode(), options)
        )
    )

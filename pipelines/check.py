"""The check pipeline."""

import json
import math

import apache_beam as beam

from beamload.transforms import stores
from beamload.transforms.graph.mapping import Apply
from beamload.transforms.graph.reading import Read
from beamload.transforms.graph.rejects import Origin, origins_above
from beamload.transforms.graph.steps import Gather, Reading, each, once
from beamload.transforms.graph.writing import stage
from beamload.transforms.loading.checking import Check, Glance
from beamload.transforms.loading.planning import second_round
from beamload.transforms.staging.run import Run


def build(pipeline: beam.Pipeline, check: Check, run: Run) -> None:
    """Saves the summary as the run's report."""
    origin = Origin(check.options.max_bad_records, None)
    read = pipeline | "Choose" >> once(check.listing, run) | Read(origin)
    rows = _shaped(read.reading, check, "Shape")
    facts = [read.facts, rows.counts, rows.schema, read.batches | "Glance" >> each(Glance.at)]
    if check.request:
        draft, writer = stage(rows.batches, read.facts, check.request.writer(rehearses=True), run)
        if writer.sets_aside:
            again = draft | "Review" >> each(second_round) | "Read again" >> Read(Origin(0, None))
            draft, _ = stage(
                _shaped(again.reading, check, "Shape again").batches,
                again.facts,
                writer,
                run,
                "Stage again",
            )
        facts.append(draft)

    def save(found: object) -> None:
        stores.write_bytes(run.report_uri, json.dumps(found).encode(), check.options)

    _ = tuple(facts) | Gather() | "Summarize" >> each(check.summary) | "Save" >> each(save)


def _shaped(rows: Reading, check: Check, label: str) -> Reading:
    for mapping in check.mappings:
        rows = rows | label >> Apply(mapping)
    for origin in origins_above(rows.batches):
        origin.answered_by(math.inf)
    return rows

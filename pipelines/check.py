"""The check pipeline."""

import json
import math

import apache_beam as beam

from beamload.transforms import stores
from beamload.transforms.graph.reading import Read
from beamload.transforms.graph.rejects import Origin
from beamload.transforms.graph.steps import Gather, each, once
from beamload.transforms.graph.writing import stage
from beamload.transforms.loading.checking import Check, Glance
from beamload.transforms.loading.planning import second_round
from beamload.transforms.staging.run import Run


def build(pipeline: beam.Pipeline, check: Check, run: Run) -> None:
    """Saves the summary as the run's report."""
    origin = Origin(check.options.max_bad_records, None)
    origin.answered_by(math.inf)
    read = pipeline | "Choose" >> once(check.listing, run) | Read(origin)
    facts = [read.facts, read.counts, read.batches | "Glance" >> each(Glance.at)]
    if check.request:
        draft, writer = stage(read.batches, read.facts, check.request.writer(rehearses=True), run)
        if writer.sets_aside:
            again = draft | "Review" >> each(second_round) | "Read again" >> Read(Origin(0, None))
            draft, _ = stage(again.batches, again.facts, writer, run, "Stage again")
        facts.append(draft)

    def save(found: object) -> None:
        stores.write_bytes(run.report_uri, json.dumps(found).encode(), check.options)

    _ = tuple(facts) | Gather() | "Summarize" >> each(check.summary) | "Save" >> each(save)

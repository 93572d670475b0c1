"""Ways to use beamload from a test: its steps without Beam, a pipeline, and the command."""

import json
import math
from dataclasses import dataclass, replace

import pyarrow as pa
from click.testing import CliRunner

from beamload.launchers.cli import main
from beamload.launchers.loads.failures import own_error
from beamload.transforms.loading import publishing
from beamload.transforms.loading.choosing import Survey, choose, plain_context, table_context
from beamload.transforms.loading.planning import plan_load
from beamload.transforms.loading.request import Request, normalized, read_options
from beamload.transforms.reading.decoding import read_split
from beamload.transforms.reading.resolving import resolve
from beamload.transforms.reading.scanning import Findings, Scanner
from beamload.transforms.reading.splits import grouped, matched_files, parts_of
from beamload.transforms.records.rejects import Reject
from beamload.transforms.records.tally import Tally
from beamload.transforms.schema.columns import arrow_schema
from beamload.transforms.staging.fitting import fit
from beamload.transforms.staging.intake import Intake
from beamload.transforms.staging.receipt import Receipt
from beamload.transforms.staging.run import Run
from beamload.transforms.stores.checksums import Term
from beamload.transforms.warehouses.base import StagedFile


@dataclass
class Read:
    columns: tuple
    table: pa.Table
    rejects: list
    notes: str

    @property
    def types(self):
        return {column.name: column.type_name for column in self.columns}

    @property
    def rows(self):
        return [tuple(row.values()) for row in self.table.to_pylist()]

    def __getitem__(self, name):
        return self.table[name].to_pylist()


def read(sources, **options):
    """The reader's steps in order, without Beam. It keeps every reject, and checks the counts."""
    options, findings = read_options(**options), Findings()
    files = matched_files(normalized(sources), options, findings.tally)
    groups = grouped(files, lambda file: file.size, options.split_size)
    resolution, items, total = _read(groups, plain_context(options), findings)
    total.check(math.inf)
    table = pa.Table.from_batches(only(pa.RecordBatch, items), arrow_schema(resolution.columns))
    table.validate(full=True)
    rejects = sorted(only(Reject, items), key=lambda r: r.order)
    return Read(resolution.columns, table, rejects, "\n".join(total.note_lines()))


def _read(groups, context, findings):
    scanner, splits, guesses = Scanner(context), [], {}
    for parts in (parts for group, size in groups for parts in parts_of(group, size)):
        if parts[0].is_whole:
            split, found = scanner.scan_files(parts)
            splits += [split] if split else []
            findings.absorb(found)
        else:
            guesses.setdefault(parts[0].file, []).append(scanner.guess(parts[0]))
    for ranges in guesses.values():
        splits += scanner.prove(ranges, findings)
    resolution, items, total = resolve(findings, context), [], Tally()
    total.absorb(resolution.tally)
    for split in sorted(splits, key=lambda s: (s[0].parts[0].file, s[0].parts[0].start)):
        items += read_split(split, resolution, tally := Tally(), math.inf)
        total.absorb(tally)
    return resolution, items, total


def load_steps(sources, to, table="t", *, before_publishing=lambda: None, **options):
    """The steps of `LoadFiles` in order, without Beam, which would add a second to each load."""
    request = Request.of(sources, to, table, **options)
    warehouse, limit = request.warehouse, request.reading.max_bad_records
    run, receipt = Run.new(warehouse.options.load_id, warehouse.options.staging), Receipt()
    survey = Survey(request, run.load_id, run.staging, receipt)
    chosen = choose(list(survey.candidates()), request, receipt)
    context = replace(table_context(request, survey.table, transformed=False), checksums=True)
    groups = grouped((s.file for s in chosen), lambda file: file.size, request.reading.split_size)
    _, items, tally = _read(groups, context, Findings())
    intake, rejects = Intake(warehouse, run, limit, trusted=True), only(Reject, items)
    for batch in only(pa.RecordBatch, items):
        rejects += intake.add(batch)
    staging, staged = intake.finish()
    receipt.absorb(tally)
    receipt.absorb(staging)
    writing = Writing(warehouse, run, limit, receipt, staged, chosen + only(Term, items), rejects)
    before_publishing()
    return writing.publish().raised()


class Writing:
    """A writer's steps after the staging, up to the gate."""

    def __init__(self, warehouse, run, limit, receipt, staged, sources=(), rejects=()):
        self.warehouse, self.run, self.sources = warehouse, run, sources
        draft = plan_load(receipt, sources, warehouse, run, limit)
        fitted = [item for file in staged for item in fit(file, draft, warehouse, run, limit)]
        self.files, self.rejects = only(StagedFile, fitted), [*rejects, *only(Reject, fitted)]
        self.draft = publishing.gate(draft, only(Tally, fitted), warehouse, limit)

    def publish(self):
        warehouse, run, draft, shares = self.warehouse, self.run, self.draft, {}
        for slot, file in publishing.shares(draft, self.files, warehouse.slots):
            shares.setdefault(slot, []).append(file)
        prepared = [publishing.prepare(share, draft, warehouse) for share in shares.values()]
        named = self.files, self.sources, self.rejects, prepared
        draft = publishing.publish(draft, *named, warehouse, run, warehouse.options.rejects)
        return publishing.finish(draft, warehouse, run)


def only(kind, items):
    return [item for item in items if isinstance(item, kind)]


COLLECTED = []
"""Pipelines here run in this process, so a step can hand its elements over."""


def _collect(element):
    COLLECTED.append(element)


def run(build, *flags):
    """Runs `build(pipeline)`, and gives the elements of the PCollection that it returns."""
    import apache_beam as beam
    from apache_beam.options.pipeline_options import PipelineOptions

    pipeline = beam.Pipeline(options=PipelineOptions(flags, runner="FnApiRunner"))
    if (result := build(pipeline)) is not None:
        _ = result | "Collect" >> beam.Map(_collect)
    COLLECTED.clear()
    try:
        pipeline.run(test_runner_api=False).wait_until_finish()
    except Exception as failure:
        raise own_error(failure) or failure from None
    return list(COLLECTED)


def load(sources, to, table="t", **options):
    """The report of a `LoadFiles`."""
    from beamload.transforms import LoadFiles

    (report,) = run(lambda pipeline: pipeline | LoadFiles(sources, to, table, **options))
    return report


@dataclass
class Outcome:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


def beamload(*words):
    """The command, in this process. Anything that would be a traceback is raised."""
    result = CliRunner().invoke(main, [str(word) for word in words], catch_exceptions=False)
    return Outcome(result.exit_code, result.stdout, result.stderr)


def as_flags(options):
    return [
        f"--{name.replace('_', '-')}" + ("" if item is True else f"={item}")
        for name, value in options.items()
        for item in (value if isinstance(value, list | tuple) else [value])
    ]


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path

"""The steps of a load in order, in this process. The graph strings the same steps together."""

import os
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any, TypeVar

import pyarrow as pa

from beamload.transforms.loading.planning import Draft, approve, fit, plan, second_round
from beamload.transforms.loading.publishing import publish, settle
from beamload.transforms.loading.pushdown import push_down
from beamload.transforms.loading.request import Request
from beamload.transforms.loading.surveying import survey
from beamload.transforms.mapping.mapper import Mapper, Mapping
from beamload.transforms.reading.decoding import read
from beamload.transforms.reading.listing import Listing
from beamload.transforms.reading.one_pass import OnePass
from beamload.transforms.reading.resolving import resolve
from beamload.transforms.reading.splits import pieces
from beamload.transforms.records import progress
from beamload.transforms.records.errors import UnavailableError
from beamload.transforms.records.rejects import Reject
from beamload.transforms.records.report import LoadReport
from beamload.transforms.records.tally import Tally
from beamload.transforms.staging.intake import Intake, Writer
from beamload.transforms.staging.receipt import Receipt
from beamload.transforms.staging.run import Run

Work = TypeVar("Work")
Result = TypeVar("Result")
Stream = Iterator[Any]
"""One split's batches and rejects, among the facts that later steps add up."""


def load(request: Request, run: Run, mappings: Sequence[Mapping] = ()) -> LoadReport:
    """Gives the report, which may be of a failure."""
    writer, first = one_pass(request, mappings, run)
    try:
        if request.ledger.pushdown:
            return push_down(request, run)
        chosen = survey(request, run, "".join(mapping.digest for mapping in mappings))
        draft = publish(drafted(chosen, first, writer, run), writer)
    except UnavailableError as error:
        # Here no runner tries a step again.
        draft = Draft(run, Receipt(Tally(failures=[error])))
    return settle(draft, writer)


def one_pass(request: Request, mappings: Sequence[Mapping], run: Run) -> tuple[Writer, OnePass]:
    """`mappings` are the user's functions, which follow the request's SQL."""
    every = (*request.mappings, *mappings)
    writer = request.writer().after(any(mapping.reshapes for mapping in every))
    then = partial(shaped_and_staged, every, writer, run)
    return writer, OnePass(then, writer.most_rejects, guesses_types=not mappings)


def drafted(listing: Listing, first: OnePass, writer: Writer, run: Run) -> Draft:
    while True:
        works = plan(read_all(listing, replace(first)), writer, run)
        draft = approve(_each(lambda work: fit(work, writer), works), writer)
        if not (draft.unfit and writer.sets_aside):
            return draft
        listing = second_round(draft)


def read_all(listing: Listing, first: OnePass) -> list[Any]:
    splits = resolve(chain(*_each(first, pieces(listing))))
    return list(chain(*_each(lambda one: list(first.stage(read(one, first.most_rejects))), splits)))


def shaped_and_staged(
    mappings: Sequence[Mapping], writer: Writer, run: Run, stream: Stream
) -> Stream:
    for mapping in mappings:
        stream = shaped(stream, Mapper(mapping, writer.most_rejects))
    return staged(stream, writer, run)


def shaped(stream: Stream, step: Callable[[pa.RecordBatch], Iterable[Any]]) -> Stream:
    for item in stream:
        yield from step(item) if isinstance(item, pa.RecordBatch) else [item]


def staged(stream: Stream, writer: Writer, run: Run) -> Stream:
    intake = Intake(writer, run)
    for item in stream:
        if isinstance(item, pa.RecordBatch):
            intake.add(item)
        elif isinstance(item, Reject):
            intake.keep([item])
        else:
            yield item
    yield intake.finish()


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _each(step: Callable[[Work], Result], works: Iterable[Work]) -> list[Result]:
    """On every core. An interruption stops the threads too, before anything is cleaned up."""
    stop = threading.Event()
    with ThreadPoolExecutor(
        cores(), initializer=progress.stop_on, initargs=(stop, *progress.stops())
    ) as pool:
        try:
            return list(pool.map(step, works))
        finally:
            stop.set()

"""The order of a load's steps. Loads, checks, watches, readers and writers all go through here.

    survey → split → scan → resolve → stage → plan → fit → approve → publish → finish

Scan, stage and fit run for each split or staged file, and the others once. An executor carries
them out, on threads or as a Beam graph.
"""

from collections.abc import Callable, Sequence
from functools import partial

from beamload.transforms.loading.approving import approved, with_clashing_files
from beamload.transforms.loading.drafting import Draft, resolve_load, split, survey_again
from beamload.transforms.loading.executor import Executor, Flow, Threads, Work, flow_of, value_of
from beamload.transforms.loading.marking import draft_marking
from beamload.transforms.loading.publishing import finish, publish
from beamload.transforms.loading.pushdown import draft_pushdown
from beamload.transforms.loading.request import Request
from beamload.transforms.loading.route import OnePass, Route, ScanResult, scan_only
from beamload.transforms.loading.surveying import Survey, survey
from beamload.transforms.mapping.mapper import Mapping
from beamload.transforms.reading.resolving import BoundSplit
from beamload.transforms.reading.splits import Split
from beamload.transforms.records.errors import OutOfMemoryError, UnavailableError
from beamload.transforms.records.report import LoadReport
from beamload.transforms.records.tally import Tally
from beamload.transforms.staging.intake import Writer
from beamload.transforms.staging.receipt import Receipt
from beamload.transforms.staging.run import Run

Detour = Callable[[Flow[Work[Draft, BoundSplit]]], Flow[Work[Draft, Receipt]]]
"""Takes the place of the step that stages, to send the rows through a user's PTransform."""
Scanning = Callable[[Flow[Work[Survey, Split]]], Flow[Work[Survey, ScanResult]]]
"""Takes the place of the step that scans, to hand on a reader's rows from the same bytes."""


def load(
    on: Executor, request: Request, functions: Sequence[Mapping] = (), detour: Detour | None = None
) -> Flow[list[LoadReport]]:
    """Loads files into a table. It gives one report, which may be of a failure."""
    request = request.transformed_by(functions)
    route = Route.of(request, functions)
    surveys = on.start("Survey", partial(survey, request))
    step: Callable[[Draft], Draft] = publish
    if request.ledger.mark_loaded:
        drafts = on.once("Plan", draft_marking, surveys)
    elif request.ledger.pushdown:
        # A retry of publishing must find the files that the first try chose.
        drafts = on.once("Plan", lambda one: draft_pushdown(*one), on.gather("Surveyed", surveys))
    elif detour:
        drafts = _drafted_with_detour(on, surveys, route, detour)
    else:
        drafts = drafted(on, surveys, route)
        step = partial(_publish_good_files, route)
    return _published(on, drafts, step)


def write(on: Executor, staged: Flow[Work[Draft, Receipt]]) -> Flow[list[LoadReport]]:
    """Loads the rows that a writer has staged in a user's own pipeline, for one table or more."""
    return _published(on, approved(on, staged), publish)


def load_here(request: Request, run: Run, functions: Sequence[Mapping] = ()) -> LoadReport:
    """Loads on the threads of this process."""
    try:
        return value_of(load(Threads(run), request, functions))[0]
    except UnavailableError as error:
        # Here no runner tries a step again.
        return finish(Draft(run, request.writer(), Receipt(Tally(failures=[error]))))
    except MemoryError:
        return finish(Draft(run, request.writer(), Receipt(Tally(failures=[OutOfMemoryError()]))))


def publish_here(draft: Draft) -> LoadReport:
    """Publishes a plan that has no rows to read, such as that of an unload."""
    return value_of(_published(Threads(draft.run), flow_of(draft), publish))[0]


def drafted(on: Executor, surveys: Flow[Survey], route: Route) -> Flow[Draft]:
    """Reads, stages and approves. Files that turn out bad are left out, and the rest read again."""
    drafts = _round(on, surveys, route)
    if not route.writer.sets_aside:
        return drafts

    def second_round(spoilt: Flow[Draft]) -> Flow[Draft]:
        drafts = _round(on, on.once("Survey", survey_again, spoilt), route)
        return on.once("Repeat", partial(_further_rounds, route), drafts)

    return on.where("Again", _found_bad_files, second_round, drafts)


def resolved(
    on: Executor,
    surveys: Flow[Survey],
    writer: Writer,
    early: Route | None = None,
    scanning: Scanning | None = None,
) -> Flow[Work[Draft, BoundSplit]]:
    """Scans and decides the columns. A split may take the `early` route right after its scan."""
    splits = on.once("Split", split, surveys)
    if scanning:
        scans = scanning(splits)
    else:
        scans = on.each("Scan", OnePass(early) if early else scan_only, splits)
    return on.once("Resolve", partial(resolve_load, writer), scans)


def _published(
    on: Executor, drafts: Flow[Draft], step: Callable[[Draft], Draft]
) -> Flow[list[LoadReport]]:
    # The clean-up removes the staged files of all tables, so no publishing may come after it.
    published = on.gather("Published", on.once("Publish", step, drafts))
    return on.once("Finish", _reports, published)


def _publish_good_files(route: Route, draft: Draft) -> Draft:
    """Publishes, and tries again without the files whose own rows clash, which only then shows."""
    while _found_bad_files(draft := with_clashing_files(publish(draft))):
        draft = _further_rounds(route, draft)
    return draft


def _reports(drafts: list[Draft]) -> list[LoadReport]:
    return sorted(map(finish, drafts), key=lambda report: report.table)


def _round(on: Executor, surveys: Flow[Survey], route: Route) -> Flow[Draft]:
    # A split that guessed wrong is read again, and a user's function must see each row once.
    early = None if route.calls_functions else route
    splits = resolved(on, surveys, route.writer, early)
    return approved(on, on.each("Stage", route.stage, splits))


def _further_rounds(route: Route, draft: Draft) -> Draft:
    """Goes on within one step, since a graph cannot loop. Few loads need a third round."""
    while _found_bad_files(draft):
        draft = value_of(_round(Threads(draft.run), flow_of(survey_again(draft)), route))
    return draft


def _drafted_with_detour(
    on: Executor, surveys: Flow[Survey], route: Route, detour: Detour
) -> Flow[Draft]:
    """A PTransform may have effects, so it runs once, after a rehearsal has found the bad files."""

    def rehearsal(surveys: Flow[Survey]) -> Flow[Survey]:
        return on.once("Survey", survey_again, drafted(on, surveys, route.without_table()))

    if route.writer.sets_aside:
        surveys = on.where("Rehearse", lambda found: bool(found.files), rehearsal, surveys)
    return approved(on, detour(resolved(on, surveys, route.writer)))


def _found_bad_files(draft: Draft) -> bool:
    return bool(draft.unfit)

"""From all that the scan found to the one schema that every split is read in."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from beamload.transforms.formats.base import Context
from beamload.transforms.reading.scanning import Findings, Guess, Scanned, Scanner, Stretch
from beamload.transforms.reading.splits import Listing
from beamload.transforms.records.errors import LoadError, excerpt
from beamload.transforms.records.tally import Tally
from beamload.transforms.schema.binding import Binder, Rule, find
from beamload.transforms.schema.columns import SOURCE_FILE, SOURCE_LINE, Column, Schema
from beamload.transforms.schema.dates import format_order
from beamload.transforms.schema.inference import Spelling
from beamload.transforms.schema.profile import MAX_COLUMNS, column_count

SOURCE_COLUMNS = (Column(SOURCE_FILE, "STRING"), Column(SOURCE_LINE, "INT64"))


class Split(NamedTuple):
    """Proven work, with all that it takes to read it."""

    stretches: tuple[Stretch, ...]
    context: Context
    rules: tuple[Rule, ...]


@dataclass
class Resolution:
    listing: Listing
    tally: Tally
    """The listing's and the scan's."""
    formats: dict[str, str]
    rules: tuple[Rule, ...] = ()
    whys: dict[str, str] = field(default_factory=dict)
    """For each surprising type, the value that forced it."""

    @property
    def columns(self) -> Schema:
        return columns_for(self.rules, self.listing.context)


def columns_for(rules: tuple[Rule, ...], context: Context) -> Schema:
    added = SOURCE_COLUMNS if context.options.source_columns and rules else ()
    return (*(rule.column for rule in rules), *added)


def resolve(results: Iterable[Scanned | Guess | Listing]) -> Iterator[Split | Resolution]:
    """Proves the ranges and settles the schema. After a failure nothing is left to read."""
    findings, proven, guesses = Findings(), [], defaultdict[str, list[Guess]](list)
    for result in results:
        if isinstance(result, Listing):
            listing = result
        elif isinstance(result, Guess):
            guesses[result.part.file.uri].append(result)
        else:
            proven.append(result.stretches)
            findings.absorb(result.findings)
    for ranges in guesses.values():
        proven += ((stretch,) for stretch in Scanner(listing.context).prove(ranges, findings))
    findings.tally.absorb(listing.tally)
    resolution = Resolution(listing, findings.tally, findings.formats)
    if findings.tally.counts.files and not findings.tally.failures:
        _bind(resolution, findings)
    for stretches in () if resolution.tally.failures else proven:
        yield Split(stretches, listing.context, resolution.rules)
    yield resolution


def _bind(resolution: Resolution, findings: Findings) -> None:
    context, tally = resolution.listing.context, resolution.tally
    options = context.options
    settings = Spelling(
        separator=options.decimal_separator or "",
        order=format_order(options.date_format),
        date_format=options.date_format,
        truncate=options.truncate_nanoseconds,
        commas_likely=findings.decimal_commas,
    )
    drop = options.ignore_unknown_values and bool(context.declared or not context.table_yields)
    binder = Binder(settings, context.widen, context.table_yields, drop)
    with tally.catching():
        rules = binder.bind(list(findings.profiles.values()), context.declared, context.table)
        if options.source_columns:
            rules = tuple(rule for rule in rules if not find(SOURCE_COLUMNS, rule.column.name))
        _check(rules, context, min(findings.formats.values()), tally)
        resolution.rules, resolution.whys = rules, binder.whys
    for note in binder.notes:
        tally.note(note)


def _check(rules: tuple[Rule, ...], context: Context, uri: str, tally: Tally) -> None:
    if (count := column_count([rule.column for rule in rules])) > MAX_COLUMNS:
        raise LoadError(
            f"{uri} and the files with it have {count:,} columns, nested ones included, and the "
            f"limit is {MAX_COLUMNS:,}. Declare wide objects as JSON with --schema."
        )
    absent = [rule.column.name for rule in rules if not rule.sources]
    known = (*context.declared, *context.table)
    unknown = [r.column.name for r in rules if r.sources and not find(known, r.column.name)]
    if absent and unknown:
        raise LoadError(
            f"--schema names the column {excerpt(absent[0])}, which {uri} lacks; it has "
            f"{', '.join(map(excerpt, unknown[:8]))}. Mend the name, declare the other columns "
            "too, or pass --no-header --skip-leading-rows 1 to bind a CSV file by position."
        )
    if absent and len(absent) == len(rules) and tally.counts.read:
        raise LoadError(f"{uri} has none of the columns that --schema names. Check the names.")
    for name in absent:
        tally.note(f"No file has the declared column {name}, so it is NULL.")

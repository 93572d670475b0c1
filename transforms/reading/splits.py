"""From sources to pieces of work, without opening a file."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from beamload.transforms import stores
from beamload.transforms.formats import is_compressed
from beamload.transforms.formats.base import Context, Part
from beamload.transforms.options.reading import ReadOptions
from beamload.transforms.records import progress
from beamload.transforms.records.errors import LoadError, UsageError
from beamload.transforms.records.tally import Tally
from beamload.transforms.schema.files import load_schema
from beamload.transforms.stores import StoredFile
from beamload.transforms.stores.matching import match

MOST_FILES = 1_000_000
"""In one load, since their names pass through one worker."""
_FILES_IN_A_PIECE = 500
_SMALLEST_SPLIT = 8 << 20
_USUAL_SPLIT = 64 << 20
_FEWEST_SPLITS, _MANY_SPLITS = 16, 10_000


@dataclass
class Listing:
    """What is to be read, and how. It travels with the work, for the steps that come after."""

    context: Context
    files: list[StoredFile] = field(default_factory=list)
    tally: Tally = field(default_factory=Tally)


class Piece(NamedTuple):
    """Whole files, or a range of one."""

    context: Context
    parts: tuple[Part, ...]


def list_files(sources: Sequence[str], options: ReadOptions) -> Listing:
    """For a reader that knows no table."""
    listing = Listing(Context(options))
    with listing.tally.catching():
        listing.context = plain_context(options)
        listing.files = matched_files(sources, options, listing.tally)
    return listing


def plain_context(options: ReadOptions) -> Context:
    if options.format in ("orc", "datastore_backup"):
        raise UsageError(f"--format {options.format} needs --pushdown into BigQuery.")
    return Context(options, load_schema(options.schema_, options))


def pieces(listing: Listing) -> Iterator[Piece | Listing]:
    files = () if listing.tally.failures else listing.files
    for group, split_size in _grouped(files, listing.context.options.split_size):
        yield from (Piece(listing.context, parts) for parts in _parts_of(group, split_size))
    yield listing


def matched_files(sources: Sequence[str], options: ReadOptions, tally: Tally) -> list[StoredFile]:
    """Each file once, however many sources name it."""
    files: dict[str, StoredFile] = {}
    for source in map(stores.normalize, sources):
        found = False
        for file in match(source, options):
            found = True
            files.setdefault(file.uri, file)
            if len(files) > MOST_FILES:
                raise LoadError(
                    f"With {source} the load has more than {MOST_FILES:,} files, which is the "
                    "limit. Load them folder by folder."
                )
        if not found and options.if_no_files == "fail":
            raise LoadError(
                f"No file matches {source}. Check the path, or pass --if-no-files skip if that "
                "is expected."
            )
        if not found:
            tally.note(f"No file matches {source}.")
    return list(files.values())


def _grouped(
    files: Iterable[StoredFile], split_size: int | None
) -> Iterator[tuple[list[StoredFile], int]]:
    """Small files together and large ones alone, each group with the split size to use.

    Splits start small, so that a modest load uses every core too. They grow with the input, so
    that their number grows only with its logarithm.
    """
    group: list[StoredFile] = []
    held = total = limit = 0
    for file in files:
        size = file.size
        total += size
        most = split_size or max(_USUAL_SPLIT, total // _MANY_SPLITS)
        limit = min(most, max(_SMALLEST_SPLIT, -(-total // _FEWEST_SPLITS)))
        if group and (held + size > limit or len(group) >= _FILES_IN_A_PIECE):
            yield group, limit
            group, held = [], 0
        group.append(file)
        held += size
    if group:
        yield group, limit


def _parts_of(files: Sequence[StoredFile], split_size: int) -> Iterator[tuple[Part, ...]]:
    """Whole files as one piece of work, or one large file as several of equal size."""
    progress.advance("found", sum(file.size for file in files))
    if len(files) == 1 and files[0].size > split_size and not is_compressed(files[0].uri):
        file = files[0]
        count = -(-file.size // split_size)
        if count > _FEWEST_SPLITS:
            # Local runners deal the ranges out in advance, so the cores need equal shares.
            count += -count % 8
        for number in range(count):
            start, end = file.size * number // count, file.size * (number + 1) // count
            yield (Part(file, start, end, None if start else 1),)
    elif files:
        yield tuple(Part(file, 0, file.size) for file in files)

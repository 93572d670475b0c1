"""From files to pieces of work, without opening a file."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from beamload.transforms.formats import extension, is_compressed
from beamload.transforms.formats.base import Part
from beamload.transforms.reading.listing import Listing
from beamload.transforms.records import progress
from beamload.transforms.stores import StoredFile

_FILES_IN_A_PIECE = 500
_SMALLEST_SPLIT = 8 << 20
_USUAL_SPLIT = 64 << 20
_FEWEST_SPLITS, _MANY_SPLITS = 16, 10_000


class Piece(NamedTuple):
    """Whole files, or a range of one."""

    listing: Listing
    """Without its files."""
    parts: tuple[Part, ...]


def pieces(listing: Listing) -> Iterator[Piece | Listing]:
    tally = listing.tally
    bare = Listing(listing.context, roots=listing.roots, sets_aside=listing.sets_aside)
    files = () if tally.failures else (f for f in listing.files if f.uri not in tally.left_out)
    for group, split_size in _grouped(files, listing.context.options.split_size):
        yield from (Piece(bare, parts) for parts in _parts_of(group, split_size))
    yield listing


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
        # What a scan finds in JSON takes four times its bytes, and is kept for the reading.
        usual = _USUAL_SPLIT // (2 if "json" in extension(file.uri) else 1)
        most = split_size or max(usual, total // _MANY_SPLITS)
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

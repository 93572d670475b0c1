"""Divides files into splits, without opening any."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from beamload.transforms.formats import is_compressed
from beamload.transforms.formats.base import Part
from beamload.transforms.reading.listing import Listing
from beamload.transforms.records import progress
from beamload.transforms.stores import StoredFile

_FILES_IN_A_SPLIT = 500
_SMALLEST_SPLIT = 16 << 20
"""Each split costs an upload and a binding, which is as much as reading a megabyte."""
_USUAL_SPLIT = 32 << 20
"""What a scan finds takes a few times as much, and is kept for the reading."""
_PACKING = 5
"""A compressed file is taken to hold so many times its size."""
_FEWEST_SPLITS = 16
_MANY_SPLITS = 10_000


class Split(NamedTuple):
    """What one worker takes at once: some whole files, or a range of one."""

    listing: Listing
    """How to read them. It has no files of its own, since it is sent along with every split."""
    parts: tuple[Part, ...]


def splits_of(listing: Listing) -> list[Split]:
    """Returns the splits of the files that are not left out, or none after a failure."""
    if listing.tally.failures:
        return []
    bare = Listing(listing.context, roots=listing.roots, sets_aside=listing.sets_aside)
    files = (file for file in listing.files if file.uri not in listing.tally.left_out)
    return [
        Split(bare, parts)
        for group, split_size in _grouped(files, listing.context.options.split_size)
        for parts in _parts_of(group, split_size)
    ]


def _grouped(
    files: Iterable[StoredFile], split_size: int | None
) -> Iterator[tuple[list[StoredFile], int]]:
    """Yields small files together and large ones alone, each group with the split size to use.

    Splits start small, so that a modest load uses every core too. They grow with the input, so
    that their number grows only with its logarithm.
    """
    group: list[StoredFile] = []
    held = total = limit = 0
    for file in files:
        size = file.size * (_PACKING if is_compressed(file.uri) else 1)
        total += size
        most = split_size or max(_USUAL_SPLIT, total // _MANY_SPLITS)
        limit = min(most, max(_SMALLEST_SPLIT, -(-total // _FEWEST_SPLITS)))
        if group and (held + size > limit or len(group) >= _FILES_IN_A_SPLIT):
            yield group, limit
            group = []
            held = 0
        group.append(file)
        held += size
    if group:
        yield group, limit


def _parts_of(files: Sequence[StoredFile], split_size: int) -> Iterator[tuple[Part, ...]]:
    """Yields whole files as one split, or one large file as several of equal size."""
    progress.advance("found", sum(file.size for file in files))
    file = files[0]
    if len(files) > 1 or file.size <= split_size or is_compressed(file.uri):
        yield tuple(Part(file, 0, file.size) for file in files)
        return
    count = -(-file.size // split_size)
    if count > _FEWEST_SPLITS:
        # Local runners deal the ranges out in advance, so the cores need equal shares.
        count += -count % 8
    for number in range(count):
        start = file.size * number // count
        end = file.size * (number + 1) // count
        yield (Part(file, start, end, None if start else 1),)

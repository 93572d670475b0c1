"""From sources to pieces of work, without opening a file."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

from beamload.transforms import stores
from beamload.transforms.formats import is_compressed
from beamload.transforms.formats.base import Part
from beamload.transforms.options.reading import ReadOptions
from beamload.transforms.records import progress
from beamload.transforms.records.errors import LoadError
from beamload.transforms.records.tally import Tally
from beamload.transforms.stores import StoredFile
from beamload.transforms.stores.matching import match

Item = TypeVar("Item")

_MOST_FILES = 500
_SMALLEST_SPLIT = 8 << 20
_USUAL_SPLIT = 64 << 20
_FEWEST_SPLITS, _MANY_SPLITS = 16, 10_000


def matched_files(
    sources: Sequence[str], options: ReadOptions, tally: Tally
) -> Iterator[StoredFile]:
    """Each file once, however many sources name it."""
    seen: set[str] = set()
    for source in map(stores.normalize, sources):
        found = False
        for file in match(source, options):
            found = True
            if file.uri not in seen:
                yield file
            if len(sources) > 1:
                seen.add(file.uri)
        if not found and options.if_no_files == "fail":
            raise LoadError(
                f"No file matches {source}. Check the path, or pass --if-no-files skip if that "
                "is expected."
            )
        if not found:
            tally.note(f"No file matches {source}.")


def grouped(
    items: Iterable[Item], size_of: Callable[[Item], int], split_size: int | None
) -> Iterator[tuple[list[Item], int]]:
    """Small files together and large ones alone, each group with the split size to use.

    Splits start small, so that a modest load uses every core too. They grow with the input, so
    that their number grows only with its logarithm.
    """
    group: list[Item] = []
    held = total = limit = 0
    for item in items:
        size = size_of(item)
        total += size
        most = split_size or max(_USUAL_SPLIT, total // _MANY_SPLITS)
        limit = min(most, max(_SMALLEST_SPLIT, -(-total // _FEWEST_SPLITS)))
        if group and (held + size > limit or len(group) >= _MOST_FILES):
            yield group, limit
            group, held = [], 0
        group.append(item)
        held += size
    if group:
        yield group, limit


def parts_of(files: Sequence[StoredFile], split_size: int) -> Iterator[tuple[Part, ...]]:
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

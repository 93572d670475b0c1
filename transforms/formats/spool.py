"""What a scan keeps for the reading that follows it: unpacked bytes, and parsed blocks."""

import errno
import shutil
import weakref
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import chain
from tempfile import SpooledTemporaryFile, gettempdir
from typing import IO, TypeVar

from beamload.transforms.formats.base import BLOCK_SIZE, Input
from beamload.transforms.records import progress
from beamload.transforms.records.errors import FetchError
from beamload.transforms.records.lazy import lazy

_IN_MEMORY = 32 << 20
_ON_DISK = 1 << 30
_MOST_PARSED = 160 << 20

Parsed = TypeVar("Parsed")


class _Spool:
    def __init__(self) -> None:
        self._file = SpooledTemporaryFile(_IN_MEMORY)  # noqa: SIM115
        weakref.finalize(self, _close, self._file)
        self._end = 0
        self._broken = False
        self._places: dict[Hashable, range] = {}

    def pieces(self, key: Hashable, pieces: Iterable[bytes], *, anew: bool) -> Iterator[bytes]:
        if key in self._places and not anew:
            places = self._places[key]
            for place in places:
                self._file.seek(place)
                yield self._file.read(min(places.step, places.stop - place))
            return
        first = end = kept = self._end
        for piece in pieces:
            size = end + len(piece)
            if kept == end and (size < _IN_MEMORY or size < self._room) and self._kept(piece, end):
                kept = size
            end = size
            yield piece
        if kept == end and not self._broken:
            self._places[key] = range(first, end, BLOCK_SIZE)

    def _kept(self, piece: bytes, place: int) -> bool:
        """Writes a piece. A write that fails, as on a full disk, may take earlier ones along."""
        try:
            if not self._broken:
                self._file.seek(place)
                self._end = place + self._file.write(piece)
                self._file.flush()
        except OSError:
            self._broken = True
            self._places.clear()
        return not self._broken

    @lazy
    def _room(self) -> int:
        return min(_ON_DISK, shutil.disk_usage(gettempdir()).free // 8)


def _close(file: IO[bytes]) -> None:
    with suppress(OSError):
        file.close()


@contextmanager
def temporary_room(uri: str) -> Iterator[None]:
    """Keeps a want of room for unpacking a file from being taken for a fault of that file."""
    try:
        yield
    except OSError as error:
        if error.errno in (None, errno.EINVAL):
            raise
        raise FetchError(
            f"{uri} could not be unpacked in {gettempdir()} ({error.strerror}). Make room there, "
            "or set TMPDIR to another folder."
        ) from None


def unpacked(
    source: Input, name: str, pieces: Iterable[bytes], *, anew: bool = False
) -> Iterator[bytes]:
    """Yields the lazy `pieces` of an input, from its memo if they were unpacked before."""
    if source.memo is None:
        return iter(pieces)
    spool: _Spool = source.memo.get(_Spool) or source.memo.setdefault(_Spool, _Spool())
    return spool.pieces((source.part.file.uri, name), pieces, anew=anew)


def keeping(
    inputs: Iterable[Input],
    parse: Callable[[Iterable[Input]], Iterator[Parsed]],
    size_of: Callable[[Parsed], int],
) -> Iterator[Parsed]:
    """Yields what `parse` makes of the inputs, and keeps that for `kept`, unless it is too much."""
    inputs = iter(inputs)
    first = next(inputs)
    memo = first.memo
    if memo is None:
        yield from parse(chain([first], inputs))
        return
    files = []

    def noted() -> Iterator[Input]:
        for source in chain([first], inputs):
            files.append(source.part.file)
            yield source

    blocks: list[Parsed] = []
    # The members of an archive share one memo, and one limit.
    size = memo.get(keeping, 0)
    for block in parse(noted()):
        size += size_of(block)
        blocks.append(block)
        if size > _MOST_PARSED:
            blocks.clear()
        yield block
    if size <= _MOST_PARSED:
        memo[keeping] = size
        memo[_key(first)] = (files, blocks)


def kept(
    inputs: Iterable[Input], parse: Callable[[Iterable[Input]], Iterator[Parsed]]
) -> Iterator[Parsed]:
    """Yields the blocks that a scan kept of these inputs, or else parses them again."""
    inputs = iter(inputs)
    first = next(inputs)
    files, blocks = (first.memo or {}).pop(_key(first), ([], []))
    if not files:
        yield from parse(chain([first], inputs))
        return
    sources = [first, *inputs]
    if files != [source.part.file for source in sources]:
        yield from parse(sources)
        return
    progress.advance("read", sum(source.part.end - source.part.start for source in sources))
    while blocks:
        yield blocks.pop(0)


def _key(source: Input) -> Hashable:
    return kept, source.part.file, source.part.start

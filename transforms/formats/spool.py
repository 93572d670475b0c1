"""What a scan keeps for the reading that follows it: unpacked bytes, and parsed blocks."""

import errno
import shutil
import weakref
from collections import deque
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import chain
from tempfile import SpooledTemporaryFile, gettempdir
from typing import IO, TypeVar

from beamload.transforms.formats.base import BLOCK_SIZE, Format, Input, Scan
from beamload.transforms.records import progress
from beamload.transforms.records.errors import FetchError
from beamload.transforms.records.lazy import lazy

_IN_MEMORY = 32 << 20
_ON_DISK = 1 << 30
_MOST_PARSED = 160 << 20
READ_ALONG = "read along"
"""The key in a memo of a reader that can take the blocks of a scan as they come."""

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


def keep(
    inputs: Iterable[Input],
    scan_blocks: Callable[[Iterable[Input]], Iterator[Parsed]],
    size_of: Callable[[Parsed], int],
    kind: Format,
    scan: Scan,
) -> None:
    """Runs `scan_blocks`, which fills `scan` in, and keeps its blocks for `kept`.

    If they are too many to keep, a reader that waits under `READ_ALONG` may take them as they come.
    """
    inputs = iter(inputs)
    first = next(inputs)
    files = []

    def noted() -> Iterator[Input]:
        for source in chain([first], inputs):
            files.append(source.part.file)
            yield source

    later = scan_blocks(noted())
    if (memo := first.memo) is not None:
        blocks = deque[Parsed]()
        # A split may have files of several formats, which share one limit.
        size = memo.get(keep, 0)
        while size <= _MOST_PARSED:
            if (block := next(later, None)) is None:
                memo[keep] = size
                memo[_key(first)] = (files, _taken(blocks))
                return
            blocks.append(block)
            size += size_of(block)
        if read_along := memo.pop(READ_ALONG, None):
            with _guarded(later) as lent:
                read_along(first, kind, scan, chain(_taken(blocks), lent))
            memo.pop(_key(first), None)
        blocks.clear()
    deque(later, maxlen=0)


def _taken(blocks: deque[Parsed]) -> Iterator[Parsed]:
    while blocks:
        yield blocks.popleft()


@contextmanager
def _guarded(blocks: Iterator[Parsed]) -> Iterator[Iterator[Parsed]]:
    """Lends a scan's blocks. Its failure ends them, and is raised only once they are back."""
    failures: list[Exception] = []

    def lent() -> Iterator[Parsed]:
        try:
            while (block := next(blocks, None)) is not None:
                yield block
        except Exception as error:
            failures.append(error)

    yield lent()
    if failures:
        raise failures[0]


def offer(source: Input, blocks: Iterator[object]) -> None:
    """Has the next reading of an input take these blocks."""
    assert source.memo is not None
    source.memo[_key(source)] = ([source.part.file], blocks)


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
    yield from blocks


def _key(source: Input) -> Hashable:
    return kept, source.part.file, source.part.start

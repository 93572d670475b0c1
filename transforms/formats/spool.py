"""Unpacked bytes, kept so that a scan and the reading that follows it unpack them once."""

import io
import shutil
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from tempfile import SpooledTemporaryFile, gettempdir

from beamload.transforms.formats.base import BLOCK_SIZE
from beamload.transforms.stores import StoredFile
from beamload.transforms.stores.base import RangedReader

_IN_MEMORY, _ON_DISK = 32 << 20, 1 << 30


class Spool:
    """For one thread, which closes it."""

    def __init__(self) -> None:
        self._file = SpooledTemporaryFile(_IN_MEMORY)  # noqa: SIM115
        self._places: dict[Hashable, range] = {}

    def pieces(self, key: Hashable, pieces: Iterable[bytes], *, anew: bool) -> Iterator[bytes]:
        if key in self._places and not anew:
            places = self._places[key]
            for place in places:
                self._file.seek(place)
                yield self._file.read(min(places.step, places.stop - place))
            return
        first = end = kept = self._file.seek(0, io.SEEK_END)
        for piece in pieces:
            if kept == end and (end + len(piece) < _IN_MEMORY or end + len(piece) < self._room):
                with suppress(OSError):
                    self._file.seek(end)
                    kept += self._file.write(piece)
            end += len(piece)
            yield piece
        if kept == end:
            self._places[key] = range(first, end, BLOCK_SIZE)

    @cached_property
    def _room(self) -> int:
        return min(_ON_DISK, shutil.disk_usage(gettempdir()).free // 8)

    def close(self) -> None:
        with suppress(OSError):
            self._file.close()


class SpooledReader(RangedReader):
    """A file's stream, if a scan and a reading share a spool."""

    def __init__(self, file: StoredFile, fetch: Callable[[int, int], bytes], spool: Spool) -> None:
        super().__init__(file.size, fetch)
        self.uri, self.spool = file.uri, spool


def unpacked(
    stream: object, name: str, pieces: Iterable[bytes], *, anew: bool = False
) -> Iterator[bytes]:
    """What the lazy `pieces` of a stream yield, but from its spool if they were seen before."""
    if isinstance(stream, SpooledReader):
        return stream.spool.pieces((stream.uri, name), pieces, anew=anew)
    return iter(pieces)

"""Opens the files of a split, fetching small remote ones side by side."""

from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from beamload.transforms import stores
from beamload.transforms.formats import extension
from beamload.transforms.formats.base import BLOCK_SIZE, Input, Part
from beamload.transforms.formats.text import HEAD_SIZE
from beamload.transforms.options.access import Access
from beamload.transforms.records import progress
from beamload.transforms.records.errors import FetchError, LoadError, UnavailableError
from beamload.transforms.stores.base import RangedReader
from beamload.transforms.stores.checksums import RangeChecksum

_AT_ONCE = 16
# With a little more, the questions asked of a file's start are one request.
_HEAD = HEAD_SIZE + 16

# glibc keeps up to twice the largest buffer that it has seen freed. Without this one, which is
# never touched, it hands the blocks' memory back after each split and faults it in for the next.
bytes(6 * BLOCK_SIZE)


def opened(
    parts: Sequence[Part],
    access: Access,
    step: progress.Step,
    checksums: Mapping[Part, RangeChecksum] | None = None,
) -> Iterator[Input]:
    """`checksums` are shown every byte that is fetched for their parts."""

    def open_part(part: Part) -> Input:
        fetcher = _Fetcher(part, access, step, checksums.get(part) if checksums else None)
        stream: Any = RangedReader(part.file.size, fetcher)
        return Input(part, stream)

    if len(parts) == 1 or stores.is_local(parts[0].file.uri):
        yield from map(open_part, parts)
        return
    with ThreadPoolExecutor(_AT_ONCE) as pool:
        ahead: deque[Future[Input]] = deque()
        for part in parts:
            ahead.append(pool.submit(open_part, part))
            if len(ahead) > _AT_ONCE:
                yield ahead.popleft().result()
        while ahead:
            yield ahead.popleft().result()


class _Fetcher:
    """Keeps the start of a file, or all of a small one."""

    def __init__(
        self, part: Part, access: Access, step: progress.Step, checksum: RangeChecksum | None
    ) -> None:
        self._file, self._step, self._head = part.file, step, b""
        self._store, self._checksum = stores.store_for(part.file.uri, access), checksum
        # Of these formats the scan mostly needs just the schema.
        glance = step == "scanned" and extension(part.file.uri) in ("parquet", "avro")
        if part.is_whole and 0 < part.file.size <= (2 * _HEAD if glance else BLOCK_SIZE):
            self._head = self._fetch(0, part.file.size)

    def __call__(self, start: int, end: int) -> bytes:
        if end <= _HEAD and not self._head and self._step == "scanned":
            self._head = self._fetch(0, min(_HEAD, self._file.size))
        kept = self._head[start:end]
        return kept + self._fetch(start + len(kept), end) if start + len(kept) < end else kept

    def _fetch(self, start: int, end: int) -> bytes:
        progress.advance(self._step, end - start)
        try:
            data = self._store.read(self._file, start, end)
        except LoadError as error:
            raise error if isinstance(error, UnavailableError) else FetchError(str(error)) from None
        if self._checksum:
            self._checksum.take(start, data)
        return data

"""Text files as blocks of whole UTF-8 lines, whatever their compression and encoding."""

import bz2
import codecs
import io
import lzma
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
from isal import igzip, isal_zlib

from beamload.transforms.formats.base import BLOCK_SIZE, MAX_RECORD_SIZE, Input, Part, ReadAhead
from beamload.transforms.formats.blocks import Block, joined, line_offsets
from beamload.transforms.formats.spool import unpacked
from beamload.transforms.options.reading import ReadOptions
from beamload.transforms.records.errors import LoadError
from beamload.transforms.records.origins import Origins
from beamload.transforms.stores import StoredFile
from beamload.transforms.stores.checksums import Contents

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

Lines = Callable[[Input], Iterator[Block]]

HEAD_SIZE = 64 << 10
_READ_SIZE = 2 * BLOCK_SIZE
_MOST_LINES = 1 << 19
_REREAD = 256
"""At most one part in so many is fetched twice."""
NOT_UTF8 = "the record is not UTF-8; name the file's encoding, as in --encoding cp1252"
_COMPRESSIONS: dict[str, tuple[bytes, Callable[[Any], Any]]] = {
    "gzip": (rb"\x1f\x8b", igzip.open),
    "bzip2": (rb"BZh\d(1AY&|\x17rE8)", bz2.open),
    "zstd": (rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18", zstd.open),
    "xz": (rb"\xfd7zXZ", lzma.open),
    "lz4": (rb"\x04\x22\x4d\x18", lambda stream: pa.CompressedInputStream(stream, "lz4")),
}
_SLOW_TO_UNPACK = ("bzip2", "xz")
"""The others are unpacked again in less time than it takes to keep their text on disk."""
_SIGNATURE = re.compile(
    b"|".join(b"(?P<%s>%s)" % (name.encode(), sign) for name, (sign, _) in _COMPRESSIONS.items())
)
_DAMAGE: Any = (EOFError, OSError, isal_zlib.error, lzma.LZMAError, zstd.ZstdError)
# UTF-32's marks start like UTF-16's.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
    codecs.BOM_UTF8: "utf-8",
}


@dataclass(frozen=True)
class Text:
    """How a file's bytes become UTF-8."""

    compression: str | None
    encoding: str
    mark: int
    """Bytes of byte order mark."""

    @classmethod
    def of(cls, file: StoredFile, stream: BinaryIO, options: ReadOptions) -> "Text":
        stream.seek(0)
        start = stream.read(8)
        packed = _SIGNATURE.match(start)
        compression = packed.lastgroup if packed else None
        if compression:
            with _explained(file.uri, compression):
                start = cls(compression, "utf-8", 0)._unpacked(stream, HEAD_SIZE).read(4)
        mark = next(filter(start.startswith, _MARKS), b"")
        encoding = _MARKS.get(mark) or options.encoding.removesuffix("-sig")
        return cls(compression, encoding, len(mark))

    @property
    def seekable(self) -> bool:
        return self.compression is None and self.encoding == "utf-8"

    def describe(self) -> str:
        return ", ".join(filter(None, [self.encoding, self.compression]))

    def head(self, file: StoredFile, stream: BinaryIO, size: int = HEAD_SIZE) -> tuple[bytes, bool]:
        """Returns the text of the first `size` bytes, and whether that is all of it."""
        pieces = self.pieces(file, stream, 0, lambda place: size if place <= self.mark else 4)
        head = next(pieces, b"")
        return head, next(pieces, None) is None

    def pieces(
        self,
        file: StoredFile,
        stream: BinaryIO,
        start: int,
        size_at: Callable[[int], int],
        contents: Contents | None = None,
    ) -> Iterator[bytes]:
        """Yields the text from a place in the file, which must be 0 unless it is seekable."""
        with _explained(file.uri, self.compression):
            if self.compression:
                pieces = self._unpacked_pieces(stream, size_at)
                if contents:
                    pieces = contents.taking(file.uri, pieces)
                next(pieces)
            else:
                stream.seek(max(start, self.mark))
                pieces = iter(lambda: stream.read(size_at(stream.tell())), b"")
            yield from pieces if self.encoding == "utf-8" else self._as_utf8(file.uri, pieces)

    def pieces_of(
        self, source: Input, start: int, size_at: Callable[[int], int]
    ) -> Iterator[bytes]:
        """Does as `pieces` for an input, whose reading may take what its scan has unpacked."""
        pieces = self.pieces(source.part.file, source.stream, start, size_at, source.contents)
        return unpacked(source, "", pieces) if self.compression in _SLOW_TO_UNPACK else pieces

    def _unpacked_pieces(self, stream: BinaryIO, size_at: Callable[[int], int]) -> Iterator[bytes]:
        """Yields the byte order mark, which may be empty, and then the rest in pieces."""
        content = self._unpacked(stream, min(size_at(0), 1 << 20))
        yield content.read(self.mark)
        place = self.mark
        while piece := content.read(size_at(place)):
            place += len(piece)
            yield piece

    def _as_utf8(self, uri: str, pieces: Iterable[bytes]) -> Iterator[bytes]:
        line = 1
        decoder = codecs.getincrementaldecoder(self.encoding)()
        try:
            for piece in pieces:
                text = decoder.decode(piece).encode()
                line += text.count(b"\n")
                yield text
            decoder.decode(b"", final=True)
        except UnicodeError as error:
            if isinstance(error, UnicodeDecodeError):
                line += error.object.count(b"\n", 0, error.start)
            raise LoadError(
                f"{uri}, line {line}: the text is not {self.encoding}. "
                "Name the file's encoding, as in --encoding mac-roman or latin-1."
            ) from None

    def blocks(self, inputs: Iterable[Input], lines: Lines | None = None) -> Iterator[Block]:
        """Returns the inputs' lines, or those that `lines` gives of each. Small files are joined.

        A range's blocks run on past its end, so that the caller can finish its last record.
        """
        lines = lines or self.lines
        first, inputs = peek(inputs)
        if self.end_of(first.part) is not None:
            return lines(first)
        return joined(chain.from_iterable(map(lines, inputs)))

    def end_of(self, part: Part) -> int | None:
        """Returns where a range ends; None if the part is a whole file, or is read as one."""
        return part.end if self.seekable and not part.is_whole else None

    def lines(self, source: Input, skip: int = 0, first_line: int = 1) -> Iterator[Block]:
        """Yields one input's lines. A file's lines begin `skip` bytes into its text."""
        part = source.part
        stream = source.stream
        position = part.start or self.mark + skip
        line = (part.line or 1) if part.start else first_line

        def size_at(place: int) -> int:
            # Past its end a range needs just one more record, so the reads start small again.
            return min(abs(part.end - place) + 4096, _READ_SIZE) if self.seekable else BLOCK_SIZE

        start = position if self.seekable else 0
        pieces = self.pieces_of(source, start, size_at)
        rest = b""
        unwanted = 0 if self.seekable else skip
        for piece in pieces:
            data = rest + piece[unwanted:] if rest or unwanted else piece
            unwanted = max(unwanted - len(piece), 0)
            offsets = line_offsets(data)
            rest = data[offsets[-1] :]
            if self.seekable and len(rest) < len(data) // _REREAD:
                # Fetching a few bytes again is quicker than joining them to the next piece.
                stream.seek(-len(rest), io.SEEK_CUR)
                rest = b""
            for first in range(0, len(offsets) - 1, _MOST_LINES):
                some = offsets[first : first + _MOST_LINES + 1]
                origins = Origins.run(part.file.uri, line + first, len(some) - 1)
                yield Block(data, some, origins, position)
            position += int(offsets[-1])
            line += len(offsets) - 1
            if len(rest) > MAX_RECORD_SIZE:
                raise too_long_error(part.file.uri, line)
        # DOS ends a text with Ctrl-Z.
        if rest := rest.rstrip(b"\x1a"):
            offsets = np.array([0, len(rest) + 1])
            yield Block(rest + b"\n", offsets, Origins.run(part.file.uri, line, 1), position)

    def _unpacked(self, stream: BinaryIO, buffer_size: int) -> Any:
        stream.seek(0)
        return _COMPRESSIONS[str(self.compression)][1](ReadAhead(stream, buffer_size))


PLAIN = Text(None, "utf-8", 0)


def peek(inputs: Iterable[Input]) -> tuple[Input, Iterator[Input]]:
    """Returns the first input, and all of them."""
    others = iter(inputs)
    first = next(others)
    return first, chain([first], others)


def next_line_start(source: Input) -> int:
    """Returns the first start of a line in or after a range."""
    position = source.part.start - 1
    source.stream.seek(position)
    # Each piece overlaps the last by a byte, for a CRLF that lies across them.
    while len(piece := source.stream.read(4096 if position < source.part.start else 1 << 20)) > 1:
        if len(offsets := line_offsets(piece)) > 1:
            return position + int(offsets[1])
        position = source.stream.seek(-1, io.SEEK_CUR)
        if position >= source.part.end:
            break
    return source.part.file.size


def too_long_error(uri: str, number: int, unit: str = "line") -> LoadError:
    return LoadError(
        f"{uri}, {unit} {number}: the record is longer than the limit of "
        f"{MAX_RECORD_SIZE >> 20} MiB. Check the file's format, line ends and quotes."
    )


@contextmanager
def _explained(uri: str, compression: str | None) -> Iterator[None]:
    try:
        yield
    except _DAMAGE as error:
        raise LoadError(
            f"{uri} is a truncated or damaged {compression} file ({error}). Fetch it again."
        ) from None

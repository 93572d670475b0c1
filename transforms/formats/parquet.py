"""Parquet. A range of bytes has the row groups that start in it."""

import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import accumulate
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from beamload.transforms.formats.base import (
    BLOCK_SIZE,
    Context,
    Decoded,
    Format,
    Input,
    ReadAhead,
    Scan,
)
from beamload.transforms.formats.typed import Raw, check_calendar, decode_typed, repeated_size
from beamload.transforms.records.errors import LoadError
from beamload.transforms.records.origins import Indices, Origins
from beamload.transforms.schema.arrow_types import columns_of
from beamload.transforms.schema.binding import Rule
from beamload.transforms.schema.names import name_key
from beamload.transforms.schema.profile import Profile, profile_of
from beamload.transforms.stores import StoredFile
from beamload.transforms.values.arrow_text import unwrapped
from beamload.transforms.values.casting import note_null_items
from beamload.transforms.values.parsing import NANOSECONDS, Problem, Problems

_BUFFERS = 64 << 20
"""Bytes read ahead, shared among the columns."""
_DICTIONARY = 1 << 20
"""Past this size, writers give a dictionary up."""
_PLAIN_ENCODINGS = {"PLAIN", "RLE", "BIT_PACKED"}
"""In any other, one stored text may stand for many."""
_FIRST_ROWS = 64
_MOST_ROWS = 1 << 16


@dataclass(frozen=True)
class Parquet(Format):
    @classmethod
    def of(cls, file: StoredFile, stream: BinaryIO, context: Context) -> "Parquet":
        return cls()

    @property
    def unit(self) -> str:
        return "record"

    def scan(self, inputs: Iterable[Input], context: Context) -> Scan:
        scan = Scan()
        rows = 0
        profiles: dict[pa.Schema, Profile] = {}
        for source in inputs:
            with explained(source.part.file):
                file = ParquetPart(source)
                if file.schema not in profiles:
                    _refuse_encoded(file, context)
                    columns = tuple(replace(c, untyped=False) for c in columns_of(file.schema))
                    profiles[file.schema] = profile_of(columns, file.uri)
                scan.columns[file.uri] = tuple(profiles[file.schema].fields or ())
                if leaves := file.leaves_with_null_items():
                    for batch, _ in file.batches(leaves):
                        note_null_items(profiles[file.schema], batch.to_struct_array())
            rows += sum(file.metadata.row_group(group).num_rows for group in file.groups)
            scan.first, scan.next = file.span
        for schema, profile in profiles.items():
            scan.profiles.setdefault(tuple(schema.names), Profile(profile.first)).merge(profile)
        scan.records = scan.lines = rows
        return scan

    def read(
        self, inputs: Iterable[Input], rules: Sequence[Rule], context: Context, *, regular: bool
    ) -> Iterator[Decoded]:
        truncate = context.options.truncate_nanoseconds
        return decode_typed((raw for source in inputs for raw in _raw(source, truncate)), rules)


class ParquetPart:
    """A file's footer, and the row groups that start in one part of it."""

    def __init__(self, source: Input) -> None:
        part = source.part
        self.stream = source.stream
        self.uri = part.file.uri
        self.metadata = metadata = pq.read_metadata(self.stream)
        self.notes = metadata.metadata or {}
        # Nanoseconds reach only to 2262, and INT96 is how Spark writes 9999-12-31.
        self.schema = self.open("us").schema_arrow.remove_metadata()
        self.leaves = [metadata.schema.column(n) for n in range(metadata.num_columns)]
        self.int96: list[str] = []
        if any(leaf.physical_type == "INT96" for leaf in self.leaves):
            pairs = list(zip(self.schema, self.open("ns").schema_arrow, strict=True))
            self.int96 = [coarse.name for coarse, fine in pairs if coarse.type != fine.type]
            self.schema = pa.schema(c.with_type(_zoned(c.type, f.type)) for c, f in pairs)
        self.groups = list(range(metadata.num_row_groups))
        self.span: tuple[int, ...] = 0, part.file.size
        """Where its first group starts, and the one after its last."""
        if not part.is_whole:
            # Where the groups would start if they lay end to end, as writers put them.
            sizes = [_stored_size(metadata.row_group(group)) for group in self.groups]
            starts = [min(n, part.file.size - 1) for n in accumulate(sizes, initial=0)]
            self.groups = [n for n in self.groups if part.start <= starts[n] < part.end]
            starts = [0, *starts[1:-1], part.file.size]
            self.span = tuple(starts[bisect_left(starts, n)] for n in (part.start, part.end))

    def open(self, int96_unit: str, dictionaries: Sequence[int] = ()) -> pq.ParquetFile:
        return pq.ParquetFile(
            self.stream,
            metadata=self.metadata,
            buffer_size=max(_BUFFERS // max(self.metadata.num_columns, 8), 32 << 10),
            pre_buffer=False,
            read_dictionary=dictionaries,
            coerce_int96_timestamp_unit=int96_unit,
            page_checksum_verification=True,
            arrow_extensions_enabled=True,
        )

    def read_ahead(self) -> None:
        """Buffers small row groups, so that each of their columns is not a request of its own."""
        sizes = [_stored_size(self.metadata.row_group(group)) for group in self.groups]
        if len(sizes) > 1 and max(sizes) < BLOCK_SIZE // 2:
            # Equal reads that end about where the last group does.
            span = sum(sizes) + sum(sizes) // 200 + 1024
            stream: Any = ReadAhead(self.stream, span // (span // BLOCK_SIZE + 1))
            self.stream = stream

    def batches(
        self, leaves: list[int] | None, *, nanoseconds: bool = False, spelled_out: bool = True
    ) -> Iterator[tuple[pa.RecordBatch, Problems]]:
        """Yields batches of these leaves, or of all, with the rows that would lose nanoseconds.

        Encoded values may take next to no room, so each read is sized by the one before it.
        """
        # Each column of a batch costs some Python, so wide batches are larger.
        size = BLOCK_SIZE * min(1 + len(self.leaves) // 100, 6)
        rows = _FIRST_ROWS
        open_with = lru_cache(2)(self.open)
        for number in self.groups:
            group = self.metadata.row_group(number)
            if not (left := group.num_rows):
                continue
            most, dictionaries = self._read_limits(group, size)
            readers = [(open_with("us", dictionaries).reader, leaves)]
            if nanoseconds:
                int96 = [n for n, leaf in enumerate(self.leaves) if _is_in(leaf, self.int96)]
                readers.append((open_with("ns").reader, int96))
            rows = min(rows, most)
            streams = [reader.iter_batches(rows, [number], some, False) for reader, some in readers]
            for batch, *fine in zip(*streams, strict=True):
                left -= len(batch)
                if spelled_out:
                    yield from _spelled_out(batch, fine, 2 * size)
                else:
                    yield batch, {}
                fitting = size * len(batch) // max(batch.get_total_buffer_size(), 1)
                rows = max(min(fitting, most, 16 * rows), 1)
                for reader, _ in readers:
                    reader.set_batch_size(rows)
            if left:
                raise OSError(f"row group {number + 1} has other than the rows that it states")

    def _read_limits(self, group: pq.RowGroupMetaData, size: int) -> tuple[int, tuple[int, ...]]:
        """Returns the most rows to read at once, and the leaves that seem all in a dictionary.

        Those stay in it at first, since a few long values may stand for a great deal.
        """
        most = _MOST_ROWS
        dictionaries = []
        total = 1
        for number, leaf in enumerate(self.leaves):
            chunk = group.column(number)
            stored = chunk.total_uncompressed_size
            values = chunk.num_values
            total += max(stored, 8 * values)
            repeats = not _PLAIN_ENCODINGS.issuperset(chunk.encodings)
            decoded = stored * values if repeats else stored
            if leaf.physical_type == "BYTE_ARRAY" and decoded > 8 * size:
                plain = leaf.logical_type.type in ("STRING", "NONE")
                if plain and chunk.has_dictionary_page and stored < _DICTIONARY + 4 * values:
                    dictionaries.append(number)
                else:
                    most = _MOST_ROWS // 16
        return max(min(most, size * group.num_rows // total), 1), tuple(dictionaries)

    def leaves_with_null_items(self) -> list[int]:
        """Returns the smallest leaf of each array that may hold nulls, going by the footer."""
        arrays = defaultdict[str, list[int]](list)
        for number, leaf in enumerate(self.leaves):
            if leaf.max_repetition_level:
                arrays[leaf.path.rpartition(".list.")[0] or leaf.path].append(number)
        groups = [self.metadata.row_group(group) for group in self.groups]
        return sorted(
            min(leaves, key=lambda n: groups[0].column(n).total_uncompressed_size)
            for leaves in arrays.values()
            if all(any(_has_nulls(group.column(n)) for group in groups) for n in leaves)
        )


def _refuse_encoded(file: ParquetPart, context: Context) -> None:
    """Refuses the types that Arrow hands over as the bytes of their encoding."""
    variants = tuple(re.findall(r"field_id=\S+ (.*) \(Variant", str(file.metadata.schema)))
    declared = {name_key(column.name): column.type for column in context.declared}
    for leaf in file.leaves:
        column = leaf.path.partition(".")[0]
        given = declared.get(name_key(column))
        if declared and not given and context.options.ignore_unknown_values:
            continue
        if leaf.name == "metadata" and leaf.path.removesuffix(".metadata").endswith(variants):
            problem = "a VARIANT, which is not read. Export it as JSON text"
        elif str(leaf.logical_type) == "Interval" and given != "BYTES":
            problem = "an INTERVAL, which is not read. Export it as text or as seconds"
        else:
            continue
        raise LoadError(
            f"{file.uri}: column {column} holds {problem}, or leave it out with a --schema of the "
            "other columns and --ignore-unknown-values."
        )


def _spelled_out(
    batch: pa.RecordBatch, fine: Sequence[pa.RecordBatch], size: int
) -> Iterator[tuple[pa.RecordBatch, Problems]]:
    """Yields the rows without dictionaries. `fine` may hold their INT96 times in nanoseconds."""
    for piece in _pieces(batch, size):
        some = _without_dictionaries(batch[piece])
        yield some, _nanoseconds(some, fine[0][piece]) if fine else {}


def _pieces(batch: pa.RecordBatch, size: int, start: int = 0) -> Iterator[slice]:
    """Cuts a batch into rows whose dictionaries stand for no more than so many bytes."""
    if (half := len(batch) // 2) and repeated_size(batch.columns) > size:
        yield from _pieces(batch[:half], size, start)
        yield from _pieces(batch[half:], size, start + half)
    else:
        yield slice(start, start + len(batch))


def _without_dictionaries(batch: pa.RecordBatch) -> pa.RecordBatch:
    for place, kind in enumerate(batch.schema.types):
        if pa.types.is_dictionary(kind):
            field = batch.schema[place].with_type(kind.value_type)
            batch = batch.set_column(place, field, batch[place].dictionary_decode())
    return batch


def _is_in(leaf: pq.ColumnSchema, names: list[str]) -> bool:
    return any(leaf.path == name or leaf.path.startswith(f"{name}.") for name in names)


def _raw(source: Input, truncate: bool) -> Iterator[Raw]:
    with explained(source.part.file):
        file = ParquetPart(source)
        number = source.part.line or 1
        file.read_ahead()
        for batch, problems in file.batches(None, nanoseconds=bool(file.int96) and not truncate):
            for name in file.int96:
                zoned = file.schema.field(name)
                place = file.schema.get_field_index(name)
                batch = batch.set_column(place, zoned, batch[name].cast(zoned.type))
            raw = Raw(_validated(batch), Origins.run(file.uri, number, len(batch)), problems)
            yield check_calendar(raw, file.notes)
            number += len(batch)


def _validated(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Checks what Arrow takes on trust. Text that is not UTF-8 becomes bytes, to be rejected."""
    with suppress(pa.ArrowInvalid):
        batch.validate(full=True)
        return batch
    for place, column in enumerate(batch.columns):
        try:
            column.validate(full=True)
        except pa.ArrowInvalid:
            if column.type not in (pa.string(), pa.large_string()):
                raise
            batch = batch.set_column(place, batch.schema[place].name, column.cast(pa.binary()))
    return batch


def _nanoseconds(coarse: pa.RecordBatch, fine: pa.RecordBatch) -> Problems:
    return {
        row: Problem(name, f"the time {NANOSECONDS}")
        for name in fine.schema.names
        for row in _differing_rows(coarse[name], fine[name]).tolist()
    }


def _differing_rows(micros: pa.Array, nanos: pa.Array) -> Indices:
    micros = unwrapped(micros)
    nanos = unwrapped(nanos)
    if micros.type == nanos.type:
        return np.array([], np.int64)
    if pa.types.is_struct(micros.type):
        return np.concatenate(list(map(_differing_rows, micros.flatten(), nanos.flatten())))
    if pa.types.is_timestamp(micros.type):
        coarse, fine = (array.view(pa.int64()).fill_null(0).to_numpy() for array in (micros, nanos))
        # Far dates wrap round on both sides alike.
        return np.flatnonzero(coarse * 1000 != fine)
    items = _differing_rows(micros.flatten(), nanos.flatten())
    return np.take(pc.list_parent_indices(micros).to_numpy(), items)


def _zoned(coarse: pa.DataType, fine: pa.DataType) -> pa.DataType:
    """Gives INT96 columns the zone UTC. They are wherever the two types differ."""
    if coarse == fine:
        return coarse
    if pa.types.is_timestamp(coarse):
        return pa.timestamp("us", "UTC")
    places = range(coarse.num_fields)
    fields = [
        coarse.field(n).with_type(_zoned(coarse.field(n).type, fine.field(n).type)) for n in places
    ]
    return pa.struct(fields) if pa.types.is_struct(coarse) else pa.list_(fields[0])


def _stored_size(group: pq.RowGroupMetaData) -> int:
    return sum(max(group.column(n).total_compressed_size, 0) for n in range(group.num_columns))


def _has_nulls(chunk: pq.ColumnChunkMetaData) -> bool:
    statistics = chunk.statistics
    return not (statistics and statistics.has_null_count and statistics.null_count == 0)


@contextmanager
def explained(file: StoredFile) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError) as error:
        cause = " ".join(str(error).split()).rstrip(".")
        raise LoadError(
            f"{file.uri} is truncated, damaged, encrypted or not Parquet ({cause}). "
            "Fetch or export it again."
        ) from None

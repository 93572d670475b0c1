"""Batches to staged Parquet files, in the schema that they come in."""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from beamload.transforms import stores
from beamload.transforms.options.access import Access
from beamload.transforms.records.origins import ORIGINS_KEY, Order, Origins
from beamload.transforms.schema.columns import Column, Schema, arrow_schema
from beamload.transforms.staging.receipt import Receipt, Staged
from beamload.transforms.staging.run import Run
from beamload.transforms.warehouses.base import StagedFile, Warehouse

_ROW_GROUP_SIZE = 24 << 20
_FILE_SIZE = 512 << 20
"""Both in bytes of Arrow data."""
_ROW_GROUP_ROWS = 122_880
"""DuckDB's own. Given groups a little longer, it writes the whole table twice."""
_PAGE_SIZE = 128 << 10
"""Small enough to be compressed from the processor's cache."""
_VALUES_AT_ONCE = 8192
_SAMPLE = 1000


class Stager:
    """Writes files. Once they are whole, it lists and counts them in `receipt`."""

    def __init__(self, warehouse: Warehouse, run: Run, receipt: Receipt) -> None:
        self._warehouse = warehouse
        self._run = run
        self._receipt = receipt
        self._columns: Schema = ()
        self._order: Order = ("", 0)
        self._begin()

    def _begin(self) -> None:
        self._open = ExitStack()
        self._writer: pq.ParquetWriter | None = None
        self._held: list[pa.RecordBatch] = []
        self._origins: list[bytes] = []
        self._rows = self._held_size = self._file_size = 0

    def add(self, batch: pa.RecordBatch, columns: Schema, origins: Origins, order: Order) -> None:
        """Stages a batch, which must have exactly these columns' Arrow types."""
        out_of_order = self._warehouse.keeps_order and order != self._order
        if columns != self._columns or out_of_order or self._file_size >= _FILE_SIZE:
            self.close()
            self._columns = columns
            self._order = order
        if not len(batch):
            self._receipt.note_schema(columns)
            return
        size = batch.nbytes
        self._held.append(batch.replace_schema_metadata())
        if not self._warehouse.keeps_files:
            self._origins.append(origins.encode())
        self._rows += len(batch)
        self._receipt.tally.count_staged(origins)
        self._held_size += size
        self._file_size += size
        if size > 2 * _ROW_GROUP_SIZE:
            # A huge row takes the writer four times its size, which freed memory cannot supply.
            pa.default_memory_pool().release_unused()
        if self._held_size >= _ROW_GROUP_SIZE:
            self._write_held(more=True)

    def close(self) -> None:
        """Ends the file that is open, if any."""
        self._write_held()
        if self._writer is None:
            return
        with self._open:
            if self._origins:
                self._writer.add_key_value_metadata({ORIGINS_KEY: b"\n".join(self._origins)})
            self._writer.close()
            size = self._stream.tell()
        rank = (len(self._receipt.files),)
        file = StagedFile(
            self._uri, self._rows, size, self._order, rank, width=self._file_size // self._rows
        )
        self._receipt.files.append(Staged(file, self._columns))
        self._begin()

    def _write_held(self, *, more: bool = False) -> None:
        if not self._held:
            return
        table = pa.Table.from_batches(self._held, arrow_schema(self._columns))
        self._held = []
        self._held_size = 0
        whole = len(table) - len(table) % _ROW_GROUP_ROWS
        if more and 0 < whole < len(table):
            # The rest waits, so that row groups are full.
            self._held = table[whole:].to_batches()
            self._held_size = table[whole:].nbytes
            table = table[:whole]
        self._receipt.note_schema(tuple(map(with_statistics, self._columns, table.columns)))
        with ExitStack() as on_error:
            on_error.callback(self._begin)
            on_error.push(self._open)
            self._writer = self._writer or self._new_writer(table)
            self._writer.write_table(table, row_group_size=_ROW_GROUP_ROWS)
            on_error.pop_all()

    def _new_writer(self, table: pa.Table) -> pq.ParquetWriter:
        self._uri = self._run.new_file()
        store = stores.store_for(self._uri, self._warehouse.options)
        self._stream = self._open.enter_context(store.create(self._uri))
        # Dictionaries and statistics on every column would double the time that writing takes.
        writer = pq.ParquetWriter(
            self._stream,
            table.schema,
            use_dictionary=[name for name in table.column_names if _repeats(table[name])],
            compression=self._warehouse.compression,
            write_statistics=False,
            write_time_adjusted_to_utc=self._warehouse.marks_times_as_utc,
            data_page_size=_PAGE_SIZE,
            write_batch_size=_VALUES_AT_ONCE,
        )
        return self._open.enter_context(writer)


def _repeats(values: pa.ChunkedArray) -> bool:
    """Whether the values repeat so much that a dictionary pays."""
    if pa.types.is_nested(values.type) or len(values) < _SAMPLE:
        return False
    sample = values[:_SAMPLE].drop_null()
    # Dates do, though a sample is too small to show it.
    return bool(values.type == pa.date32() or len(sample.unique()) * 8 < len(sample))


def opened(file: StagedFile, access: Access) -> pq.ParquetFile:
    return pq.ParquetFile(stores.open_file(stores.require(file.uri, access), access))


def batches(parquet: pq.ParquetFile, names: list[str] | None = None) -> Iterator[pa.RecordBatch]:
    for group in range(parquet.num_row_groups):
        yield from parquet.iter_batches(row_groups=[group], columns=names, use_threads=False)


def with_statistics(column: Column, values: pa.ChunkedArray) -> Column:
    """Returns the column with what these values show: NULLs, the longest, and if it has any."""
    has_nulls = values.null_count > 0
    longest = 0
    fields = column.fields
    if fields:
        structs = pc.list_flatten(values) if column.mode == "REPEATED" else values
        fields = tuple(map(with_statistics, fields, structs.drop_null().flatten()))
    elif values.type in (pa.string(), pa.binary()):
        longest = pc.max(pc.binary_length(values)).as_py() or 0
    elif values.type == pa.float64() and pc.any(pc.not_equal(values, pc.floor(values))).as_py():
        column = replace(column, has_fractions=True)
    elif column.type == "BIGNUMERIC" and pa.types.is_decimal128(values.type):
        ends = [abs(int(end or 0)) for end in pc.min_max(values).as_py().values()]
        column = replace(column, whole_digits=len(str(max(ends))))
    items = pc.list_flatten(values) if column.untyped and column.mode == "REPEATED" else values
    untyped = column.untyped and items.null_count == len(items)
    return replace(column, has_nulls=has_nulls, longest=longest, fields=fields, untyped=untyped)

"""Reads a proven split into batches and rejects."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import pyarrow as pa

from beamload.transforms import stores
from beamload.transforms.formats.base import Decoded, Skipped
from beamload.transforms.reading.inputs import opened
from beamload.transforms.reading.resolving import Resolution, Split, columns_for
from beamload.transforms.records.errors import LoadError
from beamload.transforms.records.origins import Origins, with_origins
from beamload.transforms.records.rejects import Reject
from beamload.transforms.records.tally import Tally
from beamload.transforms.schema.columns import arrow_schema
from beamload.transforms.stores.checksums import RangeChecksum, Term
from beamload.transforms.values.rejecting import set_aside


def read(work: Split | Resolution, most_rejects: float) -> Iterator[Any]:
    """Batches, rejects, the terms of checksums, and a tally. A `Resolution` is handed on."""
    if isinstance(work, Resolution):
        yield from (work, work.tally)
        return
    tally = Tally()
    with tally.catching():
        yield from _read_split(work, tally, most_rejects)
    yield tally


def _read_split(
    split: Split, tally: Tally, most_rejects: float
) -> Iterator[pa.RecordBatch | Reject | Term]:
    """Stops early once the load is sure to fail. A split with no rows gives one empty batch."""
    context, counts, first = split.context, tally.counts, split.stretches[0].parts[0]
    schema = arrow_schema(columns_for(split.rules, context))
    for stretch in split.stretches:
        checksums = {
            part: RangeChecksum(part.file, part.start, part.end)
            for part in stretch.parts
            if context.checksums and not part.file.checksum
        }
        inputs = opened(stretch.parts, context.options, "read", checksums)
        for piece in stretch.format.read(inputs, split.rules, context, regular=stretch.regular):
            if isinstance(piece, Skipped):
                counts.blank += piece.blank
                batch, origins, rejects = None, Origins.unknown(0), piece.rejects
            else:
                batch = _batch(piece, schema, context.options.source_columns)
                batch, origins, rejects = set_aside(
                    batch, piece.origins, piece.problems, piece.originals
                )
            rejects = [replace(reject, unit=stretch.format.unit) for reject in rejects]
            tally.count_rejects(rejects)
            counts.reader_rejected += len(rejects)
            counts.emitted += len(origins)
            counts.read += 0 if stretch.counted else len(origins) + len(rejects)
            if counts.rejected > most_rejects:
                counts.abandoned += 1
                return
            yield from rejects
            if len(origins):
                yield with_origins(batch, origins, (first.file.uri, first.start), {})
        for part, checksum in checksums.items():
            store = stores.store_for(part.file.uri, context.options)
            yield checksum.finish(partial(store.read, part.file))
    if schema and not counts.emitted:
        yield pa.RecordBatch.from_pylist([], schema)


def _batch(decoded: Decoded, schema: pa.Schema, source_columns: bool) -> pa.RecordBatch:
    if not schema:
        raise LoadError(
            f"{decoded.origins.at(0)[0]} has records, but no columns to load. Check the file, "
            "and --ignore-unknown-values if it is set."
        )
    added = decoded.origins.as_arrays() if source_columns else []
    return pa.RecordBatch.from_arrays([*decoded.arrays, *added], schema=schema)

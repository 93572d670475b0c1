"""Reads a proven split into batches and rejects."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import pyarrow as pa

from beamload.transforms import stores
from beamload.transforms.formats.base import Decoded, Input, Skipped
from beamload.transforms.reading.inputs import opened
from beamload.transforms.reading.resolving import Resolution
from beamload.transforms.reading.scanning import Split, Stretch
from beamload.transforms.records.errors import LoadError
from beamload.transforms.records.origins import Origins, with_origins
from beamload.transforms.records.rejects import Reject
from beamload.transforms.records.tally import Tally
from beamload.transforms.schema.columns import arrow_schema
from beamload.transforms.stores.checksums import RangeChecksum, Term
from beamload.transforms.values.rejecting import set_aside


def read_split(
    split: Split, resolution: Resolution, tally: Tally, most_rejects: float
) -> Iterator[pa.RecordBatch | Reject | Term]:
    """Stops early once the load is sure to fail. A split with no rows gives one empty batch."""
    if resolution.tally.failures or not split:
        return
    schema, first = arrow_schema(resolution.columns), split[0].parts[0]
    context, order = resolution.context, (first.file.uri, first.start)
    with tally.catching():
        for stretch in split:
            checksums = {
                part: RangeChecksum(part.file, part.start, part.end)
                for part in stretch.parts
                if context.checksums and not part.file.checksum
            }
            inputs = opened(stretch.parts, context.options, "read", checksums)
            for batch, origins, rejects in _read(stretch, inputs, resolution, schema, tally):
                rejects = [replace(reject, unit=stretch.format.unit) for reject in rejects]
                tally.reject(rejects)
                tally.counts["emitted"] += len(origins)
                tally.counts["read"] += 0 if stretch.counted else len(origins) + len(rejects)
                if tally.rejected > most_rejects:
                    tally.counts["abandoned"] += 1
                    return
                yield from rejects
                if len(origins):
                    yield with_origins(batch, origins, order)
            for part, checksum in checksums.items():
                store = stores.store_for(part.file.uri, context.options)
                yield checksum.finish(partial(store.read, part.file))
        if schema and not tally.counts["emitted"]:
            yield pa.RecordBatch.from_pylist([], schema)


def _read(
    stretch: Stretch,
    inputs: Iterator[Input],
    resolution: Resolution,
    schema: pa.Schema,
    tally: Tally,
) -> Iterator[tuple[pa.RecordBatch, Origins, list[Reject]]]:
    context = resolution.context
    for piece in stretch.format.read(inputs, resolution.rules, context, regular=stretch.regular):
        if isinstance(piece, Skipped):
            tally.counts["blank"] += piece.blank
            yield None, Origins.unknown(0), piece.rejects
        else:
            batch = _batch(piece, schema, context.options.source_columns)
            yield set_aside(batch, piece.origins, piece.problems, piece.originals)


def _batch(decoded: Decoded, schema: pa.Schema, source_columns: bool) -> pa.RecordBatch:
    if not schema:
        raise LoadError(
            f"{decoded.origins.at(0)[0]} has records, but no columns to load. Check the file, "
            "and --ignore-unknown-values if it is set."
        )
    added = decoded.origins.as_arrays() if source_columns else []
    return pa.RecordBatch.from_arrays([*decoded.arrays, *added], schema=schema)

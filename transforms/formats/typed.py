"""What the formats that carry their own types share."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import pyarrow as pa

from beamload.transforms.formats.base import BLOCK_SIZE, Decoded
from beamload.transforms.records.origins import Origins
from beamload.transforms.schema.binding import Rule
from beamload.transforms.values.casting import cast_columns
from beamload.transforms.values.parsing import Problems
from beamload.transforms.values.rejecting import rows_as_json


class Raw(NamedTuple):
    batch: pa.RecordBatch
    """In the file's own types."""
    origins: Origins
    problems: Problems


def decode_typed(raws: Iterable[Raw], rules: Sequence[Rule]) -> Iterator[Decoded]:
    """Casts batches to the rules' columns. Small ones are joined first, for speed."""
    held: list[Raw] = []
    size = 0
    for raw in raws:
        if held and not raw.batch.schema.equals(held[0].batch.schema):
            yield _decoded(held, rules)
            held, size = [], 0
        held.append(raw)
        size += raw.batch.get_total_buffer_size()
        if size >= BLOCK_SIZE // 2:
            yield _decoded(held, rules)
            held, size = [], 0
    if held:
        yield _decoded(held, rules)


def _decoded(raws: list[Raw], rules: Sequence[Rule]) -> Decoded:
    batch = pa.concat_batches([raw.batch for raw in raws]) if len(raws) > 1 else raws[0].batch
    arrays, problems = cast_columns(batch.columns, batch.schema, rules, len(batch))
    start = 0
    for raw in raws:
        problems = {start + row: problem for row, problem in raw.problems.items()} | problems
        start += len(raw.batch)
    origins = Origins.concat([raw.origins for raw in raws])
    return Decoded(arrays, origins, problems, rows_as_json(batch))

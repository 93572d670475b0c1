"""Rows with a problem become rejects."""

import numpy as np
import pyarrow as pa

from beamload.transforms.records.origins import Origins
from beamload.transforms.records.rejects import Originals, Reject
from beamload.transforms.schema.names import source_keys
from beamload.transforms.values.casting import python_values
from beamload.transforms.values.json_text import to_json
from beamload.transforms.values.parsing import Problems


def rejects_for(problems: Problems, origins: Origins, originals: Originals) -> list[Reject]:
    rows = sorted(problems)
    rejects = []
    for row, record in zip(rows, originals(rows) if rows else [], strict=True):
        (file, line), (column, reason) = origins.at(row), problems[row]
        rejects.append(Reject(file or None, line or None, column or None, reason, record))
    return rejects


def set_aside(
    batch: pa.RecordBatch, origins: Origins, problems: Problems, originals: Originals
) -> tuple[pa.RecordBatch, Origins, list[Reject]]:
    """The rows without a problem, where they came from, and the others as rejects."""
    if not problems:
        return batch, origins, []
    keep = np.ones(len(batch), bool)
    keep[list(problems)] = False
    return batch.filter(keep), origins[keep], rejects_for(problems, origins, originals)


def rows_as_json(batch: pa.RecordBatch) -> Originals:
    def originals(rows: list[int]) -> list[bytes]:
        keys = source_keys(batch.schema.names)
        columns = [python_values(column) for column in batch.take(rows).columns]
        records = (dict(zip(keys, values, strict=True)) for values in zip(*columns, strict=True))
        return [to_json(record).encode() for record in records]

    return originals

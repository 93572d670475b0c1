"""How batches and facts cross between Beam's steps."""

import pickle
from typing import Any

import apache_beam as beam
import pyarrow as pa


class ArrowCoder(beam.coders.Coder):
    """Pickle would take a slice's whole buffer along."""

    def encode(self, batch: pa.RecordBatch) -> bytes:
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, batch.schema) as writer:
            writer.write_batch(batch)
        return bytes(sink.getvalue())

    def decode(self, encoded: bytes) -> pa.RecordBatch:
        return pa.ipc.open_stream(encoded).read_next_batch()

    def estimate_size(self, batch: pa.RecordBatch) -> int:
        return int(batch.nbytes)

    def to_type_hint(self) -> type:
        return pa.RecordBatch  # type: ignore[no-any-return]


class Fact:
    """Stands, as an element type, for whatever one step of a load hands to the next."""


class FactCoder(beam.coders.Coder):
    """Beam's own would pickle each element again at every edge, to show its size."""

    def encode(self, fact: Any) -> bytes:
        return pickle.dumps(fact, pickle.HIGHEST_PROTOCOL)

    def decode(self, encoded: bytes) -> Any:
        return pickle.loads(encoded)

    def estimate_size(self, fact: Any) -> int:
        return 1000


beam.coders.registry.register_coder(pa.RecordBatch, ArrowCoder)
beam.coders.registry.register_coder(Fact, FactCoder)

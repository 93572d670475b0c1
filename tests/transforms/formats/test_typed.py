"""Avro and Parquet."""

import io
import random
from datetime import UTC, datetime
from decimal import Decimal

import fastavro
import pyarrow as pa
import pytest

from beamload.transforms import LoadError
from tests.samples import ROWS, avro, parquet, sample


@pytest.mark.parametrize("codec", ["null", "deflate", "snappy", "zstandard", "bzip2", "xz"])
def test_avro_is_read_as_fastavro_reads_it(read, codec):
    inner = {"type": "record", "name": "inner", "fields": [{"name": "f", "type": "float"}]}
    types = {
        "wide": {"type": "bytes", "logicalType": "decimal", "precision": 50, "scale": 20},
        "colour": {"type": "enum", "name": "colour", "symbols": ["red", "blue"]},
        "items": {"type": "array", "items": inner},
        "at": ["null", {"type": "long", "logicalType": "timestamp-millis"}],
    }
    rows = [
        {
            "wide": Decimal(f"-{10**28 + n}.5"),
            "colour": "blue",
            "items": [{"f": 0.1}] * (n % 3),
            "at": datetime(9999, 1, 1, tzinfo=UTC) if n % 2 else None,
        }
        for n in range(300)
    ]
    content = avro(types, rows, codec=codec, sync_interval=200)
    result = read(content, "a.avro", split_size=700, source_columns=True)
    assert result.table.select(types).to_pylist() == list(fastavro.reader(io.BytesIO(content)))
    assert result["_source_line"] == list(range(1, 301))


def test_avro_unions_and_maps_keep_their_values(read):
    types = {"u": ["null", "long", "string"], "m": {"type": "map", "values": "int"}}
    result = read(avro(types, [{"u": 1, "m": {"a": 1}}, {"u": "1", "m": {}}]), "a.avro")
    assert result.rows == [("1", [{"key": "a", "value": 1}]), ('"1"', [])]


@pytest.mark.parametrize(
    ("values", "reason"),
    [
        (pa.array([1000, 1001], pa.timestamp("ns")), "--truncate-nanoseconds"),
        (pa.array([0, 3_000_000], pa.date32()), "outside the years"),
        (pa.array([0, 2**62], pa.timestamp("ms")), "outside the years"),
        (pa.array([1, 10**45], pa.decimal256(50, 0)), "too many digits"),
    ],
)
def test_what_no_table_holds_is_a_reject(read, values, reason):
    result = read(parquet(pa.table({"v": values})), "a.parquet")
    (reject,) = result.rejects
    assert (len(result.rows), reject.line, reject.column) == (1, 2, "v")
    assert reason in reject.reason


def test_a_row_with_a_view_of_strings_can_be_a_reject(read):
    texts, days = pa.array(["a", "b"], pa.string_view()), pa.array([0, 3_000_000], pa.date32())
    result = read(parquet(pa.table({"s": texts, "d": days})), "a.parquet")
    assert (result["s"], [reject.line for reject in result.rejects]) == (["a"], [2])


def test_row_groups_are_shared_out_among_splits(read):
    table = pa.table({"n": pa.array(range(2**64 - 1000, 2**64), pa.uint64())})
    result = read(parquet(table, row_group_size=70), "a.parquet", split_size=900)
    assert result["n"] == table["n"].to_pylist()


@pytest.mark.parametrize("extension", ["avro", "parquet"])
def test_damage_gives_a_refusal_that_names_the_file_and_never_a_crash(read, extension):
    chance, content, refused = random.Random(1), sample(extension), 0
    assert read(content, "by-content").table.to_pylist() == ROWS
    for _ in range(150):
        damaged, place = bytearray(content), chance.randrange(4, len(content))
        damaged[place] ^= chance.randrange(1, 256)
        try:
            read(bytes(damaged), f"a.{extension}")
        except LoadError as error:
            assert f"a.{extension}" in str(error)
            refused += 1
        with pytest.raises(LoadError, match=f"a.{extension}"):
            read(content[: len(content) - chance.randrange(1, 60)], f"a.{extension}")
    assert refused > 10

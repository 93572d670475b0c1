"""Seeded properties: any table comes back equal, and the split size changes nothing."""

import csv
import io
import json
import random
import tempfile
from base64 import b64encode
from datetime import UTC
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from beamload.transforms import LoadError
from beamload.transforms.schema.columns import arrow_schema
from beamload.transforms.schema.files import parse_schema
from tests import support
from tests.samples import FORMATS, avro, parquet

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=60)


def _logical(kind, name, **more):
    return {"type": kind, "logicalType": name, **more}


KINDS = {
    "INT64": (st.integers(-(2**63), 2**63 - 1), "long"),
    "FLOAT64": (st.floats(allow_nan=False), "double"),
    "NUMERIC": (
        st.decimals(-(10**18), 10**18, places=9),
        _logical("bytes", "decimal", precision=38, scale=9),
    ),
    "BOOL": (st.booleans(), "boolean"),
    "STRING": (st.text(min_size=1) | st.text(',"\r\n 1.', min_size=1), "string"),
    "BYTES": (st.binary(min_size=1), "bytes"),
    "DATE": (st.dates(), _logical("int", "date")),
    "TIME": (st.times(), _logical("long", "time-micros")),
    "TIMESTAMP": (st.datetimes(timezones=st.just(UTC)), _logical("long", "timestamp-micros")),
}


@st.composite
def tables(draw):
    kinds = dict(enumerate(draw(st.lists(st.sampled_from(sorted(KINDS)), min_size=1, max_size=4))))
    row = st.tuples(st.just("k"), *(st.none() | KINDS[kind][0] for kind in kinds.values()))
    named = {"k": "STRING"} | {f"c{n}": kind for n, kind in kinds.items()}
    rows = draw(st.lists(row, min_size=1, max_size=8))
    return named, [dict(zip(named, cells, strict=True)) for cells in rows]


def _text(value):
    return b64encode(value).decode() if isinstance(value, bytes) else str(value)


def written(extension, schema, kinds, rows):
    if extension == "avro":
        return avro(
            {n: ["null", KINDS[kind][1]] for n, kind in kinds.items()}, rows, sync_interval=9
        )
    if extension == "parquet":
        return parquet(pa.Table.from_pylist(rows, arrow_schema(schema)), row_group_size=2)
    if extension == "jsonl":
        return "".join(f"{json.dumps(row, default=_text)}\n" for row in rows)
    stream = io.StringIO()
    cells = ([None if v is None else _text(v) for v in row.values()] for row in rows)
    csv.writer(stream).writerows([kinds, *cells])
    return stream.getvalue()


def read(content, extension, **options):
    with tempfile.TemporaryDirectory() as folder:
        path = support.write(Path(folder, f"a.{extension}"), content)
        try:
            result = support.read(path, **options)
        except LoadError as error:
            return str(error).replace(folder, "")
    return result.types, result.rows, [(r.line, r.reason, r.record) for r in result.rejects]


@pytest.mark.parametrize("extension", FORMATS)
@seeded
@given(table=tables(), split_size=st.integers(20, 3000))
def test_any_table_comes_back_equal(extension, table, split_size):
    kinds, rows = table
    schema = parse_schema(",".join(f"{name}:{kind}" for name, kind in kinds.items()))
    content = written(extension, schema, kinds, rows)
    expected = kinds, [tuple(row.values()) for row in rows], []
    assert read(content, extension, schema=schema, split_size=split_size) == expected


@seeded
@given(table=tables(), padding=st.text("aé€😀", min_size=20))
def test_json_without_its_nulls_or_escapes_comes_back_equal(table, padding):
    kinds, rows = table[0], [row | {"k": padding} for row in table[1]]
    sparse = ({key: value for key, value in row.items() if value is not None} for row in rows)
    content = "".join(f"{json.dumps(row, default=_text, ensure_ascii=False)}\n" for row in sparse)
    schema = ",".join(f"{name}:{kind}" for name, kind in kinds.items())
    expected = kinds, [tuple(row.values()) for row in rows], []
    assert read(content, "jsonl", schema=schema) == expected


@pytest.mark.parametrize("extension", ["csv", "jsonl"])
@pytest.mark.parametrize("kind", ["NUMERIC", "BIGNUMERIC", "NUMERIC(17, 8)"])
@pytest.mark.parametrize(("whole", "scale"), [(9, 6), (7, 8), (9, 7), (9, 8), (1, 2)])
def test_decimals_are_exact_on_both_sides_of_what_a_float_holds(extension, kind, whole, scale):
    most = 10 ** (whole + scale) - 1
    units = [most, -most, 1, 0, *random.Random(1).choices(range(-most, most), k=5000)]
    values = [*(Decimal(unit).scaleb(-scale) for unit in units), None]
    line = "k,{}\n" if extension == "csv" else '{{"k": "k", "v": {}}}\n'
    null = "" if extension == "csv" else "null"
    lines = (line.format(null if value is None else f"{value:f}") for value in values)
    content = "k,v\n" * (extension == "csv") + "".join(lines)
    assert read(content, extension, schema=f"k,v:{kind}")[1:] == ([("k", v) for v in values], [])


@pytest.mark.parametrize("value", ["9223372036.85", "9223372036.86", "-9223372036.86", "-0.01"])
def test_decimals_are_exact_on_both_sides_of_what_64_bits_hold(value):
    rows = read(f"k,v\nk,{value}\nk,\n", "csv", schema="k,v:NUMERIC")[1]
    assert rows == [("k", Decimal(value)), ("k", None)]


PIECES = ['"', '""', ",", "\n", "\r\n", "\r", "1", "é", "x,2\n", '"a\nb",3\n', '5" disk,4\n']


@settings(seeded, max_examples=200)
@given(pieces=st.lists(st.sampled_from(PIECES), max_size=25), split_size=st.integers(2, 12))
def test_csv_is_the_same_for_every_split_size(pieces, split_size):
    content, options = "a,b\n" + "".join(pieces), {"skip_leading_rows": 1, "delimiter": ","}
    whole = read(content, "csv", **options)
    assert read(content, "csv", split_size=split_size, **options) == whole
    if isinstance(whole, tuple) and not whole[2] and set(whole[0].values()) == {"STRING"}:
        records = list(csv.reader(io.StringIO(content, newline="")))[1:]
        filled = [row for row in whole[1] if any(row)]
        expected = [tuple(record[:2]) for record in records if any(record)]
        assert [tuple(value or "" for value in row) for row in filled] == expected


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text('a1"\\\n', max_size=3),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from("xy"), inner),
    max_leaves=5,
)


@seeded
@given(values=st.lists(VALUES, min_size=1, max_size=6), split_size=st.integers(2, 40))
def test_any_json_loads_whole_in_every_layout(values, split_size):
    records = [{"v": value} for value in values]
    lines = "".join(f"{json.dumps(record)}\n" for record in records)
    _, rows, rejects = whole = read(lines, "jsonl")
    assert (len(rows), rejects) == (len(records), [])
    assert read(lines, "jsonl", split_size=split_size) == whole
    assert read(json.dumps(records, indent=1), "json") == whole


@pytest.mark.parametrize(("extension", "point"), [("csv", "."), ("csv", ","), ("jsonl", ".")])
@pytest.mark.parametrize("schema", [None, "k,v:NUMERIC"])
@pytest.mark.parametrize("whole", [1, 6, 7, 20])
def test_decimals_with_exponents_are_exact(extension, point, schema, whole):
    chance = random.Random(whole)

    def number():
        digits = chance.randint(1, 6)
        mantissa = Decimal(chance.randrange(-(10**digits) + 1, 10**digits))
        value = mantissa.scaleb(chance.randint(-9, whole - digits))
        return f"{value:e}" if chance.random() < 0.5 and value else f"{value:f}"

    texts = ["1.5", *(number() for _ in range(3000))]
    line = "k;{}\n" if extension == "csv" else '{{"k": "k", "v": {}}}\n'
    lines = (line.format(text.replace(".", point)) for text in texts)
    content = "k;v\n" * (extension == "csv") + "".join(lines)
    expected = {"k": "STRING", "v": "NUMERIC"}, [("k", Decimal(text)) for text in texts], []
    assert read(content, extension, schema=schema) == expected

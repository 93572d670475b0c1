"""Spellings of numbers and dates, and the types that follow."""

import json
import math
import random
import struct
from datetime import UTC, date, datetime
from decimal import Decimal
from uuid import UUID

import pyarrow as pa
import pytest

from beamload.transforms import LoadError
from beamload.transforms.records.origins import Origins
from beamload.transforms.schema.columns import Column
from beamload.transforms.schema.floats import measure
from beamload.transforms.schema.numbers import digits_of, is_float
from beamload.transforms.values.arrow_text import as_text, json_texts, unwrapped
from beamload.transforms.values.batches import as_rows, from_arrow, from_rows
from tests import support
from tests.samples import avro


@pytest.fixture
def read(tmp_path):
    def read(*rows, header="v", **options):
        lines = [f"k|{header}", *(f"k|{row}" for row in rows)]
        path = support.write(tmp_path / "a.csv", "\n".join(lines))
        return support.read(path, delimiter="|", skip_leading_rows=1, **options)

    return read


def test_floats_are_measured_as_python_judges_them():
    chance, texts = random.Random(1), ["0.0", "1e999", "1e-999", "100", "100.00", "0.5e+01"]
    for _ in range(3000):
        anywhere = struct.unpack("d", chance.randbytes(8))[0]
        for value in filter(math.isfinite, [anywhere, chance.gauss(0, 10 ** chance.randrange(19))]):
            text = repr(value)
            texts += [text, f"{value:.17g}", f"{value:.18E}", f"{value:.15e}"]
            texts.append(text.replace(chance.choice("123456789"), chance.choice("123456789"), 1))
    _, scale, sure = measure(pa.array(["1", *texts])[1:])
    truth = [is_float(Decimal(text)) for text in texts]
    assert sum(sure) > 0.9 * sum(truth)
    for row in sure.nonzero()[0]:
        assert (truth[row], max(scale[row], 0)) == (True, digits_of(Decimal(texts[row]))[1])


@pytest.mark.parametrize(
    ("usual", "odd", "kind"),
    [
        ("0.0000021387707578950837", "1.7436487595002505e-25", "FLOAT64"),
        ("123456.5", "1.7e-18", "FLOAT64"),
        ("1.5e-30", "0.10000000000000001", "FLOAT64"),
        ("1.7436487595002505e-25", "0.12345678901234566", "FLOAT64"),
        ("1.5e-50", "0.30000000000000005", "STRING"),
        ("1e+300", "9007199254740993", "STRING"),
        ("1.5", "2.5e-3", "NUMERIC"),
        ("0.30000000000000004", "0.00012345678901234567", "BIGNUMERIC(38, 20)"),
        ("0.3000000000000000444", "1234567890123456789.5", "BIGNUMERIC(38, 19)"),
        ("0.12345678901234567890", "1e-30", "BIGNUMERIC(38, 30)"),
    ],
)
@pytest.mark.parametrize("place", [0, 700])
def test_doubles(read, usual, odd, kind, place):
    texts = [usual] * place + [odd] + [usual] * 700
    result = read(*texts)
    convert = {"FLOAT64": float, "STRING": str}.get(kind, Decimal)
    assert (result.types["v"], result["v"]) == (kind, list(map(convert, texts)))


@pytest.mark.parametrize(
    ("text", "number"),
    [
        ("$1,234.50", "1234.5"),
        ("(12.00)", "-12"),
        ("$(12.00)", "-12"),
        ("(£2,000.00)", "-2000"),
        ("-$3.10", "-3.1"),
        ("$-3.10", "-3.1"),
        ("R$ 1.234,50", "1234.5"),
        ("1.234,50 €", "1234.5"),
        ("1.234,50-", "-1234.5"),
        ("\u22125", "-5"),
        ("(-5)", None),
        ("-5-", None),
        ("(5", None),
        ("$5€", None),
        ("5%", None),
    ],
)
def test_amounts_in_a_declared_column(read, text, number):
    assert read(text, schema="v:NUMERIC")["v"] == ([Decimal(number)] if number else [])
    assert read(text)["v"] == [text]


def test_two_currencies_are_refused(read):
    with pytest.raises(LoadError, match=r"both \$ and €"):
        read(*["$1.50"] * 500, "€1.50", schema="v:NUMERIC")


@pytest.mark.parametrize(
    ("row", "first"),
    [
        ("03/04/2024|04/15/2024", date(2024, 3, 4)),
        ("03/04/2024|15/04/2024 10:30", date(2024, 4, 3)),
        ("03/04/2024|15.04.2024", "03/04/2024"),
        ("1,500|19.99", 1500),
        ("1,500|19,99", Decimal("1.5")),
        ("1.500|19,99", 1500),
        ("1,500|20", "1,500"),
    ],
)
def test_a_sibling_settles_a_spelling(read, row, first):
    assert read(row, header="v|w")["v"] == [first]


def test_spelled_times_are_read_in_bulk(read):
    days = [datetime(2023, 1 + n % 12, 1 + n % 28, n % 24, 5) for n in range(400)]
    texts = [f"{day.month}/{day.day}/{day.year} {day.hour}:05" for day in days]
    assert read(*texts)["v"] == days
    assert read(*texts, "2/30/2023 1:05").types["v"] == "STRING"


def test_two_digit_years_need_their_century(read):
    assert "--first-year" in read("14/03/55").notes
    with pytest.raises(LoadError, match="--first-year"):
        read("14/03/55", date_format="DD/MM/YY")


def test_seconds_since_1970(read):
    result = read("1704067200", "-0.5", "1704067200000", schema="v:TIMESTAMP", date_format="%s")
    before = datetime(1969, 12, 31, 23, 59, 59, 500000, UTC)
    assert (result["v"], len(result.rejects)) == ([datetime(2024, 1, 1, tzinfo=UTC), before], 1)


def test_avro_types_that_other_programs_name(tmp_path):
    types = {
        "at": {"type": "string", "connect.name": "io.debezium.time.ZonedTimestamp"},
        "doc": {"type": "string", "sqlType": "JSON"},
    }
    rows = [{"at": at, "doc": "[1]"} for at in ("2024-01-01T01:00:00+01:00", "infinity")]
    result = support.read(support.write(tmp_path / "a.avro", avro(types, rows)))
    assert (result.rows, len(result.rejects)) == ([(datetime(2024, 1, 1, tzinfo=UTC), "[1]")], 1)
    assert result.types["doc"] == "JSON"


@pytest.mark.parametrize(
    "values",
    [
        [Decimal("1.5"), Decimal("0E-9"), Decimal("-1E-9")],
        [Decimal("1.5"), Decimal("0.1234567890123")],
        [1, 2**70],
        [date.min, date.max],
        [datetime.min, datetime.max],
        [datetime.min.replace(tzinfo=UTC), datetime.fromisoformat("2024-01-01T01:00+05:00")],
        [{"a": [1], "b": "é"}, {"a": [], "b": None}],
        [[{"a": True}], []],
        [b"", b"\xff"],
    ],
)
def test_rows_come_back_equal(values):
    rows = [{"v": value} for value in (*values, None)]
    settled = from_rows(rows, Origins.unknown(len(rows)), (), truncate=False)
    assert as_rows(settled.batch) == settled.batch.to_pylist() == rows


def test_nested_values_as_json():
    values = [[[{"s": 'a"\\\n\x01é', "f": 0.1, "l": [None]}, None], None, []], None, []]
    texts = json_texts(pa.array([None, *values])[1:]).to_pylist()
    assert [text and json.loads(text) for text in texts] == values
    assert json_texts(pa.array([[math.inf], [1e-7]])).to_pylist() == ['["inf"]', "[1e-7]"]


def test_uuids_and_durations_as_text():
    ids = [None, UUID(int=2**127 + 10), None, UUID(int=0)]
    texts = unwrapped(pa.array([one and one.bytes for one in ids], pa.uuid())[1:])
    assert texts.to_pylist() == [one and str(one) for one in ids[1:]]
    assert len(unwrapped(pa.array([], pa.uuid()))) == 0
    spans = as_text(pa.array([7, 0, -1, None, 10**10, -(2**63)], pa.duration("ns"))[1:])
    assert spans.to_pylist() == [
        "PT0S",
        "-PT0.000000001S",
        None,
        "PT10S",
        "-PT9223372036.854775808S",
    ]
    assert as_text(pa.array([100], pa.duration("s"))).to_pylist() == ["PT100S"]


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ('{"a": [1e999, "b:c", NaN]}', None),
        ('{"a": 1, "a": 2}', "twice"),
        (r'{"a": 1, "a": "\u003A"}', "twice"),
        (r'"\udc00"', "surrogate"),
        ("[" * 101 + "]" * 101, "levels deep"),
        ("[1,]", "not valid JSON"),
    ],
)
def test_a_json_column_is_checked(text, reason):
    batch, declared = pa.record_batch({"v": [text, "1"]}), (Column("v", "JSON"),)
    kept, _, rejects = from_arrow(batch, Origins.unknown(2), declared, truncate=False)
    assert kept["v"].to_pylist() == (["1"] if reason else [text, "1"])
    assert all(reason in reject.reason for reject in rejects)


def test_text_that_no_scan_saw_is_not_taken_for_day_first():
    rows, declared = [{"v": "03/04/2024"}, {"v": "15/04/2024"}], (Column("v", "DATE"),)
    batch, _, (reject,) = from_rows(rows, Origins.unknown(2), declared, truncate=False)
    assert batch["v"].to_pylist() == [date(2024, 4, 15)]
    assert "--date-format" in reject.reason

from datetime import UTC, date, datetime, time
from decimal import Decimal

import pyarrow as pa
import pytest

from beamload.transforms.records.errors import LoadError
from beamload.transforms.warehouses.teradata.types import definition

EVERY_TYPE = {
    "text": ["naïve 日本語 😀 '\"?", "", None],
    "bytes": [b"\0\xff", b"", None],
    "whole": [-(2**63), 2**63 - 1, None],
    "float": [0.1 + 0.2, -1.7976931348623157e308, None],
    "flag": [True, False, None],
    "money": pa.array([Decimal("9" * 29 + "." + "9" * 9), Decimal("-1E-9"), None]),
    "day": [date.min, date.max, None],
    "clock": [time(23, 59, 59, 999999), time(0), None],
    "local": [datetime.min, datetime.max, None],
    "instant": [datetime(2024, 2, 29, 1, 2, 3, 4, UTC), datetime(1, 1, 2, tzinfo=UTC), None],
}


def declared(teradata, table="t"):
    return {c.name: definition(c) for c in teradata.warehouse(table).describe().columns}


@pytest.mark.parametrize("fastload", [False, True])
def test_every_type_comes_back_unchanged(teradata, load, request, fastload):
    if fastload:
        request.getfixturevalue("always_fastload")
    rows = pa.table(EVERY_TYPE).take([2, 0, 1])
    report = load(rows.to_batches()[0])
    assert teradata.rows("t") == rows.to_pylist()
    assert (teradata.stand_in.most_fastloads, report.notes) == (fastload, [])


def test_a_new_table_is_described_as_it_was_declared(teradata, load):
    load(EVERY_TYPE)
    assert declared(teradata) == {
        "text": "VARCHAR(64) CHARACTER SET UNICODE CASESPECIFIC",
        "bytes": "VARBYTE(64)",
        "whole": "BIGINT",
        "float": "FLOAT",
        "flag": "BYTEINT FORMAT '-(1)9(1)'",
        "money": "DECIMAL(38,9)",
        "day": "DATE FORMAT 'YYYY-MM-DD'",
        "clock": "TIME(6)",
        "local": "TIMESTAMP(6)",
        "instant": "TIMESTAMP(6) WITH TIME ZONE",
    }
    assert load(EVERY_TYPE, schema_strategy="strict").rows_loaded == 3


def test_a_batch_of_only_nulls_loads(teradata, load):
    load(pa.record_batch(EVERY_TYPE).slice(2))
    assert teradata.rows("t") == [dict.fromkeys(EVERY_TYPE)]


def test_nested_values_are_json_and_very_long_numbers_text(teradata, load):
    huge = Decimal("1" * 30 + "." + "2" * 20)
    load({"item": [{"sku": "é", "n": 1}], "tags": [[1, 2]], "huge": [huge]})
    assert teradata.rows("t") == [{"item": '{"sku":"é","n":1}', "tags": "[1,2]", "huge": str(huge)}]
    assert declared(teradata)["tags"] == "JSON(8388096) CHARACTER SET UNICODE"


def test_long_values_are_lobs_and_never_fastloaded(teradata, load, always_fastload):
    values = {"text": ["short", "é" * 70_000, "x"], "bytes": [b"\1" * 70_000, None, b"2"]}
    load(values)
    assert teradata.rows("t") == pa.table(values).to_pylist()
    assert [kind[:4] for kind in declared(teradata).values()] == ["CLOB", "BLOB"]
    assert teradata.stand_in.most_fastloads == 0


def test_a_varchar_grows_only_when_its_characters_need_it(teradata, load):
    teradata.sql("CREATE TABLE t (a VARCHAR(4) CHARACTER SET LATIN NOT NULL) NO PRIMARY INDEX")
    load({"a": ["éééé"]})
    assert declared(teradata)["a"].startswith("VARCHAR(4) ")
    load({"a": ["x" * 100]})
    assert declared(teradata)["a"] == "VARCHAR(256) CHARACTER SET LATIN CASESPECIFIC NOT NULL"
    assert teradata.stand_in.tables["shop", "t"].columns[0].format == "X(256)"


@pytest.mark.parametrize(
    ("kind", "good", "bad", "reason"),
    [
        ("VARCHAR(2) CHARACTER SET UNICODE", "😀", "a😀", r"longer than VARCHAR(2)"),
        ("CHAR(2)", "ab", "ab ", "longer than CHAR(2)"),
        ("VARCHAR(9) CHARACTER SET LATIN", "€œÿ", "Łódź", "LATIN lacks"),
        ("VARCHAR(9) CHARACTER SET LATIN", "a", "\x1a", "LATIN lacks"),
        ("VARCHAR(9) CHARACTER SET UNICODE", "\ufffd", "a\uffff", "noncharacter"),
        ("VARCHAR(9) UPPERCASE", "AB1", "Ab", "UPPERCASE"),
        ("BYTE(2)", b"ab", b"a", "does not fill BYTE(2)"),
        ("VARBYTE(2)", b"a", b"abc", "longer than VARBYTE(2)"),
        ("BYTEINT", -128, 128, "outside BYTEINT"),
        ("INTEGER", 2**31 - 1, -(2**31) - 1, "outside INTEGER"),
        ("FLOAT", 0.0, float("nan"), "outside Teradata's FLOAT"),
        ("FLOAT", 1e-307, float("-inf"), "outside Teradata's FLOAT"),
        ("FLOAT", -1.0, 5e-324, "outside Teradata's FLOAT"),
        ("TIME(2)", time(1, 2, 3, 450000), time(1, 2, 3, 456000), "2 decimals"),
        ("TIMESTAMP(0)", datetime(1950, 1, 1), datetime(1950, 1, 1, microsecond=1), "0 decimals"),
        ("BIGINT GENERATED ALWAYS AS IDENTITY", None, 1, "IDENTITY"),
    ],
)
def test_what_teradata_would_change_is_a_reject(teradata, load, kind, good, bad, reason):
    teradata.sql(f"CREATE TABLE t (a {kind}) NO PRIMARY INDEX")
    report = load({"a": [good, bad]}, max_bad_records=1, schema_strategy="strict")
    assert teradata.rows("t") == [{"a": good}]
    (reject,) = teradata.rows("t_rejects")
    assert (report.rows_rejected, reject["line"], reject["column_name"]) == (1, 2, "a")
    assert reason in reject["reason"]


def test_number_keeps_38_digits_wherever_the_point_is(teradata, load):
    teradata.sql("CREATE TABLE t (a NUMBER) NO PRIMARY INDEX")
    load({"a": ["1234.5", "0.000000001", "1" * 20 + "." + "1" * 19]}, max_bad_records=1)
    assert teradata.rows("t") == [{"a": Decimal("1234.5")}, {"a": Decimal("1E-9")}]
    assert "38 digits" in load.rejects[0].reason


def test_json_must_be_an_object_or_an_array(teradata, load):
    with pytest.raises(LoadError, match=r"neither an object nor an array.*STRING"):
        load({"a": ["{}", " [1]", "1"]}, schema="a:JSON")


def test_an_indexed_column_has_more_room_since_it_cannot_grow(teradata, load):
    load({"id": ["a"]}, primary_index="ID")
    assert declared(teradata)["id"].startswith("VARCHAR(512)")
    with pytest.raises(LoadError, match="in an index and cannot grow"):
        load({"id": ["a" * 513]})


def test_other_types_are_sent_as_text(teradata, load):
    teradata.sql("CREATE TABLE t (wait INTERVAL DAY) NO PRIMARY INDEX")
    load({"wait": ["12"]})
    assert teradata.rows("t") == [{"wait": "12"}]


def test_too_many_nested_columns_fail_before_any_row_is_sent(teradata, load):
    with pytest.raises(LoadError, match="33 JSON, CLOB or BLOB columns"):
        load({f"c{n}": [[1]] for n in range(33)})
    assert not any(sql.startswith("CREATE") for sql in teradata.stand_in.requests)

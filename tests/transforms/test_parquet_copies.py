"""A Parquet file that the warehouse takes as it is gets checked and copied, not written again."""

from contextlib import nullcontext
from datetime import UTC, date, datetime
from decimal import Decimal

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from beamload.transforms import LoadError
from beamload.transforms.staging import fitting
from beamload.transforms.stores.gcs import GcsStore
from tests.support import load_steps, write

ROWS = 3000
TABLE = pa.table(
    {
        "id": pa.array(range(ROWS), pa.int32()),
        "price": pa.array([Decimal(n) / 4 for n in range(ROWS)], pa.decimal128(9, 2)),
        "day": [date(2024, 1, 1 + n % 28) for n in range(ROWS)],
        "at": pa.array([datetime(2024, 1, 1, tzinfo=UTC)] * ROWS, pa.timestamp("ms", "UTC")),
        "note": [f"n{n}" if n % 3 else None for n in range(ROWS)],
        "tags": [["a"] * (n % 3) for n in range(ROWS)],
    }
)


@pytest.fixture
def copies(monkeypatch):
    """The sources that the fit step has copied."""
    sources = []
    copied = fitting.copied

    def noting(file, *more):
        if file.original:
            sources.append(file.uri.rpartition("/")[2])
        return copied(file, *more)

    monkeypatch.setattr(fitting, "copied", noting)
    return sources


def load(tmp_path, tables, **options):
    (tmp_path / "in").mkdir(exist_ok=True)
    for name, table in tables.items():
        pq.write_table(table, tmp_path / "in" / name, row_group_size=500)
    report = load_steps(str(tmp_path / "in"), str(tmp_path / "w.duckdb"), **options)
    with duckdb.connect(tmp_path / "w.duckdb") as database:
        return report, database.table("t").to_arrow_table()


@pytest.mark.parametrize("split_size", [None, 9000])
def test_files_of_one_schema_are_copied_whole(tmp_path, copies, split_size):
    tables = {"a.parquet": TABLE[:2000], "b.parquet": TABLE[2000:]}
    report, table = load(tmp_path, tables, split_size=split_size)
    assert sorted(copies) == ["a.parquet", "b.parquet"]
    assert report.rows_loaded == ROWS
    assert table.to_pylist() == TABLE.to_pylist()
    assert table.schema.types[:2] == [pa.int64(), pa.decimal128(38, 9)]


def test_files_that_store_a_column_differently_are_all_written_again(tmp_path, copies):
    wider = TABLE[2000:].set_column(0, "id", TABLE["id"][2000:].cast(pa.int64()))
    _, table = load(tmp_path, {"a.parquet": TABLE[:2000], "b.parquet": wider}, split_size=9000)
    assert (copies, table.to_pylist()) == ([], TABLE.to_pylist())


@pytest.mark.parametrize(
    ("name", "good", "bad", "kind"),
    [
        ("day", 0, 4_000_000, pa.date32()),
        ("at", 0, 2**50, pa.timestamp("ms", "UTC")),
        ("note", b"x", b"\xff", pa.string()),
    ],
)
def test_one_bad_value_is_rejected_and_the_other_ranges_land(
    tmp_path, copies, name, good, bad, kind
):
    stored = pa.int32() if name == "day" else None
    values = pa.array([bad if row == 2600 else good for row in range(ROWS)], stored).view(kind)
    source = TABLE.set_column(TABLE.column_names.index(name), name, values)
    report, table = load(tmp_path, {"a.parquet": source}, split_size=9000, max_bad_records=1)
    assert (copies, report.rows_rejected) == ([], 1)
    assert table["id"].to_pylist() == [row for row in range(ROWS) if row != 2600]


@pytest.mark.parametrize(
    "values",
    [
        pa.array([2**63 + 1], pa.uint64()),
        pa.array([1000], pa.timestamp("ns", "UTC")),
        pa.array([5], pa.duration("s")),
        pa.array([Decimal("0.0000000001")]),
        pa.array([[1, None]]),
    ],
    ids=lambda values: str(values.type),
)
def test_types_that_no_manual_lists_are_written_again(tmp_path, copies, values):
    report, _ = load(tmp_path, {"a.parquet": pa.table({"v": values})})
    assert (copies, report.rows_loaded) == ([], 1)


def test_a_table_with_narrower_types_still_rejects(tmp_path, copies):
    with duckdb.connect(tmp_path / "w.duckdb") as database:
        database.execute("CREATE TABLE t (id TINYINT)")
    options = {"max_bad_records": 1, "schema_strategy": "strict"}
    report, table = load(tmp_path, {"a.parquet": pa.table({"id": [1, 300]})}, **options)
    assert (copies, report.rows_rejected, table["id"].to_pylist()) == ([], 1, [1])


@pytest.mark.parametrize(
    ("good", "bad"),
    [
        (["a"], ["a", None]),
        ({"in": [{"n": 1}]}, {"in": [None]}),
        ({"days": [0]}, {"days": [4_000_000]}),
    ],
)
def test_a_bad_value_inside_a_nested_column_is_rejected(tmp_path, copies, good, bad):
    def table(*values):
        found = pa.array(values)
        days = pa.struct({"days": pa.list_(pa.int32())})
        if "days" in good:
            found = found.cast(days).view(pa.struct({"days": pa.list_(pa.date32())}))
        return pa.table({"v": found})

    load(tmp_path, {"a.parquet": table(good)})
    report, landed = load(tmp_path, {"b.parquet": table(good, bad)}, max_bad_records=1)
    assert (copies, report.rows_rejected, len(landed)) == (["a.parquet"], 1, 2)


@pytest.mark.parametrize("change", [None, "overwrite", "remove"])
def test_a_local_file_is_uploaded_only_as_it_was_checked(
    tmp_path, gcs, bigquery, monkeypatch, change
):
    source = tmp_path / "a.parquet"
    pq.write_table(TABLE, source)
    uploaded = []
    upload = GcsStore._upload

    def changing(store, path, uri):
        uploaded.append(path)
        if path == source and change == "overwrite":
            pq.write_table(TABLE[:5], source)
        if path == source and change == "remove":
            source.unlink()
        upload(store, path, uri)

    monkeypatch.setattr(GcsStore, "_upload", changing)
    with pytest.raises(LoadError, match="was changed or removed") if change else nullcontext():
        load_steps(str(source), bigquery.destination, staging=gcs.uri("staging/"))
        assert len(bigquery.rows("t")) == ROWS
    assert (source in uploaded, gcs.names()) == (True, [])


def test_a_file_that_changes_after_its_check_is_not_copied(tmp_path, monkeypatch):
    copied = fitting.copied

    def changing(file, *more):
        write(tmp_path / "in/a.parquet", b"something else")
        return copied(file, *more)

    monkeypatch.setattr(fitting, "copied", changing)
    with pytest.raises(LoadError, match="was changed or removed while"):
        load(tmp_path, {"a.parquet": TABLE})


def test_gcs_copies_within_the_store_for_bigquery(gcs, bigquery, monkeypatch):
    data = pa.BufferOutputStream()
    pq.write_table(TABLE, data)
    source = gcs.put("in/a.parquet", data.getvalue().to_pybytes())
    uploads = []
    upload = GcsStore._upload
    monkeypatch.setattr(
        GcsStore, "_upload", lambda *given: (uploads.append(given[2]), upload(*given))
    )
    load_steps(source, bigquery.destination, staging=gcs.uri("staging/"))
    assert [uri for uri in uploads if uri.endswith(".parquet")] == []
    assert sorted(bigquery.rows("t"), key=lambda row: row["id"]) == TABLE.to_pylist()
    assert gcs.names() == ["in/a.parquet"]

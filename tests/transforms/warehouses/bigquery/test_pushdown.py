import pyarrow as pa
import pytest

from beamload.transforms.warehouses.bigquery import staged
from tests.samples import parquet
from tests.servers.proxy import Edit
from tests.support import beamload
from tests.transforms.warehouses.bigquery.loading import edit


@pytest.fixture
def push(bigquery, gcs):
    def push(name, *flags):
        words = gcs.uri(name), "--to", bigquery.destination, "--table=t", "--pushdown", "--json"
        return beamload("load", *words, *flags)

    return push


def sent_load(wire):
    return wire.sent(r'POST \S*/jobs.*"sourceUris"')[0].json["configuration"]["load"]


def test_csv_goes_by_the_ledger_and_is_not_exact(push, gcs, bigquery):
    gcs.put("in/a.csv", "id,name\n1,Ann\n")
    report = push("in/").json
    assert (report["exact"], report["rows_loaded"], report["files_loaded"]) == (False, 1, 1)
    gcs.put("in/b.csv", "id,name\n2,Bob\n")
    assert push("in/").json["files_skipped"] == 1
    assert push("in/").json["status"] == "skipped"
    assert sorted(row["id"] for row in bigquery.rows("t")) == [1, 2]


def test_replace_and_merge(push, gcs, bigquery):
    for name, text, flags in [
        ("a.jsonl", '{"id": 9, "v": "x"}', []),
        ("b.jsonl", '{"id": 1, "v": "a"}\n{"id": 2, "v": "b"}', ["--if-exists=replace"]),
        ("c.jsonl", '{"id": 2, "v": "c"}', ["--if-exists=merge", "--key=id"]),
    ]:
        gcs.put(name, text)
        assert push(name, *flags).err == ""
    assert sorted(row["v"] for row in bigquery.rows("t")) == ["a", "c"]
    assert bigquery.tables() == ["_beamload_loads", "t"]


def test_more_files_than_a_job_takes_land_in_one_step(push, gcs, bigquery, wire, monkeypatch):
    monkeypatch.setattr(staged, "MOST_URIS", 2)
    for number in range(3):
        gcs.put(f"in/{number}.parquet", parquet(pa.table({"n": [number]})))
    assert push("in/").json["rows_loaded"] == 3
    assert sorted(row["n"] for row in bigquery.rows("t")) == [0, 1, 2]
    assert len(wire.sent(r'POST \S*/jobs.*"tableId": "t"')) == 1


def test_csv_options_reach_the_job(push, gcs, wire):
    gcs.put("a.csv", "title\nid;name\n1;NA\n")
    flags = "--delimiter=;", "--skip-leading-rows=2", "--null-marker=NA", "--encoding=latin-1"
    push("a.csv", *flags, "--allow-jagged-rows", "--max-bad-records=3", "--schema=id:INT64,name")
    expected = {
        "sourceUris": [gcs.uri("a.csv")],
        "fieldDelimiter": ";",
        "skipLeadingRows": "2",
        "nullMarkers": ["", "NA"],
        "encoding": "ISO-8859-1",
        "allowJaggedRows": True,
        "allowQuotedNewlines": True,
        "maxBadRecords": 3,
    }
    assert {key: sent_load(wire).get(key) for key in expected} == expected


@pytest.mark.parametrize(
    ("name", "flags", "expected"),
    [
        ("a.orc", [], {"sourceFormat": "ORC"}),
        ("a.avro", [], {"sourceFormat": "AVRO", "useAvroLogicalTypes": True}),
        (
            "a.export_metadata",
            ["--projection-fields=a,b"],
            {"sourceFormat": "DATASTORE_BACKUP", "projectionFields": ["a", "b"]},
        ),
    ],
)
def test_other_formats_are_named_to_the_job(push, gcs, wire, name, flags, expected):
    gcs.put(name, "The emulator need not read this.")
    push(name, *flags)
    assert {key: sent_load(wire).get(key) for key in expected} == expected


def test_refusals(push, gcs, bigquery):
    gcs.put("a.export_metadata", "x")
    bigquery.create("t", [{"name": "n", "type": "INT64"}])
    assert "A Datastore backup cannot be appended" in push("a.export_metadata").err
    assert "--transform cannot work" in push("a.csv", "--transform=a.py:f").err


@pytest.mark.parametrize(
    ("name", "gigabytes", "flags", "complaint"),
    [
        ("a.csv", 5, [], "4 GB of a file that may have line breaks"),
        ("a.csv", 2, ["--encoding=utf-16-le"], "1 GB of a file"),
        ("a.jsonl.gz", 5, [], "4 GB of a file that is compressed"),
        ("in//a.csv", 1, [], "no * or // in them"),
        ("a.csv", 5, ["--quote=none"], None),
        ("a.csv", 5, ['--load-config={"allowQuotedNewlines": false}'], None),
    ],
)
def test_files_that_bigquery_cannot_take(push, gcs, proxy, wire, name, gigabytes, flags, complaint):
    gcs.put(name, "id\n1\n")
    edit(proxy(gcs), r"GET \S*/o/", size=str(gigabytes << 30))
    outcome = push(name, *flags)
    if complaint:
        assert complaint in outcome.err and not wire.sent("sourceUris")
    else:
        assert sent_load(wire)["allowQuotedNewlines"] is False


def test_the_records_that_bigquery_passed_over_are_counted(push, gcs, bigquery, wire):
    bigquery.create("t", [{"name": "id", "type": "INT64"}])
    gcs.put("a.csv", "id\n1\n")
    wire.fail(
        Edit(lambda job: job["statistics"]["load"].update(badRecords="2")),
        r"GET \S*/jobs/\w+_1\?",
        times=None,
    )
    assert push("a.csv", "--max-bad-records=2").json["rows_rejected"] == 2

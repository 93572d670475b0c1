"""A dataset as beamload 0.1.0 left it after two loads, the first of them with a reject."""

import json
from datetime import UTC, datetime
from pathlib import Path

import pytest

from beamload.transforms.records.errors import LoadError
from beamload.transforms.warehouses.bigquery import ledger
from beamload.transforms.warehouses.ledger import ALL_FILES
from tests.servers.proxy import LOST_REPLY, Answer
from tests.support import load_steps, write
from tests.transforms.warehouses.bigquery.loading import LEDGER, TURN

DENIED = Answer(403, {"error": {"message": "Access Denied"}})


@pytest.fixture
def inbox(bigquery, tmp_path):
    write(tmp_path / "a.csv", "id,name\n1,Ann\n2,Bob,extra\n")
    write(tmp_path / "b.csv", "id,name\n3,Cy\n")
    dump = Path(__file__).with_name("ledger_version_1.json").read_text()
    # The ledger comes last, since loads from before a table was made do not count.
    for name, saved in reversed(json.loads(dump.replace("INBOX", str(tmp_path))).items()):
        fields = saved["table"].pop("schema")["fields"]
        table = bigquery.create(name, fields, **saved["table"])
        rows = [dict(zip((f["name"] for f in fields), row, strict=True)) for row in saved["rows"]]
        for row in rows if name == LEDGER else ():
            row["loaded_at"] = datetime.now(UTC).isoformat()
        bigquery.client.load_table_from_json(rows, table).result()
    return tmp_path


def test_it_is_read_whole_and_left_as_it_is(load, wire, inbox, monkeypatch):
    report = load_steps(inbox, load.cloud.destination)
    assert (report.status, report.files_skipped) == ("skipped", 2)
    listed = load.warehouse().history(ALL_FILES)
    assert [(past.rows_rejected, past.files[0].status) for past in listed] == [
        (1, "loaded"),
        (0, "loaded"),
    ]
    assert not wire.sent("PATCH|POST")
    monkeypatch.setattr(ledger, "_LONGEST_LISTED", 1)
    assert load.warehouse().history(ALL_FILES) == listed


@pytest.mark.parametrize(
    ("fault", "when"), [(DENIED, "PATCH"), (DENIED, TURN), (LOST_REPLY, "PATCH")]
)
@pytest.mark.slow
def test_the_next_load_adds_the_columns_whatever_stops_it_first(load, wire, inbox, fault, when):
    write(inbox / "c.csv", "id,name\n4,Di\n5,Ed,extra\n")
    wire.fail(fault, when)
    if fault is DENIED:
        with pytest.raises(LoadError, match="Access Denied"):
            load_steps(inbox, load.cloud.destination, max_bad_records=1)
        assert len(load.warehouse().history()) == 2
    report = load_steps(inbox, load.cloud.destination, max_bad_records=1)
    assert (report.files_skipped, load.rows()) == (2, [(1, "Ann"), (3, "Cy"), (4, "Di")])
    files = [past.files[0] for past in load.warehouse().history(ALL_FILES)]
    assert [file.rows_loaded for file in files] == [None, None, 1]
    assert sorted(row["record"] for row in load.cloud.rows("t_rejects")) == [
        "2,Bob,extra",
        "5,Ed,extra",
    ]

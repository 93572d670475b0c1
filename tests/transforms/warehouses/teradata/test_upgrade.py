"""ledger_version_1.json has the tables that commit 41700c8 wrote in two loads."""

import json
from itertools import count
from pathlib import Path

import pytest

from beamload.transforms.records.errors import LoadError
from beamload.transforms.warehouses.ledger import ALL_FILES, LEDGER_COLUMNS, LOADED, NOTE, Load
from tests.teradata_stand_in.errors import Refused
from tests.transforms.warehouses.site import Site

LEDGER = "_beamload_loads"
ROWS = [(1, "Ann"), (2, "Bob"), (3, "Cy"), (4, "Di")]


@pytest.fixture
def site(teradata, tmp_path):
    site = Site(teradata, tmp_path)
    site.put("a.csv", "id,name\n1,Ann\n2,Bob\n")
    site.put("b.csv", "id,name\n3,Cy\nx,Dee\n")
    text = Path(__file__).with_name("ledger_version_1.json").read_text()
    for name, table in json.loads(text.replace("INBOX", str(site.inbox), 2)).items():
        teradata.sql(table["create"])
        for row in table["rows"]:
            teradata.sql(f'INSERT INTO "{name}" VALUES ({", ".join("?" * len(row))})', *row)
    return site


def width(teradata):
    return len(teradata.stand_in.tables["shop", LEDGER].columns)


def test_it_is_read_as_it_is_and_upgraded_by_the_next_load(teradata, site):
    before = site.warehouse().history(ALL_FILES)
    assert [(x.load_id, x.rows_loaded, x.files[0].status) for x in before] == [
        ("a", 2, LOADED),
        ("b", 1, LOADED),
    ]
    assert (site.load().files_skipped, width(teradata)) == (2, 15)
    site.put("c.csv", "id,name\n4,Di\ny,Eve\n")
    assert site.load(max_bad_records=1).rows_loaded == 1
    *old, new = site.warehouse().history(ALL_FILES)
    assert (old, new.files[0].rows_rejected, width(teradata)) == (before, 1, len(LEDGER_COLUMNS))
    assert site.rows() == ROWS
    assert [row["record"] for row in teradata.rows("t_rejects")] == ["x,Dee", "y,Eve"]


@pytest.mark.parametrize("step", [f'ALTER TABLE "shop"."{LEDGER}"', "LOCKING ROW FOR WRITE"])
def test_a_load_that_dies_in_the_upgrade_loses_nothing(teradata, site, step):
    def die(sql):
        if sql.startswith(step):
            raise Refused(2644)

    site.put("c.csv", "id,name\n4,Di\n")
    teradata.stand_in.on_request = die
    with pytest.raises(LoadError, match="database is full"):
        site.load()
    teradata.stand_in.on_request = lambda sql: None
    assert (site.load().files_skipped, site.rows()) == (2, ROWS)


@pytest.mark.parametrize("step", [f'ALTER TABLE "shop"."{LEDGER}"', 'SELECT "format_version"'])
def test_another_load_upgrades_it_meanwhile(teradata, site, step):
    times = count()

    def overtake(sql):
        if sql.startswith(step) and not next(times):
            site.warehouse().note(Load("other", NOTE, facts={"a": "1"}))

    teradata.stand_in.on_request = overtake
    if "SELECT" in step:
        assert site.warehouse().history()[-1].facts == {"a": "1"}
    site.put("c.csv", "id,name\n4,Di\n")
    assert (site.load().files_skipped, site.rows()) == (2, ROWS)


def test_the_right_to_upgrade_is_asked_for_in_advance(teradata, site):
    teradata.stand_in.denied = {("DROP TABLE", f"shop.{LEDGER}")}
    with pytest.raises(LoadError, match=f'GRANT DROP TABLE ON "shop"."{LEDGER}"'):
        site.warehouse().check("")

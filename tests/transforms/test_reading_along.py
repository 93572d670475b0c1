"""A file that is staged as its scan goes on gives what a second pass would."""

import gzip
import json
from decimal import Decimal

import pytest

from beamload.transforms import LoadError
from beamload.transforms.formats import blocks, spool, text
from beamload.transforms.formats.json import format as json_format
from beamload.transforms.loading.route import OnePass, Route
from tests.transforms.warehouses.duckdb_harness import DuckDBHarness
from tests.transforms.warehouses.site import Site

ROWS = 12_000
LATE = ["123456.5", "1.125", "1e-12", "007", "N/A", "9" * 20, "1,2", "-0"]
NAMES = ["a.csv.gz", "a.jsonl.gz", "a.json"]


@pytest.fixture
def site(tmp_path, monkeypatch):
    monkeypatch.setattr(spool, "_MOST_PARSED", 50_000)
    for module in (blocks, text, json_format):
        monkeypatch.setattr(module, "BLOCK_SIZE", 16_000)
    return Site(DuckDBHarness(tmp_path / "w.duckdb"), tmp_path)


@pytest.fixture
def stagings(monkeypatch):
    """The receipt of each time that a split was read."""
    receipts = []
    stage = Route.stage_from
    monkeypatch.setattr(
        Route, "stage_from", lambda *given: receipts.append(stage(*given)) or receipts[-1]
    )
    return receipts


def content(name, late="1.5"):
    values = [late if n == ROWS - 2000 else f"{n % 90}.5" for n in range(ROWS)]
    if ".csv" in name:
        data = "id,v\n" + "".join(f"{n},{value}\n" for n, value in enumerate(values))
    else:
        values = [json.dumps(v) if v in ("007", "N/A") else v for v in values]
        records = [f'{{"id": {n}, "v": {value}}}' for n, value in enumerate(values)]
        data = "\n".join(records) if ".jsonl" in name else f"[{','.join(records)}]"
    return gzip.compress(data.encode()) if name.endswith(".gz") else data.encode()


@pytest.mark.parametrize(
    ("name", "schema"), [("a.csv.gz", None), ("a.csv.gz", "v:NUMERIC"), ("a.jsonl.gz", None)]
)
@pytest.mark.parametrize("late", LATE)
def test_it_equals_two_passes(site, monkeypatch, name, late, schema):
    site.put(name, content(name, late))
    options = {"max_bad_records": 1, "schema": schema}
    along = site.load(**options)
    monkeypatch.setattr(OnePass, "_guesses", lambda *_: [])
    twice = site.load(table="u", **options)
    assert site.columns("t") == site.columns("u")
    assert site.harness.rows("t") == site.harness.rows("u")
    assert (along.rows_loaded, along.rows_rejected) == (twice.rows_loaded, twice.rows_rejected)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("split_size", [None, 50_000])
def test_a_steady_file_is_parsed_once(site, stagings, monkeypatch, name, split_size):
    unpackings = []
    pieces_of = text.Text.pieces_of
    monkeypatch.setattr(
        text.Text, "pieces_of", lambda *given: unpackings.append(given[1]) or pieces_of(*given)
    )
    site.put(name, content(name, "123456.5"))
    site.load(split_size=split_size)
    assert (len(unpackings), [one.tally.counts.staged for one in stagings]) == (1, [ROWS])
    assert site.harness.rows("t")[ROWS - 2000] == {"id": ROWS - 2000, "v": Decimal("123456.5")}
    site.put(f"copy-{name}", content(name, "123456.5"))
    assert site.load(split_size=split_size, if_duplicate="skip").rows_loaded == 0


def test_a_key_that_comes_late_is_a_column(site):
    lines = (json.dumps({"a": n} | ({"b": "x"} if n == ROWS - 1 else {})) for n in range(ROWS))
    site.put("a.jsonl.gz", gzip.compress("\n".join(lines).encode()))
    site.load()
    assert sorted(site.rows()) == [*((n, None) for n in range(ROWS - 1)), (ROWS - 1, "x")]


@pytest.mark.parametrize("name", NAMES)
def test_nothing_of_a_file_lands_whose_end_is_missing(site, stagings, name):
    site.put(name, content(name)[:-20])
    with pytest.raises(LoadError, match="truncated"):
        site.load()
    assert stagings[0].tally.counts.staged > 0
    site.put("good.csv", "id,v\n1,2\n")
    assert site.load(if_bad_file="skip").rows_loaded == 1


def test_the_last_row_of_a_key_wins_across_blocks(site):
    lines = (f"{n % 10},{n}\n" for n in range(3 * ROWS))
    site.put("a.csv.gz", gzip.compress(("id,v\n" + "".join(lines)).encode()))
    site.load(if_exists="merge", key="id", order_by="v")
    assert site.rows() == [(n, 3 * ROWS - 10 + n) for n in range(10)]

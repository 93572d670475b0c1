from dataclasses import replace
from datetime import timedelta

import pytest

from beamload.transforms.records.errors import LoadError
from beamload.transforms.warehouses.rules import counted
from tests.teradata_stand_in.errors import Refused

LEDGER = "_beamload_loads"
MERGE = {"if_exists": "merge", "key": "id"}


def rows(teradata, table="t"):
    return sorted((tuple(row.values()) for row in teradata.rows(table)), key=repr)


def refuse(teradata, start, code, times=10**6):
    left = iter(range(times))

    def on_request(sql):
        if sql.startswith(start) and next(left, None) is not None:
            raise Refused(code)

    teradata.stand_in.on_request = on_request


def age(teradata, name, time):
    tables = teradata.stand_in.tables
    tables["shop", name] = replace(tables["shop", name], created=teradata.stand_in.now() - time)


@pytest.mark.parametrize(
    ("options", "index"),
    [({}, ()), (MERGE, ("id",)), (MERGE | {"primary_index": "v,id"}, ("v", "id"))],
)
def test_the_primary_index_of_a_new_table(teradata, load, options, index):
    load({"id": [1], "v": [2]}, **options)
    assert teradata.stand_in.tables["shop", "t"].index == index


def test_a_primary_index_must_be_a_column_that_can_be_hashed(teradata, load):
    with pytest.raises(LoadError, match="--primary-index names nope, which is not among"):
        load({"id": [1]}, primary_index="nope")
    with pytest.raises(LoadError, match="a JSON column"):
        load({"id": [[1]]}, **MERGE)


def test_a_new_table_appears_filled_or_not_at_all(teradata, load):
    refuse(teradata, f'INSERT INTO "shop"."{LEDGER}"', 2644)
    with pytest.raises(LoadError, match="database is full"):
        load({"id": [1]})
    assert teradata.tables() == {LEDGER}


@pytest.mark.parametrize(
    ("kind", "index", "advice"),
    [("SET", "", "SET table"), ("MULTISET", "UNIQUE ", "unique index")],
)
def test_a_table_that_refuses_duplicates_fails_the_load(teradata, load, kind, index, advice):
    teradata.sql(f"CREATE {kind} TABLE t (id BIGINT) {index}PRIMARY INDEX (id)")
    load({"id": [1]})
    with pytest.raises(LoadError, match=advice):
        load({"id": [2]}, {"id": [3, 3]})
    assert (rows(teradata), len(teradata.warehouse().history())) == ([(1,)], 1)


@pytest.mark.parametrize(
    ("index", "given", "verb"),
    [
        ("UNIQUE PRIMARY INDEX (id)", "id v w", "MERGE"),
        ("PRIMARY INDEX (id)", "id v", "MERGE"),
        ("PRIMARY INDEX (id) PARTITION BY w", "id v w", "DELETE"),
        ("PRIMARY INDEX (v)", "id v w", "DELETE"),
        ("NO PRIMARY INDEX", "id v w", "DELETE"),
        ("NO PRIMARY INDEX", "id v", "UPDATE"),
    ],
)
def test_a_merge_suits_the_primary_index(teradata, load, index, given, verb):
    teradata.sql(f"CREATE MULTISET TABLE t (id BIGINT, v BIGINT, w BIGINT) {index}")
    load({"id": [1, 2], "v": [10, 20], "w": [100, 200]})
    new = {"id": [2, 3], "v": [21, 31], "w": [201, 301]}
    load({name: new[name] for name in given.split()}, **MERGE)
    last = [(2, 21, 201), (3, 31, 301)] if "w" in given else [(2, 21, 200), (3, 31, None)]
    assert rows(teradata) == [(1, 10, 100), *last]
    assert any(sql.startswith(verb) and '"shop"."t"' in sql for sql in teradata.stand_in.requests)


@pytest.mark.parametrize("index", ["PRIMARY INDEX (id)", "NO PRIMARY INDEX"])
def test_a_merge_of_only_the_key(teradata, load, index):
    teradata.sql(f"CREATE MULTISET TABLE t (id BIGINT, v BIGINT) {index}")
    load({"id": [1], "v": [10]})
    load({"id": [1, 2]}, **MERGE)
    assert rows(teradata) == [(1, 10), (2, None)]


def test_order_by_picks_winners_across_shares_even_with_lobs(teradata, load):
    long = "x" * 40_000
    first = {"id": [1, 2, 3], "at": [1, None, 5], "v": ["old", "none", long]}
    second = {"id": [1, 2, 3], "at": [2, -1, 5], "v": ["new", "some", long]}
    load(first, second, order_by="at", **MERGE)
    assert rows(teradata) == [(1, 2, "new"), (2, -1, "some"), (3, 5, long)]
    with pytest.raises(LoadError, match="greatest at: id='3'"):
        load(first, second | {"v": ["a", "b", long + " "]}, order_by="at", **MERGE)


def test_keys_are_told_apart_as_the_table_does(teradata, load):
    teradata.sql("CREATE TABLE t (id VARCHAR(9) NOT CASESPECIFIC) UNIQUE PRIMARY INDEX (id)")
    with pytest.raises(LoadError, match="several rows for one key"):
        load({"id": ["a"]}, {"id": ["A"]}, **MERGE)
    load({"id": ["a"]}, {"id": ["A"]}, table="ours", **MERGE)
    assert rows(teradata, "ours") == [("A",), ("a",)]


def test_a_replace_changes_columns_in_the_same_table(teradata, load):
    columns = "id BIGINT, code INTEGER NOT NULL, gone DATE"
    teradata.sql(f"CREATE TABLE t ({columns}) UNIQUE PRIMARY INDEX (id)")
    load({"id": [1], "code": [1]})
    load({"id": [2], "code": ["A7"], "new": [True]}, if_exists="replace")
    assert teradata.rows("t") == [{"id": 2, "code": "A7", "new": True}]
    assert teradata.stand_in.tables["shop", "t"].unique


def test_a_replace_cannot_change_the_primary_index(teradata, load):
    load({"id": [1], "v": [1]}, primary_index="id")
    with pytest.raises(LoadError, match="drop id or change its type"):
        load({"id": ["x"], "new": [1]}, if_exists="replace")
    assert teradata.rows("t") == [{"id": 1, "v": 1}]


@pytest.mark.parametrize(
    ("stop", "kept"), [("DELETE", "1"), ('ALTER TABLE "shop"."t" RENAME', "x")]
)
def test_a_replace_that_stopped_halfway_is_mended(teradata, load, stop, kept):
    load({"code": [1]})
    refuse(teradata, stop, 2644)
    try:
        load({"code": ["x"]}, if_exists="replace")
    except LoadError:
        assert kept == "1"
    assert "_new$code" in teradata.rows("t")[0]
    assert [column.name for column in teradata.warehouse().describe().columns] == ["code"]
    refuse(teradata, stop, 2644, times=0)
    load({"code": [2]})
    assert [str(row["code"]) for row in teradata.rows("t")] == [kept, "2"]
    load({"code": [0.5]}, if_exists="replace")
    assert teradata.rows("t") == [{"code": 0.5}]


def test_descriptions_become_comments(teradata, load):
    schema = [{"name": "a", "type": "INT64", "description": "it's " * 60}]
    load({"a": [1]}, schema=schema)
    load({"b": [1]}, schema=[{"name": "b", "type": "INT64", "description": "added"}])
    found = [column.description for column in teradata.warehouse().describe().columns]
    assert found == [("it's " * 51).rstrip(), "added"]


def test_names_are_quoted_and_ignore_case(teradata, load):
    name = 'Order"; DROP TABLE x --'
    load({"user": [1], "Größe": [2]}, table=name)
    load({"USER": [3]}, table=f"SHOP.{name.upper()}")
    assert rows(teradata, name) == [(1, 2), (3, None)]
    assert len(teradata.warehouse(name).history()) == 2


def test_a_view_is_refused(teradata, load):
    load({"a": [1]})
    teradata.sql("CREATE VIEW v AS SELECT * FROM t")
    with pytest.raises(LoadError, match=r"shop\.v is a view"):
        load({"a": [1]}, table="v")


def test_the_work_database_holds_all_but_the_table(teradata, load):
    teradata.sql("CREATE TABLE t (id BIGINT) NO PRIMARY INDEX")
    teradata.stand_in.denied.add(("CREATE TABLE", "shop"))
    with pytest.raises(LoadError, match="--work-database"):
        load({"id": [1]})
    with pytest.raises(LoadError, match="does not exist: nowhere"):
        load({"id": [1]}, work_database="nowhere")
    load({"id": [1]}, work_database="work", **MERGE)
    assert set(teradata.stand_in.tables) == {("shop", "t"), ("work", LEDGER)}
    assert teradata.sql(f"SELECT table_name, rows_loaded FROM work.{LEDGER}") == [["shop.t", 1]]


def test_a_work_database_does_not_hide_the_earlier_ledger(teradata, load):
    load({"id": [1]})
    with pytest.raises(LoadError, match="would be loaded again"):
        load({"id": [1]}, work_database="work")


def test_a_table_made_anew_starts_its_history_afresh(teradata, load):
    def history():
        warehouse = teradata.warehouse()
        return [entry.load_id for entry in counted(warehouse.history(), warehouse.describe())]

    load({"id": [1]}, load_id="one")
    age(teradata, "t", timedelta(minutes=-1))
    assert history() == ["one"], "a table that was rebuilt with its rows keeps its history"
    teradata.sql("DELETE FROM t")
    assert history() == []
    load({"id": [2]}, load_id="two")
    assert history() == ["two"]
    age(teradata, "t", timedelta(minutes=1))
    teradata.sql("DELETE FROM t")
    assert history() == ["two"]


def test_a_deadlock_is_tried_again(teradata, load):
    load({"id": [1]})
    refuse(teradata, f'INSERT INTO "shop"."{LEDGER}"', 2631, times=2)
    load({"id": [2]})
    assert rows(teradata) == [(1,), (2,)]


def test_a_fault_that_never_passes_says_how_to_learn_the_outcome(teradata, load):
    refuse(teradata, "LOCKING ROW FOR WRITE", 2631)
    with pytest.raises(LoadError, match=r"deadlock.*beamload history"):
        load({"id": [1]})


def test_a_sweep_takes_only_its_own_and_long_dead_scratch_tables(teradata, load):
    dead, live = (f"_beamload_tmp_{'0' * 16}_{digit * 12}" for digit in "12")
    for name, days in (dead, 8), (live, 6), ("_beamload_tmp_mine", 99):
        teradata.sql(f"CREATE TABLE {name} (a BIGINT) NO PRIMARY INDEX")
        age(teradata, name, timedelta(days))
    load({"id": [1]})
    assert teradata.tables() == {"t", LEDGER, live, "_beamload_tmp_mine"}

import os
import signal
from datetime import date
from decimal import Decimal

import pytest

from beamload.transforms import LoadError, LoadFiles, RunBigQuerySql
from beamload.transforms.warehouses.bigquery import run_query
from tests.servers.proxy import Edit
from tests.support import beamload, run, write


@pytest.fixture
def query(bigquery):
    return lambda *words: beamload("bigquery", "query", *words, "--to", bigquery.destination)


def last_query(wire):
    return wire.sent(r'POST \S*/jobs.*"query"')[-1].json["configuration"]


def test_results_print_as_a_table_or_json(query):
    sql = "SELECT 'a\\x1b[2J' AS text, NUMERIC '12345678901234567890.1' AS n, [1, 2] AS list"
    header, row, summary = query(sql).out.splitlines()
    assert header.split() == ["text", "n", "list"]
    assert row.startswith("a\\x1b[2J  12345678901234567890.1") and summary.startswith("1 row.")
    (row,) = query(sql, "--json").json["rows"]
    assert (Decimal(row["n"]), row["list"]) == (Decimal("12345678901234567890.1"), [1, 2])


def test_values_go_as_parameters(query, bigquery):
    flags = "--parameter=who='; DROP TABLE t", "--parameter=n:ARRAY<INT64>:[1,2]"
    rows = query("SELECT @who AS who, @n AS n", *flags, "--json").json["rows"]
    assert rows == [{"who": "'; DROP TABLE t", "n": [1, 2]}]
    values = {"day": date(2024, 2, 29), "price": Decimal("0.10"), "paid": True}
    sql = "SELECT @day AS day, @price AS price, @paid AS paid"
    assert list(run_query(sql, bigquery.destination, parameter=values).rows()) == [values]


def test_a_list_runs_in_order_and_stops_at_a_failure(query, bigquery, tmp_path):
    file = write(tmp_path / "fill.sql", "\ufeffINSERT INTO t VALUES (1)\r\n")
    outcome = query("CREATE TABLE t (n INT64)", file, "SELECT nothing", "DROP TABLE t")
    assert (outcome.status, bigquery.rows("t")) == (1, [{"n": 1}])
    assert "Changed 1 row" in outcome.out and "nothing" in outcome.err


def test_results_go_to_a_table_with_each_disposition(query, bigquery):
    def into(sql, *flags):
        outcome = query(sql, "--table=t", *flags)
        return outcome.err or sorted(tuple(row.values()) for row in bigquery.rows("t"))

    assert into("SELECT 1 AS id", "--description=Sums") == [(1,)]
    assert "already has rows" in into("SELECT 2 AS id")
    assert into("SELECT 2 AS id, 'b' AS v", "--if-exists=append") == [(1, None), (2, "b")]
    merged = into("SELECT 1 AS id, 'a' AS v", "--if-exists=merge", "--key=id")
    assert merged == [(1, "a"), (2, "b")]
    assert "--allow-empty" in into("SELECT * FROM t WHERE false", "--if-exists=replace")
    assert into("SELECT max(id) AS id, 'z' AS v FROM t", "--if-exists=replace") == [(2, "z")]
    assert (bigquery.tables(), bigquery.table("t").description) == (["t"], "Sums")


def test_settings_reach_the_job(query, wire, tmp_path):
    udf = write(tmp_path / "f.js", "function f() {}")
    query(
        "SELECT DATE '2024-01-01' AS day",
        *("--table=t", "--partition-by=day:MONTH", "--cluster-by=day", "--priority=batch"),
        *("--maximum-bytes-billed=1000", "--label=team=data", "--no-cache", "--kms-key=k"),
        *(f"--udf-resource={udf}", "--udf-resource=gs://code/g.js"),
        '--job-config={"query": {"maximumBillingTier": 2}}',
    )
    sent = last_query(wire)
    expected = {
        "useLegacySql": False,
        "priority": "BATCH",
        "maximumBytesBilled": "1000",
        "maximumBillingTier": 2,
        "useQueryCache": False,
        "writeDisposition": "WRITE_EMPTY",
        "timePartitioning": {"type": "MONTH", "field": "day"},
        "clustering": {"fields": ["day"]},
        "destinationEncryptionConfiguration": {"kmsKeyName": "k"},
        "userDefinedFunctionResources": [
            {"inlineCode": "function f() {}"},
            {"resourceUri": "gs://code/g.js"},
        ],
    }
    assert {key: sent["query"].get(key) for key in expected} == expected
    assert sent["labels"]["team"] == "data"


def test_legacy_sql_with_large_unflattened_results(query, wire):
    query("SELECT 1 AS n", "--table=t", "--legacy-sql", "--no-flatten-results")
    sent = last_query(wire)["query"]
    names = "useLegacySql", "allowLargeResults", "flattenResults"
    assert [sent[name] for name in names] == [True, True, False]


def test_a_dry_run_changes_nothing(query, bigquery):
    outcome = query("SELECT 1 AS n", "--table=t", "--dry-run")
    assert outcome.out.startswith("The query is valid, and would read")
    assert bigquery.tables() == []


def test_ctrl_c_cancels_the_job(query, wire):
    def still_running(job):
        job["status"] = {"state": "RUNNING"}

    def interrupt(job):
        still_running(job)
        os.kill(os.getpid(), signal.SIGINT)

    wire.fail(Edit(still_running), r"POST \S*/jobs\?")
    wire.fail(Edit(interrupt), r"GET \S*/jobs/")
    assert query("SELECT 1").status == 130
    assert len(wire.sent(r"POST \S*/cancel")) == 1


def test_the_transform_waits_for_the_load_and_runs_once(bigquery, tmp_path):
    source, to = write(tmp_path / "t.csv", "n\n1\n2\n"), bigquery.destination
    bigquery.create("sums", [{"name": "n", "type": "INT64"}])
    sql = RunBigQuerySql("INSERT INTO sums SELECT sum(n) FROM t", to)
    run(lambda p: p | LoadFiles(source, to) | sql, "--direct_runner_bundle_repeat=1")
    assert bigquery.rows("sums") == [{"n": 3}]


def test_after_sql_says_that_the_load_landed_when_it_fails(bigquery, tmp_path):
    words = "load", write(tmp_path / "t.csv", "n\n1\n"), "--to", bigquery.destination
    outcome = beamload(*words, "--after-sql=CREATE TABLE u AS SELECT * FROM t", "--after-sql=BAD")
    assert (outcome.status, bigquery.rows("u")) == (1, [{"n": 1}])
    assert "t was loaded, but SQL 2 after it failed" in outcome.err


def test_a_missing_file_is_named(bigquery):
    with pytest.raises(LoadError, match=r"none\.sql"):
        run_query("none.sql", bigquery.destination)

import pickle

import pytest

from beamload.transforms.options.bigquery import BigQueryOptions
from beamload.transforms.records.errors import UsageError
from beamload.transforms.warehouses.bigquery import BigQuery
from beamload.transforms.warehouses.bigquery.names import JobName, quoted


@pytest.fixture(autouse=True)
def no_default_project(monkeypatch):
    monkeypatch.delenv("GOOGLE_CLOUD_PROJECT", raising=False)


def warehouse(to, table, **options):
    return BigQuery(to, table, BigQueryOptions.of(**options))


@pytest.mark.parametrize(
    ("to", "table", "options", "name"),
    [
        ("bigquery://p/d", "t", {}, "p.d.t"),
        ("bigquery://p/d/", "e.t", {}, "p.e.t"),
        ("bigquery://p", "q-1.e.t", {}, "q-1.e.t"),
        ("bigquery://p", "q:e.t$20240101", {}, "q.e.t$20240101"),
        ("bigquery://p", "`q.e.naïve table-1`", {}, "q.e.naïve table-1"),
        ("bigquery://p", "example.com:q:e.t", {}, "example.com:q.e.t"),
        ("bigquery://example.com:p/d", "t$-10", {}, "example.com:p.d.t$-10"),
        ("bigquery://p", "t", {"dataset": "q:e"}, "q.e.t"),
        ("bigquery://p/d", "t", {"project": "payer"}, "p.d.t"),
        ("bigquery://", "t", {"project": "p", "dataset": "d"}, "p.d.t"),
    ],
)
def test_every_spelling(to, table, options, name):
    assert pickle.loads(pickle.dumps(warehouse(to, table, **options))).name == name


@pytest.mark.parametrize(
    ("to", "table", "options", "complaint"),
    [
        ("bigquery://p", "t", {}, "has no dataset"),
        ("bigquery://", "d.t", {}, "No project is named"),
        ("bigquery://p/d/t", "t", {}, "goes in --table"),
        ("bigquery://p/d", "t`; DROP x", {}, "not a BigQuery table"),
        ("bigquery://p/d", "a b.t", {}, "not a BigQuery dataset"),
        ("bigquery://p/d", "t$today", {}, "names no partition"),
        ("bigquery://p/d", "_beamload_loads", {}, "ledger"),
        ("bigquery://p/d", "t", {"dataset": "e"}, "different datasets"),
        ("bigquery://p/d", "t$2024", {"if_exists": "replace-partitions"}, "takes a whole table"),
        ("bigquery://p/d", "t", {"partition_by": "d:WEEK"}, "--partition-by"),
        ("bigquery://p/d", "t", {"partition_expiration_days": 1}, "needs --partition-by"),
        ("bigquery://p/d", "t", {"label": "Team=x"}, "lower-case"),
    ],
)
def test_wrong_usage(to, table, options, complaint):
    with pytest.raises(UsageError, match=complaint):
        warehouse(to, table, **options)


def test_only_a_whole_table_starts_afresh():
    assert warehouse("bigquery://p/d", "t", if_exists="replace").replaces_table
    assert not warehouse("bigquery://p/d", "t$2024", if_exists="replace").replaces_table


def test_rejects_go_beside_the_whole_table_with_its_key():
    options = {"if_exists": "replace", "partition_by": "d", "kms_key": "k", "location": "EU"}
    rejects = warehouse("bigquery://p/d", "t$20240101", **options).rejects_table()
    assert rejects.name == "p.d.t_rejects"
    assert rejects.options == BigQueryOptions(kms_key="k", location="EU")


def test_a_job_has_one_name_and_a_link():
    name = JobName.parse("example.com:p:us-east1.job_1")
    assert name == ("example.com:p", "us-east1", "job_1")
    assert "project=example.com:p&j=bq:us-east1:job_1" in name.url


def test_quoting():
    assert quoted("a`b\\") == "`a\\`b\\\\`"

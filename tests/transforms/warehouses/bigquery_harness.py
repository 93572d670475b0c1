"""BigQuery for the contract suite: the emulator, or the real service.

BEAMLOAD_TEST_BIGQUERY names a project in which the default credentials may run jobs and create
datasets. Each test makes a dataset of its own there, and deletes it.
"""

import json
import os
import threading
from contextlib import contextmanager

import pytest
from google.auth.transport.requests import AuthorizedSession
from google.cloud import bigquery

from beamload.transforms.warehouses.bigquery import BigQuery
from tests.servers import clouds
from tests.transforms.warehouses.harness import Harness

_EMULATOR_GAPS = frozenset({"nested_addition"})


class BigQueryHarness(Harness):
    def __init__(self, cloud, gaps=frozenset()):
        self.cloud, self.to, self.gaps = cloud, cloud.destination, gaps

    def tables(self):
        return set(self.cloud.tables())

    def rows(self, table):
        fields = self.cloud.table(table).schema
        return [_members(row, fields) for row in self.cloud.rows(table)]

    def create(self, table, columns):
        self.cloud.create(table, [column.as_json() for column in columns])

    def create_with_defaults(self, table, **defaults):
        given = {
            name: {"defaultValueExpression": str(n)} if n else {} for name, n in defaults.items()
        }
        self.cloud.create(table, [{"name": name, "type": "INT64"} | given[name] for name in given])

    def drop(self, table):
        self.cloud.client.delete_table(f"{self.cloud.dataset}.{table}")

    @contextmanager
    def failing(self, fault):
        with breaking(fault, ConnectionResetError):
            yield


@contextmanager
def breaking(fault, error):
    """Raises `error` in place of one of the requests, or replies, of `publish`.

    Only those count that write or follow a job: a plain read leaves no other state behind.
    """
    publishing = threading.local()
    send, publish = AuthorizedSession.request, BigQuery.publish

    def cut(session, method, url, *more, **settings):
        counts = getattr(publishing, "now", False) and (method != "GET" or "/jobs/" in url)
        if not counts or not fault.strikes(method):
            return send(session, method, url, *more, **settings)
        if fault.after:
            send(session, method, url, *more, **settings)
        raise error

    def marked(*arguments):
        publishing.now = True
        try:
            return publish(*arguments)
        finally:
            publishing.now = False

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(AuthorizedSession, "request", cut)
        patch.setattr(BigQuery, "publish", marked)
        yield


def _members(record, fields):
    return {field.name: _value(record[field.name], field) for field in fields}


def _value(value, field):
    def one(item):
        if item is not None and field.field_type == "JSON":
            return json.dumps(item, separators=(",", ":"), ensure_ascii=False)
        return _members(item, field.fields) if item is not None and field.fields else item

    return [one(item) for item in value] if field.mode == "REPEATED" else one(value)


class _Live(clouds.BigQuery):
    def connect(self):
        return bigquery.Client(self.project)

    def environment(self, url):
        return {}


@contextmanager
def harness(request):
    if not (project := os.environ.get("BEAMLOAD_TEST_BIGQUERY")):
        yield BigQueryHarness(request.getfixturevalue("bigquery"), _EMULATOR_GAPS)
        return
    live = _Live(None, request.getfixturevalue("monkeypatch"), project)
    try:
        yield BigQueryHarness(live)
    finally:
        live.drop()

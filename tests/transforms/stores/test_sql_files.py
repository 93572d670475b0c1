import pytest

from beamload.transforms.stores import names_sql_file

FILES = [
    "rollup.sql",
    "ROLLUP.SQL",
    "my reports/rollup.sql",
    "my reports/v1--init.sql",
    "daily rollup (2).sql",
    "update prices.sql",
    "create table orders.sql",
    "export from crm.sql",
    "report #2.sql",
    "./select a from b.sql",
    "/jobs/old -- keep/rollup.sql",
    "gs://bucket/a -- b.sql",
]
STATEMENTS = [
    "vacuum",
    "create table u as from t -- from rollup.sql",
    "create table u as\nfrom t\n-- from sql/rollup.sql",
    "  select 1/2--rollup.sql",
    "(select 1) -- rollup.sql",
    "checkpoint;--rollup.sql",
    "COLLECT STATISTICS ON t -- rollup.sql",
    "CALL d.p() # rollup.sql",
    "/* daily */ select 1 -- rollup.sql",
    "-- rollup.sql",
    "insert into u select * from logs.sql",
]


@pytest.mark.parametrize("text", FILES + STATEMENTS)
def test_sql_is_told_from_the_name_of_its_file(text):
    assert names_sql_file(text) == (text in FILES)

"""A million shuffled changes into ten million rows, against DuckDB's own read and MERGE.

uv run benchmarks/merge.py
"""

import shutil
import statistics
import sys
import tempfile
import time
from pathlib import Path

import duckdb

from beamload.launchers import load

ROWS = int(sys.argv[1]) if sys.argv[1:] else 10_000_000
VALUES = "'name ' || (i % 9973) AS name, (i % 100000) * 0.01 AS amount, 'U' AS op"
# A tenth of the changes delete, and some are to new keys or to the same key.
CHANGES = f"""
SELECT * REPLACE (if(seq % 10 = 0, 'D', op) AS op) FROM (
    SELECT (hash(i) % {ROWS * 11 // 10})::BIGINT AS id, i + 1 AS seq, {VALUES}
    FROM range({ROWS // 10}) r(i))
"""
THEIRS = """
MERGE INTO t USING (
    FROM read_csv($file, sample_size = -1)
    QUALIFY row_number() OVER (PARTITION BY id ORDER BY seq DESC) = 1) s ON t.id = s.id
WHEN MATCHED AND s.seq >= t.seq AND s.op = 'D' THEN DELETE
WHEN MATCHED AND s.seq >= t.seq THEN UPDATE SET seq = s.seq, name = s.name, amount = s.amount
WHEN NOT MATCHED AND s.op <> 'D' THEN INSERT BY NAME
"""


def ours(database, file):
    options = {"if_exists": "merge", "key": "id", "order_by": "seq", "delete_when": "op=D"}
    load(file, to=database, table="t", **options)


def theirs(database, file):
    with duckdb.connect(database) as connection:
        connection.execute(THEIRS, {"file": str(file)})


def timed(merge, folder):
    database = shutil.copy(folder / "start.duckdb", folder / "w.duckdb")
    started = time.process_time()
    merge(database, folder / "changes.csv")
    seconds = time.process_time() - started
    with duckdb.connect(database) as connection:
        return seconds, connection.sql("SELECT count(*), sum(hash(t)) FROM t").fetchall()


with tempfile.TemporaryDirectory() as name:
    folder = Path(name)
    with duckdb.connect(folder / "start.duckdb") as start:
        table = f"SELECT i AS id, 0::BIGINT AS seq, {VALUES} FROM range({ROWS}) r(i)"
        start.sql(f"SELECT * REPLACE (amount::DECIMAL(18, 2) AS amount) FROM ({table})").create("t")
        start.sql(CHANGES).write_csv(str(folder / "changes.csv"))
    runs = [[timed(merge, folder) for merge in (ours, theirs)] for _ in range(3)]
assert all(one[1] == other[1] for one, other in runs), "The tables differ."
first, second = (statistics.median(run[n][0] for run in runs) for n in range(2))
print(f"beamload {first:.1f} CPU s, DuckDB {second:.1f} CPU s: {first / second:.2f} ×")

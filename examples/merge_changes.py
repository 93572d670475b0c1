"""Change files that come late and out of order still give the right table.

python examples/merge_changes.py
"""

from pathlib import Path

from beamload.launchers import load

for file in sorted(Path(__file__).with_name("data").glob("changes/*.csv")):
    report = load(
        file,
        to="shop.duckdb",
        table="people",
        if_exists="merge",
        key="customer_id",
        order_by="seq",
        delete_when="op=D",
    )
    counts = report.rows_inserted, report.rows_updated, report.rows_deleted, report.rows_stale
    print("{}: {} inserted, {} updated, {} deleted, {} stale".format(file.name, *counts))

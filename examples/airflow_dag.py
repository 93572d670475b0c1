"""An Airflow DAG: a load, and then a Beam program. Both write into the folder `out`."""

from pathlib import Path

from airflow.sdk import DAG, task

from beamload.launchers.airflow import LaunchOperator, LoadOperator

HERE = Path(__file__).parent

with DAG("orders", params={"out": "."}, default_args={"retries": 2}) as dag:
    orders = LoadOperator(
        task_id="load_orders",
        source=str(HERE / "data/orders.csv"),
        to="{{ params.out }}/shop.duckdb",
        table="orders",
        report="{{ params.out }}/report.json",
    )

    @task
    def rows_loaded(report: dict) -> int:
        return report["rows_loaded"]

    LaunchOperator(
        task_id="sum_squares",
        program=str(HERE / "launch/python/squares.py"),
        options={"up_to": rows_loaded(orders.output), "output": "{{ params.out }}/sum.txt"},
    )

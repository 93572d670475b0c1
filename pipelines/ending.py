"""The end of a pipeline of loads: the SQL that follows them, and their reports."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace

from beamload.pipelines.table_load import TableLoad
from beamload.transforms import stores
from beamload.transforms.records.errors import BeamloadError, LoadError
from beamload.transforms.records.report import LoadReport
from beamload.transforms.warehouses import Warehouse


@dataclass(frozen=True)
class Ending:
    warehouses: Sequence[Warehouse]
    statements: Sequence[Sequence[str]]
    """For each load."""
    report_uris: Sequence[str]

    @classmethod
    def of(cls, loads: Sequence[TableLoad], report_uris: Sequence[str]) -> "Ending":
        return cls(
            [load.request.warehouse for load in loads],
            [load.statements() for load in loads],
            [stores.normalize(uri) for uri in report_uris],
        )

    def __call__(self, reports: Sequence[LoadReport]) -> list[LoadReport]:
        """Takes a report for each load. It saves them before it raises for any that failed."""
        reports = self._after_sql(list(reports))
        lines = "".join(f"{json.dumps(report.as_json())}\n" for report in reports).encode()
        failures = [report.failure for report in reports if report.failure]
        for uri in self.report_uris:
            try:
                stores.write_bytes(uri, lines, self.warehouses[0].options)
            except BeamloadError as error:
                outcome = "; ".join(f"{report.table}: {report.status}" for report in reports)
                failures.append(LoadError(f"The report was not saved ({outcome}). {error}"))
        if failures:
            raise type(failures[0])("\n".join(map(str, failures)))
        return reports

    def _after_sql(self, reports: list[LoadReport]) -> list[LoadReport]:
        """It runs after a skipped load too: the run that loaded may have died before its SQL."""
        for place, (warehouse, statements) in enumerate(
            zip(self.warehouses, self.statements, strict=True)
        ):
            for number, sql in enumerate(statements, 1):
                if any(report.failure for report in reports):
                    return reports
                try:
                    warehouse.run_sql(sql)
                except BeamloadError as error:
                    report = reports[place]
                    message = (
                        f"{report.table} was {report.status}, but SQL {number} after it failed."
                    )
                    reports[place] = replace(report, failure=LoadError(f"{message} {error}"))
        return reports

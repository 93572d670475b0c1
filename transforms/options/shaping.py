"""Options that change rows with SQL, between reading and writing."""

from pydantic import Field

from beamload.transforms.options.base import Options, Texts


class ShapeOptions(Options):
    select: str | None = Field(
        default=None,
        description='The columns to load, in DuckDB\'s SQL: "id, sha256(ssn) AS ssn", or '
        '"* EXCLUDE (ssn)".',
    )
    where: str | None = Field(
        default=None, description="A condition in SQL. Other rows are dropped, and counted."
    )
    require: Texts = Field(
        default=(), description="A condition in SQL. A row for which it is not true is a reject."
    )

"""Whether a row sums up others: by what it lacks, and by its numbers."""

import math
import re
from collections.abc import Sequence

from beamload.transforms.formats.csv.cells import NUMBER, YEAR, Row, kind


def has_own_values(row: Row, record: Row) -> bool:
    """Besides its label it has a text, a date, or a year like this record, which a sum has not."""
    label = row.cells[0].strip() or (row.filled[0] if row.label else "")
    words = (kind(cell) not in (NUMBER, "percent", "") for cell in row.filled if cell != label)
    years = (all(map(YEAR.fullmatch, pair)) for pair in zip(row.cells, record.cells, strict=False))
    return any(words) or (row is not record and any(years))


def amounts(row: Row, others: Sequence[Row]) -> list[tuple[float, list[float]]]:
    """Each of the row's numbers, with those of the others in its column."""
    found = []
    for place in (place for place in row.kinds if row.kinds[place] == NUMBER):
        cells = [other.cells[place] for other in (row, *others) if other.kinds.get(place) == NUMBER]
        # A mark that three digits follow may be one of thousands.
        marks = re.findall(r"[.,](?!\d{3}\b)", " ".join(cells))
        total, *values = (_amount(cell, marks[0] if marks else ".") for cell in cells)
        found.append((total, values))
    return [(total, values) for total, values in found if values]


def proof_of_sum(row: Row, others: Sequence[Row]) -> int:
    """About how many digits would have to agree by chance, if the row is not their sum."""
    columns = amounts(row, others)
    adding = [
        max(len(f"{value:.15g}".replace(".", "").strip("-0")) for value in values)
        for total, values in columns
        if math.isclose(total, sum(values), abs_tol=0.005)
        if total and (row.label or total not in values)
    ]
    enough = adding and (row.label or len(adding) * 2 >= len(columns))
    return sum(adding) + (len(others) > 2) if enough else 0


def _amount(cell: str, mark: str) -> float:
    digits = re.sub(f"[^0-9{mark}]", "", cell).replace(mark, ".")
    value = float(digits) if digits.replace(".", "", 1).isdecimal() else 0.0
    return -value if re.search("[-(]", cell) else value

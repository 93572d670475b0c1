"""Proves that Arrow has changed nothing in parsing whole numbers or dates.

Arrow reads `007`, ` 7` and `-0` as numbers. But each such spelling is longer than the plain one. So
if the plain spellings of all that it made add up to the size of the text, every value was spelled
plainly, and its text can be had back exactly. Only a hexadecimal number can be as short.
"""

import numpy as np
import pyarrow as pa

from beamload.transforms.formats.blocks import codes_of
from beamload.transforms.schema.dates import FIRST_DAY


def plain_values(texts: pa.Array, kind: pa.DataType) -> pa.Array | None:
    """Parses texts as INT64 or DATE. Returns None unless each is spelled plainly."""
    codes = codes_of(texts)
    # Arrow would take hexadecimal numbers, and is slow to refuse fractions.
    if codes.max(initial=0) > ord("9") or (codes == ord(".")).any():
        return None
    try:
        values = texts.cast(kind)
    except pa.ArrowInvalid:
        return None
    return values if plain_size(values) == len(codes) else None


def plain_size(values: pa.Array) -> int:
    """Returns how many bytes it takes to spell these numbers or dates, or too few."""
    values = values.drop_null() if values.null_count else values
    if not len(values):
        return 0
    if values.type == pa.date32():
        has_year_zero = values.view(pa.int32()).to_numpy().min() < FIRST_DAY
        return 0 if has_year_zero else 10 * len(values)
    numbers = values.to_numpy()
    size = len(numbers)
    if numbers.min() < 0:
        size += int(np.count_nonzero(numbers < 0))
        numbers = np.abs(numbers)
    for digits in range(1, len(str(numbers.max()))):
        size += int(np.count_nonzero(numbers >= 10**digits))
    return size

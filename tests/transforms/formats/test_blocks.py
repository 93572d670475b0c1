import re
from itertools import product

from beamload.transforms.formats import blocks


def test_a_line_ends_at_any_line_end_but_a_last_cr():
    for size in range(6):
        for data in map(bytes, product(b"x\r\n", repeat=size)):
            ends = [end.end() for end in re.finditer(rb"\r\n|\n|\r(?!\Z)", data)]
            assert blocks.line_offsets(data).tolist() == [0, *ends]

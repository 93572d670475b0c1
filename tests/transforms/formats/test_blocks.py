import re
from itertools import product

from beamload.transforms.formats import blocks


def test_lines_end_alike_wherever_the_pieces_meet(monkeypatch):
    monkeypatch.setattr(blocks, "CACHED_SIZE", 8)
    for before, size in product([0, 5, 7], range(6)):
        for letters in product(b"x\r\n", repeat=size):
            data = b"x" * before + bytes(letters)
            ends = [end.end() for end in re.finditer(rb"\r\n|\n|\r(?!\Z)", data)]
            assert blocks.line_offsets(data).tolist() == [0, *ends]

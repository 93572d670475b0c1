"""Where rows came from survives its way through a batch's metadata."""

import numpy as np
import pytest

from beamload.transforms.records.origins import Origins


@pytest.mark.parametrize("count", [0, 1, 2, 5, 1000])
def test_origins_decode_as_they_were(count):
    dice = np.random.default_rng(count)
    for _ in range(20):
        lines = np.cumsum(dice.integers(1, 3, count)) * (dice.random(count) < 0.8)
        given = Origins(("a.csv", "b\n.csv"), dice.integers(0, 2, count), lines)
        (encoded,) = given.encode().splitlines()
        assert Origins.decode(encoded).as_arrays() == given.as_arrays()

"""Nearest Resize picks the pixel that exact arithmetic picks."""

import math
from fractions import Fraction
from itertools import product

import numpy as np
import pytest

from hetero_async.device import Cancel
from tests.devices.numpy_engine.running import compiled
from tests.models import parse

HALF = Fraction(1, 2)
COORDINATES = {
    "half_pixel": lambda at, old, new: (at + HALF) * old / new - HALF,
    "half_pixel_symmetric": lambda at, old, new: (at + HALF) * old / new - HALF,
    "pytorch_half_pixel": lambda at, old, new: (at + HALF) * old / new - HALF if new > 1 else 0,
    "asymmetric": lambda at, old, new: Fraction(at * old, new),
    "align_corners": lambda at, old, new: Fraction(at * (old - 1), max(new - 1, 1)),
}
ROUNDINGS = {
    "floor": math.floor,
    "ceil": math.ceil,
    "round_prefer_floor": lambda at: math.ceil(at - HALF),
    "round_prefer_ceil": lambda at: math.floor(at + HALF),
}


def nearest(transform, rounding, given="sizes"):
    kind, operands = ("int64", "x, , , to") if given == "sizes" else ("float", "x, , to")
    attributes = f'coordinate_transformation_mode="{transform}", nearest_mode="{rounding}"'
    return parse(f"g (float[n] x, {kind}[1] to) => (float[m] y) {{ y = Resize<{attributes}>({operands}) }}")


@pytest.mark.parametrize(("transform", "rounding"), list(product(COORDINATES, ROUNDINGS)))
def test_sizes_give_exact_coordinates(transform, rounding):
    runner = compiled(nearest(transform, rounding)).runner()
    for old, new in product((1, 3, 7, 14, 20, 26, 30, 36), range(1, 40)):
        exact = [ROUNDINGS[rounding](COORDINATES[transform](at, old, new)) for at in range(new)]
        (y,) = runner([np.arange(old, dtype=np.float32), np.array([new])], Cancel())
        assert y.tolist() == np.clip(exact, 0, old - 1).tolist(), (old, new)


def test_a_tie_survives_the_rounding_of_a_scale():
    runner = compiled(nearest("half_pixel", "round_prefer_ceil", "scales")).runner()
    (y,) = runner([np.arange(20, dtype=np.float32), np.float32([0.3])], Cancel())
    assert y.tolist() == [1, 5, 8, 11, 15, 18]

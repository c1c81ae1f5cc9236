import numpy as np
import pytest

from hetero_async.quantising.compensating import LARGEST_CODE, compensated
from tests.devices.ort.running import random


def test_channels_that_move_together_make_up_for_each_other():
    rows = random(2000, 8) @ random(8, 100, seed=1) + random(2000, 100, seed=2) / 10
    weights = (random(1, 20, 100, 1, seed=3) * 30).clip(-LARGEST_CODE, LARGEST_CODE)
    codes = compensated(weights, rows[:1000], (), 0)
    assert (codes == np.rint(codes)).all() and np.abs(codes).max() == LARGEST_CODE
    better, nearest = (
        np.linalg.norm((each - weights)[0, :, :, 0] @ rows[1000:].T) for each in (codes, np.rint(weights))
    )
    assert better < 0.6 * nearest


@pytest.mark.parametrize("shape", [(1, 50, 3, 9), (50, 1, 1, 9)], ids=["dense", "depthwise"])
def test_the_places_of_a_window_make_up_for_each_other_on_smooth_inputs(shape):
    weights = random(*shape) * 10
    codes = compensated(weights, random(500, shape[0] * shape[2]), (3, 3), 0.95)
    better, nearest = (np.linalg.norm((each - weights).sum(3)) for each in (codes, np.rint(weights)))
    assert better < 0.7 * nearest

from itertools import combinations

import numpy as np
import pytest

from hetero_async.device import Cancel
from hetero_async.formats import read_model
from tests.devices.numpy_engine.random_graphs import SHAPE, RandomGraph
from tests.devices.numpy_engine.running import assert_close, compiled


def check(seed):
    model = read_model(RandomGraph(seed).model(blocks=2 + seed % 9))
    optimised, plain = (compiled(model, optimise=choice).runner() for choice in (True, False))
    rng, results = np.random.default_rng(seed), []
    for batch in (2, 2, 2, 1, 40, 1, 40, 2, 1, 40, 0, 0, 0):
        inputs = [rng.normal(size=(*SHAPE, batch)).astype(np.float32).transpose(3, 0, 1, 2) for _ in "xy"]
        inputs[seed % 2] = inputs[seed % 2].copy()
        for array in inputs:
            array.flags.writeable = False
        results.append((optimised(inputs, Cancel()), plain(inputs, Cancel())))
        assert all(output.flags.writeable for output in results[-1][0])
        assert not any(np.shares_memory(*pair) for pair in combinations([*results[-1][0], *inputs], 2))
    for actual, expected in results:  # only now, so that a later call that overwrote a result would show
        for output, wanted in zip(actual, expected, strict=True):
            assert_close(output, wanted, 1e-4, 1e-4 * np.abs(wanted).max(initial=1))


@pytest.mark.parametrize("seed", range(100))
def test_optimised_equals_unoptimised(seed):
    check(seed)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(100, 1500))
def test_optimised_equals_unoptimised_on_many_more(seed):
    check(seed)

"""Whole networks against ONNX Runtime, in an arena close to the least that could do."""

import numpy as np
import pytest

from hetero_async.device import Cancel
from tests.devices.numpy_engine import mobile
from tests.devices.numpy_engine.running import assert_close, compiled, plans, weights
from tests.models import LIGHT_NETWORKS, light_network, minilm, ort_outputs, tokenize

SLOW = [pytest.param(name, marks=pytest.mark.slow) for name in ("mobilenet_v2", "efficientnet_b0", *LIGHT_NETWORKS)]


def check(model, feeds):
    runner = compiled(model, reference_fallback=False).runner()
    for feed in feeds:
        expected = ort_outputs(model, feed)
        assert_close(runner(list(feed.values()), Cancel()), expected, 1e-4, 2e-5 * np.abs(expected[0]).max())
    (plan,) = plans(runner)
    assert plan.memory.size <= 1.1 * plan.memory.lower_bound


@pytest.mark.parametrize("name", ["mobilenet_v3_small", *SLOW])
def test_image_network(name):
    model = light_network(name) if name in LIGHT_NETWORKS else getattr(mobile, name)()
    check(model, [{model.graph.input[0].name: weights(1, 3, 224, 224, seed=seed) * 4} for seed in range(3)])


@pytest.mark.slow
def test_minilm():
    check(minilm(), [tokenize([f"A {animal} sat on the mat.", "Hello"]) for animal in ("cat", "dog", "fox")])

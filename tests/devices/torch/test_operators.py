"""Each operator is right or declined: op by op, while recording, and replayed."""

import numpy as np
import pytest

from hetero_async.device import Cancel
from tests.devices.numpy_engine import running as numpy_engine
from tests.devices.numpy_engine.random_graphs import SHAPE, RandomGraph
from tests.devices.numpy_engine.running import assert_close
from tests.devices.numpy_engine.test_operators import BY_OPERATOR, trials, versions
from tests.devices.torch.running import as_model, compiled, refusals


def compare(device, op_type, *, every_version):
    compared = 0
    for version in versions(op_type):
        for _, proto, check_program in trials(op_type, *version):
            if not refusals(device, model := as_model(proto)):
                check_program(compiled(device, model))
                compared += 1
        if compared and not every_version:
            break
    assert compared
    assert not getattr(device, "failed_captures", [])


@pytest.mark.parametrize("op_type", BY_OPERATOR)
def test_newest_version_of_an_operator_matches_onnx_runtime(cpu, op_type):
    compare(cpu, op_type, every_version=False)


@pytest.mark.slow
@pytest.mark.parametrize("op_type", BY_OPERATOR)
def test_every_version_of_an_operator_matches_onnx_runtime(device, op_type):
    compare(device, op_type, every_version=True)


@pytest.mark.parametrize(
    "seed", [*range(8), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(8, 150))]
)
def test_random_graphs_match_numpy_as_shapes_and_contents_change(device, seed):
    model = as_model(RandomGraph(seed).model(blocks=2 + seed % 9))
    ours, plain = compiled(device, model).runner(), numpy_engine.compiled(model, optimise=False).runner()
    rng, results = np.random.default_rng(seed), []
    for batch in (2, 2, 2, 1, 5, 1, 2, 1):
        inputs = [rng.normal(size=(*SHAPE, batch)).astype(np.float32).transpose(3, 0, 1, 2) for _ in "xy"]
        results.append((ours(inputs, Cancel()), plain(inputs, Cancel())))
    for actual, expected in results:  # only now, so that a later call that overwrote a result would show
        for output, wanted in zip(actual, expected, strict=True):
            assert_close(output, wanted, 1e-4, 1e-4 * np.abs(wanted).max(initial=1))

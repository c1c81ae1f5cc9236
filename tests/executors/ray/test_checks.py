"""The gate and the self-check work inside the actors, and the driver hears what they found."""

import numpy as np
import pytest

import hetero_async as ha
from hetero_executors.ray.proxy import RemoteDevice
from tests.compiling.mocks import CHAIN, Mock, assert_right, chain, core_with, crowd, rows
from tests.models import parse

pytestmark = pytest.mark.usefixtures("cluster")


class Fusing(Mock):
    def __init__(self):
        super().__init__({"Sin", "Neg"})

    def takes_empty(self, node):
        return False


def test_a_fault_is_repaired_in_the_actor_and_no_resident_tensor_is_fetched(monkeypatch):
    monkeypatch.setattr(RemoteDevice, "to_host", lambda *arguments: pytest.fail("a tensor was fetched"))
    options = {"executor": "ray", "cuts": ["a"], "max_batch_size": 1}
    with core_with(MOCK=Fusing).compile_model(CHAIN, "MOCK", **options) as compiled:
        assert_right(compiled, rows(2))
        assert_right(compiled, rows(0))
        (note,) = compiled.plan.notes
    assert note.startswith("stage 1 on MOCK") and "repaired by a cut after 'b'" in note


def test_without_verifying_the_fault_stays():
    with core_with(MOCK=Fusing).compile_model(CHAIN, "MOCK", executor="ray", verify=False) as compiled:
        np.testing.assert_allclose(compiled.infer_sync(rows(1))[0], chain(rows(1)) + 1, atol=1e-5)
        assert not compiled.plan.notes


def test_export_and_the_cache_keep_the_repair(tmp_path):
    core, options = core_with(MOCK=Fusing), {"executor": "ray", "cache_dir": tmp_path}
    with core.compile_model(CHAIN, "MOCK", **options) as first:
        assert_right(first, rows(1))
        blob = first.export_model()
    with core.compile_model(CHAIN, "MOCK", **options) as cached:
        assert cached.loaded_from_cache and cached.plan.notes == first.plan.notes != ()
        assert_right(cached, rows(1))
    with core.import_model(blob, executor="ray", verify=False) as imported:  # only the stored repair can help it
        assert imported.plan.notes == first.plan.notes
        assert_right(imported, rows(1))


@pytest.mark.asyncio
async def test_in_a_crowd_a_bad_call_is_an_input_error_and_one_with_nan_is_right():
    model = parse("g (float[n,k] x) => (y) { r = Relu(x)  y = MatMul(r, w) }", w=np.eye(4, dtype=np.float32))
    inputs = [rows(1, seed) for seed in range(12)]
    inputs[3], inputs[7] = np.ones((1, 3), np.float32), np.full((1, 4), np.nan, np.float32)
    async with ha.compile_model(model, "OPENVINO", executor="ray", max_batch_size=6) as compiled:
        results = await crowd(compiled, inputs)
    assert (
        isinstance(error := results.pop(3), ha.InputError) and "'y' (MatMul)" in str(error) and "'x'" in str(error)
    )
    np.testing.assert_allclose(results, np.maximum(inputs[:3] + inputs[4:], 0), atol=1e-6)

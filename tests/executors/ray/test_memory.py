import sys

import numpy as np
import pytest

import hetero_async as ha
from hetero_executors.ray import RayExecutor
from tests.executors.ray.parts import held_objects, inside, replicas_of, until
from tests.executors.ray.weighing import held_here, lookup, products, weigh

pytestmark = [
    pytest.mark.slow,
    pytest.mark.usefixtures("cluster"),
    pytest.mark.skipif(sys.platform != "linux", reason="reads /proc"),
]

MIB, SLACK = 96, 48
DEVICES = ["NUMPY", "ORT", "OPENVINO"]


@pytest.mark.parametrize("device", DEVICES)
def test_an_actor_has_no_copy_of_a_table(device):
    assert weigh(lookup, MIB, device, batch=1).private < SLACK


@pytest.mark.parametrize(
    ("device", "options", "copies"),
    [
        ("NUMPY", {"batch": 1}, 0),
        ("ORT", {"batch": 1}, 1),
        ("ORT", {"cached": True}, 1),
        ("OPENVINO", {}, 1),
        ("OPENVINO", {"cached": True}, 1),
        ("OPENVINO", {"batch": 1}, 2),  # it packs them for each compiled model
    ],
)
def test_an_actor_has_only_the_copy_of_a_matrix_that_its_runtime_packs(device, options, copies):
    held = weigh(products, MIB, device, **options)
    assert held.private < copies * MIB + SLACK
    assert "cached" in options or MIB - SLACK < held.shared < MIB + SLACK


@pytest.mark.asyncio
async def test_closing_frees_the_weights_in_the_store():
    before = set(held_objects())
    with ha.compile_model(products(MIB, 1)[0], "NUMPY", executor="ray") as compiled:
        await compiled.warm_up()
        assert len(set(held_objects()) - before) >= MIB // 16
    await until(lambda: set(held_objects()) <= before)


@pytest.mark.parametrize("device", DEVICES)
def test_a_stage_over_2_gib_compiles_and_answers(device):
    """The store is smaller, so Ray keeps the table in a file."""
    model, request, answer = lookup(2100, 1)
    with ha.compile_model(model, device, executor=RayExecutor(resources={"near": 1})) as compiled:
        np.testing.assert_array_equal(compiled.infer_sync(request)[0], answer)
        assert inside(replicas_of(compiled)[0], held_here).private < 300

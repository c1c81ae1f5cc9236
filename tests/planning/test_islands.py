import numpy as np
import pytest

import hetero_async as ha
from hetero_devices.simulated import SimulatedDevice
from tests.measuring.devices import Paced, chain, core_with

W = np.eye(8, dtype=np.float32)


def devices_of(model, first=None):
    core = core_with(A=first or SimulatedDevice(["Relu", "Neg", "Softmax"]))
    return [stage.device for stage in core.plan_model(model, "A,NUMPY").stages]


@pytest.mark.parametrize("nodes", [["MatMul w", "Relu", "Neg", "MatMul w"], ["Relu", "MatMul w", "Relu"]])
def test_a_few_elementwise_nodes_do_not_get_a_stage_on_an_accelerator(nodes):
    assert devices_of(chain(nodes, w=W)) == ["NUMPY"]


@pytest.mark.parametrize("middle", [["Relu", "Softmax"], ["Neg"] * 17])
def test_a_heavier_node_or_many_light_ones_do(middle):
    assert devices_of(chain(["MatMul w", *middle, "MatMul w"], w=W)) == ["NUMPY", "A", "NUMPY"]


def test_a_pinned_island_stays():
    model = ha.read_model(chain(["MatMul w", "Relu", "Neg", "MatMul w"], w=W))
    next(node for node in model.get_ordered_ops() if node.op_type == "Neg").affinity = "A"
    assert devices_of(model) == ["NUMPY", "A", "NUMPY"]


def test_a_device_on_the_cores_keeps_what_the_list_gives_it():
    assert devices_of(chain(["MatMul w", "Relu"], w=W), Paced(op_types=["Relu"], on_cores=True)) == ["NUMPY", "A"]


def test_an_island_stays_if_no_neighbour_can_run_it():
    core = core_with(A=SimulatedDevice(["Relu"]), B=SimulatedDevice(["MatMul"]))
    assert [stage.device for stage in core.plan_model(chain(["MatMul w", "Relu"], w=W), "A,B").stages] == ["B", "A"]

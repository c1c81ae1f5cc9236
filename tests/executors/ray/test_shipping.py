import pickle
import threading

import ml_dtypes
import numpy as np
import pytest
import ray
from ray import cloudpickle

import hetero_async as ha
from hetero_async import ops
from hetero_async.graph.node import Constant
from hetero_executors.ray.shipping import Weights, packed

TABLE = np.arange(1 << 18, dtype=np.float32).reshape(512, 512) % 7


def shipped(model, *, with_functions=True):
    return pickle.loads(cloudpickle.dumps(packed(model, Weights(), with_functions=with_functions))).unpacked()


def test_a_chain_deeper_than_the_stack_arrives_in_order():
    value = ops.parameter([2])
    for _ in range(3000):
        value = ops.neg(value)
    model = ha.Model(value)
    assert [node.name for node in shipped(model).all_nodes()] == [node.name for node in model.all_nodes()]


def test_bodies_weights_and_functions_arrive():
    sequence, step, total = ops.parameter([None, 2]), ops.parameter([1, 2]), ops.parameter([1, 2])
    iterator, following = ops.tensor_iterator(), total + step * np.float32([2, 3])
    iterator.set_body(ha.Model(following))
    iterator.set_sliced_input(step, sequence, start=0, stride=1, part_size=1, end=-1, axis=0)
    iterator.set_merged_input(total, [[0.0, 0.0]], following)
    sums = iterator.get_concatenated_slices(following, axis=0)
    model = ha.Model(ops.python(lambda x: x + 1, [sums], sums))
    assert shipped(model).evaluate(np.float32([[1, 2], [3, 4]]))[0].tolist() == [[3, 7], [9, 19]]


@pytest.mark.parametrize(
    "table",
    [TABLE, TABLE.T, TABLE[::2], TABLE.astype(ml_dtypes.bfloat16)],
    ids=["plain", "transposed", "strided", "bfloat16"],
)
def test_two_programs_read_a_weight_at_one_place_in_the_store(cluster, table):
    model, weights = ha.Model(ops.gather(table, ops.parameter([1], np.int64))), Weights()
    shipments = [packed(each, weights, with_functions=True) for each in (model, model.clone())]
    first, second = (heaviest(ray.get(ray.put(shipment)).unpacked()) for shipment in shipments)
    assert first.ctypes.data == second.ctypes.data != heaviest(model).ctypes.data
    np.testing.assert_array_equal(first, table, strict=True)


def heaviest(model):
    return max((node.array for node in model.all_nodes() if isinstance(node, Constant)), key=np.size)


@pytest.mark.slow
@pytest.mark.parametrize("device", ["NUMPY", "ORT", "OPENVINO", "TORCH.cpu"])
def test_every_device_compiles_a_shipped_model(cluster, device):
    pytest.importorskip({"ORT": "onnxruntime"}.get(device, device.partition(".")[0].lower()))
    shipment = packed(ha.Model(ops.parameter([None, 512]) @ TABLE), Weights(), with_functions=True)
    with ha.compile_model(ray.get(ray.put(shipment)).unpacked(), device) as compiled:
        np.testing.assert_array_equal(compiled.infer_sync(TABLE[:2])[0], TABLE[:2] @ TABLE)


def test_a_function_that_stays_behind_need_not_be_picklable():
    x, lock = ops.parameter([2]), threading.Lock()
    model = ha.Model(ops.python(lambda x: lock and x, [x], x, name="local"))
    assert "local" in [node.name for node in shipped(model, with_functions=False).all_nodes()]

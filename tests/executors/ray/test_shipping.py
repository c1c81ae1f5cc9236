import pickle
import threading

import numpy as np
from ray import cloudpickle

import hetero_async as ha
from hetero_async import ops
from hetero_executors.ray.shipping import packed


def shipped(model, *, with_functions=True):
    return pickle.loads(cloudpickle.dumps(packed(model, with_functions=with_functions))).unpacked()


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


def test_weights_travel_outside_the_pickle():
    model = ha.Model(ops.parameter([1, 256]) @ np.ones((256, 256), np.float32))
    buffers = []
    pickled = cloudpickle.dumps(packed(model, with_functions=True), protocol=5, buffer_callback=buffers.append)
    assert len(pickled) < 4096 and sum(buffer.raw().nbytes for buffer in buffers) == 256 * 256 * 4


def test_a_function_that_stays_behind_need_not_be_picklable():
    x, lock = ops.parameter([2]), threading.Lock()
    model = ha.Model(ops.python(lambda x: lock and x, [x], x, name="local"))
    assert "local" in [node.name for node in shipped(model, with_functions=False).all_nodes()]

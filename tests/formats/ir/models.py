"""Small models built with OpenVINO, each with inputs for it."""

import numpy as np
import openvino as ov
import openvino.opset13 as ops
from openvino.op.util import Variable, VariableInfo

from hetero_async.formats.onnx.conversion import to_onnx
from tests.models import ort_outputs


def floats(*shape):
    return np.random.default_rng(0).standard_normal(shape).astype(np.float32)


def saved(model, folder, compress=False):
    ov.save_model(model, folder / "model.xml", compress_to_fp16=compress)
    return folder / "model.xml"


def run_openvino(path, inputs):
    return list(ov.Core().compile_model(path, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})(inputs).values())


def run_lowered(model, inputs):
    proto = to_onnx(model)
    return ort_outputs(proto, {info.name: array for info, array in zip(proto.graph.input, inputs, strict=True)})


def perceptron():
    x = ops.parameter([-1, 4], np.float32, name="x")
    product = ops.matmul(x, ops.constant(floats(4, 3), name="w"), False, False, name="product")
    return ov.Model([ops.softmax(ops.relu(product, name="hidden"), 1)], [x]), [floats(2, 4)]


def branches():
    flag, x, y = ops.parameter([], bool), ops.parameter([3], np.float32), ops.parameter([3], np.float32)
    a, b, c = (ops.parameter([3], np.float32) for _ in range(3))
    then_body = ov.Model([ops.subtract(a, b), ops.relu(a)], [b, a])
    else_body = ov.Model([ops.abs(c), ops.multiply(c, floats(3))], [c])
    node = ops.if_op(flag)
    node.set_then_body(then_body)
    node.set_else_body(else_body)
    node.set_input(x.output(0), a, None)
    node.set_input(y.output(0), b, c)
    outputs = [node.set_output(then_body.results[n], else_body.results[1 - n]) for n in (1, 0)]
    return ov.Model(outputs, [flag, x, y]), [np.array(True), floats(3), floats(3) * 3]


def loop(counter=True):
    """Adds the iteration's number, or 1, `count` times. It gives the last sum and all of them."""
    count, x = ops.parameter([], np.int64), ops.parameter([1, 2], np.float32)
    number, carried = ops.parameter([], np.int64), ops.parameter([1, 2], np.float32)
    total = ops.add(carried, ops.convert(number, "f32") if counter else np.float32(1))
    body = ov.Model([total, ops.constant(np.array(True))], [carried, number] if counter else [carried])
    node = ops.loop(count, ops.constant(np.array(True)))
    node.set_function(body)
    node.set_special_body_ports([1 if counter else -1, 1])
    node.set_merged_input(carried, x.output(0), total.output(0))
    outputs = [
        node.get_iter_value(total.output(0), -1),
        node.get_concatenated_slices(total.output(0), 0, 1, 1, -1, 0),
    ]
    return ov.Model(outputs, [count, x]), [np.array(3), floats(1, 2)]


def iterator(start=-1, end=0):
    """A running sum, from the last column to the first."""
    x, first = ops.parameter([2, 6], np.float32), ops.parameter([2, 1], np.float32)
    column, carried = ops.parameter([2, 1], np.float32), ops.parameter([2, 1], np.float32)
    total = ops.add(column, carried)
    node = ops.tensor_iterator()
    node.set_body(ov.Model([total], [column, carried]))
    node.set_sliced_input(column, x.output(0), start, -1, 1, end, 1)
    node.set_merged_input(carried, first.output(0), total.output(0))
    outputs = [
        node.get_iter_value(total.output(0), -1),
        node.get_concatenated_slices(total.output(0), -1, -1, 1, 0, 1),
    ]
    return ov.Model(outputs, [x, first]), [floats(2, 6), floats(2, 1)]


def stateful():
    """Sums its inputs, starting from 10."""
    info = VariableInfo()
    info.data_shape, info.data_type, info.variable_id = ov.PartialShape([2]), ov.Type.f32, "sum"
    variable, x = Variable(info), ops.parameter([2], np.float32, name="x")
    total = ops.add(ops.read_value(ops.constant(np.full(2, 10, np.float32)), variable), x)
    return ov.Model(results=[ops.result(total)], sinks=[ops.assign(total, variable)], parameters=[x])


EXAMPLES = [perceptron, branches, loop, iterator]

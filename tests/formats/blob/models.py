"""A model with a little of everything, and the means to take a blob apart and seal it again."""

import io
import re

import numpy as np

import hetero_async as ha
from hetero_async import ops
from hetero_async.formats.blob.framing import read_line, read_payloads, write_container

WEIGHTS = np.float32([[1, 2], [3, 4]])


def shift(x, by):
    return x + np.float32(by)


def new_core():
    core = ha.Core()
    core.register_op("com.example::Shift", shift, rowwise=True)
    return core


def everything():
    """Weights, a Python operator, a loop, a branch, state, strings and an input that is an output."""
    x = ops.parameter([1, 2], name="x")
    shifted = ops.custom("com.example::Shift", [ops.matmul(x, WEIGHTS)], "f32[1,2]", name="shift", by=0.5)
    column, carried = ops.parameter([1, 1]), ops.parameter([1, 1])
    running, loop = column + carried, ops.tensor_iterator()
    loop.set_body(ha.Model(running, [column, carried]))
    loop.set_sliced_input(column, shifted, axis=1)
    loop.set_merged_input(carried, np.zeros((1, 1), np.float32), running)
    summed = loop.get_iter_value(running)
    a, b, branch = ops.parameter([1, 1]), ops.parameter([1, 1]), ops.if_op(ops.reduce_sum(x) > 0)
    branch.set_then_body(ha.Model(a * 2, [a]))
    branch.set_else_body(ha.Model(-b, [b]))
    branch.set_input(summed, a, b)
    chosen = branch.set_output(branch.get_then_body().results[0], branch.get_else_body().results[0])
    total = ops.read_value(np.zeros((1, 1), np.float32), "total") + chosen
    total.name = "total"
    return ha.Model(
        [total, ops.constant(np.array(["a", "é"])), x], [x], sinks=ops.assign(total, "total"), name="all"
    )


def check_everything(compiled):
    request = compiled.create_infer_request()
    assert request.infer_sync([[[1, 1]]])["total"].tolist() == [[22]]
    total, words, x = request.infer_sync([[[-1, 0]]]).values()
    assert (total.tolist(), words.tolist(), x.tolist()) == ([[24]], ["a", "é"], [[-1, 0]])


def exported(compiled):
    with compiled:
        return compiled.export_model().getvalue()


def opened(blob):
    stream = io.BytesIO(blob)
    line = read_line(stream)
    count = int(re.search(rb'payloads="(\d+)"', line)[1])
    return line, [bytes(payload) for payload in read_payloads(stream, line, count)]


def sealed(line, payloads):
    stream = io.BytesIO()
    write_container(stream, line, [[payload] for payload in payloads])
    return stream.getvalue()

"""The engine's own kernels against ONNX Runtime, on every version of each operator from opset 7 on."""

from collections import defaultdict
from functools import partial

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from onnxruntime.capi import onnxruntime_pybind11_state as ort_errors

from tests.devices.numpy_engine.operator_cases import CASES
from tests.devices.numpy_engine.running import assert_close, calls, compiled
from tests.models import ort_outputs

OPSETS = range(7, 24)
BY_OPERATOR = defaultdict(list)
for op_type, *rest in CASES:
    BY_OPERATOR[op_type].append(rest)


def versions(op_type):
    schemas = {
        opset: onnx.defs.get_schema(op_type, opset) for opset in OPSETS[::-1] if onnx.defs.has(op_type, opset)
    }
    return {schema.since_version: (opset, schema) for opset, schema in schemas.items()}.values()


def as_input(name, value):
    array = np.asarray([value] if name == "k" else value)
    return array.astype(np.float32) if array.dtype.kind == "f" else array


def spelled(schema, inputs, named):
    """The inputs and attributes of this version, or None if it does not know one of the names."""
    positions = {each.name.lower(): at for at, each in enumerate(schema.inputs)}
    if not named.keys() <= positions.keys() | schema.attributes.keys():
        return None
    given = dict(enumerate(map(np.asarray, inputs)))
    given |= {positions[name]: as_input(name, value) for name, value in named.items() if name in positions}
    if schema.name == "Resize" and schema.since_version == 11:
        given = dict.fromkeys((1, 2), np.zeros(0, np.float32)) | given
    return given, {name: value for name, value in named.items() if name not in positions}


def model_of(op_type, opset, given, attributes, outputs, fed):
    names = [f"in{at}" if at in given else "" for at in range(max(given) + 1)]
    results = [f"out{at}" for at in range(outputs)]
    graph = helper.make_graph(
        [helper.make_node(op_type, names, results, **attributes)],
        op_type,
        [
            helper.make_tensor_value_info(names[at], helper.np_dtype_to_tensor_dtype(given[at].dtype), None)
            for at in fed
        ],
        [onnx.ValueInfoProto(name=name) for name in results],
        [numpy_helper.from_array(array, names[at]) for at, array in given.items() if at not in fed],
    )
    for info, at in zip(graph.input, fed, strict=True):
        info.type.tensor_type.shape.SetInParent()
        info.type.tensor_type.shape.dim.extend(onnx.TensorShapeProto.Dimension() for _ in given[at].shape)
    return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", opset)])


def trials(op_type, opset, schema):
    """Each case that ONNX Runtime runs in this version, with its other operands constant and then fed."""
    for index, (inputs, outputs, named) in enumerate(BY_OPERATOR[op_type]):
        if not (spelling := spelled(schema, inputs, named)):
            continue
        given = spelling[0]
        try:
            expected = ort_outputs(model_of(op_type, opset, *spelling, outputs, [0]), {"in0": given[0]})
        except (ort_errors.InvalidGraph, ort_errors.NotImplemented, ort_errors.Fail):
            continue  # this version lacks the type or the mode
        for fed in {(0,), tuple(given)}:
            proto = model_of(op_type, opset, *spelling, outputs, fed)
            yield (
                index,
                proto,
                partial(check, [given[at] for at in fed], expected, f"case {index}, opset {opset}, {named}"),
            )


def check(inputs, expected, label, program):
    tolerance = 4e-3 if inputs[0].dtype == np.float16 else 2e-5
    try:
        for actual in calls(program, inputs):
            assert_close(actual, expected, 5 * tolerance, tolerance)
    except Exception as error:
        error.add_note(label)
        raise


@pytest.mark.parametrize("op_type", BY_OPERATOR)
def test_own_kernel_matches_onnx_runtime_in_every_opset(op_type):
    compared = set()
    for version in versions(op_type):
        for index, proto, check_program in trials(op_type, *version):
            check_program(compiled(proto, reference_fallback=False))
            compared.add(index)
    assert len(compared) >= len(BY_OPERATOR[op_type]) / 2

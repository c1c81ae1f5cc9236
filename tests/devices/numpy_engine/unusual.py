"""The operator cases again, with empty tensors and with NaN or infinity, and operands that must be refused."""

import numpy as np
import onnx

from tests.devices.numpy_engine.test_operators import BY_OPERATOR, model_of, spelled, versions
from tests.models import parse


def _newest(op_type):
    """Each case, in the newest version of the operator that takes it."""
    for inputs, outputs, named in BY_OPERATOR[op_type]:
        for opset, schema in versions(op_type):
            if not schema.deprecated and (spelling := spelled(schema, inputs, named)):
                if max(each.size for each in spelling[0].values()) < 2000:
                    yield opset, *spelling, outputs, len(inputs)
                break


def _inferred_shapes(op_type, opset, given, attributes, outputs):
    """None if ONNX refuses the operands, or cannot tell."""
    proto = model_of(op_type, opset, given, attributes, outputs, [0])
    for dim, size in zip(proto.graph.input[0].type.tensor_type.shape.dim, given[0].shape, strict=True):
        dim.dim_value = size
    try:
        inferred = onnx.shape_inference.infer_shapes(proto, check_type=True, strict_mode=True)
    except onnx.shape_inference.InferenceError:
        return None
    types = [output.type.tensor_type for output in inferred.graph.output]
    shapes = [tuple(dim.dim_value if dim.HasField("dim_value") else -1 for dim in each.shape.dim) for each in types]
    is_known = all(each.HasField("shape") for each in types) and min(sum(shapes, (0,))) >= 0
    return shapes if is_known else None


def empty_cases(op_type):
    """A model, its inputs and its outputs' shapes. Every axis of one size is emptied, in all the operands."""
    for opset, given, attributes, outputs, count in _newest(op_type):
        for size in {size for at in range(count) for size in given[at].shape}:
            emptied = given | {
                at: given[at][(*[slice(0 if each == size else None) for each in given[at].shape], ...)]
                for at in range(count)
            }
            if shapes := _inferred_shapes(op_type, opset, emptied, attributes, outputs):
                yield (
                    model_of(op_type, opset, emptied, attributes, outputs, range(count)),
                    [emptied[at] for at in range(count)],
                    shapes,
                )


def spoilt_cases(op_type):
    """A model, its plain inputs, and a function that gives them with one element of the first replaced."""
    rng = np.random.default_rng(0)
    for opset, given, attributes, outputs, _ in _newest(op_type):
        if given[0].dtype.kind == "f" and given[0].size > 1 and np.isfinite(given[0]).all():
            for place in (0, rng.integers(given[0].size)):

                def with_element(value, x=given[0], place=place):
                    x = x.copy()
                    x.flat[place] = value
                    return [x]

                yield model_of(op_type, opset, given, attributes, outputs, [0]), with_element


def _refused(node, x, operand, **weights):
    kinds = {"float32": "float", "int32": "int32", "int64": "int64"}
    x, operand = np.asarray(x), np.asarray(operand)
    ports = ", ".join(
        f"{kinds[each.dtype.name]}{'[' + ','.join('?' * each.ndim) + ']' if each.ndim else ''} {name}"
        for name, each in (("x", x), ("k", operand))
    )
    proto = parse(f"g ({ports}) => (y) {{ {node} }}", **weights)
    return proto, [x, operand]


_TABLE, _ROW, _STEPS = np.ones((2, 3), np.float32), np.ones((1, 3), np.float32), np.ones((2, 1, 3), np.float32)
_RNN = {"w": np.ones((1, 1, 3), np.float32), "r": np.ones((1, 1, 1), np.float32)}
_ENDS = {"a": np.array([0]), "b": np.array([2])}
REFUSED = {
    **{f"Gather {index}": _refused("y = Gather(x, k)", _TABLE, index) for index in (2, -3, [0, 2], [[-3]])},
    "Gather with no rows": _refused("y = Gather<axis=1>(x, k)", _TABLE[:0], [3]),
    "Gather from nothing": _refused("y = Gather(x, k)", _TABLE[:0], [0]),
    "GatherElements": _refused("y = GatherElements(x, k)", _TABLE, [[0, 2, 0]]),
    "GatherElements too wide": _refused("y = GatherElements(x, k)", _TABLE, [[0, 0, 0, 0]]),
    "GatherND": _refused("y = GatherND(x, k)", _TABLE, [[0, -4]]),
    "ScatterElements": _refused("y = ScatterElements(x, k, u)", _TABLE, [[0, 2, 0]], u=_ROW),
    "ScatterElements too wide": _refused("y = ScatterElements(x, k, u)", _TABLE[:, :2], [[0, 0, 0]], u=_ROW),
    "ScatterElements with few updates": _refused("y = ScatterElements(x, k, u)", _TABLE, [[0] * 3] * 2, u=_ROW),
    "ScatterND": _refused('y = ScatterND<reduction="add">(x, k, u)', _TABLE, [[2]], u=_ROW),
    "ScatterND with few updates": _refused("y = ScatterND(x, k, u)", _TABLE, [[0], [1]], u=_ROW),
    "Range of integers": _refused("y = Range(x, x, k)", 1, 0),
    "Range of floats": _refused("y = Range(k, x, k)", np.float32(1), np.float32(0)),
    "Range to infinity": _refused("y = Range(k, x, k)", np.float32("inf"), np.float32(1)),
    "Slice": _refused("y = Slice(x, a, b, a, k)", _TABLE, [0], **_ENDS),
    **{f"TopK {k}": _refused("y, z = TopK(x, k)", _TABLE, [k]) for k in (4, -1)},
    **{f"ReverseSequence {n}": _refused("y = ReverseSequence(x, k)", _STEPS, [n]) for n in (3, -1)},
    **{
        f"RNN {n}": _refused("y = RNN<hidden_size=1>(x, w, r, , k)", _STEPS, np.int32(n), **_RNN)
        for n in ([3], [-1], [2, 2])
    },
    **{node: _refused(f"y = {node}(x, k)", [4, 4], [2, 0]) for node in ("Div", "Mod", "Mod<fmod=1>")},
    "Concat": _refused("y = Concat<axis=1>(x, k)", _TABLE[:0], _TABLE),
}
"""A model and inputs for it."""

"""Other ways to say a node, where the runtime lacks its version, computes it inexactly or would end the process."""

from collections.abc import Sequence
from functools import partial, reduce

import numpy as np

from hetero_async.plugin import (
    Constant,
    DType,
    Model,
    Node,
    Substitute,
    Value,
    constant,
    constant_of,
    dtype_code,
    infer_node,
    make,
    substituted,
)
from hetero_async.plugin.rewriting import array_at, is_a, operand

from ..runtimes.common import COMMON_REWRITES
from ..runtimes.rules import Inputs, Rules, Table, when
from .binding import CPU, MAX_OPSET, saturates
from .reshapes import may_become_ambiguous, with_hidden_sizes
from .wide_integers import factor_count, is_whole_power, may_be_large, reads_large_integers

_WIDER: dict[DType, DType] = {
    np.dtype(np.float16): np.dtype(np.float32),
    np.dtype(np.float32): np.dtype(np.float64),
}


def rewritten(model: Model, provider: str) -> Model:
    """The model itself if no node needs it."""
    return substituted(model, partial(_rewrite_for, provider=provider))


def is_rewritten(model: Model, provider: str) -> bool:
    return any(_rewrite_for(node, provider) for node in model.all_nodes())


def _rewrite_for(node: Node, provider: str) -> Substitute | None:
    return (CPU_REWRITES if provider == CPU else _REWRITES)(node) if operand(node, 0) else None


def _reads(node: Node, *dtypes: type) -> bool:
    return node.input_value(0).dtype in dtypes


def _like(node: Node, *inputs: Value | None) -> Sequence[Value]:
    """The runtime takes some shapes that ONNX forbids, so they are not checked here."""
    twin = Node(node.op_type, inputs, node.attributes, outputs=len(node.outputs), opset=node.opset)
    infer_node(twin, strict=False)
    return twin.outputs


def _uses_nothing_new(node: Node) -> bool:
    """For the common operators that the next opset widens."""
    if node.opset != MAX_OPSET + 1:
        return False
    match node.op_type, node.inputs:
        case "Gemm", [Value(shape=[_, _]), *_]:
            return True
        case "GatherND", [_, Value() as indices]:
            return bool(indices.dtype == np.int64)
        case "ScatterND" | "ScatterElements", [_, Value() as indices, _]:
            takes_indices = node.op_type == "ScatterElements" or indices.dtype == np.int64
            return takes_indices and node.attributes.get("reduction") != "mean"
    return False


def _in_earlier_opset(node: Node, inputs: Inputs) -> Sequence[Value]:
    twin = node.copy(inputs)
    twin.opset = MAX_OPSET
    return twin.outputs


def _lacks_zero_points(node: Node) -> bool:
    match [value for value in node.inputs if value]:
        case [Value(node=Constant()) as codes, scales]:
            return bool(codes.dtype == np.int8) and scales.type.is_static and scales.shape != ()
    return False


def _with_zero_points(node: Node, inputs: Inputs) -> Sequence[Value]:
    """Making weights unsigned, to keep products exact, the runtime gives a whole tensor one zero point."""
    codes, scales = filter(None, inputs)
    return _like(node, codes, scales, constant(np.zeros(scales.get_shape(), np.int8)))


def _in_wider_floats(node: Node, inputs: Inputs) -> Sequence[Value]:
    narrow = np.dtype(next(filter(None, inputs)).dtype)
    cast = partial(make, "Cast", opset=node.opset)
    widened = (cast(v, to=dtype_code(_WIDER[narrow])) if v and v.dtype == narrow else v for v in inputs)
    return [cast(output, to=dtype_code(narrow)) for output in _like(node, *widened)]


def _in_halves(node: Node, inputs: Inputs) -> Sequence[Value]:
    """The runtime adds 64-bit integers as float64, which is exact for the upper and lower 32 bits apart."""
    whole, *axes = inputs
    op, unit = partial(make, opset=node.opset), constant(1 << 32, np.int64)
    upper = op("Div", whole, unit)
    lower = op("Sub", whole, op("Mul", upper, unit))
    return [op("Add", op("Mul", *_like(node, upper, *axes), unit), *_like(node, lower, *axes))]


def _product(power: Node) -> Substitute | None:
    count = is_whole_power(power) and factor_count(power)
    return partial(_as_product, count=count) if count else None


def _as_product(node: Node, inputs: Inputs, count: int) -> Sequence[Value]:
    base, _ = filter(None, inputs)
    return [reduce(partial(make, "Mul", opset=node.opset), [base] * count)]


def _may_overflow(division: Node) -> bool:
    dividend, divisor = filter(None, division.inputs)
    contents = constant_of(divisor)
    return (contents is None or bool((contents == -1).any())) and may_be_large(dividend)


def _without_overflow(node: Node, inputs: Inputs) -> Sequence[Value]:
    """The processor traps when the lowest integer is divided by -1, so that becomes a product."""
    dividend, divisor = filter(None, inputs)
    op, dtype = partial(make, opset=node.opset), np.dtype(dividend.dtype)
    is_minus_one = op("Cast", op("Equal", divisor, constant(-1, dtype)), to=dtype_code(dtype))
    sign = op("Sub", constant(1, dtype), op("Add", is_minus_one, is_minus_one))
    return [op("Mul", op("Div", dividend, op("Mul", divisor, sign)), sign)]


def _truncates_its_scale(softmax: Node) -> bool:
    """Fused with its quantisers, it multiplies by the whole part of 1 / scale, which for 1 / 255 is 254."""
    scales = (array_at(reader, 1) for reader in softmax.outputs[0].readers if is_a(reader, "QuantizeLinear"))
    is_fused = is_a(softmax.input_value(0).node, "DequantizeLinear")
    return is_fused and any(scale is not None and np.any(np.reciprocal(scale) % 1) for scale in scales)


def _unfused(node: Node, inputs: Inputs) -> Sequence[Value]:
    return [make("LeakyRelu", *_like(node, *inputs), alpha=1.0, opset=node.opset)]


_EVERYWHERE: Table[Substitute] = {
    "DequantizeLinear": when(lambda node: _lacks_zero_points(node) and saturates(), _with_zero_points),
    "GatherND Gemm ScatterElements ScatterND": when(_uses_nothing_new, _in_earlier_opset),
    **COMMON_REWRITES,
}
_REWRITES = Rules(_EVERYWHERE)
CPU_REWRITES = Rules[Substitute](
    _EVERYWHERE,
    {
        # It rounds along the way.
        "Attention": when(lambda node: _reads(node, np.float16) and len(node.outputs) == 1, _in_wider_floats),
        # A transform of 1,000 points keeps only three digits.
        "DFT STFT": when(lambda node: _reads(node, np.float32), _in_wider_floats),
        "Div": when(lambda node: _reads(node, np.int32, np.int64) and _may_overflow(node), _without_overflow),
        "Pow": _product,
        "ReduceL1 ReduceSum": when(reads_large_integers, _in_halves),
        "Reshape": when(may_become_ambiguous, with_hidden_sizes),
        "Softmax": when(_truncates_its_scale, _unfused),
    },
)

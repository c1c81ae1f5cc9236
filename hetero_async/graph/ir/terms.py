"""The terms in which lowerings are written: ONNX nodes, constants, and sizes that may be symbolic."""

import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np
import numpy.typing as npt

from ...errors import ModelError
from ..build.nodes import constant
from ..dtypes import is_foreign
from ..infer.nodes import infer_node
from ..node import KNOWN_SIZE_LIMIT, OPSET, Constant, Node, Value, constant_of
from ..protos import dtype_code
from ..types import Array, Dim, DType
from .table import Inexpressible

I32: DType = np.dtype(np.int32)
I64: DType = np.dtype(np.int64)
U8: DType = np.dtype(np.uint8)
F32: DType = np.dtype(np.float32)
BOOL: DType = np.dtype(bool)
END = 2**63 - 1
"""As a bound of a Slice: as far as the axis goes."""

_RECENT_TYPES = ("float4_e2m1fn", "float8_e8m0fnu", "uint2")
"""Few runtimes can cast these, so weights of these types are widened here."""

Operand: TypeAlias = Value | float | Sequence[int] | Array | None
"""A number takes the element type of the first value beside it, and a list is a vector of int64."""

Sizes: TypeAlias = Value | int | Sequence[int]


def op(op_type: str, *operands: Operand, **attributes: Any) -> Value:
    """The output of a new ONNX node, or a constant if inference can tell what it holds."""
    (output,) = ops(op_type, 1, *operands, **attributes)
    return output if (contents := constant_of(output)) is None else constant(contents)


def ops(op_type: str, count: int, *operands: Operand, opset: int = OPSET, **attributes: Any) -> Sequence[Value]:
    """The outputs of a new ONNX node. Attributes that are None are left out."""
    like = next((each.dtype for each in operands[op_type == "Where" :] if isinstance(each, Value)), None)
    inputs = [_as_value(operand, like) for operand in operands]
    while inputs[-1] is None:
        inputs.pop()
    given = {name: _as_attribute(value) for name, value in attributes.items() if value is not None}
    node = Node(op_type, inputs, given, outputs=count, opset=opset)
    try:
        infer_node(node)
    except ModelError as error:
        try:
            infer_node(node, strict=False)
        except ModelError:
            raise Inexpressible(f"{op_type} does not take these element types") from error
        raise ModelError(f"its shapes do not fit: {error.__cause__ or error}".strip()) from error
    return node.outputs


def _as_value(operand: Operand, like: DType | None) -> Value | None:
    if operand is None or isinstance(operand, Value):
        return operand
    if isinstance(operand, np.ndarray):
        return constant(operand)
    return constant(operand, I64 if isinstance(operand, Sequence) else like)


def _as_attribute(value: Any) -> Any:
    return int(value) if isinstance(value, bool) else tuple(value) if isinstance(value, list) else value


# What a lowering may need to know before it can choose a form.


def require(condition: object, need: str) -> None:
    if not condition:
        raise Inexpressible(f"ONNX needs {need}")


def dtype(x: Value) -> DType:
    if x.dtype is None:
        raise Inexpressible("an element type is unknown")
    return x.dtype


def is_integer(x: Value) -> bool:
    return dtype(x).kind in "iu"


def shape(x: Value) -> tuple[Dim, ...]:
    if x.shape is None:
        raise Inexpressible("a rank is unknown")
    return x.shape


def rank(x: Value) -> int:
    return len(shape(x))


def size(x: Value, axis: int) -> int:
    if not isinstance(dim := shape(x)[axis], int):
        raise Inexpressible("a dimension is not fixed")
    return dim


def from_start(axis: int, count: int) -> int:
    """An axis that may count from the end."""
    if not -count <= axis < count:
        raise ModelError(f"there is no axis {axis} among {count}")
    return axis % count


def contents(x: Value) -> Array:
    if (array := constant_of(x)) is None:
        raise Inexpressible("an input is not constant")
    return array


def ints(x: Value) -> list[int]:
    return [int(item) for item in contents(x).flat]


def number(x: Value) -> float:
    return float(contents(x).item())


def uniform(x: Value) -> float | None:
    """The element of a constant that has only one."""
    array = constant_of(x)
    return float(array.item()) if array is not None and array.size == 1 else None


# Steps that vanish where they would change nothing, and are done at once on constants.


def cast(x: Value, to: DType) -> Value:
    if dtype(x) == to:
        return x
    is_recent = dtype(x).name in _RECENT_TYPES
    if (x.known is not None or is_recent) and (array := constant_of(x)) is not None and not is_foreign(to):
        with np.errstate(all="ignore"):
            return Constant(array.astype(to)).outputs[0]
    return op("Cast", x, to=dtype_code(to), opset=25 if is_recent else OPSET)


def unwidened(x: Value) -> Value:
    """What a value was before it was cast to a type that holds it exactly."""
    source = x.node.inputs[0] if x.node.qualified_type == "Cast" else None
    return source if source and np.can_cast(dtype(source), dtype(x)) else x


def vector(x: Value) -> Value:
    """Sizes, axes or bounds as ONNX takes them: int64, of rank 1."""
    return cast(x if x.shape is not None and len(x.shape) == 1 else reshape(x, -1), I64)


def scalar(x: Value) -> Value:
    return reshape(x, [])


def indices_of(x: Value) -> Value:
    return x if dtype(x) in (I32, I64) else cast(x, I64)


def dims(x: Value, start: int = 0, end: int | None = None) -> Value:
    return op("Shape", x, start=start or None, end=end)


def dim(x: Value, axis: int) -> Value:
    """One dimension, as a vector."""
    return dims(x, axis, axis + 1 or None)


def sizes(*parts: Sizes) -> Value:
    """A vector made of numbers, lists and other vectors."""
    values = [part if isinstance(part, Value) else constant(np.ravel(part), I64) for part in parts]
    values = [value for value in values if value.shape != (0,)] or [constant([], I64)]
    return values[0] if len(values) == 1 else op("Concat", *values, axis=0)


def reshape(x: Value, *parts: Sizes) -> Value:
    """A zero is a size like any other."""
    target = sizes(*parts)
    fixed = constant_of(target)
    if fixed is not None and x.shape == tuple(fixed.tolist()):
        return x
    if fixed is not None and (array := constant_of(x)) is not None:
        return Constant(array.reshape(fixed)).outputs[0]
    return op("Reshape", x, target, allowzero=1 if fixed is None or not fixed.all() else None)


def unsqueeze(x: Value, axes: Sequence[int]) -> Value:
    if (array := constant_of(x)) is not None:
        return Constant(np.expand_dims(array, tuple(axes))).outputs[0]
    return op("Unsqueeze", x, axes) if axes else x


def transpose(x: Value, order: Sequence[int]) -> Value:
    return x if list(order) == sorted(order) else op("Transpose", x, perm=list(order))


def move_axis(x: Value, source: int, destination: int) -> Value:
    order = list(range(rank(x)))
    order.insert(from_start(destination, rank(x)), order.pop(source))
    return transpose(x, order)


def along(x: Value, axis: int, count: int) -> Value:
    """A vector, laid along one of `count` axes so that it broadcasts over the others."""
    return unsqueeze(x, range(1, count - axis))


def part(x: Value, axis: int, start: Sizes, end: Sizes, step: int = 1) -> Value:
    return op("Slice", x, sizes(start), sizes(end), [axis], None if step == 1 else [step])


def flip(x: Value, axes: Sequence[int]) -> Value:
    return op("Slice", x, [-1] * len(axes), [-END] * len(axes), axes, [-1] * len(axes)) if axes else x


def pad(x: Value, before: Sizes, after: Sizes, fill: Value | float | None = None) -> Value:
    """Pads the last axes. Negative amounts crop."""
    before, after = sizes(before), sizes(after)
    untouched = [0] * (rank(x) - size(before, 0))
    amounts = sizes(untouched, before, untouched, after)
    return x if (fixed := constant_of(amounts)) is not None and not fixed.any() else op("Pad", x, amounts, fill)


def filled(value: float, element: npt.DTypeLike, *parts: Sizes) -> Value:
    target = sizes(*parts)
    if (fixed := constant_of(target)) is not None and math.prod(fixed.tolist()) <= KNOWN_SIZE_LIMIT**2:
        return constant(np.full(fixed, value, element))
    return op("ConstantOfShape", target, value=np.full(1, value, element))


def positions(length: Sizes) -> Value:
    """0, 1, 2... in int64."""
    return op("Range", 0, scalar(sizes(length)), 1)


def product(lengths: Value) -> Value:
    return op("ReduceProd", lengths) if (fixed := constant_of(lengths)) is None else sizes(int(fixed.prod()))


def lowest(element: DType) -> float:
    if element.kind in "iu":
        return int(np.iinfo(element).min)
    return float(ml_dtypes.finfo(element).min)  # type: ignore[no-untyped-call]


def wrapped(indices: Value, length: Value) -> Value:
    """Indices that may count from the end, counted from the start."""
    return op("Where", op("Less", indices, 0), op("Add", indices, length), indices)

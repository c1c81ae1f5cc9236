"""Fuses a kernel that makes a new float tensor with the elementwise ops after it, which then work in place."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from attrs import define, field

from ..kernels.graph import Op
from ..kernels.namespace import FLOAT32, FLOAT64, Tensor
from .fused import broadcasts
from .namespace import clip
from .registry import kernel

_LONGEST = 16


def _arithmetic(ufunc: np.ufunc, y: Tensor, a: Tensor, b: Tensor) -> Tensor:
    return ufunc(a, b, out=y if broadcasts((b if a is y else a).shape, y.shape) else None)


_IN_PLACE: dict[str, Callable[..., Tensor]] = {
    "Add": partial(_arithmetic, np.add),
    "Clip": lambda y, x, min=None, max=None: clip(x, min, max, out=y),
    "Div": partial(_arithmetic, np.divide),
    "Mul": partial(_arithmetic, np.multiply),
    "Relu": lambda y, x: clip(x, 0, None, out=y),
    "Sub": partial(_arithmetic, np.subtract),
    "Sum": partial(_arithmetic, np.add),
    "Tanh": lambda y, x: np.tanh(x, out=y),
}
"""Each takes the tensor that it may overwrite, and then its operator's inputs, which include that tensor."""

_ACTIVATIONS = ("Elu", "Gelu", "HardSigmoid", "HardSwish", "LeakyRelu", "Mish", "Sigmoid", "Swish")
_HEADS = ("Add", "ChannelAffine", "Conv", "ConvTranspose", "Div", "Gemm", "MatMul", "Mul", "Sub")
"""Their results share memory with nothing."""


@define(eq=False, repr=False)
class Chain(Op):
    """It bears its first part's type. Its inputs are those of all parts, less the tensor that is handed along."""

    parts: list[Op] = field(factory=list)


def extend_chain(op: Op) -> list[Op] | None:
    if not op.is_a(*_IN_PLACE, *_ACTIVATIONS) or (op.is_a("Sum") and len(op.inputs) != 2) or not kernel.find(op):
        return None
    for edge in op.inputs[:1] if op.is_a("Clip") else op.inputs:
        head = edge and edge.producer
        if not (edge and head and edge.uses == 1 and edge.rank and head.is_a(*_HEADS)):
            continue
        parts = head.parts if isinstance(head, Chain) else [head]
        if (
            edge.dtype is not None
            and edge.dtype in (FLOAT32, FLOAT64)
            and len(parts) < _LONGEST
            and kernel.find(parts[0])
        ):
            inputs = head.inputs + [each for each in op.inputs if each is not edge]
            origins = tuple(dict.fromkeys(head.origins + op.origins))
            return [
                Chain(
                    head.op_type,
                    inputs,
                    op.outputs,
                    {},
                    head.domain,
                    head.opset,
                    head.name,
                    origins,
                    parts=[*parts, op],
                )
            ]
    return None


def bind_chain(chain: Chain, bind: Callable[[Op], Callable[..., Any]]) -> Callable[..., Any]:
    first, start = bind(chain.parts[0]), len(chain.parts[0].inputs)
    links, end = [], start
    for before, op in zip(chain.parts, chain.parts[1:], strict=False):
        at, stop = end + op.inputs.index(before.outputs[0]), end + len(op.inputs) - 1
        in_place = op.op_type in _IN_PLACE
        function = partial(_IN_PLACE[op.op_type], **op.attributes) if in_place else bind(op)
        links.append((function, in_place, slice(end, at), slice(at, stop)))
        end = stop

    def run(*inputs: Tensor) -> Tensor:
        y = first(*inputs[:start])
        for function, in_place, left, right in links:
            y = function(y, *inputs[left], y, *inputs[right]) if in_place else function(y)
        return y

    return run

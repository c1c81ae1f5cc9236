"""Fuses a kernel that makes a new float tensor with the elementwise ops after it, which then work in place."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from hetero_async.plugin import Node
from hetero_async.plugin.rewriting import Replacement, in_place_of, is_a, private, rank_of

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


class Chain(Node):
    """It bears its first part's type. Its inputs are those of all parts, less the tensor that is handed along."""

    parts: list[Node]
    positions: list[int]
    """Which input of each later part is that tensor."""


def extend_chain(op: Node) -> Replacement:
    if not is_a(op, *_IN_PLACE, *_ACTIVATIONS) or (is_a(op, "Sum") and len(op.inputs) != 2) or not kernel.find(op):
        return None
    for edge in op.inputs[:1] if is_a(op, "Clip") else op.inputs:
        if not (edge and (head := private(edge, *_HEADS)) and rank_of(edge)):
            continue
        parts, positions = (head.parts, head.positions) if isinstance(head, Chain) else ([head], [])
        if (
            edge.dtype is not None
            and edge.dtype in (FLOAT32, FLOAT64)
            and len(parts) < _LONGEST
            and kernel.find(parts[0])
        ):
            inputs = [*head.inputs, *[each for each in op.inputs if each is not edge]]
            chain = Chain(head.op_type, inputs, domain=head.domain, opset=head.opset, name=head.name)
            chain.parts, chain.positions = [*parts, op], [*positions, op.inputs.index(edge)]
            return in_place_of(chain, [head, op])
    return None


def bind_chain(chain: Chain, bind: Callable[[Node], Callable[..., Any]]) -> Callable[..., Any]:
    first, start = bind(chain.parts[0]), len(chain.parts[0].inputs)
    links, end = [], start
    for op, position in zip(chain.parts[1:], chain.positions, strict=True):
        at, stop = end + position, end + len(op.inputs) - 1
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

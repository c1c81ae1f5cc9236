"""Where each op runs. A value is an array on the host or a tensor on the device.

Sizes start on the host, and arithmetic on them stays there, so that no Reshape has to wait for the device.
"""

from __future__ import annotations

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, cast

import numpy as np

from hetero_async.plugin import Model, Node, Value
from hetero_async.plugin.rewriting import computing_nodes, is_a, operand

from ..kernels.control_flow import Stream, bind_control_flow, is_control_flow
from ..kernels.copying import BodyOwner
from ..kernels.namespace import Namespace
from ..kernels.registry import Kernel, widened
from ..kernels.registry import kernel as shared
from ..kernels.steps import Schedule
from ..numpy_engine.registry import bound
from . import caches, fused, indexing, spectra, windows  # noqa: F401  (importing them registers their kernels)
from .namespace import TorchNamespace
from .registry import kernel
from .tensors import each_tensor

_Function = Callable[..., Any]

_REDUCTIONS = ("L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Min", "Prod", "Sum", "SumSquare")
_RECURRENT = ("GRU", "LSTM", "RNN")
_SETTINGS: dict[str, tuple[int, ...]] = {
    **dict.fromkeys(["CumProd", "CumSum", "Expand", "OneHot", "Reshape", "Split", "Squeeze", "Tile"], (1,)),
    **dict.fromkeys(["TopK", "Trilu", "Unsqueeze", "Upsample", *[f"Reduce{kind}" for kind in _REDUCTIONS]], (1,)),
    **dict.fromkeys(["SequenceAt", "SequenceErase", "SplitToSequence"], (1,)),
    **dict.fromkeys(["ConstantOfShape", "If"], (0,)),
    **dict.fromkeys(["Pad", "Resize"], (1, 2, 3)),
    "DFT": (1, 2),
    "GroupQueryAttention": (6,),
    "Loop": (0, 1),
    "Range": (0, 1, 2),
    "STFT": (1, 3),
    "SequenceInsert": (2,),
    "Slice": (1, 2, 3, 4),
}
"""The inputs whose contents say which calls to make. Kernels read them as numbers."""
_TAKEN_EITHER_WAY = {"Clip": (1, 2), "Gather": (1,), "NonMaxSuppression": (0, 1, 2, 3, 4), "RoiAlign": (1, 2)}
_MEASURING = ("Shape", "Size")


def setting_inputs(graph: Model) -> set[int]:
    """The positions of the graph's inputs from which settings, such as the target of a Reshape, are computed."""
    wanted: set[Value | None] = set()
    for op in reversed(computing_nodes(graph)):
        if not is_a(op, *_MEASURING) and not wanted.isdisjoint(op.outputs):
            wanted.update(op.inputs)
        wanted.update(operand(op, at) for at in ((4,) if is_a(op, *_RECURRENT) else _SETTINGS.get(op.op_type, ())))
        for body in op.bodies:  # each takes the captured values as its last inputs
            assert isinstance(op, BodyOwner)
            from_end = (len(body.inputs) - position for position in setting_inputs(body))
            wanted.update(op.inputs[-back] for back in from_end if back <= op.captured)
    return {position for position, edge in enumerate(graph.inputs) if edge in wanted}


def bind(
    graph: Model,
    xp: TorchNamespace,
    constant: Callable[[Any], Any],
    stream: Stream,
    observe: Callable[[Node, _Function], _Function] | None = None,
) -> Schedule:
    """`constant` gives the value that a constant of the graph or of its bodies has in a call."""

    def implement(op: Node) -> _Function:
        if is_control_flow(op):
            bodies = [bind(body, xp, constant, stream).run for body in op.bodies]
            function = bind_control_flow(op, _for_control_flow(xp), bodies, stream)
        else:
            function = _dispatching(op, xp)
        return observe(op, function) if observe else function

    return Schedule.of(graph, implement, constant)


def _for_control_flow(xp: TorchNamespace) -> Namespace:
    """A loop's counter and condition stay on the host."""
    functions = SimpleNamespace(
        asarray=np.asarray,
        full=xp.full,
        pad=xp.pad,
        moveaxis=lambda x, source, target: xp.asarray(x).moveaxis(source, target),
        stack=lambda parts, axis: cast(Namespace, xp).stack([xp.asarray(part) for part in parts], axis),
    )
    return cast(Namespace, functions)


def _dispatching(op: Node, xp: TorchNamespace) -> _Function:
    found, on_host = kernel.find(op), _host_function(op)
    assert found is not None  # the device declines other nodes, and passes make only ops that have a kernel
    if is_a(op, *_MEASURING) and on_host:
        return on_host
    on_device = _device_function(found, op, xp)
    left_alone = {*_SETTINGS.get(op.op_type, ()), *_TAKEN_EITHER_WAY.get(op.op_type, ())}
    moved = [position for position in range(len(op.inputs)) if position not in left_alone]

    def run(*inputs: Any) -> Any:
        if on_host and all(x is None or type(x) is np.ndarray for x in inputs):
            return on_host(*inputs)
        operands = list(inputs)
        for position in moved:
            operands[position] = each_tensor(xp.asarray, operands[position])
        xp.op = op
        return on_device(*operands)

    return run


def _host_function(op: Node) -> _Function | None:
    makes_data = is_a(op, "ConstantOfShape", "Expand", "Tile") and "float" in str(op.outputs[0].dtype)
    found = None if makes_data else shared.find(op)
    return bound(found, op) if found else None


def _device_function(found: Kernel, op: Node, xp: TorchNamespace) -> _Function:
    function = found.bind(op, cast(Namespace, xp))
    return widened(cast(Namespace, xp), function, op) if found.widens else function

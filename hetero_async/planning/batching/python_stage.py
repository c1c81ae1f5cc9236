"""Stages that run the user's function, whose word is taken in place of a proof."""

from ...graph.model import Model
from ...graph.node import Parameter, Value
from ...graph.python_op import PythonOp
from ...graph.types import Bounds, TensorType
from ..plan import Batching, StagePlan
from .facts import Refusal
from .lifting import opened


def python_batching(stage: StagePlan, node: PythonOp) -> Batching:
    if not node.function.rowwise:
        raise Refusal("is a Python function that is not declared row-wise", node)
    ports = [*stage.model.inputs, *stage.model.outputs]
    if any(value and value.shape != () and not isinstance(value.node, Parameter) for value in node.inputs):
        raise Refusal("is given a constant, whose rows cannot follow the batch's", node)
    if not all(isinstance(value.type, TensorType) for value in ports) or any(v.shape == () for v in node.outputs):
        raise Refusal("has an input or output that has no rows", node)
    with_rows = [value for value in stage.model.inputs if value.shape != ()]
    declared = {value.shape[0] for value in (*with_rows, *node.outputs) if value.shape}
    limits = {size for size in declared if isinstance(size, int | Bounds)}
    if not with_rows or any(isinstance(size, int) and size != 1 for size in limits):
        raise Refusal("has no axis 0 that could be the batch's", node)
    blobs = (*stage.reads, *stage.writes)
    axes = {blob: _axis(value) for blob, value in zip(blobs, ports, strict=True)}
    return Batching(axes, (_lifted(stage.model),) if limits else None)


def _axis(value: Value) -> int | None:
    return None if value.shape == () else 0


def _lifted(model: Model) -> Model:
    twin = model.clone()
    for value in twin.inputs:
        value.type = opened(value.type, 0)
    for node in twin.get_ordered_ops():
        if isinstance(node, PythonOp):
            node.declared = tuple(opened(each, 0) for each in node.declared)
    twin.refresh_types()
    return twin

"""Whether the runtime can run a node. Its list of kernels leaves out many that work, so the node is tried."""

import re
from collections.abc import Hashable
from functools import cache

import numpy as np

from hetero_async.plugin import (
    UNKNOWN,
    DeviceError,
    Model,
    Node,
    Parameter,
    TensorType,
    ValueType,
    is_unknown,
    isolated,
    schema_of,
    without_shape,
)

from ..runtimes.common import foreign_type
from ..runtimes.probe import UNCLEAR, Probe
from .faults import FAULTS
from .rewrites import is_rewritten
from .sessions import Provider, Recipe, graph_of

_PREAMBLE = re.compile(r".*( was false\. |\d : [A-Z_]+ : )|\S+\.(cc|h):\d+ [^(]*\([^)]*\) ")
_NO_KERNEL = "Could not find an implementation"


def refusal(provider: Provider, node: Node) -> str | None:
    for value in filter(None, (*node.inputs, *node.outputs)):
        if why := foreign_type(value, _element(value.type).dtype):
            return why
    if why := FAULTS(node):
        return why
    if node.bodies:
        return "unknown operator" if node.domain else None
    return probe_of(provider).refusal(node)


def _element(value_type: ValueType) -> TensorType:
    return value_type if isinstance(value_type, TensorType) else _element(value_type.element)


class _OrtProbe(Probe):
    def __init__(self, provider: Provider) -> None:
        super().__init__()
        self._provider = provider

    def _form(self, node: Node) -> Hashable:
        types = tuple([v and (v.dtype or without_shape(v.type)) for v in (*node.inputs, *node.outputs)])
        modes = tuple([(name, v if isinstance(v, str | int) else None) for name, v in node.attributes.items()])
        return node.op_type, node.domain, node.opset, len(node.inputs), types, modes

    def _try_form(self, node: Node) -> str | None:
        untyped = any(is_unknown(value.type) for value in filter(None, node.inputs))
        if untyped and schema_of(node):
            return None  # it will be compiled once a call shows the types
        types = [
            v and (TensorType(np.float32) if is_unknown(v.type) else without_shape(v.type)) for v in node.inputs
        ]
        inputs = [Parameter(value_type).outputs[0] if value_type else None for value_type in types]
        error = _load_error(self._provider, isolated(node.copy(inputs)))
        if error is None:
            return None
        if "is not a registered function/op" in error or "No Op registered" in error:
            return "unknown operator"
        if untyped:
            return None
        schema = schema_of(node)
        may_expand = schema and schema.has_context_dependent_function  # type: ignore[attr-defined]
        return _reason(node, error) if _NO_KERNEL in error and not may_expand else UNCLEAR

    def _try_node(self, node: Node) -> str | None:
        error = _load_error(self._provider, isolated(node))
        return error and _reason(node, error)


probe_of = cache(_OrtProbe)


def _reason(node: Node, error: str) -> str:
    if "ValidateOpsetForDomain" in error:
        return f"opset {node.opset} is too new"
    if _NO_KERNEL in error or "Kernel not found" in error:
        types = dict.fromkeys(
            str(_element(value.type).dtype) for value in filter(None, node.inputs or node.outputs)
        )
        return f"no kernel for {', '.join(types)}"
    return " ".join(_PREAMBLE.sub("", error).split())


def _load_error(provider: Provider, model: Model, *, as_written: bool = False) -> str | None:
    """A rewrite of ours that fails is no reason to decline. Compiling then moves the node on, and notes why."""
    for value in (*model.outputs, *(result.source for result in model.results)):
        value.type = UNKNOWN
    try:
        recipe = Recipe(provider.name, 1, {"session.disable_prepacking": 1}, dict(provider.options))
        recipe.open(graph_of(model, provider.name, as_written=as_written), optimise=False)
    except DeviceError:
        raise  # which is no verdict on the node
    except Exception as error:  # the runtime's errors have no other base in common
        if as_written or not is_rewritten(model, provider.name):
            return str(error)
        return _load_error(provider, model, as_written=True) and str(error)
    return None

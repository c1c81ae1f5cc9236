"""The analysis as type inference uses it: on one node, with dimensions that are numbers, names or unknown."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..node import KNOWN_SIZE_LIMIT, Node, Value, constant_of
from ..types import Array, TensorType, ValueType
from .analysis import Analysis
from .arithmetic import entries_of, is_arithmetic
from .expressions import Dim, Size, highest, lowest, unknown
from .facts import Fact, holding, span_of_type, vector
from .rules.vendor import element_types
from .site import Site


class _Translation:
    """Names are labels, and two of one name may differ. So each occurrence gets a symbol of its own."""

    def __init__(self, node: Node) -> None:
        self._labels: dict[Dim, Any] = {}
        self.inputs = [self._fact(value) if value else None for value in node.inputs]

    def _symbol(self, label: Any) -> Dim:
        if isinstance(label, int):
            return int(label)
        self._labels[size := unknown(0, 2**62)] = label
        return size

    def _fact(self, value: Value) -> Fact:
        if (array := constant_of(value)) is not None:
            return holding(array)
        fact = Fact(None if value.shape is None else tuple(map(self._symbol, value.shape)), value.dtype)
        if value.known is not None:
            span = span_of_type(value.dtype)
            low, high = lowest(span.low), highest(span.high)
            entries = [unknown(low, high) if each is None else self._symbol(each) for each in value.known.flat]
            fact.entries = vector(entries).reshape(value.known.shape)
        return fact

    def label(self, dim: Dim) -> Any:
        return self._labels.get(dim) if isinstance(dim, Size) else dim


def known_contents(node: Node) -> Array | None:
    """The output's contents, if the node is shape arithmetic on what is already known."""
    output = node.outputs[0]
    if output.dtype is None or output.dtype.kind not in "ib" or len(node.outputs) > 1:
        return None
    if node.domain or not is_arithmetic(node.op_type) or (shape := _short_shape(output)) is None:
        return None
    if node.op_type not in ("Shape", "Size") and all(value is None or value.known is None for value in node.inputs):
        return None
    translation = _Translation(node)
    site = Site(Analysis(), node, translation.inputs)
    site.outputs.append(Fact(shape, output.dtype))
    if (entries := entries_of(site, 0, site.outputs[0])) is None:
        return None
    contents = vector(list(map(translation.label, entries.flat))).reshape(entries.shape)
    if all(isinstance(item, int) for item in contents.flat):
        return contents.astype(output.dtype)
    return contents if output.dtype.kind == "b" or output.dtype.itemsize >= 4 else None


def contents_of(value: Value) -> Array | None:
    """`value.known`, or for a short list of sizes as many unknown dimensions: their number gives a rank."""
    if value.known is None and value.dtype == np.dtype(np.int64) and (shape := _short_shape(value)) is not None:
        return np.full(shape, None)
    return value.known


def _short_shape(value: Value) -> tuple[int, ...] | None:
    """That of a scalar or a short vector."""
    match value.shape:
        case ():
            return ()
        case (int(length),) if length <= KNOWN_SIZE_LIMIT:
            return (length,)
    return None


def types_by_rule(node: Node, inferred: Sequence[ValueType]) -> Sequence[ValueType]:
    """For an operator that ONNX lacks, or a node for which `is_misjudged` holds."""
    dtypes = element_types(node) if not inferred else [each.dtype for each in inferred]
    if dtypes is None:
        return inferred
    for value in node.outputs:
        value.type = TensorType(value.dtype)  # an earlier shape must not pass for what the rule leaves open
    translation = _Translation(node)
    facts = Analysis().follow(node, translation.inputs).outputs
    if inferred and not node.attributes.get("ceil_mode"):
        return list(map(_undisputed, inferred, facts))
    return [
        TensorType(value.dtype if dtype is None else dtype, fact.dims and list(map(translation.label, fact.dims)))
        for value, dtype, fact in zip(node.outputs, dtypes, facts, strict=True)
    ]


def is_misjudged(node: Node) -> bool:
    """Whether ONNX may infer other sizes than runtimes compute. An inferred size is checked at every cut."""
    if node.op_type == "Squeeze":  # it takes an empty list of axes to mean none, and runtimes to mean all
        return any(axes and axes.shape == (0,) for axes in node.inputs[1:])
    # It rounds scaled sizes in another precision and adds an output's padding to a size that SAME has fixed.
    # Before opset 22, it also counts a last window that starts in the padding.
    return node.op_type in ("ConvTranspose", "Range", "Resize", "Upsample") or bool(
        node.attributes.get("ceil_mode")
    )


def _undisputed(inferred: ValueType, fact: Fact) -> ValueType:
    if inferred.shape is None or fact.dims is None:
        return inferred
    if len(inferred.shape) != len(fact.dims):
        return TensorType(inferred.dtype)
    pairs = zip(inferred.shape, fact.dims, strict=True)
    return TensorType(inferred.dtype, [None if type(a) is type(b) is int and a != b else a for a, b in pairs])

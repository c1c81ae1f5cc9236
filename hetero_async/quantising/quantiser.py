"""Calibrates a model once, and writes it with any number of its products left in float."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..graph.build import constant, make
from ..graph.lowering import lowered
from ..graph.model import Model
from ..graph.node import Node, Value, constant_of
from ..graph.opsets import upgraded


class Quantiser:
    def __init__(
        self,
        model: Model,
        examples: Sequence[Sequence[Any]],
        compile: Callable[[Model], Callable[[Sequence[Any]], Sequence[Any]]],
        is_late: Callable[[], bool],
    ) -> None:
        self._model = upgraded(lowered(model), 13)
        nodes = [node for node in self._model.get_ordered_ops() if _is_product(node)]
        values = list(dict.fromkeys(v for node in nodes for v in (node.input_value(0), node.outputs[0])))
        self._ranges = dict.fromkeys(values, (0.0, 0.0))
        if nodes:
            probe = self._model.clone()
            twins = dict(zip(self._model.get_ordered_ops(), probe.get_ordered_ops(), strict=True))
            run = compile(Model([twins[v.node].outputs[v.index] for v in values], probe.parameters))
            for example in examples:
                for value, array in zip(values, run(example), strict=True):
                    low, high = self._ranges[value]
                    self._ranges[value] = float(array.min(initial=low)), float(array.max(initial=high))
                if is_late():
                    break
        usable = {value for value, (low, high) in self._ranges.items() if 0 < high - low < np.inf}
        self._nodes = [node for node in nodes if {node.inputs[0], node.outputs[0]} <= usable]
        self.products = len(self._nodes)

    def quantised(self, in_float: int = 0) -> Model:
        chosen = set(self._nodes[in_float:])

        def rewrite(node: Node, inputs: Sequence[Any]) -> Sequence[Value] | None:
            if node not in chosen:
                return None
            weights = inputs[1].node.array
            axis = 0 if node.op_type == "Conv" or node.attributes.get("transB") else 1
            scale = np.abs(weights).max(tuple(set(range(weights.ndim)) - {axis}), keepdims=True) / 64 + 1e-20
            codes = constant(np.rint(weights / scale), np.int8)
            zeros = constant(np.zeros(scale.size), np.int8)
            weights = make("DequantizeLinear", codes, constant(scale.ravel()), zeros, axis=axis, opset=13)
            return node.copy([self._rounded(inputs[0], node.input_value(0)), weights, *inputs[2:]]).outputs

        return self._model.rewritten(rewrite)

    def _rounded(self, value: Value, original: Value) -> Value:
        low, high = self._ranges[original]
        step = (high - low) / 255
        grid = constant(step, np.float32), constant(round(-low / step), np.uint8)
        return make("DequantizeLinear", make("QuantizeLinear", value, *grid, opset=13), *grid, opset=13)


def _is_product(node: Node) -> bool:
    if node.qualified_type not in ("Conv", "Gemm", "MatMul") or node.input_value(1).node.op_type != "Constant":
        return False
    weights = constant_of(node.inputs[1])
    return weights is not None and weights.dtype == np.float32 and (node.op_type == "Conv" or weights.ndim == 2)

"""The NUMPY device: always installed, and the last resort of every default device list."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx.reference import ReferenceEvaluator

from hetero_async.device import Cancel, Device, Program, Runner, Settings
from hetero_async.graph.model import Model
from hetero_async.graph.node import Node
from hetero_async.graph.protos import schema_of
from hetero_async.graph.to_onnx import to_onnx

_TRUSTED_OPSET = 19
"""`onnx.reference` gives wrong answers for some operators of older opsets."""


class NumpyDevice(Device):
    def decline(self, node: Node) -> str | None:
        return None if schema_of(node) else "unknown operator"

    def compile(self, model: Model, settings: Settings) -> Program | Runner:
        evaluator = ReferenceEvaluator(to_onnx(model, min_opset=_TRUSTED_OPSET))

        def run(inputs: Sequence[Any], cancel: Cancel) -> Any:
            with np.errstate(all="ignore"):
                return evaluator.run(None, dict(zip(evaluator.input_names, inputs, strict=True)))

        return run

"""A model in a form that Ray can carry: a flat list of nodes, since pickling the graph would recurse along it."""

import json
from typing import Any

import numpy as np
from attrs import frozen

from hetero_async.formats.blob.graphs import GraphDecoder, GraphEncoder
from hetero_async.graph.model import Model
from hetero_async.graph.python_op import Function


@frozen(eq=False)
class Shipment:
    graph: str
    loose: list[Any]
    """Arrays, which the workers on a node then share in Ray's store, and Python functions."""

    def unpacked(self) -> Model:
        return _Unpacker(self.loose).model(json.loads(self.graph))


def packed(model: Model, *, with_functions: bool) -> Shipment:
    """Functions that stay with the driver need not be picklable."""
    packer = _Packer(with_functions)
    return Shipment(json.dumps(packer.model(model)), packer.loose)


class _Packer(GraphEncoder):
    def __init__(self, with_functions: bool) -> None:
        super().__init__(lambda array: (), {})
        self.loose: list[Any] = []
        self._with_functions = with_functions

    def encode(self, value: Any) -> Any:
        return self._set_aside(value) if isinstance(value, np.ndarray) else super().encode(value)

    def _function(self, node: Any) -> dict[str, Any]:
        return self._set_aside(node.function if self._with_functions else Function(callable))

    def _set_aside(self, value: Any) -> dict[str, Any]:
        self.loose.append(value)
        return {"loose": len(self.loose) - 1}


class _Unpacker(GraphDecoder):
    def __init__(self, loose: list[Any]) -> None:
        super().__init__((), {})
        self._loose = loose

    def _tagged(self, kind: str, content: Any) -> Any:
        return self._loose[content] if kind == "loose" else super()._tagged(kind, content)

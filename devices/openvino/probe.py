"""Whether OpenVINO takes a node."""

from collections.abc import Hashable
from typing import Any

from hetero_async.plugin import KNOWN_SIZE_LIMIT, HeteroError, Node, Value, attributes_key, constant_of, isolated

from ..runtimes.probe import UNCLEAR, Probe
from .binding import core, last_line
from .convert import convert
from .exactness import is_integer

_RANK_FROM_A_LENGTH = ("Broadcast", "ConstantOfShape", "Expand", "Reshape", "Tile")
"""Their rank is the length of an input, which OpenVINO may know in the whole graph where we do not."""


class OpenVinoProbe(Probe):
    def __init__(self, target: str) -> None:
        super().__init__()
        self._target = target

    def _form(self, node: Node) -> Hashable:
        return node.qualified_type, node.opset, len(node.outputs), attributes_key(node), *map(_outline, node.inputs)

    def _try_form(self, node: Node) -> str | None:
        """A yes holds for all nodes of the same form. A no may be due to this one's sizes."""
        return self._try_node(node) and UNCLEAR

    def _try_node(self, node: Node) -> str | None:
        return self._kept((self._form(node), *map(_details, node.inputs)), self._try, node)

    def _try(self, node: Node) -> str | None:
        is_ranked = all(value.shape is not None for value in node.inputs if value)
        try:
            converted = convert(isolated(node))
            model = converted.model
            if is_ranked and node.op_type not in _RANK_FROM_A_LENGTH:
                if any(port.partial_shape.rank.is_dynamic for port in model.outputs):
                    return "the rank of its output is not known beforehand"
                # The CPU has a plain kernel for whatever it reads, and asking costs as much as compiling.
                if self._target != "CPU" and len(core().query_model(model, self._target)) < len(model.get_ops()):
                    return f"{self._target} has no kernel for it"
        except (HeteroError, RuntimeError, UnicodeError) as error:
            if any(words in str(error) for words in ("No conversion rule", "Cannot create", "unsupported opset")):
                return "unknown operator"
            return last_line(error) if is_ranked else None
        return None


def _outline(value: Value | None) -> Any:
    if value is None:
        return None
    longest = 8 if is_integer(value) and len(value.shape or ()) == 1 else 2  # a list of sizes gives a rank
    dims = value.shape and tuple([min(dim, longest) if isinstance(dim, int) else None for dim in value.shape])
    return value.dtype and value.dtype.num, dims, constant_of(value) is None


def _details(value: Value | None) -> Any:
    contents = constant_of(value)
    is_small = contents is not None and contents.size <= KNOWN_SIZE_LIMIT
    return value and value.shape, contents.tobytes() if contents is not None and is_small else None

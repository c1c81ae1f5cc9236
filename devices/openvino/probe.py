"""Whether OpenVINO takes a node, found by trying that node alone. Graphs repeat themselves, so answers are kept."""

from typing import Any

from hetero_async.plugin import KNOWN_SIZE_LIMIT, HeteroError, Node, Value, attributes_key, constant_of, isolated

from .binding import core, last_line
from .convert import convert
from .exactness import is_integer

_MAX_ANSWERS = 8192
_RANK_FROM_A_LENGTH = ("Broadcast", "ConstantOfShape", "Expand", "Reshape", "Tile")
"""Their rank is the length of an input, which OpenVINO may know in the whole graph where we do not."""


class Prober:
    def __init__(self, target: str) -> None:
        self._target = target
        self._answers: dict[tuple[Any, ...], str | None] = {}

    def refusal(self, node: Node) -> str | None:
        """A yes holds for all nodes of the same form. A no may be due to this one's sizes, and holds for fewer."""
        form = (node.qualified_type, node.opset, len(node.outputs), attributes_key(node), *map(_form, node.inputs))
        if form in self._answers:
            return None
        case = (form, *map(_details, node.inputs))
        if known := self._answers.get(case):
            return known
        if len(self._answers) >= _MAX_ANSWERS:
            self._answers.clear()
        answer = self._try(node)
        self._answers[case if answer else form] = answer
        return answer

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


def _form(value: Value | None) -> Any:
    if value is None:
        return None
    longest = 8 if is_integer(value) and len(value.shape or ()) == 1 else 2  # a list of sizes gives a rank
    dims = value.shape and tuple([min(dim, longest) if isinstance(dim, int) else None for dim in value.shape])
    return value.dtype and value.dtype.num, dims, constant_of(value) is None


def _details(value: Value | None) -> Any:
    contents = constant_of(value)
    is_small = contents is not None and contents.size <= KNOWN_SIZE_LIMIT
    return value and value.shape, contents.tobytes() if contents is not None and is_small else None

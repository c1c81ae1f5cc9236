"""Giving each node to a device: its pin, or else the first in the list that can run it."""

from collections.abc import Container, Iterable, Sequence

from attrs import define, field

from ..errors import PlacementError
from ..graph.node import Node
from ..graph.python_op import PythonOp, functions_inside
from ..graph.types import dtype_name
from .device_list import PYTHON, DeviceList
from .support import Support

_LISTED_NODES = 50
_ADD_ORT = "add ORT to the list: the operator is ONNX Runtime's own (pip install 'hetero-async[onnxruntime]')"


@define
class Placement:
    devices: dict[Node, str] = field(factory=dict)
    reasons: dict[Node, str] = field(factory=dict)
    """Why a node is where it is, if neither a pin nor the order of the list explains it."""


def place(
    nodes: Sequence[Node], devices: DeviceList, support: Support, *, optional: Container[Node], manual: bool
) -> Placement:
    """A node in `optional` may stay without a device, since its value can be computed beforehand."""
    if manual and (unpinned := [n for n in nodes if not (n.affinity or n in optional or isinstance(n, PythonOp))]):
        advice = "Set node.affinity on each, or leave out placement='manual'."
        raise _error(f"manual placement needs a pin on {_count(unpinned)}", map(str, unpinned), advice)
    pins = {pin: devices.matching(pin) for pin in {node.affinity for node in nodes} if pin}
    if strays := [node for node in nodes if node.affinity and not pins[node.affinity]]:
        lines = (f"{node} is pinned to {node.affinity}" for node in strays)
        raise _error(f"{devices} lacks the device of {_count(strays)}", lines, "Add it to the list, or unpin them.")

    def candidates(node: Node) -> Sequence[str]:
        pin = node.affinity
        return pins[pin] if pin else (PYTHON,) if isinstance(node, PythonOp) else devices.names

    placed, homeless = {}, []
    for node in nodes:
        for name in candidates(node):
            if support.refusal(node, name) is None:
                placed[node] = name
                break
        else:
            if node.affinity or node not in optional:
                homeless.append(node)
    if homeless:
        raise unplaceable({node: candidates(node) for node in homeless}, devices, support)
    return Placement(placed)


def unplaceable(asked: dict[Node, Sequence[str]], devices: DeviceList, support: Support) -> PlacementError:
    def line(node: Node) -> str:
        dtype = next((value.dtype for value in node.inputs if value and value.dtype is not None), None)
        facts = [node.qualified_type, *([] if dtype is None or dtype == "float32" else [dtype_name(dtype)])]
        facts += [f"pinned to {node.affinity}"] if node.affinity else []
        reasons = "; ".join(f"{name}: {support.refusal(node, name)}" for name in asked[node])
        return f"{node.name!r} ({', '.join(facts)})  {reasons}"

    ways = ["change or remove the pin"] if any(node.affinity for node in asked) else []
    if (unpinned := [node for node in asked if not node.affinity]) and all(map(_is_orts_own, unpinned)):
        has_ort = any(name.partition(".")[0] == "ORT" for name in devices.names if name not in devices.failures)
        ways += ["upgrade onnxruntime, whose operator it is" if has_ort else _ADD_ORT]
    elif unpinned:
        ways += [] if "NUMPY" in devices.names else ["add NUMPY to the list"]
        if not (ways and all(map(functions_inside, asked))):
            ways += ["supply the operator with core.register_op(...)"]
    if any(each.function.is_async for node in asked for each in functions_inside(node)):
        ways = ["a body cannot await: define its function with a plain def", "call it outside the body"]
    advice = ", or ".join(ways)
    headline = f"no device in {devices} can run {_count(list(asked))}"
    return _error(headline, map(line, asked), f"{advice[0].upper()}{advice[1:]}.")


def _is_orts_own(node: Node) -> bool:
    return node.domain.startswith("com.microsoft")


def _count(nodes: Sequence[Node]) -> str:
    return "1 node" if len(nodes) == 1 else f"{len(nodes)} nodes"


def _error(headline: str, lines: Iterable[str], advice: str) -> PlacementError:
    listed = list(lines)
    if len(listed) > _LISTED_NODES:
        listed[_LISTED_NODES:] = [f"and {len(listed) - _LISTED_NODES} more"]
    return PlacementError("\n".join([headline, *(f"  {line}" for line in listed), advice]))

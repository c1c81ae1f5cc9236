"""Whether a device can run a node: the node itself, what it lowers to, and everything in its bodies."""

from collections.abc import Callable, Iterable
from typing import TypeAlias

from ..device import Device
from ..graph.model import Model
from ..graph.moving_bytes import touches_bytes
from ..graph.node import Node, is_computing
from ..graph.protos import onnx_type
from ..graph.python_op import PythonOp
from ..graph.transform.lowering import expansion
from .device_list import DeviceList

Verdict: TypeAlias = Callable[[Node], str | None]
"""Why a node cannot run, or None if it can."""


def verdict_of(device: Device, model: Model, excluded: Iterable[str] = ()) -> Verdict:
    banned = frozenset(excluded)
    if judged := device.judge(model, banned):
        return judged
    decline = device.survey(model)

    def verdict(node: Node) -> str | None:
        if banned and not banned.isdisjoint((node.op_type, node.qualified_type, onnx_type(node))):
            return "excluded by exclude_ops"
        if not device.keeps_bytes and touches_bytes(node):
            return "it cannot hold bytes"
        if node.is_onnx or device.reads_natively(node):
            return decline(node) or (inside(node.bodies, "in its body, ") if node.bodies else None)
        if isinstance(node, PythonOp):
            return "it is a Python function"
        meaning = expansion(node)
        if meaning and len(node.outputs) > 1:  # lowering drops what makes an output that nobody reads
            read = [result for result, value in zip(meaning.results, node.outputs, strict=True) if value.readers]
            meaning = Model(read, meaning.parameters)
        return inside([meaning], "as ") if meaning else "no equivalent in ONNX operators"

    def inside(models: Iterable[Model], where: str) -> str | None:
        nodes = (node for each in models for node in each.get_ordered_ops() if is_computing(node))
        return next((f"{where}{node.qualified_type}: {why}" for node in nodes if (why := verdict(node))), None)

    return verdict


class Support:
    """Asks the listed devices about the nodes of one model, each no more than once."""

    def __init__(self, model: Model, devices: DeviceList) -> None:
        self._model = model
        self._devices = devices
        self._verdicts: dict[str, Verdict] = {}
        self._answers: dict[str, dict[Node, str | None]] = {}

    def refusal(self, node: Node, device: str) -> str | None:
        if device not in self._answers:
            self._answers[device], self._verdicts[device] = {}, self._verdict(device)
        answers = self._answers[device]
        if node not in answers:
            answers[node] = self._verdicts[device](node)
        return answers[node]

    def forbid(self, node: Node, device: str, reason: str) -> None:
        """Overrule a device that claimed a node and then failed at it."""
        self.refusal(node, device)
        self._answers[device][node] = reason

    def _verdict(self, name: str) -> Verdict:
        device = self._devices.get(name)
        if device is None:
            return lambda node: self._devices.failures[name]
        return verdict_of(device, self._model, self._devices.properties(name)["exclude_ops"])

"""The device of every node, by name, as `query_model` gives it."""

from ..graph.model import Model
from ..graph.node import is_computing
from ..graph.variables import VariableOp
from .placement import place
from .planner import Planner


def query(model: Model, planner: Planner) -> dict[str, str]:
    """A node that computes nothing goes with its first reader, or else with its producer."""
    devices, order = planner.devices, model.get_ordered_ops()
    placement = place(planner.nodes, devices, planner.support, optional=set(planner.nodes), manual=False)
    found = {node.name: device for node, device in placement.devices.items()}
    passive = {node for node in order if isinstance(node, VariableOp) or not is_computing(node)}
    for node in reversed(order):
        if node.name in found:
            found |= {value.node.name: found[node.name] for value in node.inputs if value and value.node in passive}
    for node in (node for node in order if node in passive):
        pinned = devices.matching(node.affinity) if node.affinity and isinstance(node, VariableOp) else []
        sources = [found.get(value.node.name) for value in node.inputs if value]
        if device := next(iter(pinned), found.get(node.name)) or next(iter(sources or devices.names), None):
            found[node.name] = device
    return {node.name: found[node.name] for node in order if node.name in found}

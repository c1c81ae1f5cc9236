"""How many bytes of weights each node works through. Calls that share a run save reading those again."""

from collections.abc import Container, Sequence

from ..graph.node import Constant, Node, is_computing
from ..graph.traits import traits_of


def weights_read(order: Sequence[Node], varying: Container[Node]) -> dict[Node, int]:
    """For each of the nodes that vary from call to call. A table of which one only looks up rows is no work."""
    carried: dict[Node, int] = {}
    weights: dict[Node, int] = {}
    for node in order:
        if isinstance(node, Constant):
            carried[node] = node.array.nbytes
        elif is_computing(node):
            weight = sum(body.get_graph_size() for body in node.bodies)
            weight += sum(carried.get(value.node, 0) for value in node.inputs if value)
            (weights if node in varying else carried)[node] = 0 if traits_of(node).looks_up else weight
    return weights

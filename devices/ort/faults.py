"""Nodes that the runtime loads, and then gets wrong or refuses to run."""

from hetero_async.graph.node import Node


def fault(node: Node) -> str | None:
    return None

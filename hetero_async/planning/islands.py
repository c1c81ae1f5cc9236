"""Taking a few light nodes off an accelerator, where reaching it would cost more than they do."""

from collections.abc import Sequence

from ..graph.node import Node
from ..graph.python_op import PythonOp
from .costs import is_light
from .device_list import PYTHON, DeviceList
from .placement import Placement
from .splitter import split
from .support import Support

_FEW = 16
"""Arithmetic on sizes does not count towards it."""


def absorb_islands(placement: Placement, nodes: Sequence[Node], devices: DeviceList, support: Support) -> None:
    """Moves each to a device that it reads from or feeds. `nodes` are those that need a stage, in order.

    In a model of nothing but light nodes, no part is an island and the list decides.
    """
    placed = placement.devices
    used = {placed[node] for node in nodes} - {PYTHON}
    accelerators = {name for name in used if devices[name].kind != "CPU" or devices[name].streams is not None}
    if len(used) < 2 or not accelerators or all(isinstance(node, PythonOp) or is_light(node) for node in nodes):
        return
    staged, joined = set(nodes), set[Node]()
    for group in split(nodes, [placed[node] for node in nodes], (), ()):
        home = placed[group[0]]
        if home not in accelerators or not _is_island(group) or not joined.isdisjoint(group):
            continue
        producers = [value.node for node in group for value in node.inputs if value]
        readers = [reader for node in group for value in node.outputs for reader in value.readers]
        around = dict.fromkeys(placed[node] for node in (*producers, *readers) if node in staged)
        for neighbour in around:
            if neighbour not in (home, PYTHON) and not any(support.refusal(node, neighbour) for node in group):
                for node in group:
                    placed[node] = neighbour
                    placement.reasons[node] = f"{node} is too light to be worth a stage on {home}"
                joined.update(node for node in readers if placed.get(node) == neighbour)  # or they would swap
                break


def _is_island(group: Sequence[Node]) -> bool:
    on_data = sum(any(value.known is None for value in node.outputs) for node in group)
    return on_data <= _FEW and all(not node.affinity and is_light(node) for node in group)

"""Keeping the weights on each device within its `memory_limit`."""

import math
import re
from collections.abc import Sequence
from numbers import Real
from typing import Any

from ..errors import ConfigError, PlacementError
from ..graph.node import Node
from .constants import Constants
from .costs import weights_of
from .device_list import PYTHON, DeviceList
from .placement import Placement
from .support import Support


def memory_limit(devices: DeviceList, name: str) -> float:
    """In bytes. The user gives a number of them, or a text such as "8 GB" or "512MiB"."""
    given: Any = devices.properties(name)["memory_limit"]
    if given is None:
        return math.inf
    if isinstance(given, str) and (
        match := re.fullmatch(r"(\d+\.?\d*) *(?:([KMGT])(I?))?B?", given.strip().upper())
    ):
        return float(float(match[1]) * (1024 if match[3] else 1000) ** " KMGT".index(match[2] or " "))
    if isinstance(given, Real) and not isinstance(given, bool) and float(given) >= 0:
        return float(given)
    raise ConfigError(f"memory_limit of {name} must be a number of bytes or a size such as '8 GB', not {given!r}")


class VariableChanges:
    """The weights given to each device so far. One that several nodes read counts once."""

    def __init__(self, devices: DeviceList, constants: Constants) -> None:
        self._devices, self._constants = devices, constants
        self._held: set[tuple[str, object]] = set()
        self._room: dict[str, float] = {}

    def take(self, node: Node, device: str) -> bool:
        """False, with nothing changed, if the node's weights do not fit."""
        if device not in self._room:
            self._room[device] = memory_limit(self._devices, device)
        weights = weights_of(node, self._constants)
        new = {(device, weight): size for weight, size in weights if (device, weight) not in self._held}
        if sum(new.values()) > self._room[device]:
            return False
        self._room[device] -= sum(new.values())
        self._held.update(new)
        return True


def spread(
    placement: Placement, nodes: Sequence[Node], devices: DeviceList, support: Support, constants: Constants
) -> None:
    """Fills each device in the order of `nodes`, then goes on with the next in the list. Pins are served first."""
    changes, full = VariableChanges(devices, constants), set[str]()
    for node in sorted(nodes, key=lambda node: not node.affinity):
        wanted = placement.devices[node]
        if wanted == PYTHON:
            continue
        listed = dict.fromkeys([wanted, *(devices.matching(node.affinity) if node.affinity else devices.names)])
        size = sum(size for _, size in weights_of(node, constants))
        # Going back to a device for each node that would still fit it would cut the model into slivers.
        for name in sorted(listed, key=full.__contains__):
            if support.refusal(node, name) is None:
                if changes.take(node, name):
                    break
                if size <= memory_limit(devices, name):
                    full.add(name)
        else:
            raise PlacementError(
                f"the {size:,} bytes of weights of {node} do not fit in what memory_limit leaves on "
                f"{', '.join(name for name in listed if support.refusal(node, name) is None)}. "
                "Raise the limit, or add a device to the list."
            )
        if name != wanted:
            placement.devices[node] = name
            placement.reasons[node] = f"{wanted} has reached its memory_limit at {node}"

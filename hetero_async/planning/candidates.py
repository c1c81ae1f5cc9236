"""The placements that are worth measuring. Each keeps the user's pins and memory limits."""

from collections.abc import Mapping, Sequence

from ..errors import PlacementError
from ..graph.node import Node
from ..graph.python_op import calls_function
from .memory import VariableChanges, spread
from .placement import Placement
from .planner import Planner
from .replicas import JOINER

_TRUSTED = ("ORT", "NUMPY")


class Candidates:
    def __init__(self, planner: Planner) -> None:
        self._planner = planner
        self.by_priority = planner.place()
        self.nodes = planner.staged()

    def is_free(self, node: Node) -> bool:
        return not node.affinity and not calls_function(node)

    def choices(self, node: Node, among: Sequence[str]) -> tuple[str, ...]:
        able = tuple(name for name in among if self._can_run(node, name)) if self.is_free(node) else ()
        return able or (self.by_priority.devices[node],)

    def moved(self, moves: Mapping[Node, str], start: Placement | None = None) -> Placement:
        start = start or self.by_priority
        changed = {node: name for node, name in moves.items() if name != start.devices[node]}
        reasons = {node: f"measurement put {node} on {name}" for node, name in changed.items()}
        return Placement(start.devices | changed, start.reasons | reasons)

    def favouring(self, name: str) -> Placement | None:
        """The device has all that it can run and hold. None if what it cannot hold then fits nowhere."""
        planner = self._planner
        placement = self.moved({node: self.choices(node, [name])[0] for node in self.nodes})
        try:
            spread(placement, self.nodes, planner.devices, planner.support, planner.constants)
        except PlacementError:
            return None
        return placement

    @property
    def reference_device(self) -> str:
        """NUMPY is always there, so it serves even if it is not listed."""
        return next((name for name in _TRUSTED if name in self._planner.devices.names), _TRUSTED[-1])

    def replicated(self, placement: Placement, home: str, others: Sequence[str]) -> Placement | None:
        """With what is on `home` also on each of the others that is idle, and can run and hold it."""
        nodes = [node for node in self.nodes if placement.devices[node] == home]
        changes, used = VariableChanges(self._planner.devices, self._planner.constants), self.used(placement)
        twins = [
            name
            for name in others
            if name not in used and all(self._can_run(node, name) and changes.take(node, name) for node in nodes)
        ]
        if not (nodes and twins and all(map(self.is_free, nodes))):
            return None
        return self.moved(dict.fromkeys(nodes, JOINER.join([home, *twins])), placement)

    def used(self, placement: Placement) -> list[str]:
        return list(dict.fromkeys(placement.devices[node] for node in self.nodes))

    def _can_run(self, node: Node, name: str) -> bool:
        return self._planner.support.refusal(node, name) is None

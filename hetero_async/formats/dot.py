"""Graphviz's DOT language. Names appear only inside labels, where they are text."""

from collections.abc import Sequence
from pathlib import Path

from ..graph.model import Model
from ..graph.names import shortened
from ..graph.node import Constant, Node, Parameter, Result
from .files import replacing

_LONGEST_LINE = 200
_GOLDEN_STEP = 0.618
"""Hues this far apart stay distinct however many there are."""


class Drawing:
    """Boxes of one group have one colour and, if `framed`, a frame with the group's name."""

    def __init__(self, title: str, *, framed: bool = False) -> None:
        self._title, self._framed = title, framed
        self._groups: dict[str | None, list[str]] = {None: []}
        self._edges: list[str] = []
        self._count = 0

    def port(self, label: str) -> int:
        return self._add(f"label={_label([label])}, shape=ellipse", None)

    def box(self, lines: Sequence[str], group: str | None = None) -> int:
        return self._add(f"label={_label(lines)}", group)

    def edge(self, source: int, target: int, label: str = "") -> None:
        self._edges.append(f"n{source} -> n{target}" + (f" [label={_label([label])}]" if label else ""))

    def _add(self, attributes: str, group: str | None) -> int:
        self._count += 1
        self._groups.setdefault(group, []).append(f"n{self._count} [{attributes}]")
        return self._count

    def __str__(self) -> str:
        lines = [f"label={_label([self._title])}", "node [shape=box, style=filled, fillcolor=white]"]
        for number, (group, nodes) in enumerate(self._groups.items()):
            if group is None:
                lines += nodes
            else:
                opening = f"subgraph cluster_{number} {{ label={_label([group])}" if self._framed else "{"
                lines += [opening, f'node [fillcolor="{number * _GOLDEN_STEP % 1:.3f} 0.3 1"]', *nodes, "}"]
        return "\n".join(["digraph {", *(f"  {line}" for line in (*lines, *self._edges)), "}\n"])


def _label(lines: Sequence[str]) -> str:
    return '"' + "\\n".join(map(_escaped, filter(None, lines))) + '"'


def _escaped(text: str) -> str:
    """Graphviz expands backslash codes and HTML entities even in a quoted string."""
    return shortened(text, _LONGEST_LINE).replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;")


def write_dot(model: Model, path: Path) -> None:
    """Without its weights, and coloured by device: the one that ran a node, or the one that it is pinned to."""
    drawing = Drawing(model.name)
    boxes: dict[Node, int] = {}
    for node in model.get_ordered_ops():
        if isinstance(node, Parameter | Result):
            boxes[node] = drawing.port(f"{node.outputs[0].name}: {node.outputs[0].type}")
        elif not isinstance(node, Constant):
            device = node.rt_info.get("device") or node.affinity
            boxes[node] = drawing.box([node.name, *_facts(node), device or ""], device)
        for value in dict.fromkeys(node.inputs):
            if value and value.node in boxes:
                drawing.edge(boxes[value.node], boxes[node], str(value.type))
    with replacing(path) as file:
        file.write(str(drawing).encode())


def _facts(node: Node) -> list[str]:
    facts = node.rt_info
    if "layerType" not in facts:
        return [node.qualified_type]
    time = str(facts.get("execTimeMcs", ""))
    return [str(facts["layerType"]), str(facts.get("primitiveType", "")), f"{time} µs" if time.isdigit() else ""]

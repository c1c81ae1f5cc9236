"""A model or a plan as a column of boxes in running order, which stays legible at any length."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from attrs import frozen

from ..graph.model import Model
from ..graph.names import shortened
from ..graph.node import Constant, Node, Parameter, Result, is_computing
from ..planning.describing import counted
from ..planning.plan import Plan, StagePlan
from .arranging import tracks
from .markup import CHARACTER_WIDTH, INK, PLAIN, Canvas, colour, colours_of

_LEFT, _WIDTH, _HEIGHT, _LINE, _RAIL = 4, 620, 24, 15, 9
_CHARACTERS = int((_WIDTH - 20) / CHARACTER_WIDTH)
_MOST_TENSORS, _MOST_NODES = 4, 400


@frozen
class _Row:
    title: str
    detail: str
    fill: str
    sources: Sequence[int] = ()
    """The earlier rows that feed it."""
    tensors: Sequence[str] = ()
    hint: str = ""


def draw_plan(plan: Plan) -> Canvas:
    fills = colours_of(stage.device for stage in plan.stages)
    rows = [_Row("inputs", "", PLAIN)]
    makers = {port.name: 0 for port in plan.inputs}

    def add(title: str, detail: str, fill: str, reads: Sequence[tuple[str, str]], hint: str = "") -> None:
        sources = [makers[blob] for blob, _ in reads]
        origins = ["" if row in (0, len(rows) - 1) else f" (stage {row - 1})" for row in sources]
        tensors = [text + origin for (_, text), origin in zip(reads, origins, strict=True)]
        rows.append(_Row(title, detail, fill, sources, tensors, hint))

    for stage in plan.stages:
        reads = [(blob, f"{blob}: {port.type}") for blob, port in zip(stage.reads, stage.inputs, strict=True)]
        add(f"stage {stage.index} on {stage.device}", _operators(stage), fills[stage.device], reads, stage.reason)
        makers |= dict.fromkeys(stage.writes, len(rows) - 1)
    outputs = zip(plan.sources, plan.outputs, strict=True)
    add("outputs", "", PLAIN, [(blob, str(port)) for blob, port in outputs if isinstance(blob, str)])
    return _draw(f"{plan.name}: {counted(len(plan.stages), 'stage')} on {', '.join(fills) or 'no device'}", rows)


def _operators(stage: StagePlan) -> str:
    kinds = Counter(node.op_type for node in stage.model.get_ordered_ops() if is_computing(node))
    common = [kind if count == 1 else f"{count} {kind}" for kind, count in kinds.most_common(3)]
    rest = kinds.total() - sum(count for _, count in kinds.most_common(3))
    return ", ".join(common) + (f", {rest} more" if rest else "")


def draw_model(model: Model) -> Canvas:
    """Without its weights, and coloured by affinity or by the device that ran each node."""
    nodes = [node for node in model.get_ordered_ops() if not isinstance(node, Constant)]
    positions = {node: position for position, node in enumerate(nodes[:_MOST_NODES])}
    fills: dict[str, str] = {}
    rows = []
    for node in positions:
        device = str(node.rt_info.get("device") or node.affinity or "")
        fill = fills.setdefault(device, colour(len(fills))) if device else PLAIN
        sources = [positions[value.node] for value in node.inputs if value and value.node in positions]
        detail = ", ".join(str(value.type) for value in node.outputs) + (f" on {device}" if device else "")
        rows.append(_Row(_title(node), detail, fill, sources))
    if hidden := len(nodes) - len(rows):
        rows.append(_Row(f"and {hidden:,} more", "", PLAIN))
    size = f"{counted(sum(map(is_computing, nodes)), 'node')}, {model.get_graph_size():,} bytes of weights"
    return _draw(f"{model.name}: {size}", rows)


def _title(node: Node) -> str:
    if isinstance(node, Parameter | Result):
        return f"{'input' if isinstance(node, Parameter) else 'output'} {node.outputs[0].name}"
    return f"{node.rt_info.get('layerType', node.op_type)} {node.name}"


def _draw(heading: str, rows: Sequence[_Row]) -> Canvas:
    canvas = Canvas(heading)
    canvas.text(_LEFT, 12, shortened(heading, _CHARACTERS))
    tops: list[float] = []
    bottom = 14.0
    for position, row in enumerate(rows):
        lines = list(row.tensors)
        if len(lines) > _MOST_TENSORS:
            lines[_MOST_TENSORS - 1 :] = [f"and {len(lines) - _MOST_TENSORS + 1} more tensors"]
        for number, line in enumerate(lines):
            canvas.text(_LEFT + 36, bottom + 13 + number * _LINE, shortened(line, _CHARACTERS - 4))
        tops.append(top := bottom + 12 + len(lines) * _LINE)
        if position - 1 in row.sources:
            x = _LEFT + 22
            canvas.line((x, bottom), (x, top - 1))
            canvas.line((x - 4, top - 6), (x, top - 1), (x + 4, top - 6))
        _draw_box(canvas, row, top)
        bottom = top + _HEIGHT
    _draw_rails(canvas, rows, tops)
    return canvas


def _draw_box(canvas: Canvas, row: _Row, top: float) -> None:
    canvas.box(
        _LEFT, top, _WIDTH, _HEIGHT, row.fill, *filter(None, [row.title, row.detail, row.hint]), *row.tensors
    )
    detail = shortened(row.detail, max(_CHARACTERS // 2, _CHARACTERS - len(row.title) - 2))
    canvas.text(_LEFT + 10, top + _HEIGHT / 2, shortened(row.title, _CHARACTERS - len(detail) - 2), fill=INK)
    canvas.text(_LEFT + _WIDTH - 10, top + _HEIGHT / 2, detail, "end", INK)


def _draw_rails(canvas: Canvas, rows: Sequence[_Row], tops: Sequence[float]) -> None:
    """What skips a row runs down the right side, on one rail for each producer."""
    readers: defaultdict[int, list[int]] = defaultdict(list)
    for position, row in enumerate(rows):
        for source in dict.fromkeys(row.sources):
            if source != position - 1:
                readers[source].append(position)
    edge = _LEFT + _WIDTH
    rails = tracks([(source, positions[-1]) for source, positions in readers.items()])
    for (source, positions), rail in zip(readers.items(), rails, strict=True):
        x, leaving = edge + 16 + rail * _RAIL, tops[source] + _HEIGHT - 6
        canvas.line((edge, leaving), (x, leaving), (x, tops[positions[-1]] + 7))
        for y in (tops[position] + 7 for position in positions):
            canvas.line((x, y), (edge + 1, y))
            canvas.line((edge + 6, y - 4), (edge + 1, y), (edge + 6, y + 4))

"""Pictures of plans in Graphviz's DOT language."""

import os
import re
from collections.abc import Callable
from pathlib import Path

from ..errors import ConfigError
from ..formats.dot import Drawing
from ..formats.files import replacing
from ..graph.node import Value, is_computing
from ..planning.plan import Plan, StagePlan

_LONGEST_FILE_STEM = 100
_OFF = ("", "0", "no", "false", "off")


def by_device(plan: Plan) -> str:
    return _drawn(plan, lambda stage: stage.device, framed=False)


def by_subgraph(plan: Plan) -> str:
    return _drawn(plan, lambda stage: f"stage {stage.index} on {stage.device}", framed=True)


def dump_plan(plan: Plan, dump_dir: str | None) -> None:
    """Writes both pictures if a folder is given, or to the current one if the environment asks for them."""
    if dump_dir is None and os.environ.get("OPENVINO_HETERO_VISUALIZE", "").lower() in _OFF:
        return
    folder = Path(dump_dir or ".")
    stem = re.sub(r"[^A-Za-z0-9_-]", "_", plan.name)[:_LONGEST_FILE_STEM]
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for kind, text in (("affinity", by_device(plan)), ("subgraphs", by_subgraph(plan))):
            with replacing(folder / f"hetero_{kind}_{stem}.dot") as file:
                file.write(text.encode())
    except OSError as error:
        raise ConfigError(f"cannot write the graph dumps to {folder}: {error.strerror or error}") from error


def _drawn(plan: Plan, group_of: Callable[[StagePlan], str], *, framed: bool) -> str:
    drawing = Drawing(plan.name, framed=framed)
    blobs = {port.name: drawing.port(str(port)) for port in plan.inputs}
    for stage in plan.stages:
        entering = dict(zip(stage.model.inputs, stage.reads, strict=True))
        made: dict[Value | None, int] = {}
        for node in filter(is_computing, stage.model.get_ordered_ops()):
            box = drawing.box([node.name, node.qualified_type, stage.device], group_of(stage))
            made.update(dict.fromkeys(node.outputs, box))
            for value in dict.fromkeys(node.inputs):
                if value in made:
                    drawing.edge(made[value], box)
                elif value in entering and entering[value] in blobs:
                    drawing.edge(blobs[entering[value]], box, f"{entering[value]}: {value.type}")
        results = zip(stage.writes, stage.model.results, strict=True)
        blobs |= {blob: made[result.source] for blob, result in results if result.source in made}
    for port, source in zip(plan.outputs, plan.sources, strict=True):
        end = drawing.port(str(port))
        if isinstance(source, str) and source in blobs:
            drawing.edge(blobs[source], end)
    return str(drawing)

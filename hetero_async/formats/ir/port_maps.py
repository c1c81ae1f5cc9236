"""How the bodies of If, Loop and TensorIterator meet their owner's ports."""

from collections.abc import Mapping

from lxml import etree

from ...graph.control_flow import (
    BodyOutputDescription,
    ConcatOutputDescription,
    If,
    InputDescription,
    InvariantInputDescription,
    Loop,
    MergedInputDescription,
    MultiSubGraphOp,
    OutputDescription,
    SliceInputDescription,
)
from ...graph.node import Node
from .elements import Element, child, fault, grandchildren, integer

_WALK = {"start": 0, "end": -1, "stride": 1, "part_size": 1}


def prefixes(node: MultiSubGraphOp) -> tuple[str, ...]:
    """What goes before `body` and `port_map`, for each body."""
    return ("then_", "else_") if isinstance(node, If) else ("",)


def read_port_map(node: MultiSubGraphOp, index: int, layer: Element, by_id: Mapping[int, Node]) -> None:
    """Describe body `index`, whose layers are `by_id`."""
    body, port_map = node.bodies[index], child(layer, f"{prefixes(node)[index]}port_map")
    positions: dict[str, dict[Node | None, int]] = {
        "Parameter": {each: position for position, each in enumerate(body.parameters)},
        "Result": {each: position for position, each in enumerate(body.results)},
    }

    def position(entry: Element, kind: str, attribute: str = "internal_layer_id") -> int:
        found = positions[kind].get(by_id.get(integer(entry, attribute)))
        if found is None:
            raise fault(entry, f"{attribute}={entry.get(attribute)!r} is no {kind} of the body")
        return found

    back_edges = {
        position(edge, "Parameter", "to-layer"): position(edge, "Result", "from-layer")
        for edge in grandchildren(layer, "back_edges", "edge")
    }
    fed = []
    for entry in port_map.iterchildren("input"):
        outer, inner = integer(entry, "external_port_id"), position(entry, "Parameter")
        if outer < 0 and isinstance(node, Loop) and entry.get("purpose") == "current_iteration":
            node.iteration_parameter = inner
            continue
        if not 0 <= outer < len(node.inputs):
            raise fault(entry, f"it has no input {outer}")
        description: InputDescription = InvariantInputDescription(outer, inner)
        if walk := _read_walk(node, entry):
            description = SliceInputDescription(outer, inner, **walk)  # type: ignore[arg-type]
        elif inner in back_edges and not isinstance(node, If):
            description = MergedInputDescription(outer, inner, back_edges[inner])
        node.input_descriptions[index].append(description)
        fed.append(inner)
    if isinstance(node, Loop) and node.iteration_parameter is not None:
        # Converted ONNX loops also wire the counter to an input, which OpenVINO then ignores.
        node.input_descriptions[0] = [
            each for each in node.input_descriptions[0] if each.body_parameter_index != node.iteration_parameter
        ]
        fed = [*(inner for inner in fed if inner != node.iteration_parameter), node.iteration_parameter]
    if sorted(fed) != list(range(len(body.parameters))):
        raise fault(port_map, "the port map must feed each Parameter of the body once")

    outputs = []
    for entry in port_map.iterchildren("output"):
        if integer(entry, "external_port_id") >= 0:
            outputs.append(entry)
        elif isinstance(node, Loop) and entry.get("purpose") == "execution_condition":
            node.condition_result = position(entry, "Result")
    if len(outputs) != len(node.outputs):
        raise fault(port_map, f"the port map gives {len(outputs)} of its {len(node.outputs)} outputs")
    for outer, entry in enumerate(sorted(outputs, key=lambda entry: integer(entry, "external_port_id"))):
        inner, walk = position(entry, "Result"), _read_walk(node, entry)
        node.output_descriptions[index].append(
            ConcatOutputDescription(inner, outer, **walk) if walk else BodyOutputDescription(inner, outer)  # type: ignore[arg-type]
        )


def _read_walk(node: Node, entry: Element) -> dict[str, int] | None:
    if entry.get("axis") is None or isinstance(node, If):
        return None
    walk = {name: integer(entry, name, default) for name, default in {"axis": 0, **_WALK}.items()}
    if walk["stride"] == 0 or walk["part_size"] < 1:
        raise fault(entry, "a slice needs a stride other than 0 and a positive part_size")
    return walk


def write_port_map(node: MultiSubGraphOp, index: int, layer: Element, ids: Mapping[Node, int]) -> None:
    body = node.bodies[index]
    parameters, results = ([str(ids[each]) for each in group] for group in (body.parameters, body.results))
    port_map = etree.SubElement(layer, f"{prefixes(node)[index]}port_map")
    back_edges = etree.Element("back_edges")

    def add(tag: str, outer: int, inner: str, **more: str) -> None:
        etree.SubElement(port_map, tag, {"external_port_id": str(outer), "internal_layer_id": inner, **more})

    for given in node.input_descriptions[index]:
        inner = parameters[given.body_parameter_index]
        add("input", given.input_index, inner, **_written_walk(given))
        if isinstance(given, MergedInputDescription):
            etree.SubElement(back_edges, "edge", {"from-layer": results[given.body_value_index], "to-layer": inner})
    for made in node.output_descriptions[index]:
        add("output", len(node.inputs) + made.output_index, results[made.body_value_index], **_written_walk(made))
    if isinstance(node, Loop):
        if node.iteration_parameter is not None:
            add("input", -1, parameters[node.iteration_parameter], purpose="current_iteration")
        if node.condition_result is not None:
            add("output", -1, results[node.condition_result], purpose="execution_condition")
    if not isinstance(node, If):
        layer.append(back_edges)


def _written_walk(description: InputDescription | OutputDescription) -> dict[str, str]:
    is_walk = isinstance(description, SliceInputDescription | ConcatOutputDescription)
    return {name: str(getattr(description, name)) for name in ("axis", *_WALK)} if is_walk else {}

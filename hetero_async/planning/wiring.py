"""From groups of nodes to stages: each cut becomes a Result, and a Parameter in each stage that reads it."""

from collections.abc import Mapping, Sequence

from attrs import evolve, frozen

from ..graph.model import Model
from ..graph.names import Names
from ..graph.node import Constant, Node, Parameter, Value
from ..graph.types import Array, Port
from .constants import Constants
from .plan import Plan, StagePlan, ports_of
from .subgraph import Subgraph, parameter_name


@frozen
class Group:
    nodes: Sequence[Node]
    device: str
    reason: str


def wire(model: Model, groups: Sequence[Group], constants: Constants, devices: tuple[str, ...]) -> Plan:
    names = Names()
    blobs = {value: names.claim(value.name) for value in model.inputs}
    ports, named = [], dict[str, Value]()
    for result, port in zip(model.results, ports_of(model.outputs), strict=True):
        wanted = names.claim(port.name)
        # Outputs may share a name only if they share a value, or one would be lost from the mapping.
        ports.append(
            port if named.setdefault(port.name, result.source) is result.source else evolve(port, name=wanted)
        )
        if not constants.covers(result.source):
            blobs.setdefault(result.source, wanted)

    def name_parameter(value: Value, reader: Node, index: int) -> str:
        is_input = isinstance(value.node, Parameter)
        return blobs[value] if is_input else names.claim(parameter_name(value, reader, index))

    subgraphs = [Subgraph(group.nodes, constants, name_parameter) for group in groups]
    crossing = [value for subgraph in subgraphs for value in subgraph.entering]
    for value in (*crossing, *(value for sink in model.sinks for value in sink.outputs)):
        if value not in blobs:
            blobs[value] = names.claim(value.name)
    stages = []
    for index, (group, subgraph) in enumerate(zip(groups, subgraphs, strict=True)):
        outputs = {value: blobs[value] for node in group.nodes for value in node.outputs if value in blobs}
        stage_model = subgraph.model(outputs, f"{model.name}_{index}")
        stage_model.rt_info = dict(model.rt_info)
        nodes, reads = tuple([node.name for node in group.nodes]), tuple([blobs[v] for v in subgraph.entering])
        stages.append(StagePlan(index, group.device, stage_model, nodes, reads, group.reason))
    return Plan(
        model.name,
        devices,
        tuple(Port(blobs[value], value.type, value.names[1:]) for value in model.inputs),
        tuple(ports),
        tuple(_source(result.source, blobs, constants) for result in model.results),
        tuple(stages),
    )


def _source(value: Value, blobs: Mapping[Value, str], constants: Constants) -> str | Array:
    if value in constants.contents:
        return constants.contents[value]
    return value.node.array if isinstance(value.node, Constant) else blobs[value]

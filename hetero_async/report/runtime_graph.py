"""The graph that really runs, joined across stages."""

from collections.abc import Iterable, Sequence

from ..device import KernelReport
from ..formats.ir.spelling import spell_names
from ..graph.ir.node import IR_DOMAIN, IrNode
from ..graph.model import Model
from ..graph.names import Names
from ..graph.node import Constant, Node, Parameter, Result, Value
from ..graph.types import ELEMENT_TYPES, SHORT_NAMES, TensorType, ValueType, dtype_name
from ..planning.plan import Plan, StagePlan
from .profiling import StageKernels, stage_kernels

NOT_EXECUTED = "not_executed"
_UNDEFINED = "undef"


class ExecutionNode(IrNode):
    """One kernel of a runtime. It describes and cannot be run: all that it has to say is in `rt_info`."""

    def __init__(self, name: str, inputs: Iterable[Value], types: Sequence[ValueType]) -> None:
        super().__init__("ExecutionNode", inputs, outputs=len(types), domain=IR_DOMAIN, opset=0, name=name)
        for value, value_type in zip(self.outputs, types, strict=True):
            value.type = value_type

    def own_types(self) -> Sequence[ValueType]:
        return [value.type for value in self.outputs]


def runtime_model(plan: Plan, kernels: StageKernels) -> Model:
    names = Names(port.name for port in plan.inputs)
    parameters = [Parameter(port.type, port.name) for port in plan.inputs]
    blobs = {parameter.name: parameter.outputs[0] for parameter in parameters}
    executed: list[Node] = []
    for stage, reported in zip(plan.stages, kernels, strict=True):
        executed += _join(stage, stage_kernels(stage, reported), blobs, names)
    sources = [
        blobs[s] if isinstance(s, str) else Constant(s, names.claim("constant")).outputs[0] for s in plan.sources
    ]
    constants = [value.node for value in sources if isinstance(value.node, Constant)]
    results = [Result(source, port.name) for source, port in zip(sources, plan.outputs, strict=True)]
    for layer_type, nodes in (("Input", parameters), ("Const", constants), ("Output", results)):
        for node in nodes:
            _describe(node, KernelReport(node.name, layer_type))
    for order, each in enumerate([*parameters, *executed, *constants, *results]):
        each.rt_info["execOrder"] = str(order)
    unread = [node for node in executed if not any(value.readers for value in node.outputs)]
    return Model(results, parameters=parameters, sinks=unread, name=plan.name)


def _join(stage: StagePlan, kernels: Sequence[KernelReport], blobs: dict[str, Value], names: Names) -> list[Node]:
    """Makes the stage's nodes on the blobs that it reads, and adds those that it writes."""
    tensors = {value.name: blobs[blob] for value, blob in zip(stage.model.inputs, stage.reads, strict=True)}
    known = {value.name: value.type for node in stage.model.get_ordered_ops() for value in node.outputs}
    nodes: list[Node] = []
    for kernel in kernels:
        precisions = dict(zip(kernel.outputs, map(_short, kernel.output_precisions), strict=False))
        types = [
            known.get(name) or TensorType(ELEMENT_TYPES.get(precisions.get(name, ""))) for name in kernel.outputs
        ]
        inputs = [tensors[name] for name in kernel.inputs if name in tensors]
        node = ExecutionNode(names.claim(kernel.name), inputs, types or [TensorType()])
        _describe(node, kernel)
        node.rt_info |= {"stage": str(stage.index), "device": stage.device}
        tensors.update(zip(kernel.outputs, node.outputs, strict=False))
        nodes.append(node)
    for blob, result in zip(stage.writes, stage.model.results, strict=True):
        blobs[blob] = tensors.get(blob) or _nearest(result.source, tensors, names)
    return nodes


def _nearest(value: Value, tensors: dict[str, Value], names: Names) -> Value:
    """For an output that no kernel writes, the tensor that the runtime passes on in its place."""
    while value.name not in tensors and value.node.inputs and value.node.inputs[0]:
        value = value.node.inputs[0]
    if value.name in tensors:
        return tensors[value.name]
    folded = ExecutionNode(names.claim(value.node.name), (), [value.type])
    _describe(folded, KernelReport(folded.name, "Const"))
    return folded.outputs[0]


def _describe(node: Node, kernel: KernelReport) -> None:
    declared = ["" if value.dtype is None else dtype_name(value.dtype) for value in node.outputs]
    precisions = list(map(_short, kernel.output_precisions or declared))
    node.rt_info |= {
        "originalLayersNames": spell_names(kernel.origins),
        "primitiveType": kernel.implementation or _UNDEFINED,
        "layerType": kernel.layer_type,
        "outputPrecisions": ",".join(precisions),
        "outputLayouts": ",".join(kernel.output_layouts or [_UNDEFINED] * len(node.outputs)),
        "runtimePrecision": _short(kernel.precision) if kernel.precision else precisions[0],
        "execOrder": "0",
        "execTimeMcs": str(round(kernel.seconds / kernel.runs * 1e6)) if kernel.runs else NOT_EXECUTED,
    }


def _short(precision: str) -> str:
    """Devices spell element types as NumPy or as OpenVINO does."""
    return SHORT_NAMES.get(precision, precision) or _UNDEFINED

"""What the runtime really runs. It keeps no record of its fusions, so they are traced from the names it leaves."""

import re
from collections.abc import Mapping, Sequence

import onnx
from onnx import NodeProto

from hetero_async.plugin import STRING, DType, KernelReport, Model, dtype_from_code

from .binding import CPU
from .profiling import Timing
from .sessions import Graph

_BLOCKED = "com.microsoft.nchwc"
_REORDERS = ("ReorderInput", "ReorderOutput")
_MADE_UP_SUFFIX = re.compile(r"((_bn|_mul)?_nchwc|_quant|/\w+Fusion/?)?(_token_\d+)?$")


def kernels_of(graph: Graph, source: Graph, model: Model, timings: Mapping[str, Timing]) -> list[KernelReport]:
    """From the optimised graph."""
    proto = graph.parsed()[0].graph
    return _reports(proto.node, {tensor.name for tensor in proto.initializer}, source, model, timings)


def kernels_seen(source: Graph, model: Model, timings: Mapping[str, Timing]) -> list[KernelReport]:
    """From a profile alone, which does not say what a fused node reads and writes."""
    proto = source.parsed()[0].graph
    known = {node.name: node for node in proto.node}
    nodes = [known.get(name) or NodeProto(name=name, op_type=timing.op_type) for name, timing in timings.items()]
    return _reports(nodes, {tensor.name for tensor in proto.initializer}, source, model, timings)


def _reports(
    kernels: Sequence[NodeProto], weights: set[str], source: Graph, model: Model, timings: Mapping[str, Timing]
) -> list[KernelReport]:
    originals = source.parsed()[0].graph.node
    node_names = {node.name for node in model.get_ordered_ops()}
    ports = dict(zip((*source.inputs, *source.outputs), (*model.inputs, *model.outputs), strict=True))
    dtypes = {value.name: value.dtype for node in model.get_ordered_ops() for value in node.outputs}
    dtypes |= {name: value.dtype for name, value in ports.items()}
    layouts: dict[str, str] = {}
    reports = []
    for kernel, absorbed in zip(kernels, _Tracer(originals, kernels, weights).origins(), strict=True):
        inputs = [name for name in _reads(kernel) if name not in weights]
        outputs = list(filter(None, kernel.output))
        first = dtypes.get(inputs[0]) if inputs else None
        layout = _layout(kernel, [layouts.get(name, "planar") for name in inputs])
        for name in outputs:
            dtypes.setdefault(name, _cast_target(kernel) or first)
            layouts[name] = layout
        # What a rewrite makes of a node is named "<node>/<part>".
        origins = (node.name if node.name in node_names else node.name.rpartition("/")[0] for node in absorbed)
        timing = timings.get(kernel.name) or Timing(kernel.op_type, CPU)
        operator = ".".join(filter(None, (kernel.domain, kernel.op_type)))
        reports.append(
            KernelReport(
                kernel.name,
                "Reorder" if kernel.op_type in _REORDERS else kernel.op_type,
                f"{timing.provider.removesuffix('ExecutionProvider')}:{operator}",
                origins=tuple(dict.fromkeys(name for name in origins if name in node_names)),
                inputs=tuple(ports[name].name if name in ports else name for name in inputs),
                outputs=tuple(ports[name].name if name in ports else name for name in outputs),
                output_precisions=tuple(_precision(dtypes[name]) for name in outputs),
                output_layouts=(layout,) * len(outputs),
                precision=_precision(first),
                runs=timing.runs,
                seconds=timing.seconds,
            )
        )
    return reports


def _reads(node: NodeProto) -> list[str]:
    """A node's inputs, and the tensors that its bodies read from outside."""
    names = list(filter(None, node.input))
    for body in (attribute.g for attribute in node.attribute if attribute.type == onnx.AttributeProto.GRAPH):
        own = {info.name for info in body.input} | {tensor.name for tensor in body.initializer}
        own.update(name for inner in body.node for name in inner.output)
        names += dict.fromkeys(name for inner in body.node for name in _reads(inner) if name not in own)
    return names


def _attribute(node: NodeProto, name: str) -> onnx.AttributeProto:
    return next((each for each in node.attribute if each.name == name), onnx.AttributeProto())


def _cast_target(node: NodeProto) -> DType | None:
    return dtype_from_code(_attribute(node, "to").i) if node.op_type == "Cast" else None


def _precision(dtype: DType | None) -> str:
    return "" if dtype is None else "string" if dtype == STRING else dtype.name


def _layout(node: NodeProto, input_layouts: Sequence[str]) -> str:
    if _attribute(node, "channels_last").i or node.op_type.startswith("Nhwc"):
        return "planar" if node.op_type == "ReorderOutput" else "channels_last"
    is_blocked = node.domain == _BLOCKED or "blocked" in input_layouts
    return "blocked" if is_blocked and node.op_type != "ReorderOutput" else "planar"


class _Tracer:
    """Gives each original node to at most one kernel, the surest clues first."""

    def __init__(self, originals: Sequence[NodeProto], kernels: Sequence[NodeProto], weights: set[str]) -> None:
        self._originals, self._kernels = list(originals), list(kernels)
        self._named = {node.name: index for index, node in enumerate(originals)}
        self._producer = {name: index for index, node in enumerate(originals) for name in node.output if name}
        self._readers: dict[str, list[int]] = {}
        for index, node in enumerate(originals):
            for name in node.input:
                self._readers.setdefault(name, []).append(index)
        self._surviving = weights | {name for kernel in kernels for name in kernel.output}
        self._claims: list[list[int]] = [[] for _ in kernels]
        self._claimed: set[int] = set()

    def origins(self) -> list[list[NodeProto]]:
        for clue in (self._by_name, self._by_outputs, self._by_made_up_name, self._forwards, self._backwards):
            for kernel, claims in zip(self._kernels, self._claims, strict=True):
                if kernel.op_type not in _REORDERS:
                    clue(kernel, claims)
        return [[self._originals[index] for index in sorted(claims)] for claims in self._claims]

    def _claim(self, index: int | None, claims: list[int]) -> None:
        if index is not None and index not in self._claimed:
            self._claimed.add(index)
            claims.append(index)

    def _by_name(self, kernel: NodeProto, claims: list[int]) -> None:
        self._claim(self._named.get(kernel.name), claims)

    def _by_outputs(self, kernel: NodeProto, claims: list[int]) -> None:
        for name in kernel.output:
            self._claim(self._producer.get(name), claims)

    def _by_made_up_name(self, kernel: NodeProto, claims: list[int]) -> None:
        """A kernel on blocked tensors is named after the tensor that it replaces, any other after a node."""
        stem = _MADE_UP_SUFFIX.sub("", kernel.name, count=1)
        self._claim((self._producer if "_nchwc" in kernel.name else self._named).get(stem), claims)

    def _forwards(self, kernel: NodeProto, claims: list[int]) -> None:
        """A blocked convolution takes in a later sum and activation without changing its name."""
        if kernel.domain != _BLOCKED or not claims:
            return
        sums = ["Add", "Sum"] if len(kernel.input) > 3 else []
        for op_types in (sums, [_attribute(kernel, "activation").s.decode()]):
            readers = self._readers.get(self._originals[max(claims)].output[0], [])
            if len(readers) == 1 and self._originals[readers[0]].op_type in op_types:
                self._claim(readers[0], claims)

    def _backwards(self, kernel: NodeProto, claims: list[int]) -> None:
        for index in claims:  # grows as it is walked
            for name in self._originals[index].input:
                if name not in self._surviving:
                    self._claim(self._producer.get(name), claims)

"""Keeping float32 between the ports of a float16 or bfloat16 model on the CPU.

CPU runtimes compute such a model in float32, each rounding to 16 bits in places of its own, and at every cut.
With the types spelt out, the answer depends neither on the device nor on the split.
"""

from collections.abc import Callable, Mapping
from functools import cache, partial

import numpy as np
from attrs import evolve, field, frozen

from ..errors import ModelError
from ..graph.build.nodes import make
from ..graph.control_flow import GraphOp, InvariantInputDescription, MultiSubGraphOp
from ..graph.infer.nodes import infer_node
from ..graph.model import Model
from ..graph.names import Names
from ..graph.node import KNOWN_SIZE_LIMIT, OPSET, Constant, Node, Parameter, Result, Value, is_computing
from ..graph.protos import dtype_code, schema_of
from ..graph.python_op import PythonOp
from ..graph.transform.lowering import expansion
from ..graph.types import ELEMENT_TYPES, DType, TensorType
from .device_list import DeviceList
from .placement import Placement
from .support import Support, verdict_of

_FLOAT32 = ELEMENT_TYPES["f32"]
_HALVES = frozenset([ELEMENT_TYPES["f16"], ELEMENT_TYPES["bf16"]])

_CASTS = ("Cast", "CastLike", "Convert", "ConvertLike")
_EXACT = frozenset(
    [
        *_CASTS,
        *("Broadcast", "Concat", "Expand", "Flatten", "Gather", "GatherElements", "GatherND", "Identity"),
        *("Reshape", "Result", "Shape", "ShapeOf", "Size", "Slice", "Split", "Squeeze", "StridedSlice", "Tile"),
        *("Transpose", "Unsqueeze", "VariadicSplit"),
    ]
)
"""They gain nothing from float32, so a table of 16-bit weights is read as it is."""


@frozen
class Widened:
    model: Model
    casts: Mapping[Node, Node] = field(factory=dict)
    """Each Cast that was added, and the node that it belongs beside."""

    def place_casts(self, placement: Placement, support: Support) -> None:
        """A Cast is not worth a stage of its own."""
        for cast, owner in self.casts.items():
            if (device := placement.devices.get(owner)) and support.refusal(cast, device) is None:
                placement.devices[cast] = device

    def read_by_nodes(self, output: Value) -> Value:
        """What the model's other nodes read in place of one of its outputs."""
        source = output.node.input_value(0) if output.node in self.casts else output
        return source if len(source.readers) > 1 else output


def widened(model: Model, devices: DeviceList) -> Widened:
    """The model itself, unless it has 16-bit arithmetic for a CPU. Names and the types of ports are kept."""
    if not any(node.op_type not in _EXACT and _reads_halves(node) for node in model.all_nodes()):
        return Widened(model)
    twin = model.rewritten(lambda node, inputs: None)
    rewriter = _Rewriter(twin, _cpu_nodes(twin, devices))
    rewriter.rewrite(twin, wide_results=False)
    return Widened(twin, rewriter.casts) if rewriter.has_widened else Widened(model)


def _reads_halves(node: Node) -> bool:
    for value in node.inputs:  # noqa: SIM110  (every model passes through here, and `any` takes twice as long)
        if value is not None and value.type.dtype in _HALVES:
            return True
    return False


def _cpu_nodes(model: Model, devices: DeviceList) -> dict[Node, str]:
    """The nodes that are headed for a CPU device that can convert between the types, and that device."""
    support = Support(model, devices)

    @cache
    def converts(name: str, half: DType) -> bool:
        wide = make("Cast", Parameter(TensorType(half, [None])).outputs[0], to=dtype_code(_FLOAT32))
        narrow = make("Cast", wide, to=dtype_code(half))
        verdict = verdict_of(devices[name], Model(narrow), devices.properties(name)["exclude_ops"])
        return not (verdict(wide.node) or verdict(narrow.node))

    found = {}
    for node in model.get_ordered_ops():
        if not is_computing(node) or isinstance(node, PythonOp):
            continue
        listed = devices.matching(node.affinity) if node.affinity else devices.names
        able = (name for name in listed if support.refusal(node, name) is None)
        name = next(able, None) or next(filter(devices.get, listed), None)  # it may take the node in float32
        if name and devices[name].kind == "CPU":
            halves = {value.dtype for value in (*node.inputs, *node.outputs) if value} & _HALVES
            if all(converts(name, half) for half in halves):
                found[node] = name
    return found


def _takes_float32(node: Node) -> bool:
    """Whether the node means the same on wider operands, and inference can tell what it then gives."""
    if isinstance(node, MultiSubGraphOp):
        inner = [each.source for body in node.bodies for each in body.results]
        types = [value.type for value in (*node.inputs, *inner) if value]
        is_typed = all(each.dtype is not None for each in types if isinstance(each, TensorType))
        return is_typed and not isinstance(node, GraphOp)
    if node.op_type == "BitCast" or any(value and value.dtype is None for value in (*node.inputs, *node.outputs)):
        return False
    return bool(schema_of(node) if node.is_onnx else expansion(node))


class _Rewriter:
    """Edits a private copy of a model, node by node."""

    def __init__(self, model: Model, on_cpu: Mapping[Node, str]) -> None:
        self.casts: dict[Node, Node] = {}
        self._on_cpu = on_cpu
        self._names = Names(node.name for node in model.all_nodes())
        self._declared: dict[Value | None, DType] = {}
        """The 16-bit type of each value that is now float32."""
        self._converted: dict[tuple[Value, str | None, str | None], Value] = {}

    @property
    def has_widened(self) -> bool:
        return bool(self._declared)

    def rewrite(self, model: Model, *, wide_results: bool, is_body: bool = False) -> None:
        for node in model.get_ordered_ops():
            if isinstance(node, Result):
                self._finish(node, wide_results)
            elif is_computing(node):
                is_on_cpu = is_body or node in self._on_cpu
                if not (is_on_cpu and self._gains(node) and _takes_float32(node) and self._widen(node)):
                    self._feed(node, self._narrow)
                    for body in node.bodies if is_on_cpu else ():
                        self.rewrite(body, wide_results=False, is_body=True)

    def _gains(self, node: Node) -> bool:
        if node.bodies or any(value in self._declared for value in node.inputs):
            return True
        return node.op_type not in _EXACT and _reads_halves(node)

    def _widen(self, node: Node) -> bool:
        """False, with the node as it was, if its operator has no float32 form."""
        inputs, outputs = node.inputs, [(value.type, value.known) for value in node.outputs]
        if isinstance(node, MultiSubGraphOp):
            self._widen_bodies(node)
        elif node.op_type not in _CASTS:
            self._feed(node, self._wide)
        elif self._declared.get(inputs[0]) is outputs[0][0].dtype:  # to its own type, which rounds nothing
            self._become_identity(node)
        else:
            node.inputs = [inputs[0], *[like and self._narrow(like, node) for like in inputs[1:]]]
        try:
            infer_node(node, strict=False)
        except ModelError:
            if node.bodies:
                raise
            node.inputs = inputs
            for value, (value_type, known) in zip(node.outputs, outputs, strict=True):
                value.type, value.known = value_type, known
            return False
        for value, (before, _) in zip(node.outputs, outputs, strict=True):
            if before.dtype is not None and before.dtype in _HALVES and value.dtype not in _HALVES:
                self._declared[value] = before.dtype
        return True

    def _become_identity(self, cast: Node) -> None:
        if cast.is_onnx:
            cast.op_type, cast.attributes, cast.inputs = "Identity", {}, cast.inputs[:1]
        else:
            cast.op_type, cast.attributes, cast.inputs = "Convert", {"destination_type": "f32"}, cast.inputs[:1]

    def _widen_bodies(self, node: MultiSubGraphOp) -> None:
        """What a body only captures stays as it comes, since it may be a weight."""
        ports = [each for descriptions in node.input_descriptions for each in descriptions]
        varying = {each.input_index for each in ports if not isinstance(each, InvariantInputDescription)}
        before = node.inputs
        node.inputs = [self._wide(v, node) if v and at in varying else v for at, v in enumerate(before)]
        for body, descriptions in zip(node.bodies, node.input_descriptions, strict=True):
            for each in descriptions:
                inner, outer = body.inputs[each.body_parameter_index], node.input_value(each.input_index)
                if inner.dtype is not None and inner.dtype in _HALVES and outer.dtype not in _HALVES:
                    self._declared[inner] = inner.dtype
                    inner.type = TensorType(_FLOAT32, inner.shape)
            self.rewrite(body, wide_results=True, is_body=True)

    def _finish(self, result: Result, is_wide: bool) -> None:
        source, port = result.source, result.outputs[0]
        converted = (self._wide if is_wide else self._narrow)(source, source.node)
        if converted is not source:
            port.names = port.names or source.names or (source.name,)
            result.inputs = [converted]
        if is_wide and port.dtype in _HALVES:
            port.type = converted.type
            if isinstance(result.declared, TensorType):
                result.declared = evolve(result.declared, dtype=_FLOAT32)

    def _feed(self, node: Node, convert: Callable[[Value, Node], Value]) -> None:
        inputs = tuple([value and convert(value, node) for value in node.inputs])
        if inputs != node.inputs:
            node.inputs = inputs

    def _wide(self, value: Value, owner: Node) -> Value:
        return self._cast(value, _FLOAT32, owner) if value.dtype in _HALVES else value

    def _narrow(self, value: Value, reader: Node) -> Value:
        """It is rounded where it is made, if that is on a device, so that half the bytes leave."""
        if value not in self._declared:
            return value
        return self._cast(value, self._declared[value], value.node if is_computing(value.node) else reader)

    def _cast(self, value: Value, dtype: DType, owner: Node) -> Value:
        key = value, owner.affinity, self._on_cpu.get(owner)
        if key not in self._converted:
            claim = partial(self._names.claim, f"{value.name}/{dtype.name}")
            if isinstance(value.node, Constant) and value.node.array.size <= KNOWN_SIZE_LIMIT:
                cast: Node = Constant(np.asarray(value.node.array, dtype), claim())  # fusions look for constants
            else:
                # In the owner's opset, or a stage of older nodes would have to be converted to a newer one.
                opset = OPSET if owner.domain else owner.opset
                cast = make("Cast", value, opset=opset, to=dtype_code(dtype)).node
                cast.name, cast.affinity, cast.rt_info["origin"] = claim(), owner.affinity, owner.name
                self.casts[cast] = owner
            self._converted[key] = cast.outputs[0]
        return self._converted[key]

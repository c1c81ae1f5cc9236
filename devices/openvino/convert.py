"""From a Model to OpenVINO's, through whichever of its two readers fits. Weights go by reference."""

from collections.abc import Sequence
from typing import Any

from attrs import frozen

from hetero_async.plugin import Constant, Model, ModelError, Node, Parameter, TensorType, Value, is_lowered, to_onnx
from hetero_async.plugin.ir import HeldOut, IrWriter, in_ir_layers, packed, spell_dtype

from .binding import bytes_tensor, core, ov, writable

_INLINE_BYTES = 4096


@frozen
class Converted:
    model: Any
    is_onnx: bool
    borrowed: list[Any]
    """Memory that the model, and whatever is compiled from it, reads in place."""


def convert(model: Model) -> Converted:
    held_out: list[HeldOut] = []
    if is_onnx := is_lowered(model) or not fits_ir(model):
        borrowed = []
        converted = core().read_model(_as_onnx(model, held_out))
    else:
        writer = IrWriter(held_out)
        xml = writer.write(model)
        borrowed = [bytes_tensor(b"".join([*writer.weights.chunks, b"\0"]))]  # it takes no empty tensor
        converted = core().read_model(xml.decode(), borrowed[0])
    # Both readers want weights in one buffer or file. So they met the large ones as inputs, to be replaced here.
    for parameter, weight in zip(converted.get_parameters()[len(model.parameters) :], held_out, strict=True):
        borrowed.append(ov.Tensor(writable(weight.data), list(weight.shape), getattr(ov.Type, weight.element_type)))
        constant = ov.op.Constant(borrowed[-1], shared_memory=True)
        constant.friendly_name = parameter.friendly_name
        for reader in parameter.output(0).get_target_inputs():
            reader.replace_source_output(constant.output(0))
        converted.remove_parameter(parameter)
    return Converted(converted, is_onnx, borrowed)


def fits_ir(model: Model) -> bool:
    try:
        return all(fits_ir(body) for node in in_ir_layers(model).get_ordered_ops() for body in node.bodies)
    except ModelError:
        return False


def _as_onnx(model: Model, held_out: list[HeldOut]) -> bytes:
    # Vendors' operators insist on seeing their weights.
    seen = {value.node for node in model.get_ordered_ops() if node.domain for value in node.inputs if value}
    stand_ins = []

    def hold_out(node: Node, inputs: Sequence[Value | None]) -> Sequence[Value] | None:
        if not isinstance(node, Constant) or node.array.nbytes <= _INLINE_BYTES or node in seen:
            return None
        dtype, shape = node.array.dtype, node.array.shape
        held_out.append(HeldOut(spell_dtype(dtype), shape, packed(Constant(node.array))[1]))
        stand_ins.append(Parameter(TensorType(dtype, shape), node.name))
        return stand_ins[-1].outputs

    light = model.rewritten(hold_out)
    light.parameters += stand_ins
    proto = to_onnx(light)
    for output in proto.graph.output:
        output.type.tensor_type.ClearField("shape")  # the runtime infers its own, and may disagree
    return proto.SerializeToString()

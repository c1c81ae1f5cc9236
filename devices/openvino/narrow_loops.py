"""Keeps the tensors that a Loop only cuts or extends in the lower precision that the rest of the model has.

A body's ports stay float32, so OpenVINO would convert each of these tensors whole, in every iteration.
"""

from typing import Any

from .binding import ov
from .mending import all_ops

ops = ov.opset13


def narrow_loops(converted: Any, precision: str) -> None:
    narrow = {"bf16": ov.Type.bf16, "f16": ov.Type.f16}.get(precision)
    for loop in [node for node in all_ops(converted) if narrow and node.get_type_name() == "Loop"]:
        body = loop.get_function()
        for fed in loop.get_input_descriptions():
            parameter = body.get_parameters()[fed.body_parameter_index]
            if parameter.get_element_type() == ov.Type.f32 and (
                _narrow_slices(fed, parameter) or _narrow_concat(loop, fed, parameter, narrow)
            ):
                parameter.set_element_type(narrow)
                _convert_for(loop.input(fed.input_index), narrow)


def _narrow_slices(fed: Any, parameter: Any) -> bool:
    readers = [port.get_node() for port in parameter.output(0).get_target_inputs()]
    is_invariant = isinstance(fed, ov.op.util.InvariantInputDescription)
    if not (is_invariant and all(node.get_type_name() == "Slice" for node in readers)):
        return False
    for node in readers:
        _widen(node.output(0))
    return True


def _narrow_concat(loop: Any, fed: Any, parameter: Any, narrow: Any) -> bool:
    if not isinstance(fed, ov.op.util.MergedInputDescription):
        return False
    grown = loop.get_function().get_results()[fed.body_value_index].input_value(0)
    concat, own = grown.get_node(), parameter.output(0)
    if concat.get_type_name() != "Concat" or concat.input_value(0) != own:
        return False
    if len(own.get_target_inputs()) > 1 or len(grown.get_target_inputs()) > 1:
        return False
    for port in concat.inputs()[1:]:
        _convert_for(port, narrow)
    for output in loop.get_output_descriptions():
        if output.body_value_index == fed.body_value_index:
            _widen(loop.output(output.output_index))
    return True


def _convert_for(port: Any, element_type: Any) -> None:
    port.replace_source_output(ops.convert(port.get_source_output(), element_type).output(0))


def _widen(value: Any) -> None:
    readers = value.get_target_inputs()
    wide = ops.convert(value, ov.Type.f32).output(0)
    for port in readers:
        port.replace_source_output(wide)

"""Which inputs decide sizes by what they hold, and not by their shapes alone."""

from collections.abc import Iterable

from ..control_flow import Loop, MultiSubGraphOp
from ..descriptions import MergedInputDescription
from ..model import Model
from ..node import Node, Value, is_computing
from ..protos import schema_of
from ..traits import traits_of
from ..transform.lowering import meaning_of
from ..types import BYTES, STRING, TensorType
from .site import RULES


def deciding_values(model: Model, seeds: Iterable[Value] = ()) -> set[Value]:
    """The values whose contents have a say in a size, in the way through a body, or in the seeds' contents."""
    deciding = set(seeds)
    for node in reversed(model.get_ordered_ops()):
        if is_computing(node):
            wanted = [index for index, value in enumerate(node.outputs) if value in deciding]
            deciding.update(filter(None, map(node.inputs.__getitem__, _deciding_inputs(node, wanted))))
    return deciding


def _deciding_inputs(node: Node, wanted: list[int]) -> Iterable[int]:
    positions = range(len(node.inputs))
    if isinstance(node, MultiSubGraphOp):
        return positions if wanted else _deciding_in_bodies(node)
    if node.is_onnx:
        traits = traits_of(node)
        if wanted and not traits.reads_shape:
            return positions
        return [position for position in positions if position in traits.sizing or position in traits.steering]
    if (meaning := meaning_of(node)) is None:
        return positions
    model, fed = meaning
    inner = deciding_values(model, [model.results[index].source for index in wanted])
    return [position for value, position in zip(model.inputs, fed, strict=True) if value in inner]


def _deciding_in_bodies(node: MultiSubGraphOp) -> set[int]:
    described = {each.input_index for descriptions in node.input_descriptions for each in descriptions}
    found = set(range(len(node.inputs))) - described  # conditions and trip counts
    for body, descriptions in zip(node.bodies, node.input_descriptions, strict=True):
        inputs, results = body.inputs, [result.source for result in body.results]
        seeds = (
            {results[node.condition_result]}
            if isinstance(node, Loop) and node.condition_result is not None
            else set()
        )
        while True:
            inner = deciding_values(body, seeds)
            fed = [each for each in descriptions if inputs[each.body_parameter_index] in inner]
            carried = {results[each.body_value_index] for each in fed if isinstance(each, MergedInputDescription)}
            if carried <= seeds:
                break
            seeds |= carried
        found.update(each.input_index for each in fed)
    return found


def masks_among(model: Model) -> set[Value]:
    """The values that are only added to the scores of a softmax, where minus infinity is usual."""
    others: set[Value | None] = {result.source for result in model.results}
    for node in filter(is_computing, reversed(model.get_ordered_ops())):
        if node.op_type in ("Attention", "ScaledDotProductAttention"):
            others.update(value for position, value in enumerate(node.inputs) if position != 3)
        elif not _keeps_a_mask(node, is_output_a_mask=others.isdisjoint(node.outputs)):
            others.update(node.inputs)
    return set(model.inputs) - others


def _keeps_a_mask(node: Node, *, is_output_a_mask: bool) -> bool:
    if not node.is_onnx:
        meaning = None if node.bodies else meaning_of(node)
        inner = list(filter(is_computing, meaning[0].get_ordered_ops())) if meaning else []
        return bool(meaning) and all(_keeps_a_mask(each, is_output_a_mask=is_output_a_mask) for each in inner)
    if node.op_type == "Softmax" or traits_of(node).reads_shape:
        return True
    return is_output_a_mask and (traits_of(node).keeps_all or node.op_type in ("Add", "Cast", "Slice"))


def is_steady(model: Model) -> bool:
    """Whether a run's time follows from the shapes of the inputs, whatever they hold."""
    for node in filter(is_computing, model.get_ordered_ops()):
        is_known = schema_of(node) or node.qualified_type in RULES if node.is_onnx else _has_plain_meaning(node)
        if node.bodies or not is_known:
            return False
        if not all(
            isinstance(value.type, TensorType) and value.dtype not in (STRING, BYTES) for value in node.outputs
        ):
            return False
    return deciding_values(model).isdisjoint(model.inputs)


def _has_plain_meaning(node: Node) -> bool:
    meaning = meaning_of(node)
    return meaning is not None and not any(inner.bodies for inner in meaning[0].get_ordered_ops())

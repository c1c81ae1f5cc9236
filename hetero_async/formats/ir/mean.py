"""`<pre-process>`: a mean to subtract from one input."""

from collections.abc import Sequence

import numpy as np

from ...errors import ModelError
from ...graph.infer.nodes import infer_node
from ...graph.ir.node import IR_DOMAIN, IrNode
from ...graph.names import Names
from ...graph.node import Constant, Parameter, Value
from ...graph.types import Array
from .elements import Element, child, integer, text
from .spelling import spell_dtype
from .weights import WeightsReader


def centred(
    section: Element, parameters: Sequence[Parameter], weights: WeightsReader, names: Names
) -> dict[Value, Value]:
    """The input that the section is about, and the value that layers read in its place."""
    channels = sorted(section.iterchildren("channel"), key=lambda channel: integer(channel, "id", 0))
    if not any(channel.find("mean") is not None for channel in channels):
        return {}
    source = _reference(section.get("reference-layer-name"), parameters).outputs[0]
    shape = source.shape
    if shape is None or source.dtype is None or not source.type.is_static or not 2 <= len(shape) <= 5:
        raise ModelError(f"a mean needs a static input of rank 2 to 5, and {source.name!r} is {source.type}")
    count, *plane = shape[0 if len(shape) == 3 else 1 :]
    numbers = [integer(channel, "id", position) for position, channel in enumerate(channels)]
    if len(channels) != count or numbers != list(range(len(channels))):
        raise ModelError(f"each of the {count} channels of {source.name!r} needs one mean")
    means = [child(channel, "mean") for channel in channels]
    if len({mean.get("value") is None for mean in means}) > 1:
        raise ModelError("the means must be all values or all planes")

    def read(mean: Element) -> Array:
        if mean.get("value") is not None:
            return np.full([1] * len(plane), float(text(mean, "value"))).astype(source.dtype)
        return weights.read(spell_dtype(source.dtype), tuple(plane), integer(mean, "offset"), integer(mean, "size"))

    constant = Constant(np.stack([read(mean) for mean in means]), names.claim(f"{source.node.name}/mean"))
    name = names.claim(f"{source.node.name}/subtract_mean")
    subtract = IrNode("Subtract", [source, constant.outputs[0]], domain=IR_DOMAIN, opset=1, name=name)
    subtract.outputs[0].type = source.type
    infer_node(subtract)
    return {source: subtract.outputs[0]}


def _reference(name: str | None, parameters: Sequence[Parameter]) -> Parameter:
    if name and name.strip():
        candidates = [each for each in parameters if each.name == name.strip()]
    else:
        candidates = [*(each for each in parameters if len(each.outputs[0].shape or ()) == 4), *parameters]
    if not candidates:
        raise ModelError(f"the mean is for input {name!r}, which the model lacks")
    return candidates[0]

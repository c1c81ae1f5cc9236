"""Initial values of variables that need no computing: constants, perhaps repeated to the sizes of some inputs."""

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from .build import constant
from .inference import infer_types
from .lowering import stand_in
from .model import Model
from .node import Value, constant_of
from .types import STRING, Array, Dim, TensorType

Stretch: TypeAlias = tuple[int, int, int]
"""An axis of the value, and the model's input and its axis whose size it has."""

Pattern: TypeAlias = tuple[Array, tuple[Stretch, ...]]
"""An array, and its axes of size 1 along which it is repeated."""

_LONGEST_CHAIN = 6


def find_patterns(model: Model, values: Sequence[Value]) -> dict[Value, Pattern]:
    """The patterns of those values, in the model or its bodies, that have one."""
    tiles = {value: tile for value in values if (tile := _tile(value, _LONGEST_CHAIN)) is not None}
    outer = set(model.get_ordered_ops())
    shapes = {value: value.shape for value in tiles}
    origins: dict[Dim, tuple[int, int]] = {}
    if dynamic := [value for value in tiles if not value.type.is_static and value.node in outer]:
        # Names of dimensions prove nothing, so infer again with a name of its own for each.
        traced = Model(dynamic, model.parameters).clone()
        for index, port in enumerate(traced.inputs):
            if port.shape is not None:
                dims = [dim if isinstance(dim, int) else f"\0{index}.{axis}" for axis, dim in enumerate(port.shape)]
                origins |= {dim: (index, axis) for axis, dim in enumerate(dims) if isinstance(dim, str)}
                port.type = TensorType(port.dtype, dims)
        infer_types(traced, strict=False)
        shapes |= {value: result.source.shape for value, result in zip(dynamic, traced.results, strict=True)}
    patterns = {}
    for value, shape in shapes.items():
        if shape is not None and all(isinstance(dim, int) or dim in origins for dim in shape):
            array = np.broadcast_to(tiles[value], [dim if isinstance(dim, int) else 1 for dim in shape]).copy()
            patterns[value] = array, tuple((i, *origins[dim]) for i, dim in enumerate(shape) if dim in origins)
    return patterns


def _tile(value: Value, depth: int) -> Array | None:
    """What broadcasts to the value's contents, if it is a constant that is at most widened and repeated."""
    node, contents, dtype = value.node, constant_of(value), value.dtype
    if contents is not None or not depth or dtype is None or dtype == STRING or node.bodies:
        return contents
    if not node.is_onnx:
        meaning = node.lower([each and _cut_off(each, depth - 1) for each in node.inputs])
        return _tile(meaning[value.index], depth - 1) if meaning else None
    if node.qualified_type == "ConstantOfShape":
        return np.array(node.attributes.get("value", 0), dtype).reshape(())
    if node.qualified_type in ("Cast", "Expand", "Identity"):
        contents = _tile(node.input_value(0), depth - 1)
    return contents.astype(dtype) if contents is not None and np.can_cast(contents.dtype, dtype) else None


def _cut_off(value: Value, depth: int) -> Value:
    tile = _tile(value, depth) if value.type.is_static else None
    return stand_in(value) if tile is None else constant(np.broadcast_to(tile, value.get_shape()))

"""Nearest Resize by scales, where rounding has moved a coordinate just off the middle between two pixels.

The other devices count that as a tie, so that 0.3 means 3 / 10. OpenVINO does not.
"""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from hetero_async.plugin import Array, Node, Substitute, Value, cast, constant, constant_of, make

from ..kernels.resize import nearest_sources, source_coordinates
from ..runtimes.resizing import nearest_by_scales

_FINE_PIXELS = 17
"""Beyond these, float32 has no number that close to a tie."""
_LARGEST_SCALE = 256


def tie_substitute(node: Node) -> Substitute | None:
    if node.qualified_type != "Resize" or node.opset < 11 or len(node.inputs) < 3:
        return None
    shape, scales = node.outputs[0].shape, constant_of(node.inputs[2])
    if node.attributes.get("mode", "nearest") != "nearest" or shape is None or scales is None:
        return None
    tables = {place: _corrections(node, scale) for place, scale in enumerate(scales.ravel().tolist())}
    needed = {place: table for place, table in tables.items() if (table >= 0).any()}
    return partial(_with_ties, scales=scales, tables=needed) if needed else None


def may_miss_ties(node: Node) -> bool:
    """Whether that may happen where no table of corrections can be made beforehand."""
    coordinates = nearest_by_scales(node)
    if coordinates is None or node.opset < 11 or node.op_type != "Resize":
        return False
    rounding = node.attributes.get("nearest_mode", "round_prefer_floor")
    if coordinates == "align_corners":
        return bool(rounding.startswith("round"))
    return rounding.startswith("round") and constant_of(node.inputs[2]) is None


def _corrections(node: Node, scale: float) -> Array:
    """For the first outputs along an axis, the right pixel where OpenVINO picks another, and otherwise -1."""
    coordinates = node.attributes.get("coordinate_transformation_mode", "half_pixel")
    rounding = node.attributes.get("nearest_mode", "round_prefer_floor")
    is_plain = coordinates in ("asymmetric", "half_pixel", "pytorch_half_pixel")
    if not (is_plain and rounding.startswith("round") and 0 < scale <= _LARGEST_SCALE):
        return np.array([-1])
    at = source_coordinates(_FINE_PIXELS, math.ceil(_FINE_PIXELS * scale) + 1, scale, coordinates, (0, 1))
    wide = at.astype(np.float64)
    theirs = np.floor(wide + 0.5) if rounding == "round_prefer_ceil" else np.ceil(wide - 0.5)
    right = nearest_sources(at, 1 << 30, rounding)
    return np.append(np.where(right == theirs.clip(0), -1, right), -1)


def _with_ties(
    node: Node, inputs: Sequence[Value | None], scales: Array, tables: dict[int, Array]
) -> Sequence[Value]:
    """Resizes the pixels' numbers instead, corrects those, and gathers by them."""
    op, whole = partial(make, opset=node.opset), partial(constant, dtype=np.int64)
    x, rank, others = next(filter(None, inputs)), len(node.outputs[0].shape or ()), scales.copy()
    how = {name: value for name, value in node.attributes.items() if name != "axes"}
    for place, table in tables.items():
        axis, others[place] = node.attributes.get("axes", range(rank))[place] % rank, 1
        size = op("Gather", op("Shape", x), whole(axis))
        numbers = cast(op("Range", whole(0), size, whole(1)), np.float32)
        picked = cast(op("Resize", numbers, inputs[1], constant(scales[[place]]), **how), np.int64)
        at = op("Range", whole(0), op("Gather", op("Shape", picked), whole(0)), whole(1))
        last = whole(len(table) - 1)
        right = op("Gather", whole(table), op("Where", op("Less", at, last), at, last))
        is_wrong = op("And", op("Greater", right, whole(-1)), op("Less", right, size))
        x = op("Gather", x, op("Where", is_wrong, right, picked), axis=axis)
    if (others != 1).any():
        x = op("Resize", x, inputs[1], constant(others), **node.attributes)
    x.type = node.outputs[0].type
    return [x]

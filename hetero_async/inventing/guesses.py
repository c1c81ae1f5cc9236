"""What an input is probably for, by its name and type, and what such an input usually holds."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypeAlias

import numpy as np
from attrs import define, field

from ..graph.types import BYTES, Array, Bounds, DType, Port

Role: TypeAlias = Literal["fixed", "batch", "past", "length", "channels", "side", "samples", "frames"]
Content: TypeAlias = Literal["noise", "ids", "ones", "zeros", "positions", "lengths", "rate"]

USUAL_SIZES: dict[Role, tuple[int, ...]] = {
    "fixed": (),
    "batch": (1,),
    "past": (0,),
    "length": (16,),
    "channels": (3, 1, 4),
    "side": (224, 256, 384, 512, 640, 518, 128, 64, 32, 28),
    "samples": (16_000, 512, 480_000),
    "frames": (100, 80, 128, 3000),
}
"""The likeliest first."""
LENGTHS = ("length", "samples", "frames")

_RATE = 16_000
_CACHE = r"past|cache|present"
_SOUND = r"audio|wav|speech|signal|samples|input_values|pcm"
_ROLES: dict[str, Role] = {
    r"batch": "batch",
    r"^(?!.*(\+|dim|head)).*(past|cache)": "past",
    r"channel": "channels",
    r"height|width": "side",
    r"samples": "samples",
    r"frames|mel|feature": "frames",
}
"""By the name of a dimension."""
_CONTENTS: dict[str, Content] = {
    r"mask|valid": "ones",
    r"position|pos_ids": "positions",
    r"(^|_)len(gth)?s?($|_)": "lengths",
    r"^sr$|sampl\w*_rate": "rate",
    r"type|segment|beam|use_cache|past": "zeros",
}
"""By the name of an input of integers or booleans."""


@define(eq=False)
class Axis:
    role: Role
    size: int
    name: str | None = None
    bounds: Bounds = field(factory=Bounds)


@define(eq=False)
class Guess:
    name: str
    dtype: DType
    axes: list[Axis]
    content: Content
    greatest: int = 1
    """Of ids."""
    elements: dict[int, float] | None = None
    """For a few numbers that decide sizes: those that are not 1, by position."""
    given: Any = None

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(axis.size for axis in self.axes)

    def array(self, generator: np.random.Generator, length: int) -> Array:
        """`length` is that of the sentence or sound beside it."""
        shape, dtype = self.shape, self.dtype
        if dtype.hasobject:
            return np.full(shape, b"" if dtype == BYTES else "text", object)
        match self.content:
            case "ids":
                return np.asarray(generator.integers(0, self.greatest, shape, endpoint=True)).astype(dtype)
            case "noise":
                return np.asarray(generator.random(shape, np.float32)).astype(dtype)
            case "positions":
                return np.broadcast_to(np.arange(shape[-1]) if shape else 0, shape).astype(dtype)
        array = np.full(shape, {"zeros": 0, "ones": 1, "lengths": length, "rate": _RATE}[self.content]).astype(
            dtype
        )
        for index, number in (self.elements or {}).items():
            array.flat[index % max(array.size, 1) : index + 1] = number
        return array


def guess_for(
    port: Port, shape: Sequence[int] | None, named: dict[str, int], like: Mapping[str, int], length: int | None
) -> Guess:
    """`shape` and the sizes of `like` are fixed. Those that are `named` are likely, since exporters reuse names.

    The port's own sizes are added to `named`.
    """
    assert port.dtype is not None
    axes = []
    for index, dim in enumerate(port.shape or () if shape is None else shape):
        name = dim if isinstance(dim, str) else None
        if isinstance(fixed := like.get(name or "", dim), int | np.integer):
            axes.append(Axis("fixed", int(fixed)))
            continue
        role, bounds = _role(port, index), dim if isinstance(dim, Bounds) else Bounds()
        size = length if length and role in LENGTHS else USUAL_SIZES[role][0]
        size = named.setdefault(name, size) if name else size
        axes.append(Axis(role, min(max(size, bounds.low), bounds.high or size + bounds.low), name, bounds))
    return Guess(port.name, port.dtype, axes, _content(port))


def _role(port: Port, axis: int) -> Role:
    assert port.shape is not None and port.dtype is not None
    shape, name, dim = port.shape, port.name.lower(), port.shape[axis]
    is_float = port.dtype.kind not in "biu" and not port.dtype.hasobject
    for pattern, role in _ROLES.items():
        if isinstance(dim, str) and re.search(pattern, dim.lower()):
            return role
    if is_float and re.search(_SOUND, name) and axis == len(shape) - 1:
        return "samples"
    if axis == 0:
        return "batch"
    if is_float and re.search(_CACHE, name):
        return "past" if axis == len(shape) - 2 and "encoder" not in name else "length"
    if len(shape) == 4 and "mask" not in name:
        channels = 3 if shape[3] in (1, 3, 4) or (port.dtype == np.uint8 and shape[1] not in (1, 3)) else 1
        return "channels" if axis == channels else "side"
    return "frames" if is_float and re.search(r"mel|input_features", name) else "length"


def _content(port: Port) -> Content:
    assert port.dtype is not None
    name = port.name.lower()
    if port.dtype.kind not in "biu":
        return "ones" if "mask" in name else "noise"
    found = next((content for pattern, content in _CONTENTS.items() if re.search(pattern, name)), None)
    return found or ("ones" if port.dtype.kind == "b" else "ids")

"""Where to look for the batch axis. A guess only decides what is tried: the proof decides what is done."""

from collections.abc import Iterable, Sequence

from ...graph.node import Value
from ...graph.sizes.expressions import LARGEST_SIZE, symbol
from ...graph.types import Bounds, Dim
from .facts import ROWS, Fact

Label = str | int | None
"""How the batch axis is declared: by a name, as unknown, or as 1."""


def _label(dim: Dim) -> Label:
    return None if isinstance(dim, Bounds) else dim


def _is_open(dim: Dim) -> bool:
    return not isinstance(dim, int)


def _marked_axis(value: Value) -> int | None:
    """The axis that a layout or a name says is the batch's."""
    shape = value.shape or ()
    if shape and value.layout.has_name("N"):
        return int(value.layout.get_index_by_name("N")) % len(shape)
    names = [dim.lower() if isinstance(dim, str) else "" for dim in shape]
    named = (axis for axis, name in enumerate(names) if "batch" in name)
    return next(named, 0 if names and names[0] in ("n", "b", "bs") else None)


def _likely_axes(value: Value) -> list[int]:
    """The first axis that can vary, and the second of a value that may be laid out with time or layers first."""
    shape = value.shape or ()
    first = [axis for axis, dim in enumerate(shape) if _is_open(dim)][:1]
    leading = [axis for axis, dim in enumerate(shape[: 2 if len(shape) > 2 else 1]) if dim == 1 or _is_open(dim)]
    return list(dict.fromkeys(leading + first))


def labels(values: Sequence[Value], hints: Iterable[int | None]) -> list[Label]:
    """The declarations to try as the batch axis, the likeliest first."""
    axes = [_marked_axis(value) if hint is None else hint for value, hint in zip(values, hints, strict=True)]
    marked = [v.shape[axis] for v, axis in zip(values, axes, strict=True) if v.shape and axis is not None]
    if not marked:
        ranked = [
            (place, value.shape[axis] == 1, index, value.shape[axis])
            for index, value in enumerate(values)
            for place, axis in enumerate(_likely_axes(value))
            if value.shape
        ]
        marked = [dim for *_, dim in sorted(ranked, key=lambda each: each[:3])]
    return list(dict.fromkeys(_label(dim) for dim in marked if dim == 1 or _is_open(dim)))


def axes_of(value: Value, label: Label, hint: int | None) -> list[int | None]:
    """The axes that may have the rows of an entering value, the likeliest first. None is for a shared value."""
    shape = value.shape or ()
    fitting = [axis for axis, dim in enumerate(shape) if _is_open(dim) or dim == label == 1]
    if isinstance(label, str) and label in shape:
        return [shape.index(label)]
    if (marked := _marked_axis(value) if hint is None else hint) in fitting:
        return [marked]
    likely = [axis for axis in fitting if axis in _likely_axes(value)]
    return [*sorted(likely, key=lambda axis: _label(shape[axis]) != label), None]


def entering(value: Value, axis: int | None) -> Fact:
    """An open size is at least 1, since a call with an empty input joins no batch."""
    if value.shape is None:
        return Fact(None, value.dtype)
    sizes = [
        ROWS if i == axis else dim if isinstance(dim, int) else symbol((value.name, i), 1, LARGEST_SIZE)
        for i, dim in enumerate(value.shape)
    ]
    return Fact(tuple(sizes), value.dtype, axis=axis)

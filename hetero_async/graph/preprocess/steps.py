"""The steps of pre- and post-processing, each made of ordinary nodes."""

from collections.abc import Callable, Sequence
from enum import Enum, auto
from typing import Any, Self

import numpy as np
from attrs import define

from ...errors import ModelError, suggest
from ..build.nodes import cast, constant, make
from ..layout import Layout
from ..node import Value, as_value
from ..types import TensorType, parse_dtype


class ResizeAlgorithm(Enum):
    RESIZE_LINEAR = auto()
    RESIZE_CUBIC = auto()
    RESIZE_NEAREST = auto()
    RESIZE_BILINEAR_PILLOW = auto()
    RESIZE_BICUBIC_PILLOW = auto()


class ColorFormat(Enum):
    RGB = auto()
    BGR = auto()


_RESIZE_ATTRIBUTES: dict[ResizeAlgorithm, dict[str, Any]] = {
    ResizeAlgorithm.RESIZE_LINEAR: {"mode": "linear"},
    ResizeAlgorithm.RESIZE_CUBIC: {"mode": "cubic"},
    ResizeAlgorithm.RESIZE_NEAREST: {"mode": "nearest"},
    ResizeAlgorithm.RESIZE_BILINEAR_PILLOW: {"mode": "linear", "antialias": 1, "exclude_outside": 1},
    ResizeAlgorithm.RESIZE_BICUBIC_PILLOW: {
        "mode": "cubic",
        "antialias": 1,
        "exclude_outside": 1,
        "cubic_coeff_a": -0.5,
    },
}


def member(kind: type[Enum], given: Any) -> Any:
    """A member of an enumeration, or its name in any case and without a prefix: "linear"."""
    known = {name.removeprefix("RESIZE_").lower(): each for name, each in kind.__members__.items()}
    name = str(getattr(given, "name", given)).lower().removeprefix("resize_")
    if name not in known:
        raise ModelError(f"{given!r} is no {kind.__name__}, only {list(known)}{suggest(name, known)}")
    return known[name]


def reordering(layout: Layout, target: Layout | Sequence[int], rank: int) -> tuple[list[int], Layout]:
    """The transposition that a layout or a list of axes asks for, and the layout that results."""
    if isinstance(target, Layout):
        if layout.empty or target.empty:
            return list(range(rank)), layout if target.empty else target
        return layout.permutation_to(target, rank), target
    if sorted(target) != list(range(rank)):
        raise ModelError(f"{list(target)} is not an order of {rank} axes")
    names = layout.spelt_out(rank)
    return list(target), layout if layout.empty else Layout(f"[{','.join(names[axis] for axis in target)}]")


@define
class Flow:
    """A tensor on its way through the steps, and what it must end as."""

    value: Value
    layout: Layout
    goal: TensorType
    goal_layout: Layout
    color: ColorFormat | None = None

    @property
    def rank(self) -> int:
        if self.value.shape is None:
            raise ModelError("its rank is unknown; give it a shape")
        return len(self.value.shape)

    def axis(self, name: str) -> int:
        if not self.layout.has_name(name):
            raise ModelError(f"its layout {self.layout} has no {name}; set one with tensor().set_layout")
        return self.layout.spelt_out(self.rank).index(name)

    def as_float(self) -> Value:
        if self.value.dtype is None or self.value.dtype.kind not in "biu":
            return self.value
        goal = self.goal.dtype
        return cast(self.value, goal if goal is not None and goal.kind == "f" else np.float32)

    def convert_element_type(self, dtype: Any = None) -> None:
        if (wanted := self.goal.dtype if dtype is None else dtype) is not None:
            self.value = cast(self.value, wanted)

    def convert_layout(self, target: Layout | Sequence[int] | None = None) -> None:
        if target is None and (self.layout == self.goal_layout or self.layout.empty or self.goal_layout.empty):
            return
        order, self.layout = reordering(self.layout, self.goal_layout if target is None else target, self.rank)
        self.value = _transposed(self.value, order)

    def finish(self) -> None:
        self.convert_element_type()
        self.convert_layout()

    def apply_per_channel(self, op_type: str, values: Any) -> None:
        value = self.as_float()
        operand = np.array(values, value.dtype)
        if operand.ndim == 1 and operand.size > 1:
            axis = self.axis("C")
            if isinstance(channels := (value.shape or ())[axis], int) and channels != operand.size:
                raise ModelError(f"it has {channels} channels, but is given {operand.size} values")
            operand = operand.reshape(-1, *[1] * (self.rank - 1 - axis))
        self.value = make(op_type, value, constant(operand.reshape(()) if operand.size == 1 else operand))

    def reverse_channels(self) -> None:
        bounds = (-1, np.iinfo(np.int64).min, self.axis("C"), -1)
        self.value = make("Slice", self.value, *(constant([bound]) for bound in bounds))

    def convert_color(self, color: ColorFormat) -> None:
        if self.color is None:
            raise ModelError("its colour format is unknown; set one with tensor().set_color_format")
        if color != self.color:
            self.reverse_channels()
        self.color = color

    def resize(self, algorithm: ResizeAlgorithm, size: Sequence[Any]) -> None:
        spatial = [self.axis("H"), self.axis("W")]
        if None in size and self.goal.shape is not None and not self.goal_layout.empty:
            size = [self.goal.shape[self.goal_layout.get_index_by_name(name)] for name in "HW"]
        if not all(isinstance(each, int) for each in size):
            raise ModelError("the model's height and width are not known; give them to resize, or set its layout")
        # Runtimes interpolate integers in different ways, and some only along the last axes.
        value = self.value if algorithm is ResizeAlgorithm.RESIZE_NEAREST else self.as_float()
        order = [*(axis for axis in range(self.rank) if axis not in spatial), *spatial]
        attributes = {"axes": [self.rank - 2, self.rank - 1], **_RESIZE_ATTRIBUTES[algorithm]}
        resized = make("Resize", _transposed(value, order), None, None, constant(size), **attributes)
        if value is not self.value and self.goal.dtype is not None and self.goal.dtype.kind in "iu":
            limits = np.iinfo(self.goal.dtype)
            resized = _clipped(make("Round", resized), limits.min, limits.max)
        self.value = _transposed(resized, np.argsort(order).tolist())


def _transposed(value: Value, order: list[int]) -> Value:
    return value if order == sorted(order) else make("Transpose", value, perm=order)


def _clipped(value: Value, low: float, high: float) -> Value:
    if value.dtype is not None and value.dtype.kind in "iu":
        limits = np.iinfo(value.dtype)
        low, high = max(np.ceil(low), limits.min), min(np.floor(high), limits.max)
    return make("Clip", value, constant(low, value.dtype), constant(high, value.dtype))


class PostProcessSteps:
    """Steps run in the order of the calls. Element type and layout are converted at the end if need be."""

    def __init__(self) -> None:
        self.steps: list[Callable[[Flow], None]] = []
        self.reorderings: list[Layout | Sequence[int] | None] = []

    def _add(self, step: Callable[[Flow], None]) -> Self:
        self.steps.append(step)
        return self

    def _map(self, function: Callable[[Value], Any]) -> Self:
        return self._add(lambda flow: setattr(flow, "value", as_value(function(flow.value))))

    def convert_element_type(self, dtype: Any = None) -> Self:
        wanted = parse_dtype(dtype)
        return self._add(lambda flow: flow.convert_element_type(wanted))

    def convert_layout(self, layout: Layout | str | Sequence[int] | None = None) -> Self:
        """To a layout, to an order of axes, or by default to the layout at the far end."""
        target = Layout(layout) if isinstance(layout, str) else layout
        self.reorderings.append(target)
        return self._add(lambda flow: flow.convert_layout(target))

    def clamp(self, low: float, high: float) -> Self:
        return self._map(lambda value: _clipped(value, low, high))

    def custom(self, function: Callable[[Value], Any]) -> Self:
        """`function` takes a value and builds another from it with `ops`."""
        return self._map(function)


class PreProcessSteps(PostProcessSteps):
    def mean(self, values: Any) -> Self:
        """Subtract a number, one for each channel, or an image in the current layout. Integers become floats."""
        values = np.array(values)
        return self._add(lambda flow: flow.apply_per_channel("Sub", values))

    def scale(self, values: Any) -> Self:
        """Divide by a number, or by one for each channel."""
        values = np.array(values)
        return self._add(lambda flow: flow.apply_per_channel("Div", values))

    def reverse_channels(self) -> Self:
        return self._add(Flow.reverse_channels)

    def convert_color(self, color: ColorFormat | str) -> Self:
        wanted = member(ColorFormat, color)
        return self._add(lambda flow: flow.convert_color(wanted))

    def resize(
        self, algorithm: ResizeAlgorithm | str = "linear", height: int | None = None, width: int | None = None
    ) -> Self:
        """By default to the model's height and width."""
        chosen = member(ResizeAlgorithm, algorithm)
        return self._add(lambda flow: flow.resize(chosen, (height, width)))

    def pad(self, pads_begin: Sequence[int], pads_end: Sequence[int], value: float = 0) -> Self:
        """Add so many elements of one value before and after each axis."""
        pads = [*pads_begin, *pads_end]
        return self._map(lambda data: make("Pad", data, constant(pads), constant(value, data.dtype)))

    def crop(self, begin: Sequence[int], end: Sequence[int]) -> Self:
        """One pair of bounds for each axis, as in a Python slice."""
        return self._map(lambda value: make("Slice", value, constant(begin), constant(end)))

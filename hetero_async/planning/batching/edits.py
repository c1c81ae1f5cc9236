"""Changes to a node's inputs that leave one row's result as it is, and let the node take more rows."""

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
from attrs import frozen

from ...graph.build.nodes import constant, make
from ...graph.node import Value


@frozen
class Replace:
    """The input becomes a constant, or is left out."""

    position: int
    sizes: tuple[int, ...] | None

    def apply(self, inputs: Sequence[Value | None], opset: int) -> Value | None:
        return None if self.sizes is None else constant(self.sizes, np.int64)


@frozen
class Grow:
    """Entry `axis` of the input, which is a shape, becomes proportional to the rows of input `source`."""

    position: int
    rank: int
    axis: int
    source: int
    source_axis: int
    source_size: int
    """The size of `source_axis` for one row."""

    def apply(self, inputs: Sequence[Value | None], opset: int) -> Value:
        return make("Mul", inputs[self.position], self._repeats(inputs, opset), opset=opset)

    def _repeats(self, inputs: Sequence[Value | None], opset: int) -> Value:
        """Ones, but for the number of rows at `axis`."""
        shape = make("Shape", inputs[self.source], opset=opset)
        rows = make("Gather", shape, constant([self.source_axis], np.int64), opset=opset)
        if self.source_size != 1:
            rows = make("Div", rows, constant(self.source_size, np.int64), opset=opset)
        ones = [constant([1], np.int64)] * self.rank
        return make("Concat", *ones[: self.axis], rows, *ones[self.axis + 1 :], axis=0, opset=opset)


@frozen
class Repeat(Grow):
    """The input, which is shared, is repeated along `axis` for each row of input `source`."""

    def apply(self, inputs: Sequence[Value | None], opset: int) -> Value:
        return make("Tile", inputs[self.position], self._repeats(inputs, opset), opset=opset)


@frozen
class Offset(Grow):
    """The input holds indices into one row of input `source`. Each row along `axis` gets those of its own."""

    depth: int = 1
    """The length of the last axis, if that holds coordinates of which only the first is to change."""

    def apply(self, inputs: Sequence[Value | None], opset: int) -> Value:
        shape = make("Shape", inputs[self.source], opset=opset)
        end = make("Gather", shape, constant(self.source_axis, np.int64), opset=opset)
        starts = make("Range", constant(0, np.int64), end, constant(self.source_size, np.int64), opset=opset)
        upright = constant([-1 if axis == self.axis else 1 for axis in range(self.rank)], np.int64)
        offsets = make("Reshape", starts, upright, opset=opset)
        if self.depth > 1:
            offsets = make("Mul", offsets, constant([1] + [0] * (self.depth - 1), np.int64), opset=opset)
        return make("Add", inputs[self.position], offsets, opset=opset)


Edit: TypeAlias = Replace | Grow

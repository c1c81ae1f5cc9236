"""Writing QuantizeLinear and DequantizeLinear in the patterns that runtimes turn into integer kernels."""

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np
from attrs import evolve

from ..graph.build.nodes import constant, main_opset, make
from ..graph.model import Model
from ..graph.node import Node, Value, next_serial
from ..graph.transform.lowering import credit
from ..graph.types import Array
from .calibration import Channels
from .grids import TOP_CODE, Grid
from .links import Link
from .products import Product
from .weights import Rounded

PER_CHANNEL_OPSET = 13


def write(
    model: Model, weights: Mapping[Product, Rounded], links: Sequence[Link], grids: Mapping[Channels, Grid]
) -> Model:
    """A copy in which these products and links work on integers."""
    writer = _Writer(max(main_opset(model), PER_CHANNEL_OPSET), weights, links, grids)
    return model.rewritten(writer.rewrite).clone()  # the clone has no trace of the nodes that were replaced


class _Writer:
    def __init__(
        self, opset: int, weights: Mapping[Product, Rounded], links: Sequence[Link], grids: Mapping[Channels, Grid]
    ) -> None:
        self._make = partial(make, opset=opset)
        self._weights, self._grids = weights, grids
        self._parts: dict[Node, Link | Product] = {product.node: product for product in weights}
        self._parts.update((link.node, link) for link in links)
        self._replacements: dict[Value, Value] = {}
        self._on_grid: dict[Channels, Value] = {}
        """What integer kernels read: each tensor rounded, and without its scales."""

    def rewrite(self, node: Node, inputs: Sequence[Value | None]) -> Sequence[Value] | None:
        if part := self._parts.get(node):
            given = list(filter(None, inputs))
            output = self._link(part, given) if isinstance(part, Link) else self._matrix_product(part, given[0])
            output.names = part.output.names or (part.output.name,)
            self._replacements[part.output] = output
        replacement = self._replacements.get(node.outputs[0]) if node.outputs else None
        return [replacement] if replacement else None

    def _matrix_product(self, product: Product, data: Value) -> Value:
        """Its output stays in float: what joins a transformer's residual stream has outliers."""
        node, rounded, key = product.node, self._weights[product], (product.input, product.axis)
        start, data, grid = next_serial(), self._entering(key, data), self._grids[key]
        channels, moves = grid.copies()
        if channels.size:
            # A copy whose range the number does not reach holds its nearest code, and the bias takes that off.
            idle = np.where(moves > 0, -grid.zero, TOP_CODE - grid.zero)
            extra = rounded.codes[:, channels]
            bias = rounded.bias - extra @ idle * rounded.steps * grid.step
            rounded = evolve(rounded, codes=np.concatenate([rounded.codes, extra], axis=1), bias=bias)
        if len(product.input.shape or ()) == 2:
            weights, bias = self._operands(rounded, grid, 1)
            output = core = self._make("Gemm", data, weights, bias, transB=1)
        else:
            output = core = self._make("MatMul", data, self._decoded(rounded.codes.T, rounded.steps, axis=1))
            output = self._by_channel("Add", output, rounded.bias, -1)
        _name(node, core, output, start)
        return output

    def _link(self, link: Link, inputs: Sequence[Value]) -> Value:
        start, grid = next_serial(), self._grids[link.output, 1]
        operands = [self._entering((old, 1), new) for old, new in zip(link.inputs, inputs, strict=False)]
        if link.product:
            operands += self._operands(self._weights[link.product], self._grids[link.inputs[0], 1], grid.scale)
        core = self._make(link.node.op_type, *operands, **link.node.attributes)
        rounded = self._on_grid[link.output, 1] = self._rounded(core, grid)
        output = self._by_channel("Mul", rounded, grid.scale, 1)
        _name(link.node, core, output, start)
        return output

    def _operands(self, rounded: Rounded, grid: Grid, output_scale: Array | int) -> list[Value]:
        bias = np.rint(rounded.bias.astype(np.float64) / rounded.steps / grid.step).astype(np.int32)
        steps = rounded.steps / output_scale
        return [self._decoded(rounded.codes, steps, axis=0), self._decoded(bias, steps * grid.step, axis=0)]

    def _decoded(self, codes: Array, steps: Array, *, axis: int) -> Value:
        zeros = constant(np.zeros(len(steps), codes.dtype))
        return self._make("DequantizeLinear", constant(codes), constant(steps, np.float32), zeros, axis=axis)

    def _entering(self, key: Channels, value: Value) -> Value:
        if key not in self._on_grid:
            grid, axis = self._grids[key], key[1]
            value = self._by_channel("Mul", value, 1 / grid.scale, axis)
            channels, moves = grid.copies()
            if channels.size:
                last = len(value.shape or ()) - 1
                extra = self._make("Gather", value, constant(channels), axis=last)
                value = self._make(
                    "Concat", value, self._by_channel("Add", extra, -moves * grid.step, axis), axis=last
                )
            self._on_grid[key] = self._rounded(value, grid)
        return self._on_grid[key]

    def _rounded(self, value: Value, grid: Grid) -> Value:
        step, zero = constant(grid.step, np.float32), constant(grid.zero, np.uint8)
        return self._make("DequantizeLinear", self._make("QuantizeLinear", value, step, zero), step, zero)

    def _by_channel(self, op_type: str, value: Value, operand: Array, axis: int) -> Value:
        if (operand == (op_type == "Mul")).all():
            return value
        trailing = len(value.shape or ()) - 2 if axis == 1 else 0
        return self._make(op_type, value, constant(operand.reshape(-1, *[1] * trailing), np.float32))


def _name(origin: Node, core: Value, output: Value, start: int) -> None:
    """The node that does the work keeps its name, and those around it are named after it."""
    credit(origin, [output], start)
    output.node.name = f"{origin.name}/{output.node.op_type}"
    core.node.name = origin.name

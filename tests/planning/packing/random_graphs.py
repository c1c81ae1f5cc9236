"""Random graphs that mostly stay valid when their lengths change."""

import random

import numpy as np

from hetero_async.graph.build.nodes import cast, constant, make
from hetero_async.graph.infer.nodes import forget_declared_shapes
from hetero_async.graph.model import Model
from hetero_async.graph.node import Parameter
from hetero_async.graph.types import TensorType
from tests.planning.batching.random_graphs import Grower, ints

GROWN_AT = {"N": 3, "S": 5, "T": 7}
"""No fixed size is a multiple of these."""
LAYOUTS = ["NS4", "NS4", "NS2", "1S4", "SN4", "S14", "S4", "NS", "N2S", "NS22", "N2S2", "NST", "NSS", "NST2"]
SECOND_LAYOUTS = ["NS4", "NT4", "NS1", "NS", "T4", "N4", "N14", "4", ""]


def _may_vary(size):
    return any(size % each == 0 for each in GROWN_AT.values())


class LengthGrower(Grower):
    def size(self, x, axis):
        if _may_vary(x.shape[axis]):
            return make("Gather", make("Shape", x), ints(axis))
        return super().size(x, axis)

    def weights(self, *shape):
        if any(map(_may_vary, shape)):
            raise ValueError
        return super().weights(*shape)

    def like(self, x):
        return self.rng.choice([each for each in self.pool if each.shape == x.shape])

    def op_project(self, x):
        return make("MatMul", x, self.weights(x.shape[-1], self.rng.choice([1, 2, 4])))

    op_project_again = op_project_yet_again = op_project

    def op_residual(self, x):
        return make(self.rng.choice(["Add", "Mul"]), x, self.any())

    def op_attend(self, x):
        other, order = self.any(), list(range(len(x.shape)))
        keys = make("Transpose", other, perm=[*order[:-2], order[-1], order[-2]])
        return make("MatMul", make("Softmax", make("MatMul", x, keys)), other)

    def op_number_positions(self, x):
        axis = self.rng.randrange(len(x.shape))
        numbers = make("Range", constant(0), make("Squeeze", self.size(x, axis)), constant(1))
        column = make("Reshape", numbers, ints(-1, *[1] * (len(x.shape) - axis - 1)))
        return make("Add", x, cast(column, np.float32))

    def op_look_up(self, x):
        return make("Gather", self.weights(2, 4), cast(make("Greater", x, self.weights()), np.int64))

    def op_reverse(self, x):
        return make("Slice", x, ints(-1), ints(-(1 << 40)), ints(self.axis(x)), ints(-1))

    def op_shift(self, x):
        axis = ints(self.axis(x))
        return make("Pad", x, ints(1, -1), None, axis)

    def op_triangle(self, x):
        return make("Trilu", x, upper=int(self.coin()))

    def op_window(self, x):
        return make("Conv", x, self.weights(2, x.shape[1], 2), pads=[1, 0], strides=[1 + self.coin(0.3)])


def random_case(seed):
    """A model, the names of some tensors at which to cut it, and some calls."""
    rng = random.Random(seed)
    layouts = [rng.choice(LAYOUTS), *rng.sample(SECOND_LAYOUTS, rng.choice([0, 0, 1, 2]))]
    declared = [[int(dim) if dim.isdigit() else dim for dim in layout] for layout in layouts]
    inputs = [
        Parameter(TensorType(np.float32, [GROWN_AT.get(dim, dim) for dim in shape]), f"x{index}").outputs[0]
        for index, shape in enumerate(declared)
    ]
    grower = LengthGrower(rng, inputs[::-1])
    last = grower.grow(rng.randint(2, 8))
    model = Model([make("Neg", last), *[grower.any()] * (rng.random() < 0.3)], inputs)
    for value, shape in zip(inputs, declared, strict=True):
        value.type = TensorType(np.float32, shape)
    model.refresh_types()
    forget_declared_shapes(model)
    names = [node.outputs[0].name for node in model.get_ordered_ops() if node.inputs]
    cuts = [name for name in names if rng.random() < 0.2] if rng.random() < 0.25 else []

    generator, calls = np.random.default_rng(seed), []
    for length in rng.sample([1, 2, 3, 4, 4, 5, 6, 8], 5):
        sizes = {"N": rng.choice([1, 1, 2, 3]), "S": length, "T": rng.choice([1, 2, 4, length])}
        shapes = [[sizes.get(dim, dim) for dim in shape] for shape in declared]
        calls.append([np.asarray(generator.normal(size=shape), np.float32) for shape in shapes])
    if rng.random() < 0.3:
        calls[2][0].flat[:: rng.choice([1, 3])] = rng.choice([np.nan, np.inf, -np.inf, 3e38])
    return model, cuts, calls

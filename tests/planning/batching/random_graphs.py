"""Random graphs over small sizes, so that the batch axis often meets a 1 or another axis of its own size."""

import contextlib
import math
import random

import numpy as np

from hetero_async.errors import ModelError
from hetero_async.graph.build.nodes import cast, constant, make, make_node, onnx_if
from hetero_async.graph.control_flow import InvariantInputDescription, onnx_loop
from hetero_async.graph.infer.nodes import forget_declared_shapes, infer_node
from hetero_async.graph.model import Model
from hetero_async.graph.node import Parameter
from hetero_async.graph.types import TensorType

LENGTH = 2


def ints(*numbers):
    return constant(numbers, np.int64)


class Grower:
    """Adds nodes that are valid for one number of rows. Each `op_` method is a way to make a float tensor."""

    def __init__(self, rng, pool, depth=0):
        self.rng, self.pool, self.depth = rng, list(pool), depth

    def grow(self, count):
        ways, wanted = [name for name in dir(self) if name.startswith("op_")], len(self.pool) + count
        while len(self.pool) < wanted:
            with contextlib.suppress(ModelError, IndexError, ValueError):
                value = getattr(self, self.rng.choice(ways))(self.pool[-1] if self.coin(0.7) else self.any())
                if value.type.is_static and 0 < math.prod(value.shape) < 500 and len(value.shape) < 6:
                    self.pool.append(value)
        return self.pool[-1]

    def coin(self, chance=0.5):
        return self.rng.random() < chance

    def any(self):
        return self.rng.choice(self.pool)

    def axis(self, x, extra=0):
        return self.rng.randrange(-len(x.shape) - extra, len(x.shape) + extra)

    def weights(self, *shape):
        return constant(np.random.default_rng(self.rng.getrandbits(32)).normal(size=shape), np.float32)

    def like(self, x):
        return self.rng.choice([each for each in self.pool if each.shape == x.shape] + [self.weights(*x.shape)])

    def size(self, x, axis):
        return ints(x.shape[axis]) if self.coin(0.3) else make("Gather", make("Shape", x), ints(axis))

    def sizes(self, x):
        return [self.size(x, axis) for axis in range(len(x.shape))]

    def op_unary(self, x):
        return make(self.rng.choice(["Tanh", "Neg", "Sigmoid"]), x)

    def op_binary(self, x):
        weights = self.weights(*[size if self.coin() else 1 for size in x.shape[self.rng.randrange(2) :]])
        return make(self.rng.choice(["Add", "Mul", "Max"]), x, self.any() if self.coin(0.7) else weights)

    def op_reduce(self, x):
        axes = None if self.coin(0.1) else ints(self.axis(x))
        return make(self.rng.choice(["ReduceSum", "ReduceMax"]), x, axes, keepdims=int(self.coin()))

    def op_along(self, x):
        if self.coin(0.3):
            return make("CumSum", x, constant(self.axis(x)))
        return make(self.rng.choice(["Softmax", "LpNormalization"]), x, axis=self.axis(x))

    def op_normalise(self, x):
        return make("LayerNormalization", x, self.weights(x.shape[-1]), axis=self.axis(x), epsilon=0.1)

    def op_transpose(self, x):
        return make("Transpose", x, perm=self.rng.sample(range(len(x.shape)), len(x.shape)) or None)

    def op_unsqueeze(self, x):
        return make("Unsqueeze", x, ints(self.axis(x, 1)))

    def op_squeeze(self, x):
        return make("Squeeze", x, *[ints(self.axis(x))] * self.coin(0.8))

    def op_flatten(self, x):
        return make("Flatten", x, axis=self.axis(x))

    def op_reshape(self, x):
        alike = [each for each in self.pool if math.prod(each.shape) == math.prod(x.shape)]
        sizes = self.sizes(self.rng.choice(alike))
        if self.coin(0.2):
            self.rng.shuffle(sizes)
        at = self.rng.randrange(len(sizes))
        if self.coin() and at:
            sizes[at - 1 : at + 1] = [make("Mul", *sizes[at - 1 : at + 1])]
        elif self.coin():
            sizes[at : at + 1] = self.rng.sample([make("Div", sizes[at], ints(2)), ints(2)], 2)
        if self.coin(0.7):
            sizes[self.rng.randrange(len(sizes))] = ints(self.rng.choice([-1, -1, -1, 0]))
        return make("Reshape", x, make("Concat", *sizes, axis=0))

    op_reshape_again = op_reshape_yet_again = op_reshape

    def op_expand(self, x):
        return make(
            "Expand", x if self.coin() else self.weights(1), make("Concat", *self.sizes(self.any()), axis=0)
        )

    def op_fill(self, x):
        return make("ConstantOfShape", make("Shape", x, start=self.axis(x)), value=np.ones(1, np.float32))

    def op_tile(self, x):
        other = self.any()
        counts = [self.size(other, self.axis(other)) if self.coin(0.3) else ints(1) for _ in x.shape]
        return make("Tile", x, make("Concat", *counts, axis=0))

    def op_count(self, x):
        size = self.size(x, self.axis(x))
        return make("Add", x, cast(make("Add", size, ints(1)) if self.coin() else size, np.float32))

    def op_concat(self, x):
        return make("Concat", *self.rng.sample([x, self.like(x)], 2), axis=self.axis(x))

    def op_split(self, x):
        return make_node("Split", x, outputs=2, axis=self.axis(x), num_outputs=2).outputs[self.coin()]

    def op_slice(self, x):
        end = self.rng.choice([ints(1), ints(-1), ints(1 << 40), self.size(x, self.axis(x))])
        return make("Slice", x, ints(self.coin(0.3)), end, ints(self.axis(x)), ints(1 + self.coin(0.2)))

    def op_pad(self, x):
        return make("Pad", x, ints(self.coin(), self.coin()), None, ints(self.axis(x)))

    def op_gather(self, x):
        other = self.any()
        picked = make("ArgMax", other, axis=self.axis(other), keepdims=0)
        return make("Gather", x, self.rng.choice([constant(0), ints(-1, 0), picked]), axis=self.axis(x))

    def op_gather_elements(self, x):
        axis = self.axis(x)
        return make("GatherElements", self.like(x), make("ArgMax", x, axis=axis), axis=axis)

    def op_gather_by_row_number(self, x):
        other = x if self.coin(0.7) else self.any()
        rows = make("Squeeze", self.size(other, 0))
        starts = make("Mul", make("Range", constant(0), rows, constant(1)), self.size(other, 1))
        best = make("ArgMax", make("Flatten", self.any()), axis=1, keepdims=0)
        places = make("Add", starts, self.rng.choice([best, ints(0), ints(1), ints(-1)]))
        return make("Gather", make("Flatten", x, axis=2), places)

    def op_matmul(self, x):
        other = self.any() if self.coin() else self.weights(x.shape[-1], 2)
        return make("MatMul", *self.rng.sample([x, other], 2))

    def op_gemm(self, x):
        other = self.any() if self.coin() else self.weights(2, 2)
        return make("Gemm", x, other, transA=int(self.coin()), transB=int(self.coin()))

    def op_einsum(self, x):
        other = self.like(x)
        labels = "abcde"[: len(x.shape)]
        second = "".join(label if self.coin(0.8) else label.replace(label, chr(ord(label) + 8)) for label in labels)
        both = sorted({*labels, *second})
        kept = "".join(self.rng.sample(both, len(both) - 1))
        return make("Einsum", x, other, equation=f"{labels},{second}->{kept}")

    def op_conv(self, x):
        return make("Conv", x, self.weights(2, x.shape[1], *[1] * (len(x.shape) - 2)))

    def op_top(self, x):
        return make_node("TopK", x, ints(1), outputs=2, axis=self.axis(x)).outputs[0]

    def op_recur(self, x):
        _, rows, width = x.shape
        x = make("Pad", x, ints(1, 0, 0, 0, 0, 0))  # ONNX Runtime aborts on an empty sequence
        states = [each for each in self.pool if each.shape == (1, rows, 2)] + [None, self.weights(1, rows, 2)]
        inputs = x, self.weights(1, 6, width), self.weights(1, 6, 2), None, None, self.rng.choice(states)
        return make_node("GRU", *inputs, outputs=2, hidden_size=2).outputs[self.coin()]

    def body(self, inputs):
        """A value, of the first input's shape, made from copies of the inputs."""
        if self.depth > 1:
            raise ValueError
        parameters = [Parameter(each.type).outputs[0] for each in inputs]
        inner = Grower(self.rng, parameters[::-1], self.depth + 1)
        inner.grow(3)
        return parameters, make("Tanh", [each for each in inner.pool if each.shape == inputs[0].shape][-1])

    def op_if(self, x):
        other = self.any()
        by_size = make("Greater", self.size(other, self.axis(other)), ints(1))
        by_data = make("Greater", make("ReduceSum", other, keepdims=0), self.weights())
        bodies = [self.body([x, other]) for _ in range(2)]
        branches = [(Model([result], parameters), [x, other]) for parameters, result in bodies]
        return onnx_if(by_size if self.coin() else by_data, branches).outputs[0]

    def op_loop(self, x):
        other = self.any()
        parameters, result = self.body([x, other])
        step, going = (Parameter(TensorType(dtype, ())).outputs[0] for dtype in (np.int64, bool))
        loop = onnx_loop([make("Squeeze", self.size(other, self.axis(other))), constant(True), x], 2)
        loop.set_function(Model([make("Identity", going), result, make("Neg", result)], [step, going, *parameters]))
        loop.input_descriptions[0].append(InvariantInputDescription(3, 3))
        loop.inputs = [*loop.inputs, other]
        infer_node(loop)
        return loop.outputs[self.coin()]


def random_model(seed):
    """A model, the names of some tensors at which to cut it, and the row counts of some calls."""
    rng = random.Random(seed)
    is_fixed = rng.random() < 0.35
    rows = 1 if is_fixed else rng.choice([1, 2, 2, 3])
    declared = []
    for index in range(rng.choice([1, 1, 2, 3])):
        shape = [rng.choice([1, 2, 2, 3, 4, "S"]) for _ in range(rng.randrange(4))]
        if not index or rng.random() < 0.7:
            shape.insert(0 if rng.random() < 0.7 else rng.randint(0, len(shape)), 1 if is_fixed else "N")
        declared.append(shape)
    sizes = {"N": rows, "S": LENGTH}
    inputs = [
        Parameter(TensorType(np.float32, [sizes.get(dim, dim) for dim in shape]), f"x{index}").outputs[0]
        for index, shape in enumerate(declared)
    ]
    grower = Grower(rng, inputs[::-1])
    model = Model([make("Neg", grower.grow(rng.randint(1, 6)))], inputs)
    for value, shape in zip(inputs, declared, strict=True):
        value.type = TensorType(np.float32, shape)
    model.refresh_types()
    forget_declared_shapes(model)
    names = [node.outputs[0].name for node in model.get_ordered_ops() if node.inputs]
    cuts = [name for name in names if rng.random() < 0.3] if rng.random() < 0.3 else []
    return model, cuts, [1, 1, 1] if is_fixed else rng.choice([[rows, rows], [rows, 1, 2], [1, 1], [1, rows]])

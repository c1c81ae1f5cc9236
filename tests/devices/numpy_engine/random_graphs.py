"""Random graphs on images of any batch size, made of what the passes look for and of near misses."""

import numpy as np
from onnx import TensorProto, helper, numpy_helper

SHAPE = (4, 6, 6)
"""Of every tensor that blocks hand each other, after the batch."""


def _info(name, element=TensorProto.FLOAT, shape=None):
    return helper.make_tensor_value_info(name, element, shape)


class RandomGraph:
    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.nodes, self.weights, self.count = [], [], 0
        self.pool, self.exposed, self.depth = ["x", "y"], [], 0

    def pick(self, *options):
        return options[self.rng.integers(len(options))]

    def name(self):
        self.count += 1
        return f"t{self.count}"

    def constant(self, value, dtype=np.float32):
        self.weights.append(numpy_helper.from_array(np.asarray(value, dtype), self.name()))
        return self.weights[-1].name

    def ints(self, *values):
        return self.constant(values, np.int64)

    def weight(self, *shape, low=-0.5, high=0.5):
        return self.constant(self.rng.uniform(low, high, shape))

    def op(self, op_type, *inputs, outputs=1, **attributes):
        """Now and then a pattern's inner tensor is also an output, which must stop it from being overwritten."""
        if op_type in ("Add", "Mul"):
            inputs = self.pick(inputs, inputs[::-1])
        names = [self.name() for _ in range(outputs)]
        self.nodes.append(helper.make_node(op_type, inputs, names, names[0], **attributes))
        if not self.depth and self.rng.random() < 0.04:
            self.exposed.append(names[0])
        return names[0] if outputs == 1 else names

    def operand(self):
        shape = self.pick((), (1,), (6,), (4, 1, 1), (1, 4, 1, 1), (6, 1), SHAPE)
        return self.weight(*shape, low=0.5, high=1.5)

    def convolution(self, x):
        group, size, pad = self.pick(1, 2, 4), self.pick(1, 3), 0
        if size == 3 and self.pick(True, False):
            x = self.op("Pad", x, self.ints(0, 0, 1, 1, 0, 0, 1, 1), self.constant(self.pick(0, 0, 1)))
        elif size == 3:
            pad = 1
        bias = self.pick([], [self.weight(4)])
        y = self.op("Conv", x, self.weight(4, 4 // group, size, size), *bias, group=group, pads=[pad] * 4)
        return self.pick(self.batch_norm, self.arithmetic, self.activation)(y)

    def batch_norm(self, x):
        statistics = [self.weight(4, low=0.5, high=1) for _ in range(4)]
        return self.arithmetic(self.op("BatchNormalization", x, *statistics))

    def arithmetic(self, x):
        if self.pick(True, False):
            return self.op(self.pick("Add", "Sub", "Mul", "Div"), x, self.operand())
        return self.op(
            self.pick("Add", "Sub", "Max", "Sum"), *self.pick((x, self.pick(*self.pool)), (self.operand(), x))
        )

    def activation(self, x):
        if self.rng.random() < 0.2:
            return self.op("Clip", x, self.pick("", self.constant(-0.5)), self.constant(1))
        return self.op(
            self.pick("Relu", "Tanh", "Sigmoid", "HardSwish", "LeakyRelu", "Identity", "Dropout", "Elu"), x
        )

    def product(self, x):
        return self.activation(self.arithmetic(self.op("MatMul", x, self.weight(6, 6))))

    def projections(self, x):
        parts = [self.op("Add", self.op("MatMul", x, self.weight(6, 6)), self.weight(6)) for _ in range(3)]
        return self.op("Mean", *parts)

    def gelu(self, x):
        gate = self.op("Erf", self.op("Div", x, self.constant(self.pick(2**0.5, 2**0.5, 1.4))))
        gate = self.op("Add", gate, self.constant(self.pick(1, 1, 2)))
        factors = list(self.rng.permutation([x, gate, self.constant(0.5)]))
        return self.op("Mul", self.op("Mul", *factors[:2]), factors[2])

    def swish(self, x):
        return self.op("Mul", x, self.op("Sigmoid", self.pick(x, x, self.pick(*self.pool))))

    def layer_norm(self, x):
        axes = self.pick([-1], [3], [2, 3], [1], [-2])
        centred = self.op("Sub", x, self.op("ReduceMean", x, axes=axes))
        square = (
            self.op("Pow", centred, self.constant(2))
            if self.pick(True, False)
            else self.op("Mul", centred, centred)
        )
        variance = self.op("ReduceMean", square, axes=self.pick(axes, axes, [-1]))
        y = self.op("Div", centred, self.op("Sqrt", self.op("Add", variance, self.constant(0.1))))
        return self.op("Add", self.op("Mul", y, self.operand()), self.operand())

    def softmax(self, x):
        axis = self.pick(1, -1)
        powers = self.op("Exp", self.op("Sub", x, self.op("ReduceMax", x, axes=[axis])))
        return self.op("Div", powers, self.op("ReduceSum", powers, self.ints(self.pick(axis, axis, 2))))

    def attention(self, x):
        keys = self.op("Transpose", self.op("Tanh", self.pick(*self.pool)), perm=[0, 1, 3, 2])
        scores = self.op("MatMul", x, keys)
        scores = self.pick(scores, self.op(self.pick("Mul", "Div"), scores, self.constant(self.pick(2, -1.5))))
        scores = self.pick(scores, self.op("Add", scores, self.pick(self.operand(), self.pick(*self.pool))))
        return self.op("MatMul", self.op("Softmax", scores, axis=self.pick(-1, 3, 2)), self.pick(*self.pool))

    def shuffle(self, x):
        groups = self.op("Transpose", self.op("Reshape", x, self.ints(0, 2, 2, 6, 6)), perm=[0, 2, 1, 3, 4])
        return self.op("Reshape", groups, self.pick(self.op("Shape", x), self.ints(-1, *SHAPE)))

    def rearrangement(self, x):
        axis = self.pick(1, 2, 3)
        left, right = self.op("Split", x, outputs=2, axis=axis)
        flipped = self.op("Slice", left, self.ints(-1), self.ints(-99), self.ints(axis), self.ints(-1))
        return self.op("Concat", self.activation(right), flipped, axis=axis)

    def pooling(self, x):
        if self.pick(True, False):
            return self.op("Mul", x, self.op("Sigmoid", self.op("GlobalAveragePool", x)))
        return self.op(self.pick("MaxPool", "AveragePool"), x, kernel_shape=[3, 3], pads=[1] * 4)

    def from_shape(self, x):
        batch = self.op("Gather", self.op("Shape", x), self.constant(0, np.int64))
        rows = self.op("Range", self.constant(0, np.int64), batch, self.constant(1, np.int64))
        rows = self.op("Cast", self.op("Unsqueeze", rows, self.ints(1, 2, 3)), to=TensorProto.FLOAT)
        return self.op("Add", self.op("Mul", self.op("Expand", rows, self.op("Shape", x)), self.operand()), x)

    def positive_places(self):
        """Of an input, so that rounding cannot move them."""
        return self.op("NonZero", self.op("Greater", "y", self.constant(0)))

    def from_values(self, x):
        total = self.op("ReduceMean", self.op("Cast", self.positive_places(), to=TensorProto.FLOAT), keepdims=0)
        return self.op("Sub", x, total)

    def body(self, x, inputs=(), before=()):
        outer, pool = self.nodes, self.pool
        self.nodes, self.pool, self.depth = [], [*pool, x], self.depth + 1
        results = [_info(self.op("Identity", name), TensorProto.BOOL) for name in before]
        results.append(_info(self.op("Tanh", self.block(x)), shape=["batch", *SHAPE]))
        graph = helper.make_graph(self.nodes, "body", inputs, results)
        self.nodes, self.pool, self.depth = outer, pool, self.depth - 1
        return graph

    def branch(self, x):
        varying = self.op("Greater", self.op("ReduceSum", "y", keepdims=0), self.constant(0))
        condition = self.pick(varying, self.constant(self.pick(True, False), bool))
        return self.op("If", condition, then_branch=self.body(x), else_branch=self.body(x))

    def loop(self, x):
        step, going, state = self.name(), self.name(), self.name()
        inputs = [_info(step, TensorProto.INT64, []), _info(going, TensorProto.BOOL, [])]
        body = self.body(state, [*inputs, _info(state, shape=["batch", *SHAPE])], [going])
        count = self.pick(self.constant(self.pick(0, 2), np.int64), self.op("Size", self.op("Shape", x)))
        return self.op("Loop", count, self.constant(True, bool), x, body=body)

    def block(self, x):
        blocks = [self.convolution] * 4 + [
            self.arithmetic,
            self.activation,
            self.product,
            self.batch_norm,
            self.gelu,
        ]
        blocks += [self.swish, self.layer_norm, self.softmax, self.attention, self.shuffle, self.rearrangement]
        blocks += [self.pooling, self.from_shape, self.projections]
        rare = [self.branch, self.loop, self.from_values] if self.depth < 2 else []
        return self.pick(*blocks, *rare)(x)

    def model(self, blocks):
        for _ in range(blocks):
            self.pool.append(self.block(self.pick(*self.pool[-2:])))
        outputs = [*self.pool[-2:], self.pick(*self.pool), *self.exposed]
        inputs = [_info(name, shape=["batch", *SHAPE]) for name in "xy"]
        results = [helper.make_empty_tensor_value_info(name) for name in dict.fromkeys(outputs)]
        graph = helper.make_graph(self.nodes, "random", inputs, results, self.weights)
        return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 17)])

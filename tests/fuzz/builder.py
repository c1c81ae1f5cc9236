"""Grows a graph step by step, while evaluating it at two sets of sizes to see which axes are dynamic."""

import random
from contextlib import contextmanager

import numpy as np

from tests.fuzz.graphs import Graph, Input, Step, element_type
from tests.fuzz.operators import need
from tests.fuzz.oracle import Evaluation, widened

NON_FINITE = (np.nan, np.nan, np.inf, -np.inf)
BEYOND_32_BITS = (2**31, 2**33 + 1, -(2**32) - 3)


def random_array(port, shape, generator):
    if port.dtype == np.float32:
        return generator.standard_normal(shape).astype(np.float32)
    return generator.integers(*((0, 2) if port.dtype == np.bool_ else port.span), shape).astype(port.dtype)


class Builder:
    """Tensors are known by name. A method raises if what it was asked for would be invalid."""

    def __init__(self, seed):
        self.rng, self.generator = random.Random(seed), np.random.default_rng(seed)
        self.graph, self.opset = Graph(), self.pick(17, 21)
        self.is_static = self.coin(0.3)
        self.sizes = {} if self.is_static else {"N": (2, 3), "L": (5, 7)}
        """The two trial sizes of each dynamic dimension."""
        self.trials = [Evaluation({}), Evaluation({})]
        self.pool, self.depth, self._count = [], 0, 0

    def pick(self, *options):
        return self.rng.choice(options)

    def coin(self, chance=0.5):
        return self.rng.random() < chance

    def name(self, prefix="t"):
        self._count += 1
        return f"{prefix}{self._count}"

    # What is known of a tensor

    def dtype(self, x):
        dtype = self.trials[0].values[x].dtype
        return np.float32 if dtype.kind == "f" else dtype.type

    def shapes(self, x):
        return [trial.values[x].shape for trial in self.trials]

    def rank(self, x):
        return self.trials[0].values[x].ndim

    def dims(self, x):
        """A size, the name of a dynamic one, or None for a size that is computed."""
        names = {pair: name for name, pair in self.sizes.items()}
        return [a if a == b else names.get((a, b)) for a, b in zip(*self.shapes(x), strict=True)]

    def fixed(self, x, axis):
        size = self.dims(x)[axis]
        need(isinstance(size, int))
        return size

    def axis(self, x, extra=0):
        """The first axis is picked less often, so that many graphs can be batched."""
        rank = self.rank(x) + extra
        return self.rng.randrange(rank > 1 and self.coin(0.7), rank) - rank * self.coin()

    def port(self, x):
        return Input(x, self.dtype(x), (None,) * self.rank(x))

    # New tensors

    def input(self, dims, dtype=np.float32, **values):
        need(None not in dims and len(self.graph.inputs) < 4)
        usual = {np.float32: NON_FINITE, np.int64: BEYOND_32_BITS}.get(dtype, ())
        port = Input(self.name("x"), dtype, tuple(map(self._declared, dims)), **{"odd_values": usual} | values)
        self.graph.inputs.append(port)
        for index, trial in enumerate(self.trials):
            shape = [self.sizes[dim][index] if dim in self.sizes else dim for dim in port.dims]
            trial.values[port.name] = widened(random_array(port, shape, self.generator))
        return port.name

    def _declared(self, dim):
        """Exporters also leave open a size that the weights fix."""
        if isinstance(dim, str) or self.is_static or self.coin(0.85):
            return dim
        self.sizes[f"K{dim}"] = (dim, dim)
        return f"K{dim}"

    def constant(self, value, dtype=np.float32):
        name = self.name("c")
        self.graph.constants[name] = array = np.asarray(value, dtype)
        for trial in self.trials:
            trial.values[name] = widened(array)
        return name

    def ints(self, *values):
        return self.constant(values, np.int64)

    def weights(self, *shape, dtype=np.float32):
        return self.constant(random_array(Input("", dtype, ()), shape, self.generator), dtype)

    def positive(self, *shape):
        return self.constant(self.generator.uniform(0.5, 1.5, shape))

    def constant_shape(self, x):
        """One that broadcasts to `x`, of any rank up to its own."""
        dims = self.dims(x)[self.rng.randint(0, self.rank(x)) :]
        return [dim if isinstance(dim, int) and self.coin(0.7) else 1 for dim in dims]

    def operand(self, x):
        """Something of the same type that broadcasts with `x`: a constant, an input or an earlier tensor."""
        dtype, chance = self.dtype(x), self.rng.random()
        if chance < 0.2:
            return self.pick(*[each for each in [*self.pool, x] if self.dtype(each) == dtype])
        if chance < 0.5:
            dims = [dim if dim and self.coin(0.85) else 1 for dim in self.dims(x)]
            dims = [self.pick(1, 3, *list(self.sizes)[:2]) if dim == 1 else dim for dim in dims]
            return self.input(dims, dtype)
        return self.weights(*[self.pick(1, 1, 2)] * self.coin(0.15), *self.constant_shape(x), dtype=dtype)

    def op(self, op_type, *inputs, outputs=1, **attributes):
        step = Step(op_type, inputs, tuple(self.name() for _ in range(outputs)), attributes)
        for trial in self.trials:
            trial.apply(step)
            need(all(0 < trial.values[name].size < 1500 and trial.values[name].ndim < 6 for name in step.outputs))
        self.graph.steps.append(step)
        return step.outputs[0] if outputs == 1 else step.outputs

    def cast(self, x, dtype):
        return self.op("Cast", x, to=element_type(dtype))

    def reduce(self, op_type, x, axes, keepdims):
        if axes is None:
            return self.op(op_type, x, keepdims=keepdims)
        if self.opset >= 18 or op_type == "ReduceSum":
            return self.op(op_type, x, self.ints(*axes), keepdims=keepdims)
        return self.op(op_type, x, axes=axes, keepdims=keepdims)

    def size(self, x, axis):
        """Read while the graph runs, as a vector of one."""
        return self.op("Gather", self.op("Shape", x), self.ints(axis), axis=0)

    # Scopes

    @contextmanager
    def attempt(self):
        """What was added is taken back if the block raises."""
        graph = self.graph
        before = list(graph.inputs), list(graph.steps), dict(graph.constants)
        try:
            yield
        except Exception:
            graph.inputs, graph.steps, graph.constants = before
            raise

    @contextmanager
    def body(self):
        """Steps that are added within the block go to the graph that it yields."""
        need(self.depth < 2)
        body, outer = Graph(), self.graph.steps
        self.graph.steps, self.depth = [], self.depth + 1
        try:
            yield body
        finally:
            body.steps, self.graph.steps, self.depth = self.graph.steps, outer, self.depth - 1

    def body_input(self, values):
        name = self.name("b")
        for trial, value in zip(self.trials, values, strict=True):
            trial.values[name] = value
        return name

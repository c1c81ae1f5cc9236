"""One layer of attention over a cache, in many spellings, and streams checked against plain ONNX Runtime."""

import numpy as np
import onnxruntime
from attrs import frozen
from onnx import TensorProto, helper, numpy_helper

import hetero_async as ha

FEATURES = 6
PAIRS = {"keys": "next_keys", "values": "next_values"}
IN_PLACE = "grows in place"


@frozen
class Layer:
    """From "x" [rows, new, FEATURES] and "mask" [rows, all] to "y". A subclass changes one part of it."""

    heads: int = 4
    groups: int = 2
    width: int = 8
    opset: int = 18
    length: int | str = "new"

    def proto(self):
        g = Writer(self.opset)
        cache = self.cache_shape()
        g.input("x", ["rows", self.length, FEATURES])
        g.input("mask", ["rows", "all"], TensorProto.INT64)
        for name in PAIRS:
            g.input(name, cache)
        g.output("y", self.result(g))
        return g.proto()

    def cache_shape(self):
        return ["rows", self.groups, "past", self.width]

    def result(self, g):
        keys, values = (self.grown(g, name) for name in PAIRS)
        return self.attend(g, self.by_head(g, self.heads), self.repeat(g, keys), self.repeat(g, values))

    def flat(self, g, heads):
        return g.MatMul("x", g.random(FEATURES, heads * self.width))

    def by_head(self, g, heads):
        return g.Transpose(g.Reshape(self.flat(g, heads), [0, 0, heads, self.width]), perm=[0, 2, 1, 3])

    def grown(self, g, name):
        return g.output(PAIRS[name], g.Concat(name, self.by_head(g, self.groups), axis=-2))

    def repeat(self, g, cache, axis=2):
        if self.groups in (1, self.heads):
            return cache
        sizes = [self.heads // self.groups if each == axis else 1 for each in range(5)]
        shape = g.Concat(g.size("x", [0]), [self.heads], g.size(cache, [2]), [self.width], axis=0)
        return g.Reshape(g.Expand(g.unsqueeze(cache, axis), sizes), shape)

    def attend(self, g, queries, keys, values):
        return g.MatMul(self.weights(g, self.masked(g, self.scores(g, queries, keys))), values)

    def scores(self, g, queries, keys):
        return g.Mul(g.MatMul(queries, g.Transpose(keys, perm=[0, 1, 3, 2])), 0.3)

    def distances(self, g):
        """How far each key lies behind each query."""
        past = g.size("keys", len(self.cache_shape()) - 2)
        total = g.Add(past, g.size("x", 1))
        return g.Sub(g.unsqueeze(g.Range(past, total, 1), 1), g.Range(0, total, 1))

    def visible(self, g):
        kept = g.unsqueeze(g.unsqueeze(g.Cast("mask", to=TensorProto.BOOL), 1), 1)
        return g.And(kept, g.Greater(self.distances(g), -1))

    def masked(self, g, scores):
        return g.Add(scores, g.Where(self.visible(g), 0.0, -1e30))

    def weights(self, g, scores):
        return g.Softmax(scores, axis=-1)

    def model(self):
        model = ha.read_model(self.proto().SerializeToString())
        model.make_stateful(PAIRS)
        return model

    def compile(self, devices="ORT", **options):
        return ha.compile_model(self.model(), devices, **options)

    def session(self):
        options = onnxruntime.SessionOptions()
        options.log_severity_level, options.intra_op_num_threads = 4, 1
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        return onnxruntime.InferenceSession(self.proto().SerializeToString(), options)


def variation(base=Layer, **methods):
    return type(base.__name__, (base,), methods)


class Writer:
    """`g.Add(a, b)` adds a node and gives its output. Numbers and lists become constants."""

    def __init__(self, opset):
        self.opset, self.nodes, self.inputs, self.outputs, self.weights = opset, [], [], [], []
        self._generator = np.random.default_rng(0)

    def __getattr__(self, op_type):
        def add(*inputs, more=(), **attributes):
            name = f"{op_type}_{len(self.nodes)}"
            self.nodes.append(helper.make_node(op_type, map(self._name, inputs), [name, *more], **attributes))
            return name

        return add

    def _name(self, value):
        if isinstance(value, str):
            return value
        array = np.asarray(value)
        array = array.astype(np.float32) if array.dtype == float else array
        self.weights.append(numpy_helper.from_array(array, f"constant_{len(self.weights)}"))
        return self.weights[-1].name

    def random(self, *shape):
        return self._generator.normal(0, 0.5, shape)

    def size(self, value, axis):
        return self.Gather(self.Shape(value), axis)

    def unsqueeze(self, value, axis):
        return self.Unsqueeze(value, [axis]) if self.opset >= 13 else self.Unsqueeze(value, axes=[axis])

    def input(self, name, shape, kind=TensorProto.FLOAT):
        self.inputs.append(helper.make_tensor_value_info(name, kind, shape))

    def output(self, name, value=None):
        """The value takes this name. Nothing may have read it yet."""
        for node in self.nodes:
            node.output[:] = [name if each == value else each for each in node.output]
        self.outputs.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, None))
        return name

    def proto(self):
        inputs = [port for port in self.inputs if any(port.name in node.input for node in self.nodes)]
        graph = helper.make_graph(self.nodes, "layer", inputs, self.outputs, self.weights)
        opsets = [helper.make_opsetid("", self.opset), helper.make_opsetid("com.microsoft", 1)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10)


class Fused(Layer):
    """GroupQueryAttention, with a table of rotations for POSITIONS."""

    POSITIONS = 32

    def attributes(self):
        return {"do_rotary": 1}

    def result(self, g):
        last = g.Cast(g.Sub(g.ReduceSum("mask", [1], keepdims=0), 1), to=TensorProto.INT32)
        total = g.Cast(g.size("mask", 1), to=TensorProto.INT32)
        angles = g.random(self.POSITIONS, self.width // 2)
        new = [self.flat(g, heads) for heads in (self.heads, self.groups, self.groups)]
        return g.GroupQueryAttention(
            *(*new, *PAIRS, last, total, np.cos(angles), np.sin(angles)),
            more=[g.output(name) for name in PAIRS.values()],
            domain="com.microsoft",
            num_heads=self.heads,
            kv_num_heads=self.groups,
            **self.attributes(),
        )


class Checked:
    """A request, and beside it the state that plain ONNX Runtime has after the same steps."""

    def __init__(self, compiled, session, seed=0, **options):
        self.request, self._session = compiled.create_infer_request(**options), session
        self._generator = np.random.default_rng(seed)
        self.forget()

    def forget(self, rows=1):
        shapes = {port.name: port.shape[1:] for port in self._session.get_inputs() if port.name in PAIRS}
        self.state = {
            name: np.zeros([rows, *(0 if size == "past" else size for size in shape)], np.float32)
            for name, shape in shapes.items()
        }

    def inputs(self, new=1, *, hidden=()):
        rows, *_, past, _ = self.state["keys"].shape
        mask = np.ones((rows, past + new), np.int64)
        mask[:, list(hidden)] = 0
        arrays = {"x": self._generator.normal(size=(rows, new, FEATURES)).astype(np.float32), "mask": mask}
        return {port.name: arrays[port.name] for port in self._session.get_inputs() if port.name in arrays}

    def check(self, inputs, outputs):
        names = [port.name for port in self._session.get_outputs()]
        expected = dict(zip(names, self._session.run(None, inputs | self.state), strict=True))
        self.state = {name: expected.pop(following) for name, following in PAIRS.items()}
        for name, array in expected.items():
            np.testing.assert_allclose(outputs[name], array, rtol=1e-4, atol=1e-4, strict=True)

    def check_state(self):
        for variable in self.request.query_state():
            np.testing.assert_allclose(variable.state, self.state[variable.name], atol=1e-5, strict=True)

    def step_sync(self, new=1, **changes):
        self.check(inputs := self.inputs(new, **changes), self.request.infer_sync(inputs))

    async def step(self, new=1, **changes):
        self.check(inputs := self.inputs(new, **changes), await self.request.infer(inputs))

    async def steps(self, *lengths):
        for new in lengths:
            await self.step(new)
        self.check_state()

    @property
    def slot(self):
        """The number of the slot that holds its state, if one does."""
        caches = getattr(self.request.query_state()[0].held, "caches", None)
        return caches and caches.cached.slot.number

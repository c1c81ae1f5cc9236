import cProfile
import itertools
import pstats
import random

import numpy as np
import pytest

import hetero_async as ha
from hetero_async import ops
from hetero_async.graph.node import is_computing
from hetero_devices.simulated import SimulatedDevice
from tests.models import ort_outputs, parse

X = np.array([[0.5, -1, 2]], np.float32)


@pytest.fixture
def core():
    core = ha.Core()
    for name in "ABCDE":
        core.register_device(name, SimulatedDevice())
    return core


def pinned(proto, **pins):
    model = ha.read_model(proto)
    for node in model.get_ordered_ops():
        node.affinity = pins.get(node.name)
    return model


def random_graph(rng, size, devices):
    values = [ops.parameter(["n", 3], name="x"), ops.parameter(["n", 3], name="z")]
    shared = ops.constant(X[0] / 4)
    for _ in range(size):
        a, b = rng.choice(values[-4:]), rng.choice(values)
        value = rng.choice([ops.tanh, ops.neg])(a) if rng.random() < 0.3 else rng.choice([ops.add, ops.max])(a, b)
        values.append(value if rng.random() < 0.8 else ops.mul(a, shared))
    model = ha.Model([values[-1], *rng.sample(values, 2)], [each.node for each in values[:2]])
    for node in filter(is_computing, model.get_ordered_ops()):
        node.affinity = rng.choice(devices)
    return model


@pytest.mark.parametrize("seed", range(60))
def test_random_graphs_with_random_pins_match_the_unsplit_result(core, seed):
    rng = random.Random(seed)
    devices = rng.sample(["A", "B", "C", "ORT", "NUMPY"], rng.randint(2, 5))
    model = random_graph(rng, rng.randint(1, 30), devices)
    pins = {node.name: node.affinity for node in model.get_ordered_ops() if node.affinity}
    with core.compile_model(model, devices, placement="manual") as compiled:
        available = {"x", "z"}
        for stage in compiled.stages:
            assert {compiled.blob_name_map.get(port.name, port.name) for port in stage.inputs} <= available
            assert {pins.pop(name) for name in stage.nodes} == {stage.device}
            available |= {port.name for port in stage.outputs}
        assert not pins
        results = compiled.infer_sync([X, -X])
    for result, expected in zip(results.to_tuple(), model.evaluate([X, -X]).to_tuple(), strict=True):
        np.testing.assert_allclose(result, expected, rtol=1e-5, atol=1e-6)


def fewest_stages(nodes):
    """A search over every set of nodes that some sequence of stages can have finished."""
    needs = {node: {value.node for value in node.inputs} & set(nodes) for node in nodes}
    finished = {frozenset()}
    for count in itertools.count():
        if frozenset(nodes) in finished:
            return count
        following = set()
        for done, device in itertools.product(finished, "AB"):
            mine = [node for node in nodes if node.affinity == device and node not in done]
            for size in range(1, len(mine) + 1):
                stages = (done.union(stage) for stage in itertools.combinations(mine, size))
                following.update(after for after in stages if all(needs[node] <= after for node in after))
        finished = following
    return None


@pytest.mark.parametrize("seed", range(100))
def test_two_devices_get_the_fewest_stages_possible(core, seed):
    model = random_graph(random.Random(seed), 12, "AB")
    nodes = list(filter(is_computing, model.get_ordered_ops()))
    assert len(core.plan_model(model, "A,B").stages) == fewest_stages(nodes)


@pytest.mark.parametrize("as_input", [False, True])
def test_a_shared_constant_or_input_makes_no_cycle(core, as_input):
    c = np.array([10, 10], np.float32)
    body = "=> (float[2] y) { a = Add(x, c) b = Add(a, a) y = Add(b, c) }"
    proto = parse(f"g (float[2] x, float[2] c) {body}") if as_input else parse(f"g (float[2] x) {body}", c=c)
    with core.compile_model(pinned(proto, a="A", b="B", y="A"), "A,B") as compiled:
        assert [stage.device for stage in compiled.stages] == ["A", "B", "A"]
        assert compiled.infer_sync([[1, 2], c][: 1 + as_input])["y"].tolist() == [32, 34]


def test_a_chain_that_returns_to_its_first_device_makes_no_cycle(core):
    proto = parse("g (float[1] x) => (float[1] y) { a = Neg(x) b = Abs(a) c = Add(b, b) d = Neg(c) y = Add(d, a) }")
    with core.compile_model(pinned(proto, a="A", b="B", c="C", d="D", y="A"), "A,B,C,D") as compiled:
        assert [stage.device for stage in compiled.stages] == list("ABCDA")
        assert compiled.infer_sync([1])["y"] == -3


@pytest.mark.asyncio
@pytest.mark.parametrize(("first", "second"), list(itertools.permutations(["ORT", "OPENVINO", "NUMPY"], 2)))
async def test_every_cut_of_a_convolutional_block_keeps_every_boundary_tensor(first, second):
    rng, names = np.random.default_rng(0), ["conv", "biased", "relu", "sum", "flat", "y"]
    shapes = {"x": (1, 3, 4, 5), "w": (3, 3, 3, 3), "b": (3, 1, 1), "m": (60, 2)}
    weights = {name: rng.standard_normal(shape).astype(np.float32) for name, shape in shapes.items()}
    x = weights.pop("x")
    body = "{ conv = Conv<pads=[1,1,1,1]>(x, w) biased = Add(conv, b) relu = Relu(biased) sum = Add(relu, x)"
    body += " flat = Flatten(sum) y = Gemm(flat, m) }"
    everything = parse(f"g (float[1,3,4,5] x) => ({', '.join(f'float[] {n}' for n in names)}) {body}", **weights)
    expected = dict(zip(names, ort_outputs(everything, {"x": x}), strict=True))
    proto = parse(f"g (float[1,3,4,5] x) => (float[1,2] y) {body}", **weights)
    for cut in range(1, len(names)):
        model = pinned(proto, **{name: first if index < cut else second for index, name in enumerate(names)})
        async with ha.compile_model(model, [first, second]) as compiled:
            blobs = await compiled.stages[1].infer(await compiled.stages[0].infer({"x": x}))
        for name in (names[cut - 1], "y"):
            np.testing.assert_allclose(blobs[name], expected[name], rtol=1e-4, atol=1e-4)


def test_a_cut_leaves_a_static_model_static(core):
    text = """g (float[2,3,4] x) => (float[] y) {
        s = Shape(x) n = Gather(s, zero) target = Concat<axis=0>(n, rest) y = Reshape(x, target) }"""
    model = pinned(parse(text, zero=[0], rest=[-1]), s="A", n="A", target="A", y="B")
    with core.compile_model(model, "A,B") as compiled:
        assert not compiled.stages[-1].model.is_dynamic()
        assert compiled.infer_sync(np.zeros((2, 3, 4)))["y"].shape == (2, 12)


def test_values_read_only_inside_a_body_cross_the_cut(core):
    text = """g (float[1] x, bool c) => (float[1] y) { t = Add(x, one)
        y = If(c) <then_branch = a () => (float[1] p) { p = Mul(t, w) },
                   else_branch = b () => (float[1] q) { q = Identity(t) }> }"""
    model = pinned(parse(text, one=np.float32(1), w=np.float32(3)), t="A", y="B")
    with core.compile_model(model, "A,B") as compiled:
        assert [compiled.infer_sync([[1], condition])["y"] for condition in (True, False)] == [6, 2]


def residual_chain(blocks):
    value = ops.parameter(["n", 3])
    for index in range(blocks):
        value = value + ops.relu(value)
        value.node.affinity = "B" if index % 100 == 50 else None
    return ha.Model(value)


def test_a_long_residual_chain_needs_no_recursion(core):
    assert len(core.plan_model(residual_chain(2000), "A,B").stages) == 41


@pytest.mark.slow
def test_planning_ten_times_the_nodes_makes_about_ten_times_the_calls(core):
    def calls(blocks):
        model = residual_chain(blocks)
        with cProfile.Profile() as profile:
            assert len(core.plan_model(model, "A,B").stages) == blocks // 50 + 1
        return pstats.Stats(profile).total_calls

    assert calls(20_000) < 12 * calls(2000)

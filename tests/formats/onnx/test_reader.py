"""ONNX as exporters really write it is read, and written back with the same meaning."""

import io

import ml_dtypes
import numpy as np
import onnx
import pytest
from google.protobuf.message import DecodeError
from onnx import TensorProto, helper, numpy_helper

from hetero_async.errors import ModelError
from hetero_async.formats.onnx.conversion import to_onnx
from hetero_async.formats.onnx.files import read_onnx
from hetero_async.formats.onnx.reader import from_onnx
from hetero_async.formats.onnx.wire import parse_model
from hetero_async.graph import limits
from hetero_async.graph.node import Constant
from tests.graph.running import lists, run
from tests.models import ort_outputs, parse

X = np.float32([[1, -2, 3], [-4, 5, 6]])


def plain():
    return parse("g (float[2, 3] x) => (float[2, 3] y) { a = Mul(x, w) b = Relu(a) y = Add(b, x) }", w=X[0])


def weights_among_inputs(graph):
    graph.input.append(helper.make_tensor_value_info("w", TensorProto.FLOAT, [3]))


def no_node_names(graph):
    for node in graph.node:
        node.name = ""


def one_node_name(graph):
    for node in graph.node:
        node.name = "x"


def stale_value_info(graph):
    graph.value_info.append(helper.make_tensor_value_info("a", TensorProto.INT8, [7]))
    graph.value_info.append(helper.make_tensor_value_info("gone", TensorProto.FLOAT, [7]))
    graph.output[0].type.tensor_type.shape.dim[0].dim_value = 9


def nodes_out_of_order(graph):
    graph.node.reverse()


def sparse_weights(graph):
    values, indices = numpy_helper.from_array(X[0], "w"), numpy_helper.from_array(np.arange(3))
    graph.sparse_initializer.append(helper.make_sparse_tensor(values, indices, [3]))
    del graph.initializer[:]


@pytest.mark.parametrize(
    "quirk",
    [weights_among_inputs, no_node_names, one_node_name, stale_value_info, nodes_out_of_order, sparse_weights],
)
def test_an_exporters_quirk_changes_nothing(quirk):
    proto = plain()
    quirk(proto.graph)
    model = read_onnx(proto)
    assert [f"{port.name}: {port.type}" for port in (*model.inputs, *model.outputs)] == [
        "x: float32[2,3]",
        "y: float32[2,3]",
    ]
    assert len({node.name for node in model.get_ops()}) == len(model.get_ops())
    onnx.checker.check_model(to_onnx(model), full_check=True)
    np.testing.assert_array_equal(run(model, X)[0], ort_outputs(plain(), {"x": X})[0])


def test_every_spelling_of_an_unknown_dimension():
    proto = parse("g (float[1, 1, 1, 1, 1] x) => (float[] y) { y = Relu(x) }")
    dims = proto.graph.input[0].type.tensor_type.shape.dim
    dims[0].dim_value, dims[1].dim_param, dims[2].dim_param = -1, "?", "batch"
    dims[3].Clear()
    assert read_onnx(proto).output().shape == (None, None, "batch", None, 1)


@pytest.mark.parametrize(
    "nodes",
    [
        'top = Constant<value_float=2.0>() y = Clip(x, "", top)',
        'y = Clip(x, "", "")',
        "s = SplitToSequence(x) t = SequenceInsert(s, x) y = ConcatFromSequence<axis=0>(t)",
        "s = SplitToSequence(x) t = SequenceMap<body = b (float[] e) => (float[] f) { f = Add(e, x) }>(s) "
        "y = ConcatFromSequence<axis=1>(t)",
        "h = Cast<to=10>(x) n = Identity(h) y = Cast<to=1>(n)",
        "h = Cast<to=16>(x) y = Cast<to=1>(h)",
        "b = Cast<to=9>(x) n = Not(b) y = Cast<to=1>(n)",
        'i = Cast<to=7>(x) s = Cast<to=8>(i) c = Constant<value_string="5">() '
        "t = StringConcat(s, c) y = Cast<to=1>(t)",
        "axes = Constant<value_ints=[1, 2]>() u = Unsqueeze(x, axes) y = MeanVarianceNormalization(u)",
        "o = Optional(x) y = OptionalGetElement(o)",
    ],
)
def test_optional_inputs_and_rarer_types_survive_a_round_trip(nodes):
    proto = parse(f"g (float[2, 3] x) => (float[] y) {{ {nodes} }}")
    np.testing.assert_array_equal(run(read_onnx(proto), X)[0], ort_outputs(proto, {"x": X})[0])


def test_outputs_may_be_inputs_constants_or_repeats():
    text = "g (float[1] x, float[1] unused) => (float[1] x, float[1] w, float[1] y, float[1] y) { y = Neg(x) }"
    assert lists(read_onnx(parse(text, w=np.float32([7]))), [1], [0]) == [[1], [7], [-1], [-1]]


def test_a_column_of_a_small_table_is_not_taken_for_a_row():
    text = "g (float[] x) => (float[] y) { size = Gather<axis=1>(table, zero) y = Reshape(x, size) }"
    model = read_onnx(parse(text, table=np.int64([[3, 6], [2, 1]]), zero=np.int64(0)))
    assert run(model, X)[0].shape == (3, 2)


def doubling_functions(levels):
    text = '<ir_version: 10, opset_import: ["": 21, "f": 1]> g (float[1] x) => (float[1] y) { y = f.F0(x) }'
    for level in range(levels + 1):
        body = f"t = f.F{level + 1}(a) b = f.F{level + 1}(t)" if level < levels else "b = Add(a, a)"
        text += f'<domain: "f", opset_import: ["": 21, "f": 1]> F{level} (a) => (b) {{ {body} }}'
    return onnx.parser.parse_model(text)


def test_local_functions_are_inlined():
    assert lists(from_onnx(doubling_functions(2)), [1]) == [[16]]


def test_functions_that_would_explode_or_never_end_are_refused():
    with pytest.raises(ModelError, match="beyond the limit of 2,000,000"):
        from_onnx(doubling_functions(40))
    proto = doubling_functions(1)
    proto.functions[0].node[0].op_type = "F0"
    with pytest.raises(ModelError, match="'F0' calls itself"):
        from_onnx(proto)


def test_an_opset_below_7_is_converted_or_named():
    proto = parse("g (float[2, 3] x) => (float[2, 3] y) { y = Add<broadcast=1, axis=0>(x, w) }", 6, w=X[:, 0])
    np.testing.assert_array_equal(run(read_onnx(proto), X)[0], X + X[:, :1])
    with pytest.raises(ModelError, match="opset 1 and cannot be converted"):
        read_onnx(parse("g (float[2] x) => (float[] y) { y = Pad<paddings=[1, 1]>(x) }", 1))


def test_an_opset_that_onnx_does_not_define_yet_is_refused():
    text, newest = "g (float[2] x) => (float[2] y) { y = Add(x, x) }", onnx.defs.onnx_opset_version()
    assert read_onnx(parse(text, newest)).evaluate([[1, 2]])[0].tolist() == [2, 4]
    with pytest.raises(ModelError, match=f"opset {newest + 1}.*upgrade onnx"):
        read_onnx(parse(text, newest + 1))


def nested_ifs(depth):
    body = "y0 = Identity(x)"
    for level in range(depth):
        branches = f"then_branch = t () => (float[] y{level}) {{ {body} }}"
        body = f"y{level + 1} = If<{branches}, else_branch = e () => (float[] n{level}) {{ n{level} = Neg(x) }}>(c)"
    return parse(f"g (float[1] x, bool c) => (float[] y{depth}) {{ {body} }}")


def test_nesting_and_node_count_are_limited(monkeypatch):
    assert lists(read_onnx(nested_ifs(limits.MAX_NESTING)), [3], True) == [[3]]
    with pytest.raises(ModelError, match="nested more than"):
        read_onnx(nested_ifs(limits.MAX_NESTING + 1))
    monkeypatch.setattr(limits, "MAX_NODES", 6)
    with pytest.raises(ModelError, match="7 nodes or more"):
        read_onnx(nested_ifs(3))


@pytest.mark.parametrize(
    ("dims", "message"),
    [([1 << 30, 1 << 30], "beyond the limit"), ([1 << 34], "beyond the limit of 4 GiB"), ([-1], "negative")],
)
def test_declared_sizes_are_limited(dims, message):
    proto = plain()
    sparse_weights(proto.graph)
    proto.graph.sparse_initializer[0].dims[:] = dims
    with pytest.raises(ModelError, match=message):
        read_onnx(proto)


@pytest.mark.parametrize(
    ("node", "message"),
    [
        ("Add(u)", "cannot take 1 inputs"),
        ('Where(u, "", u)', "lacks its input 'X'"),
        ("Cast(u)", "lacks its attribute 'to'"),
        ("Softmax<axis=1.5>(u)", "needs INT for its attribute 'axis'"),
    ],
)
def test_a_malformed_node_is_named_even_where_its_types_are_unknown(node, message):
    with pytest.raises(ModelError, match=f"node 'y' .* {message}"):
        read_onnx(parse(f"g (float[1] x) => (float[] y) {{ u = com.example.Unknown(x) y = {node} }}"))


@pytest.mark.parametrize("text", [b"Relu", b"batch", b"result", b"graph"])
def test_a_name_that_is_not_utf8_is_refused(text):
    data = parse("graph (float[batch] x) => (float[] result) { result = Relu(x) }").SerializeToString()
    with pytest.raises(ModelError, match="not UTF-8"):
        read_onnx(io.BytesIO(data.replace(text, b"\xff" + text[1:])))


def test_a_graph_larger_than_a_chunk_is_parsed_whole():
    proto = plain()
    for index in range(5):
        proto.graph.node.add(op_type="Relu", input=["x"], output=[f"r{index}"], doc_string="." * 700_000)
    assert parse_model(io.BytesIO(proto.SerializeToString()))[0] == proto


def test_a_huge_declared_list_of_sizes_gives_no_huge_rank():
    model = read_onnx(parse("g (float[1] x, int64[1000000] size) => (float[] y) { y = Expand(x, size) }"))
    assert model.output().shape is None


@pytest.mark.parametrize("ml_opset", [1, 3])
def test_a_forest_is_typed_and_written_back_as_it_was(ml_opset):
    trees = 200
    forest = helper.make_node(
        "TreeEnsembleRegressor",
        ["x"],
        ["y"],
        domain="ai.onnx.ml",
        n_targets=1,
        nodes_treeids=np.repeat(range(trees), 3).tolist(),
        nodes_nodeids=[0, 1, 2] * trees,
        nodes_modes=["BRANCH_LEQ", "LEAF", "LEAF"] * trees,
        nodes_featureids=[1, 0, 0] * trees,
        nodes_values=np.linspace(-3, 3, 3 * trees).tolist(),
        nodes_truenodeids=[1, 0, 0] * trees,
        nodes_falsenodeids=[2, 0, 0] * trees,
        target_treeids=np.repeat(range(trees), 2).tolist(),
        target_nodeids=[1, 2] * trees,
        target_ids=[0, 0] * trees,
        target_weights=[1.0, -0.5] * trees,
    )
    proto = parse("g (float[2, 3] x) => (float[] y) { }")
    proto.graph.node.append(forest)
    proto.opset_import.add(domain="ai.onnx.ml", version=ml_opset)
    model = read_onnx(proto)
    assert ml_opset == 1 or model.result.source.shape == (2, 1)  # ONNX infers nothing for the first version
    np.testing.assert_array_equal(run(model, X)[0], ort_outputs(proto, {"x": X})[0])


def heavy():
    rng = np.random.default_rng(0)
    dtypes = {"a": np.float32, "b": ml_dtypes.bfloat16, "c": ml_dtypes.int4, "d": np.bool_}
    weights = {name: rng.integers(0, 7, (101, 99)).astype(dtype) for name, dtype in dtypes.items()}
    proto = parse("g () => (float[] a, bfloat16[] b, int4[] c, bool[] d, float[] e) { }", **weights, e=X)
    proto.graph.initializer[0].doc_string = "a field that follows the data"
    return proto, [*weights.values(), X]


def test_large_weights_are_read_beside_the_protobuf():
    original, weights = heavy()
    proto, raw_data = parse_model(io.BytesIO(original.SerializeToString()))
    assert set(raw_data) == set("abcd") and proto.ByteSize() < 1000
    constants = [node for node in from_onnx(proto, raw_data=raw_data).get_ops() if isinstance(node, Constant)]
    for constant, expected in zip(constants, weights, strict=True):
        assert constant.array.flags.aligned and constant.array.dtype == expected.dtype
        assert constant.array.tolist() == expected.tolist()
    for tensor in proto.graph.initializer[:4]:
        tensor.raw_data = raw_data[tensor.name].tobytes()
    assert proto == original


def test_damaged_bytes_parse_as_the_protobuf_library_parses_them():
    data, rng = heavy()[0].SerializeToString(), np.random.default_rng(0)

    def outcome(parse_bytes, damaged):
        try:
            return [tensor.name for tensor in parse_bytes(damaged).graph.initializer]
        except DecodeError:
            return None

    for trial in range(300):
        damaged = bytearray(data[: rng.integers(40, len(data))] if trial % 3 == 0 else data)
        damaged[rng.integers(40)] = rng.integers(256)
        ours = outcome(lambda each: parse_model(io.BytesIO(each))[0], bytes(damaged))
        assert ours == outcome(onnx.load_model_from_string, bytes(damaged))

"""Inspecting and editing a model."""

import copy
import pickle

import numpy as np
import pytest

from hetero_async.errors import ModelError
from hetero_async.formats.onnx.conversion import to_onnx
from hetero_async.formats.onnx.files import read_onnx
from hetero_async.graph.build import ops
from hetero_async.graph.infer import nodes as inference
from hetero_async.graph.layout import Layout
from hetero_async.graph.model import Model
from hetero_async.graph.order import topological_order
from hetero_async.graph.transform.editing import replace_node
from hetero_async.graph.transform.reshaping import get_batch, set_batch
from hetero_async.graph.types import Bounds
from hetero_async.graph.variables import Variable
from tests.graph.running import Stream, lists
from tests.models import parse


@pytest.fixture
def model():
    text = """g (float[1, 2] x, float[1, 3] b) => (float[1, 3] y, int64[2] size) {
        product = MatMul(x, w) sum = Add(product, b) y = Relu(sum) flipped = Transpose<perm=[1, 0]>(y)
        size = Shape(flipped) }"""
    return read_onnx(parse(text, w=np.float32([[1, 0, -1], [0, 1, -1]])))


INPUTS = ([[1, 2]], [[0, 0, 1]])


def node(model, name):
    return next(each for each in model.get_ordered_ops() if each.name == name)


def types(model):
    return [(each.name, value.type, str(value.known)) for each in model.all_nodes() for value in each.outputs]


def test_the_constructor_takes_openvinos_orders():
    x, variable = ops.parameter([1]), Variable("v", "f32[1]")
    y = ops.read_value(variable) + x
    sink = ops.assign(y, variable)
    for model in (
        Model([y], [sink], [x], "net"),
        Model([ops.result(y)], [sink], [x.node], [variable], "net"),
        Model(y.node, x, "net", sinks=sink),
        Model(results=y, sinks=[sink], name="net"),
    ):
        found = model.get_parameters(), model.get_sinks(), model.get_variables(), model.get_friendly_name()
        assert found == ([x.node], [sink], [variable], "net")


def test_the_constructor_rejects_what_is_not_declared():
    x, other = ops.parameter([1], name="x"), ops.parameter([1], name="other")
    with pytest.raises(ModelError, match=r"reads \['other'\], not among its parameters"):
        Model(x + other, [x])
    with pytest.raises(ModelError, match="uses 'v', not among its variables"):
        Model(ops.read_value(x, "v"), variables=[])
    with pytest.raises(ModelError, match="same parameter twice"):
        Model(x, [x, x])
    with pytest.raises(ModelError, match="is not a parameter"):
        Model(x, [-x])


def test_ports_are_found_by_index_name_or_port(model):
    assert model.input("b") is model.input(1) is model.input(model.parameters[1])
    assert model.output("y") is model.output(0) is model.output(node(model, "y"))
    assert (model.input(0).get_any_name(), model.input(0).get_element_type()) == ("x", np.float32)
    assert model.get_result_index(node(model, "size")) == model.get_parameter_index(model.input("b")) == 1
    assert model.get_result_index(node(model, "sum")) == model.get_parameter_index(ops.parameter([1])) == -1
    assert not model.is_dynamic() and model.get_graph_size() == 24
    for key, message in ((None, "has 2 outputs"), (2, "no output 2"), ("sizes", "did you mean 'size'")):
        with pytest.raises(ModelError, match=message):
            model.output(key)


def test_rt_info_nests_and_is_cloned(model):
    model.set_rt_info(0.5, ["config", "threshold"])
    twin = model.clone()
    model.set_rt_info(0.9, ["config", "threshold"])
    assert twin.get_rt_info(["config", "threshold"]) == 0.5 and twin.get_rt_info("config") == {"threshold": 0.5}
    assert model.has_rt_info("config") and not model.has_rt_info(["config", "threshold", "deeper"])
    with pytest.raises(ModelError, match="no rt_info at 'absent'"):
        model.get_rt_info("absent")


def test_the_sort_is_replaceable_and_checked():
    x = ops.parameter([1])
    first, second = -x, abs(x)
    model = Model([first, second])
    model.set_topological_sort(lambda roots: [x.node, second.node, first.node, *roots[1:]])
    assert model.get_ordered_ops()[1:3] == [second.node, first.node]
    model.set_topological_sort(lambda roots: topological_order(roots)[::-1])
    with pytest.raises(ModelError, match="which it reads"):
        model.get_ordered_ops()


def test_add_outputs_by_name_node_or_value(model):
    added = model.add_outputs(["product", ("sum", 0), node(model, "sum").output(0), "y"])
    assert added == [model.output(index) for index in (2, 3, 3, 0)]
    assert lists(model, *INPUTS)[2:] == [[[1, 2, -3]], [[1, 2, -2]]]
    with pytest.raises(ModelError, match="did you mean 'product'"):
        model.add_outputs(["flipped", "prodcut"])
    assert len(model.outputs) == 4


def test_adding_and_removing_do_not_validate(model):
    parameter, result = model.parameters[1], model.results[1]
    model.remove_parameter(parameter)
    model.remove_result(result)
    assert parameter in model.get_ops() and result not in model.get_ops()
    with pytest.raises(ModelError, match="not among its parameters"):
        model.validate_nodes_and_infer_types()
    model.add_parameters([parameter])
    model.add_results([result])
    assert lists(model, *INPUTS) == [[[1, 2, 0]], [3, 1]]


def test_a_replacement_takes_over_readers_and_names(model):
    replace_node(node(model, "y"), ops.abs(node(model, "y").input_value(0)))
    model.replace_node(node(model, "product"), ops.relu(node(model, "product")) * 2 + node(model, "product"))
    assert lists(model, *INPUTS)[0] == [[3, 6, 2]]
    assert model.output(0).name == "y" and model.add_outputs("product")[0].node.source.node.op_type == "Add"


def test_replace_parameter_rewires_its_readers(model):
    model.replace_parameter(1, ops.parameter([2, 1], name="column"))
    assert [port.name for port in model.inputs] == ["x", "column"]
    assert lists(model, [[1, 2]], [[0], [4]]) == [[[1, 2, 0], [5, 6, 1]], [3, 2]]


def test_a_cycle_is_an_error(model):
    node(model, "sum").input(1).replace_source_output(node(model, "y"))
    with pytest.raises(ModelError, match="cycle"):
        model.get_ordered_ops()


@pytest.mark.parametrize(
    ("edit", "size"),
    [
        (lambda model: node(model, "flipped").attributes.update(perm=[0, 1]), [1, 3]),
        (lambda model: model.parameters[0].set_partial_shape([4, 2]), [3, 4]),
        (lambda model: node(model, "sum").set_argument(1, np.ones((5, 3), np.float32)), [3, 5]),
        (lambda model: setattr(node(model, "w"), "array", np.ones((2, 4), np.float32)), None),
        (lambda model: replace_node(node(model, "y"), ops.tile(node(model, "sum"), [2, 2])), [6, 2]),
    ],
)
def test_no_edit_leaves_a_stale_size(model, edit, size):
    assert model.results[1].source.known.tolist() == [3, 1]
    edit(model)
    model.refresh_types()
    known = model.results[1].source.known
    assert (None if known is None else known.tolist()) == size


def test_an_edit_inside_a_body_is_noticed():
    inner = ops.parameter([2])
    doubled = ops.tile(inner, [2])
    loop = ops.loop(1)
    loop.set_body(Model(doubled))
    loop.set_invariant_input(inner, ops.parameter([2]))
    model = Model(ops.shape(loop.get_iter_value(doubled)))
    model.refresh_types()
    doubled.node.input_value(1).node.array = np.int64([5])
    model.refresh_types()
    assert model.result.source.known.tolist() == [10]


def test_refreshing_an_unedited_model_or_its_clone_infers_nothing(model, monkeypatch):
    inferred = []
    monkeypatch.setattr(inference, "infer_node", lambda node, **_: inferred.append(node))
    model.refresh_types()
    model.clone().refresh_types()
    assert not inferred


def test_a_clone_shares_only_the_weights(model):
    before = types(model)
    twin = copy.deepcopy(model)
    twin.reshape({"x": [7, 2]})
    node(twin, "y").affinity = "A"
    assert types(model) == before and node(model, "y").affinity is None
    assert node(twin, "w").array is node(model, "w").array


@pytest.mark.parametrize(
    ("shape", "expected"),
    [([4, 2], 4), ((-1, 2), None), ("batch, 2", "batch"), ("[1..8,2]", Bounds(1, 8)), ([(2, -1), 2], Bounds(2))],
)
def test_reshape_takes_every_spelling_of_a_shape(model, shape, expected):
    for shapes in ({"x": shape}, {0: shape}, {model.input(0): shape}, [shape, [1, 3]]):
        model.reshape({"x": [1, 2]})
        model.reshape(shapes)
        assert model.input("x").shape == (expected, 2)
    assert model.output("y").shape == (None if isinstance(expected, Bounds) else expected, 3)
    assert lists(model, np.ones((4, 2)), INPUTS[1])[1] == [3, 4]


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ({"x": [4, 2], "b": [5, 3]}, "'sum'"),
        ({"x": [1, 5]}, "'product'"),
        ({"z": [1]}, "no input 'z'"),
        ({"x": [1.5, 2]}, "not a dimension"),
        ({"x": [1, 2], 0: [2, 2]}, "two shapes"),
    ],
)
def test_a_failed_reshape_changes_nothing(model, shapes, message):
    before = types(model)
    with pytest.raises(ModelError, match=message):
        model.reshape(shapes)
    assert types(model) == before


def test_reshape_notices_a_target_shape_that_no_longer_fits():
    model = Model(ops.reshape(ops.parameter([1, 2, 3]), [1, 6], name="flatten"))
    with pytest.raises(ModelError, match="'flatten'"):
        model.reshape([2, 2, 3])


def test_variables_are_reshaped_with_the_inputs():
    x = ops.parameter([1])
    total = ops.read_value(None, "sum", "f32", [1]) + x
    model = Model(total, sinks=ops.assign(total, "sum"))
    twin = model.clone()
    with pytest.raises(ModelError, match=r"'sum' is float32\[1\]"):
        model.reshape([2])
    model.reshape([2], {"sum": [2]})
    assert Stream(model)([1, 2]) == [[1, 2]]
    assert twin.get_variable_by_id("sum").type.shape == (1,) and twin.get_variable_by_id("other") is None


def test_layouts_name_axes_from_either_end():
    assert Layout("nchw") == Layout("[batch, C, H, W]") and str(Layout("N...C")) == "[N,...,C]"
    assert [Layout("N?...HC").get_index_by_name(name) for name in "NHC"] == [0, -2, -1]
    assert Layout("N...C").permutation_to(Layout("NC..."), 4) == [0, 3, 1, 2]
    for text in ("NCN", "N..C", "...N..."):
        with pytest.raises(ModelError):
            Layout(text)


def test_the_batch_is_where_the_layouts_say(model):
    with pytest.raises(ModelError, match="no input's layout has an N"):
        get_batch(model)
    model.input("x").layout = "NC"
    model.parameters[1].set_layout(Layout("N..."))
    set_batch(model, 5)
    assert get_batch(read_onnx(to_onnx(model))) == 5 and model.output("y").shape == (5, 3)
    set_batch(model, -1)
    assert get_batch(model) is None and model.is_dynamic()
    model.reshape([[4, 2], [1, 3]])
    with pytest.raises(ModelError, match="disagree on the batch size"):
        set_batch(model, 2)
    with pytest.raises(ModelError, match="does not fit a tensor of rank 2"):
        model.input("x").layout = "NCHW"


def test_a_long_chain_is_edited_without_recursion():
    value = ops.parameter([1])
    for _ in range(3000):
        value = -value
    model = Model(value).clone()
    for each in model.get_ordered_ops()[1:-1]:
        replace_node(each, abs(each.input_value(0)))
    model.reshape([3])
    assert [each.op_type for each in model.get_ops()[1:-1]] == ["Abs"] * 3000 and model.output().shape == (3,)


def test_a_model_has_a_unique_name_beside_its_friendly_one(model):
    twin = model.clone()
    assert twin.friendly_name == model.friendly_name and twin.get_name() != model.get_name()


def test_nodes_describe_and_change_their_inputs():
    a, b = ops.parameter([2]), ops.parameter([None, 2])
    node, sink = ops.sub(a, b).node, ops.assign(a, "v")
    assert node.input(0).get_shape() == (2,) and node.input(1).get_partial_shape() == (None, 2)
    node.set_arguments([b, a])
    assert [each.index for each in b.target_inputs] == [0] and node.input(0).get_element_type() == np.float32
    model = Model(node, sinks=sink)
    assert (model.get_sink_index(sink), model.get_sink_index(node)) == (0, -1)


def test_a_clone_has_its_own_nested_rt_info(model):
    model.results[0].rt_info["notes"] = {"seen": 1}
    model.clone().results[0].rt_info["notes"]["seen"] = 2
    assert model.results[0].rt_info["notes"] == {"seen": 1}


def test_pickling_a_model_says_what_to_do_instead():
    model = read_onnx(parse("g (float[2] x) => (y) { y = Neg(x) }"))
    with pytest.raises(TypeError, match=r"cannot be pickled.*save_model"):
        pickle.dumps(model)
    assert copy.copy(model).results == model.results

import numpy as np
import openvino as ov
import pytest

from hetero_async.errors import ModelError
from hetero_async.formats.ir import parse_ir, read_ir, serialise_ir, write_ir
from hetero_async.formats.onnx.files import read_onnx
from hetero_async.graph.build.nodes import constant, make
from hetero_async.graph.ir.node import IR_DOMAIN, IrNode
from hetero_async.graph.model import Model
from hetero_async.graph.node import Parameter
from hetero_async.graph.types import TensorType
from tests.formats.ir.models import EXAMPLES, floats, perceptron, run_lowered, run_openvino, saved, stateful
from tests.models import ort_outputs, parse


@pytest.mark.parametrize("example", EXAMPLES)
def test_openvino_gets_the_same_answers_from_what_we_write(example, tmp_path):
    source, inputs = example()
    path, copy = saved(source, tmp_path, compress=True), tmp_path / "copy é.xml"
    write_ir(read_ir(path), copy)
    for ours, theirs in zip(run_openvino(copy, inputs), run_openvino(path, inputs), strict=True):
        np.testing.assert_array_equal(ours, theirs)
    assert serialise_ir(read_ir(copy)) == (copy.read_bytes(), copy.with_suffix(".bin").read_bytes())


def test_state_survives(tmp_path):
    model = ov.Core().read_model(*serialise_ir(read_ir(saved(stateful(), tmp_path))))
    request = ov.Core().compile_model(model, "CPU").create_infer_request()
    assert [request.infer([np.ones(2, np.float32)])[0][0] for _ in range(3)] == [11, 12, 13]


def test_affinities_names_layouts_and_rt_info_survive_openvino_too(tmp_path):
    model = read_ir(saved(perceptron()[0], tmp_path, compress=True))
    next(node for node in model.get_ordered_ops() if node.name == "hidden").affinity = "ORT"
    model.inputs[0].names = ("ends\\", "a,<b>")
    model.outputs[0].name = "scores"
    model.inputs[0].rt_info["layout"], model.outputs[0].rt_info["layout"] = "NC", "N..."
    model.rt_info["info"] = {"odd key": "&"}
    theirs = ov.Core().read_model(*serialise_ir(model))
    assert (theirs.input().names, theirs.output().names) == ({"ends\\", "a,<b>"}, {"scores"})
    assert (theirs.parameters[0].layout, theirs.results[0].layout) == (ov.Layout("NC"), ov.Layout("N..."))
    assert theirs.get_rt_info(["info", "odd key"]).astype(str) == "&"
    for again in (parse_ir(*serialise_ir(model)), read_ir(saved(theirs, tmp_path))):
        assert {n.name: n.affinity for n in again.get_ordered_ops() if n.affinity} == {"hidden": "ORT"}
        assert any("decompression" in node.rt_info for node in again.get_ordered_ops())


def test_onnx_nodes_added_to_an_ir_model_are_written(tmp_path):
    model = read_ir(saved(perceptron()[0], tmp_path))
    pixels = Parameter(TensorType(np.uint8, [4, None]), "pixels")
    scaled = make("Div", make("Cast", pixels.outputs[0], to=1), constant(255, np.float32))
    product = next(node for node in model.get_ordered_ops() if node.name == "product")
    product.inputs = [make("Transpose", scaled), product.inputs[1]]
    edited, inputs = Model(model.results, [pixels]), [np.arange(0, 240, 30, np.uint8).reshape(4, 2)]
    write_ir(edited, tmp_path / "edited.xml")
    np.testing.assert_allclose(
        run_openvino(tmp_path / "edited.xml", inputs)[0], run_lowered(edited, inputs)[0], 1e-5
    )


@pytest.mark.parametrize(
    "body",
    [
        "a = Sub(x, half) b = Mul(a, x) c = Neg(b) y = Max(c, x, a)",
        "y = Gather<axis = 1>(x, order)",
        "y = Transpose<perm = [0, 2, 3, 1]>(x)",
        'y = Resize<mode = "linear">(x, "", "", sizes)',
        'y = Resize<mode = "cubic", axes = [-2, -1]>(x, "", scales)',
        'y = Resize<nearest_mode = "floor", coordinate_transformation_mode = "asymmetric">(x, "", "", sizes)',
        'a = Clip(x, "", half) b = Round(a) y = Softmax(b)',
        "a = Shape<start = 1>(x) b = Reshape(x, a) c = Unsqueeze(b, one) y = Concat<axis = 1>(c, c)",
        "a = ReduceMean<keepdims = 0>(x, one) b = ReduceMax(a) c = Less(a, half) y = Where(c, a, b)",
        "a = Slice(x, one, end, one) b = Shape(x) c = Slice(a, one, end, one) y = Expand(c, b)",
        "a = Cast<to = 7>(x) b = Div(a, end) c = Identity(b) y = Cast<to = 1>(c)",
    ],
)
def test_an_equivalent_layer_computes_what_the_onnx_node_does(body, tmp_path):
    given = {"half": np.float32(0.5), "order": [2, 1, -3], "sizes": [1, 3, 7, 3], "scales": np.float32([2, 1.5])}
    proto = parse(f"g (float[1,3,4,6] x) => (y) {{ {body} }}", one=[1], end=[3], **given)
    x = floats(1, 3, 4, 6) * 5
    write_ir(read_onnx(proto), tmp_path / "m.xml")
    np.testing.assert_allclose(run_openvino(tmp_path / "m.xml", [x])[0], ort_outputs(proto, {"x": x})[0], atol=1e-4)


def test_a_node_with_no_equivalent_is_refused_and_the_old_files_stay(tmp_path):
    saved(perceptron()[0], tmp_path)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(ModelError, match=r"'y' \(Det\) has no equivalent in IR; save the model as .onnx"):
        write_ir(read_onnx(parse("g (float[2,2] x) => (float y) { y = Det(x) }")), tmp_path / "model.xml")
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_generic_nodes_keep_their_rt_info():
    x = Parameter(TensorType(np.float32, [2]), "x")
    node = IrNode("ExecutionNode", x.outputs, domain=IR_DOMAIN, opset=0, name='"<fused>"')
    node.rt_info.update(originalLayersNames="a,b", execTimeMcs="not_executed")
    again = parse_ir(*serialise_ir(Model(node.outputs, [x]))).results[0].source.node
    assert (again.op_type, again.name) == ("ExecutionNode", '"<fused>"')
    assert again.rt_info.items() >= node.rt_info.items()


def test_a_name_that_xml_cannot_hold_is_our_error():
    with pytest.raises(ModelError, match="cannot be written"):
        serialise_ir(Model(Parameter(TensorType(np.float32, [2]), "a\0b").outputs))

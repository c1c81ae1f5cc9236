import ml_dtypes
import numpy as np
import openvino as ov
import openvino.opset13 as ops
import pytest
from lxml import etree

from hetero_async.errors import ModelError
from hetero_async.formats.ir import parse_ir, read_ir, serialise_ir
from hetero_async.graph.control_flow import (
    BodyOutputDescription,
    ConcatOutputDescription,
    MergedInputDescription,
    SliceInputDescription,
)
from hetero_async.graph.limits import MAX_NESTING
from hetero_async.graph.types import Bounds, TensorType
from tests.formats.ir.models import EXAMPLES, iterator, perceptron, run_lowered, run_openvino, saved, stateful


@pytest.fixture
def files(tmp_path):
    path = saved(perceptron()[0], tmp_path)
    return path.read_text(), path.with_suffix(".bin").read_bytes()


def only(model, op_type):
    (node,) = [node for node in model.get_ordered_ops() if node.op_type == op_type]
    return node


@pytest.mark.parametrize("example", EXAMPLES)
@pytest.mark.parametrize("compress", [False, True])
def test_a_model_means_what_it_means_to_openvino(example, compress, tmp_path):
    model, inputs = example()
    path = saved(model, tmp_path, compress)
    for ours, theirs in zip(run_lowered(read_ir(path), inputs), run_openvino(path, inputs), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-5)


def test_shapes_names_layouts_and_rt_info_are_read(tmp_path):
    x = ops.parameter(ov.PartialShape("[?,2..8,3..,..5]"), np.float32)
    x.output(0).set_names({"a,b", "c d\\e"})
    x.set_layout(ov.Layout("N...C"))
    unranked, scalar = ops.parameter(ov.PartialShape.dynamic(), np.int8), ops.parameter([], bool)
    source = ov.Model([ops.relu(x), unranked, scalar], [x, unranked, scalar], "net")
    source.set_rt_info("deep", ["outer", "odd key"])
    model = read_ir(saved(source, tmp_path))
    assert [value.shape for value in model.inputs] == [(None, Bounds(2, 8), Bounds(3), Bounds(0, 5)), None, ()]
    assert set(model.inputs[0].names) == {"a,b", "c d\\e"}
    assert model.inputs[0].rt_info["layout"] == "N...C"
    assert (model.name, model.rt_info["outer"]) == ("net", {"odd key": "deep"})
    assert only(model, "Relu").qualified_type == "openvino::Relu"


def constant_net(*constants):
    layers, edges = "", ""
    for number, (element_type, shape, offset, size) in enumerate(constants):
        layers += f"""<layer id="{2 * number}" name="c" type="Const" version="opset1">
            <data element_type="{element_type}" shape="{shape}" offset="{offset}" size="{size}"/>
            <output><port id="1" precision="UNSPECIFIED"/></output></layer>
            <layer id="{2 * number + 1}" name="c" type="Result" version="opset1">
            <input><port id="0"/></input></layer>"""
        edges += f'<edge from-layer="{2 * number}" from-port="1" to-layer="{2 * number + 1}" to-port="0"/>'
    return f'<net version="11"><layers>{layers}</layers><edges>{edges}</edges></net>'.encode()


@pytest.mark.parametrize(
    "element_type",
    [
        "u1",
        "u2",
        "u3",
        "u4",
        "i4",
        "u6",
        "nf4",
        "f4e2m1",
        "f8e4m3",
        "f8e5m2",
        "f8e8m0",
        "bf16",
        "f16",
        "i8",
        "u16",
        "i32",
        "f32",
    ],
)
def test_constants_hold_openvinos_values_and_are_written_back_bit_for_bit(element_type):
    size = 24 * getattr(ov.Type, element_type).bitwidth // 8
    data = bytes(np.random.default_rng(0).integers(0, 120 if size >= 24 else 256, size, np.uint8))
    xml = constant_net((element_type, "2,12", 1, size))
    model = parse_ir(xml, b"\0" + data)
    theirs = ov.Core().read_model(xml, b"\0" + data).results[0].input_value(0).node
    converted = ov.Model([ops.convert(theirs, "f32")], [])
    expected = [ov.Tensor(ov.Type.f32, [2, 12])]
    converted.evaluate(expected, [])
    np.testing.assert_array_equal(only(model, "Constant").array.astype(np.float32), expected[0].data)
    written, weights = serialise_ir(model)
    assert f'element_type="{element_type}"'.encode() in written
    assert weights == data


def test_odd_counts_strings_and_empty_constants_are_read_and_written():
    strings = np.array([3, 0, 2, 2, 4], "<i4").tobytes() + "abé".encode()
    xml = constant_net(("i4", "3", 0, 2), ("string", "3", 2, 24), ("f32", "0,3", 0, 1), ("boolean", "2", 0, 2))
    model = parse_ir(xml, b"\xf1\x03" + strings)
    for each in (model, parse_ir(*serialise_ir(model))):
        nibbles, texts, empty, flags = (result.source.node.array for result in each.results)
        assert (nibbles.dtype, nibbles.tolist()) == (ml_dtypes.int4, [1, -1, 3])
        assert (texts.tolist(), empty.shape, flags.view(np.uint8).tolist()) == (["ab", "", "é"], (0, 3), [1, 1])
        assert len({node.name for node in each.get_ordered_ops()}) == 8


def test_ports_follow_the_order_of_the_file_and_not_of_the_ids(tmp_path):
    a, b = ops.parameter([1], np.float32, name="a"), ops.parameter([2], np.float32, name="b")
    net = etree.parse(saved(ov.Model([ops.relu(a), ops.relu(b)], [a, b]), tmp_path)).getroot()
    net.find("layers")[:] = net.find("layers")[::-1]
    model = parse_ir(etree.tostring(net))
    assert [value.shape for value in (*model.inputs, *model.outputs)] == [(2,), (1,), (2,), (1,)]


def test_version_10_names_ports_after_layers_and_narrows_no_type(tmp_path):
    x = ops.parameter([4], np.int64, name="x")
    halves = ops.split(x, 0, 2, name="halves")
    xml = saved(ov.Model(halves.outputs(), [x]), tmp_path).read_bytes().replace(b'version="11"', b'version="10"')
    model = parse_ir(xml, (tmp_path / "model.bin").read_bytes())
    assert [(value.name, value.dtype) for value in model.outputs] == [
        ("halves.0", np.int64),
        ("halves.1", np.int64),
    ]


@pytest.mark.parametrize("mean", ['<mean value="{}.5"/>', '<mean offset="{}6" size="16"/>'])
def test_the_mean_is_subtracted_as_openvino_does(mean, tmp_path):
    x = ops.parameter([1, 2, 2, 2], np.float32, name="x")
    path = saved(ov.Model([ops.abs(x)], [x]), tmp_path)
    channels = "".join(f'<channel id="{n}">{mean.format(1 + 2 * n)}</channel>' for n in (1, 0))
    section = f'<pre-process reference-layer-name="x">{channels}</pre-process></net>'
    path.write_text(path.read_text().replace("</net>", section))
    np.arange(20, dtype=np.float32).tofile(path.with_suffix(".bin"))
    inputs = [np.ones((1, 2, 2, 2), np.float32)]
    assert not np.array_equal(run_openvino(path, inputs)[0], inputs[0])
    np.testing.assert_array_equal(run_lowered(read_ir(path), inputs)[0], run_openvino(path, inputs)[0])


def test_an_assign_is_a_sink_that_shares_its_variable(tmp_path):
    model = read_ir(saved(stateful(), tmp_path))
    assert model.sinks == [only(model, "Assign")]
    assert only(model, "Assign").variable is only(model, "ReadValue").variable
    assert only(model, "ReadValue").variable.type == TensorType(np.float32, [2])


def test_port_maps_become_descriptions(tmp_path):
    node = only(read_ir(saved(iterator()[0], tmp_path)), "TensorIterator")
    assert {type(each) for each in node.input_descriptions[0]} == {SliceInputDescription, MergedInputDescription}
    assert [type(each) for each in node.output_descriptions[0]] == [BodyOutputDescription, ConcatOutputDescription]
    assert node.output_descriptions[0][1].stride == -1


def test_a_custom_layer_keeps_its_version_type_and_rank(files):
    xml = files[0].replace('type="ReLU" version="opset1"', 'type="Blur" version="mine"')
    model = parse_ir(xml.encode(), files[1])
    assert only(model, "Blur").outputs[0].type == TensorType(np.float32, [None, None])
    assert b'type="Blur" version="mine"' in serialise_ir(model)[0]


@pytest.mark.parametrize(
    ("declared", "codec"), [("UTF-8", "utf-8-sig"), ("UTF-16", "utf-16"), ("windows-1252", "cp1252")]
)
def test_encodings_and_line_ends_make_no_difference(files, declared, codec):
    xml = files[0].replace("hidden", "caché")
    variant = xml.replace('version="1.0"', f'version="1.0" encoding="{declared}"').replace("\n", "\r\n")
    assert serialise_ir(parse_ir(variant.encode(codec), files[1])) == serialise_ir(parse_ir(xml.encode(), files[1]))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('version="11"', 'version="7"', "line 2: it is IR version 7"),
        (
            '<edge from-layer="0"',
            '<edge from-layer="99"',
            r"line \d+: an edge of layer 'product' leads from layer 99",
        ),
        (
            '<edge from-layer="0" from-port="0"',
            '<edge from-layer="0" from-port="7"',
            "port 7, which layer 'x' lacks",
        ),
        ('<edge from-layer="0" from-port="0"', '<edge from-layer="3" from-port="1"', r"line \d+, layer .* cycle"),
        ('<edge from-layer="0"', '<other from-layer="0"', "layer 'product' .* no edge leads to its input 0"),
        ('<layer id="1"', '<layer id="0"', "another layer has id 0"),
        ('offset="0"', 'offset="-4"', "layer 'w' .* needs bytes -4"),
        ('shape="4, 3"', 'shape="4, 3000000000000"', "layer 'w' .* its shape needs"),
        ('shape="4, 3"', 'shape="4, x"', "' x' is not a dimension"),
        ('element_type="f32"', 'element_type="f33"', "line 4, layer 'x' .* 'f33' is not an element type"),
        ("</net>", "", "not well-formed"),
        ("<net ", '<!DOCTYPE net [<!ENTITY e SYSTEM "secret.txt">]><net ', "entities are not expanded"),
    ],
)
def test_damage_is_reported_with_file_line_and_layer(tmp_path, files, old, new, message):
    path = tmp_path / "model.xml"
    assert old in files[0]
    path.write_text(files[0].replace(old, new, 1))
    with pytest.raises(ModelError, match=f"model.xml: .*{message}"):
        read_ir(path)


def test_short_missing_and_outside_weights_are_refused(tmp_path, files):
    folder = tmp_path / "inner"
    folder.mkdir()
    path, weights = folder / "m.xml", folder / "m.bin"
    path.write_text(files[0])
    with pytest.raises(ModelError, match=r"m.xml: line \d+, layer 'w' .* 'm.bin' is missing"):
        read_ir(path)
    weights.symlink_to(tmp_path / "model.bin")
    with pytest.raises(ModelError, match="outside the model's folder"):
        read_ir(path)
    assert read_ir(path, tmp_path / "model.bin").outputs[0].shape == (None, 3)
    weights.unlink()
    weights.write_bytes(files[1][:10])
    with pytest.raises(ModelError, match=r"layer 'w' .* the weights end at 10"):
        read_ir(path)


def test_overwriting_the_weights_does_not_reach_the_model(tmp_path, files):
    model = read_ir(tmp_path / "model.xml")
    (tmp_path / "model.bin").write_bytes(bytes(len(files[1])))
    assert only(model, "Constant").array.tobytes() == files[1]


def test_a_small_file_cannot_unpack_to_any_size():
    xml = constant_net(*[("u1", 2**19, offset, 2**16) for offset in range(100)])
    with pytest.raises(ModelError, match="unpack to over"):
        parse_ir(xml, bytes(2**16 + 100))


def test_nesting_is_limited():
    graph = ""
    for _ in range(MAX_NESTING + 1):
        graph = f"""<layers>
            <layer id="0" type="TensorIterator" version="opset1"><output><port id="0"/></output><body>{graph}</body></layer>
            <layer id="1" type="Result" version="opset1"><input><port id="0"/></input></layer></layers>
            <edges><edge from-layer="0" from-port="0" to-layer="1" to-port="0"/></edges>"""  # noqa: E501
    with pytest.raises(ModelError, match="nested more than"):
        parse_ir(f'<net version="11">{graph}</net>'.encode())


def test_a_long_chain_needs_no_recursion(tmp_path):
    value = x = ops.parameter([1], np.float32)
    for _ in range(3000):
        value = ops.relu(value)
    assert len(parse_ir(*serialise_ir(read_ir(saved(ov.Model([value], [x]), tmp_path)))).get_ordered_ops()) == 3002

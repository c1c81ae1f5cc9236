import numpy as np
import onnx
import pytest

from hetero_async.errors import ModelError
from hetero_async.graph.build import ops
from hetero_async.graph.model import Model
from hetero_async.graph.types import TensorType
from tests.graph.running import lists, run

DATA = np.float32([[1, -2, 3], [-4, 5, 6]])
WEIGHTS = np.arange(6.0).reshape(3, 2)


@pytest.mark.parametrize(
    "formula",
    [
        lambda x: (1 - x) * 2 / (x + 0.5),
        lambda x: -(abs(x) ** 2) + 2**x,
        lambda x: np.float32([1, 2, 3]) + x @ np.eye(3, dtype=np.float32),
        lambda x: ((x > 0) & ~(x >= 5)) | ((x < -3) ^ (x <= -2)),
    ],
)
def test_python_operators_mean_what_they_do_in_numpy(formula):
    (actual,) = run(Model(formula(ops.parameter([2, 3]))), DATA)
    np.testing.assert_allclose(actual, formula(DATA), rtol=1e-6, strict=True)


@pytest.mark.parametrize(
    ("build", "expected"),
    [
        (lambda x: ops.reduce_mean(x, axes=1, keep_dims=False), DATA.mean(1)),
        (lambda x: ops.transpose(x, [1, 0]), DATA.T),
        (lambda x: ops.concat([x, x * 2, [[0, 0, 0]]], 0), np.vstack([DATA, DATA * 2, np.zeros(3, "f")])),
        (lambda x: ops.concat(x, x, axis=-1), np.hstack([DATA, DATA])),
        (lambda x: ops.gather(x, [2, 0], 1), DATA[:, [2, 0]]),
        (lambda x: ops.clip(x, max=2), DATA.clip(max=2)),
        (lambda x: ops.where(x > 0, 1, 0.5), np.where(DATA > 0, 1, 0.5).astype("f")),
        (lambda x: ops.convert(x, "i32") & 6, DATA.astype(np.int32) & 6),
        (lambda x: ops.matmul(x, WEIGHTS.T, False, True), (DATA @ WEIGHTS).astype("f")),
        (lambda x: ops.gemm(x, x, trans_b=True, alpha=2), 2 * DATA @ DATA.T),
        (lambda x: ops.reshape(x, [0, -1, 1], True), DATA[..., None]),
        (lambda x: ops.top_k(x, 1)["Indices"], DATA.argmax(1)[:, None]),
        (lambda x: ops.split(x, [1, 2], axis=1)[1], DATA[:, 1:]),
        (lambda x: ops.split(x, outputs=2).output(1), DATA[1:]),
        (lambda x: ops.unsqueeze(x, axes=[0], opset=11), DATA[None]),
        (lambda x: ops.cast(x, "f64") * 0.1, DATA.astype(float) * 0.1),
        (lambda x: ops.binarizer(x, threshold=2), (DATA > 2).astype("f")),
    ],
)
def test_operators_take_what_a_person_would_type(build, expected):
    (actual,) = run(Model(build(ops.parameter([2, 3]))), DATA)
    np.testing.assert_array_equal(actual, expected, strict=True)


def test_every_onnx_operator_has_a_builder():
    names = {name.replace("_", "") for name in dir(ops) if callable(getattr(ops, name))}
    assert {schema.name.lower() for schema in onnx.defs.get_all_schemas() if not schema.domain} <= names
    assert ops.rms_normalization(ops.parameter([2, 3]), [1, 1, 1]).node.opset == 23


def test_types_are_inferred_at_the_call():
    image = ops.parameter(shape=["batch", 3, 8, 8], dtype=np.float16, name="image")
    features = ops.conv(image, np.ones((4, 3, 3, 3)), strides=[2, 2], name="features")
    assert (features.name, features.type) == ("features", TensorType(np.float16, ["batch", 4, 3, 3]))
    assert ops.parameter([1], "u8").dtype == np.uint8 and ops.constant(1.5).dtype == np.float32


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda x: ops.softmax(x, axes=1), "did you mean 'axis'"),
        (lambda x: ops.add(x), "Add needs 'B'"),
        (lambda x: ops.concat(x, x), "Concat needs 'axis'"),
        (lambda x: ops.relu(x, x), r"Relu takes the inputs \(X\)"),
        (lambda x: ops.softmax(x, axis=0.5), "takes one int"),
        (lambda x: x + np.ones(4), r"cannot take \(float32\[2,3\], float32\[4\]\)"),
        (lambda x: x + ops.cast(x, "i64"), r"cannot take \(float32\[2,3\], int64\[2,3\]\)"),
        (lambda x: ops.cast(x, "i64") * 0.5, "int64, which cannot hold 0.5"),
        (lambda x: ops.cast(x, "u8") + 300, "uint8, which cannot hold 300"),
        (lambda x: ops.cast(x, "flot32"), "did you mean 'float32'"),
        (lambda x: ops.relu(ops.top_k(x, 1)), "has 2 outputs"),
        (lambda x: x + object(), "neither a value"),
        (lambda x: ops.upsample(x, [1, 2]), "opset 21 has no Upsample"),
    ],
)
def test_mistakes_are_reported_at_the_call(mistake, message):
    with pytest.raises(ModelError, match=message):
        mistake(ops.parameter([2, 3]))


def test_a_misspelt_operator_gets_a_suggestion():
    with pytest.raises(AttributeError, match="did you mean 'reduce_mean'"):
        ops.reduse_mean(ops.parameter([1]))


def test_constants_are_immune_to_later_writes():
    weights = np.float32([1, 2])
    model = Model([ops.constant(weights), ops.parameter([2]) * weights])
    weights[:] = 0
    assert lists(model, [1, 1]) == [[1, 2], [1, 2]]
    assert not model.results[0].source.node.array.flags.writeable


def test_call_inlines_a_model_with_prefixed_names_and_its_pins():
    a, b = ops.parameter([None], name="a"), ops.parameter([None], name="b")
    difference = ops.sub(a, b, name="difference")
    difference.affinity = "A"
    inner = Model([difference, ops.add(a, b, name="sum")], [a, b], "pair")
    x = ops.parameter([2])
    outputs = ops.call(inner, x, b=[10, 20])
    assert outputs["sum"] is outputs[1] and outputs["sum"].shape == (2,)
    assert (outputs[0].name, outputs[0].affinity, difference.name) == ("pair/difference", "A", "difference")
    assert lists(Model(outputs), [1, 2]) == [[-9, -18], [11, 22]]
    with pytest.raises(ModelError, match=r"also needs \['b'\]"):
        ops.call(inner, x)
    with pytest.raises(ModelError, match=r"input 'a' of model 'pair' is float32\[\?\], not int64\[2\]"):
        ops.call(inner, {"a": ops.cast(x, "i64"), "b": x})


def test_python_outputs_are_declared_in_several_ways():
    x = ops.parameter(["batch", 4])
    outputs = ops.python(print, x, [x, ("f32", ["batch", 4]), "float32[batch,4]", x.type], rowwise=True)
    assert [value.type for value in outputs] == [x.type] * 4 and outputs.node.function.rowwise
    assert ops.python(print, [x], ("string", [None])).type == TensorType(str, [None])
    assert (ops.python(print, [x], [x]) + 1).shape == ("batch", 4)


def test_a_custom_operator_keeps_its_declared_shape_until_its_input_changes():
    x = ops.parameter([4])
    model = Model(ops.custom("com.example::Blur", x, x, radius=[1, 2]))
    model.validate_nodes_and_infer_types()
    assert model.output().shape == (4,) and model.result.source.node.attributes == {"radius": (1, 2)}
    model.reshape([8])
    assert model.output().type == TensorType(np.float32)


@pytest.mark.parametrize(("short", "name"), [("u8", "uint8"), ("i4", "int4"), ("f8e4m3", "float8_e4m3fn")])
def test_short_names_of_element_types_count_bits(short, name):
    assert ops.parameter([1], short).dtype.name == name

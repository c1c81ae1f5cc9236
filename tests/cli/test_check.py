import sys

import numpy as np
import onnx
import pytest
from click.testing import CliRunner

import hetero_async as ha
from hetero_async.cli import main
from hetero_async.compiling.closeness import mismatch
from hetero_devices.numpy_engine import NumpyDevice
from tests.models import parse

CHAIN = parse("g (float[n,4] x) => (float[n,4] y) { a = Exp (x) b = Sin (a) c = Neg (b) y = Tanh (c) }")
CALLS = []


class Faulty(NumpyDevice):
    """Takes Sin for Cos, perhaps only where it could fuse it. It leaves Tanh to another device."""

    only_when_fused = False

    def decline(self, node):
        return "no" if node.op_type == "Tanh" else None

    def compile(self, model, settings):
        model = model.clone()
        outputs = [result.source.node for result in model.results]
        for node in model.get_ordered_ops():
            if node.op_type == "Sin" and not (self.only_when_fused and node in outputs):
                node.op_type = "Cos"
        return super().compile(model, settings)


class Off(NumpyDevice):
    """Its floats are multiplied by `factor`, from `rows` rows on. The self-check would repair that."""

    needs_verifying = True
    factor, rows = 1.1, 1

    def compile(self, model, settings):
        program = super().compile(model, settings)

        def altered(y):
            return y * np.float32(self.factor) if y.dtype == np.float32 and y.ndim and len(y) >= self.rows else y

        return lambda inputs, cancel: list(map(altered, program.runner()(inputs, cancel)))


@pytest.fixture
def check(tmp_path, monkeypatch):
    def core():
        made = ha.Core()
        made.register_device("FAULTY", Faulty())
        made.register_device("OFF", Off())
        made.register_op("com.example::Twice", lambda x: CALLS.append(len(x)) or 2 * x)
        return made

    monkeypatch.setattr(sys.modules["hetero_async.cli.check"], "Core", core)
    monkeypatch.chdir(tmp_path)
    onnx.save(CHAIN, "chain.onnx")
    return lambda *arguments: CliRunner().invoke(main, ["check", "chain.onnx", *arguments])


def test_devices_that_agree_pass(check):
    np.save("x.npy", np.ones((3, 4)))
    result = check("-d", "HETERO:OPENVINO,ORT", "-i", "x=x.npy")
    assert result.exit_code == 0 and "on OPENVINO and on NUMPY agree" in result.output


def test_the_first_wrong_tensor_is_named_though_it_lies_inside_a_stage(check):
    result = check("-d", "FAULTY,ORT", "-r", "ORT")
    assert result.exit_code == 1
    assert "differs is 'b', from 'b' (Sin) in stage 0 on FAULTY" in result.output and "fusion" not in result.output


def test_a_fault_that_only_fusion_brings_out_is_found_at_the_end_of_its_stage(check, monkeypatch):
    monkeypatch.setattr(Faulty, "only_when_fused", True)
    result = check("-d", "FAULTY,ORT")
    assert result.exit_code == 1 and "differs is 'c'" in result.output and "fusion" in result.output


def test_pins_hold_for_the_placement_and_not_for_the_reference(check):
    model = ha.read_model(CHAIN)
    next(node for node in model.get_ordered_ops() if node.name == "b").affinity = "FAULTY"
    ha.save_model(model, "chain.onnx")
    assert "'b' (Sin) in stage 1 on FAULTY" in check("-d", "ORT,FAULTY").output


@pytest.mark.parametrize(
    "body",
    [
        "a = Sin (x) q = QuantizeLinear (a, step) y = DequantizeLinear (q, step)",
        "a = Sin (x) noise = RandomNormalLike (x) y = Add (a, noise)",
        "a = Mul (x, zero) b = Cos (a) c = Mul (b, thousand) y = Floor (c)",
    ],
    ids=["quantiser", "random", "floor"],
)
def test_noise_and_amplified_rounding_are_no_difference_and_hide_none(check, monkeypatch, body):
    constants = {"step": np.float32(0.004), "zero": np.float32(0), "thousand": np.float32(1000)}
    onnx.save(parse(f"g (float[n,500] x) => (float[n,500] y) {{ {body} }}", **constants), "chain.onnx")
    assert check("-d", "ORT").exit_code == 0
    assert "on OFF and on NUMPY differ" in check("-d", "OFF").output
    monkeypatch.setattr(Off, "factor", 1 - 1e-6)
    assert check("-d", "OFF").exit_code == 0


@pytest.mark.parametrize("given", [(), ("-i", "x.npy")])
def test_several_rows_are_tried_where_the_batch_is_open(check, monkeypatch, given):
    monkeypatch.setattr(Off, "rows", 4)
    np.save("x.npy", np.ones((1, 4)))
    assert "differs is 'a'" in check("-d", "OFF", *given).output


def test_the_tolerance_can_be_widened(check):
    assert check("-d", "OFF", "--tolerance", "0.2").exit_code == 0


def test_the_reference_may_be_several_devices(check):
    onnx.save(parse("g (float[n,4] x) => (float[n,4] y) { a = Exp (x) y = Tanh (a) }"), "chain.onnx")
    result = check("-d", "NUMPY", "-r", "FAULTY,ORT")
    assert result.exit_code == 0 and "cannot run" not in result.output


def test_a_failure_that_the_reference_does_not_share_is_a_difference(check, monkeypatch):
    monkeypatch.setattr(Off, "factor", "no number")
    result = check("-d", "OFF")
    assert result.exit_code == 1 and "The run fails at node 'a' (Exp) in stage 0 on OFF" in result.output


def test_a_python_stage_runs_once_for_each_set_of_inputs(check):
    onnx.save(parse("g (float[n,4] x) => (y) { a = com.example.Twice (x) y = Sin (a) }"), "chain.onnx")
    CALLS.clear()
    assert check("-d", "ORT").exit_code == 0 and CALLS == [1, 9]
    assert "differs is 'y'" in check("-d", "FAULTY").output


def test_a_model_with_state_is_checked_on_its_first_step(check, monkeypatch):
    model = ha.read_model(parse("g (float[4] x, float[4] sum) => (y, next) { y = Add(x, sum) next = Sin(y) }"))
    model.make_stateful({"sum": "next"})
    monkeypatch.setattr(ha.Core, "read_model", lambda *arguments: model)
    assert check("-d", "ORT").exit_code == 0
    assert "(Sin) in stage 0 on FAULTY" in check("-d", "FAULTY").output


def test_an_operator_that_only_ort_has_is_named_and_the_rest_is_compared(check):
    proto = parse("g (float[2,2] x) => (float[2,2] y) { a = Exp (x) y = com.microsoft.Inverse (a) }")
    proto.opset_import.add(domain="com.microsoft", version=1)
    onnx.save(proto, "chain.onnx")
    result = check("-d", "ORT")
    assert result.exit_code == 0 and "NUMPY cannot run com.microsoft::Inverse" in result.output


def test_a_bad_input_is_one_message(check):
    onnx.save(parse("g (int64[n] at) => (y) { y = Gather(w, at) }", w=np.ones(3, np.float32)), "chain.onnx")
    np.save("at.npy", [7])
    result = check("-d", "OPENVINO", "-i", "at.npy")
    assert result.exit_code == 1 and "Error: node 'y' (Gather)" in result.output


def test_an_unknown_reference_is_one_message(check):
    result = check("-r", "NUMPI")
    assert result.exit_code == 1 and "did you mean 'NUMPY'" in result.output and "Traceback" not in result.output


@pytest.mark.parametrize(
    ("found", "expected", "detail"),
    [
        (np.float32([1, 1e-7, np.nan, -np.inf]), np.float32([1.0001, 0, np.nan, -np.inf]), None),
        (np.float16([1.002]), np.float16([1]), None),
        (np.zeros(0), np.zeros(0), None),
        (None, None, None),
        (np.float32([1e-9, 3e-9]), np.float32([1e-9, 2e-9]), "1 of 2 elements; at [1] it is 3e-09, expected 2e-09"),
        (np.array(np.nan), np.array(1.0), "1 of 1 elements; at [] it is nan, expected 1.0"),
        (np.array([10**9 + 1]), np.array([10**9]), "1 of 1 elements; at [0] it is 1000000001, expected 1000000000"),
        (np.array(["a"], object), np.array(["b"], object), "1 of 1 elements; at [0] it is a, expected b"),
        (np.zeros((2, 1)), np.zeros(2), "float64[2, 1], expected float64[2]"),
        ([np.zeros(1)], [], "1 items, expected 0"),
        ([{"a": 1.0}], [{"a": 2.0}], "item 0: 1 of 1 elements; at [0] it is 1.0, expected 2.0"),
    ],
)
def test_only_rounding_is_no_difference(found, expected, detail):
    assert mismatch(found, expected) == detail

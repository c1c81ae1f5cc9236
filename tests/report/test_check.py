import sys

import numpy as np
import onnx
import pytest
from click.testing import CliRunner

import hetero_async as ha
from hetero_async.cli import main
from hetero_async.report.check import mismatch
from hetero_devices.numpy_engine import NumpyDevice
from tests.models import parse

CHAIN = parse("g (float[n,4] x) => (float[n,4] y) { a = Exp (x) b = Sin (a) c = Neg (b) y = Tanh (c) }")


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


@pytest.fixture
def check(tmp_path, monkeypatch):
    def core():
        made = ha.Core()
        made.register_device("FAULTY", Faulty())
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
    assert mismatch(found, expected, 1e-3) == detail

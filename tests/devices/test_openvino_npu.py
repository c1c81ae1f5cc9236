"""OPENVINO.NPU, on a stand-in that refuses what the NPU plug-in does and computes on the CPU."""

import numpy as np
import pytest

import hetero_async as ha
from hetero_async.registry import open_installed
from hetero_devices.openvino import OpenVinoDevice, binding
from tests.models import parse

MODEL, X = parse("g (float[1,4] x) => (float[1,4] y) { y = Add (x, x) }"), np.float32([[1, 2, 3, 4]])
PRECISION = "INFERENCE_PRECISION_HINT"


class WithNpu(binding.ov.Core):
    available_devices = ("CPU", "NPU")

    def __init__(self):
        super().__init__()
        self.facts = {"FULL_DEVICE_NAME": "an NPU", "NPU_DRIVER_VERSION": 1, "PERF_COUNT": False, PRECISION: "f16"}
        self.configs = []

    def get_property(self, target, key):
        if target == "CPU":
            return super().get_property(target, key)
        return list(self.facts) if key == "SUPPORTED_PROPERTIES" else self.facts[key]

    def query_model(self, model, target):
        return super().query_model(model, "CPU")

    def compile_model(self, model, target, config):
        if target == "CPU":
            return super().compile_model(model, target, config)
        if config.keys() - self.facts.keys() or config.get(PRECISION, "f16") not in ("f16", "i8"):
            raise RuntimeError(f"Unsupported configuration: {config}")
        self.configs.append(config)
        return super().compile_model(model, "CPU", {PRECISION: "f32"})


@pytest.fixture
def npu(monkeypatch):
    core = WithNpu()
    monkeypatch.setattr(binding, "_core", lambda _: core)
    binding._core.cache_info = open_installed.cache_info
    yield core
    open_installed.cache_clear()


@pytest.mark.parametrize("devices", ["OPENVINO.NPU", "NPU", "HETERO:NPU,CPU"])
@pytest.mark.parametrize("precision", [None, "f32", "tf32", "bf16"])
def test_an_npu_needs_consent_to_float16(npu, devices, precision):
    with pytest.raises(ha.DeviceError, match=r"only in f16 and i8.*precision='f16'"):
        ha.compile_model(MODEL, devices, precision=precision)


@pytest.mark.parametrize(
    "consent",
    [
        {"precision": "f16"},
        *({"device_properties": {name: {PRECISION: "f16"}}} for name in ("NPU", "OPENVINO.NPU")),
    ],
)
def test_with_consent_it_is_sent_only_the_hints_that_it_knows(npu, consent):
    with ha.compile_model(MODEL, "NPU", **consent) as compiled:
        np.testing.assert_array_equal(compiled.infer_sync({"x": X})[0], 2 * X)
    assert npu.configs[0][PRECISION] == "f16"


def test_it_is_listed_and_does_not_break_the_default_list(npu):
    core = ha.Core()
    assert "OPENVINO.NPU" in core.available_devices
    core.register_device("FIRST", OpenVinoDevice("NPU"))
    plan = core.plan_model(MODEL)
    assert list(plan.used_devices) == ["ORT"] and "FIRST was skipped: an NPU computes only in f16" in str(plan)


def test_its_fingerprint_changes_with_its_driver(npu):
    before = OpenVinoDevice("NPU").fingerprint()
    npu.facts["NPU_DRIVER_VERSION"] = 2
    assert OpenVinoDevice("NPU").fingerprint() != before

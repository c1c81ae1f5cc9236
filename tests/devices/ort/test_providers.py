"""Providers other than the CPU's: how they start, and what is checked for them."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

import hetero_async as ha
from hetero_devices.ort import OrtDevice
from tests.devices.ort.running import random
from tests.models import kept, ort_outputs, parse
from tests.planning.packing.harness import AT_ONCE, assert_one_run, packed_runs
from tests.scheduling.test_packing import CALLS, RUNNING_TOTAL
from tests.text_models import VOCABULARY, text_inputs, tiny

LAYER = parse("g (float[n,4] x) => (float[n,4] y) { a = MatMul (x, w) y = Tanh (a) }", w=random(4, 4))


def on_gpu(number, **more):
    return {"device_properties": {"ORT.CUDA": {"provider_options": {"device_id": number, **more}}}}


def devices_of(compiled):
    with compiled:
        return compiled.get_property("EXECUTION_DEVICES")


@pytest.mark.parametrize("devices", ["ORT.CUDA", "ORT.CUDA,ORT", "ORT,ORT.CUDA"])
@pytest.mark.parametrize(("gpus", "why"), [(None, "did not start"), (set(), "invalid device ordinal")])
def test_a_named_provider_that_cannot_start_is_an_error(pretend_cuda, devices, gpus, why):
    pretend_cuda.gpus = gpus
    with pytest.raises(ha.DeviceError, match=f"ORT.CUDA cannot start: .*{why}"):
        ha.compile_model(LAYER, devices)
    with pytest.raises(ha.DeviceError, match=why):
        OrtDevice.open("CUDA").configured({})


def test_a_plan_that_skipped_a_provider_is_cached_only_until_that_starts(pretend_cuda, tmp_path):
    pretend_cuda.gpus = None
    compiled = ha.compile_model(LAYER, cache_dir=tmp_path)
    assert "ORT.CUDA was skipped" in str(compiled.plan) and devices_of(compiled) == ["ORT"]
    pretend_cuda.gpus = {0}
    assert devices_of(ha.compile_model(LAYER, cache_dir=tmp_path)) == ["ORT.CUDA"]


def test_missing_libraries_are_logged_once_however_many_models_are_compiled(pretend_cuda):
    pretend_cuda.gpus = None
    assert [devices_of(ha.compile_model(LAYER)) for _ in range(3)] == [["ORT"]] * 3
    assert pretend_cuda.logged_failures == 1


def test_a_provider_that_stops_working_declines_nothing(pretend_cuda):
    ha.plan_model(parse("g (float[1] x) => (y) { y = Neg (x) }"), "ORT.CUDA")
    pretend_cuda.gpus = set()
    with pytest.raises(ha.DeviceError, match="did not start"):
        ha.compile_model(LAYER, "ORT.CUDA,ORT")
    pretend_cuda.gpus = {0}
    assert devices_of(ha.compile_model(LAYER, "ORT.CUDA,ORT")) == ["ORT.CUDA"]


def test_probes_and_runs_touch_only_the_chosen_gpu(pretend_cuda):
    with ha.compile_model(LAYER, "ORT.CUDA", **on_gpu(1)) as compiled:
        compiled.infer_sync({"x": random(2, 4)})
    assert (1, {"Tanh"}) in pretend_cuda.sessions and {number for number, _ in pretend_cuda.sessions} == {1}
    with pytest.raises(ha.DeviceError, match="GPU=2"):
        ha.compile_model(LAYER, "ORT.CUDA,ORT", **on_gpu(2))


def test_the_providers_own_graph_capture_is_refused(pretend_cuda):
    with pytest.raises(ha.ConfigError, match="enable_cuda_graph"):
        ha.compile_model(LAYER, "ORT.CUDA", **on_gpu(0, enable_cuda_graph=True))


def test_a_fingerprint_tells_gpus_and_options_apart(pretend_cuda, monkeypatch):
    def fingerprint(**options):
        return OrtDevice.open("CUDA").configured({"provider_options": options}).fingerprint()

    found = [fingerprint(), fingerprint(device_id=1), fingerprint(use_tf32=1)]
    monkeypatch.setattr("hetero_devices.ort.accelerator", lambda *_: ["another model"])
    assert len({*found, fingerprint()}) == 4


_BAD_INDICES = {
    "Gather": ("y = Gather (w, i)", [[0, 5]]),
    "after arithmetic": ("j = Add (i, i) y = Gather (w, j)", [[0, 3]]),
    "from floats": ("f = Cast <to=1> (i) e = Exp (f) j = Cast <to=7> (e) y = Gather (w, j)", [[0, 2]]),
    "GatherElements": ("y = GatherElements (w, i)", [[0, -6]]),
    "GatherND": ("y = GatherND (w, i)", [[0, 4]]),
    "ScatterElements": ("u = Cast <to=1> (i) y = ScatterElements (w, i, u)", [[0, 5]]),
}


@pytest.mark.parametrize("case", _BAD_INDICES)
def test_the_gate_stops_an_index_that_a_gpu_would_not_check(any_cuda, case):
    body, bad = _BAD_INDICES[case]
    proto, good = parse(f"g (int64[n,2] i) => (y) {{ {body} }}", w=random(5, 4)), {"i": np.int64([[1, 0]])}
    with ha.compile_model(proto, "ORT.CUDA") as compiled:
        np.testing.assert_allclose(compiled.infer_sync(good)[0], ort_outputs(proto, good)[0])
        with pytest.raises(ha.InputError) as raised:
            compiled.infer_sync({"i": np.int64(bad)})
    assert "ONNXRuntimeError" not in f"{raised.value} {raised.value.__cause__}"


def test_calls_of_any_length_share_a_checked_run(any_cuda):
    assert_one_run(RUNNING_TOTAL, CALLS, "ORT.CUDA", verify=True)


@pytest.mark.slow
def test_a_bad_token_in_a_packed_run_fails_its_caller_alone(any_cuda):
    calls = [text_inputs(tiny("bert"), length) for length in (3, 17, 8, 5)]
    assert_one_run(tiny("bert"), calls, "ORT.CUDA", verify=True)
    calls[1]["input_ids"][0, 2] = VOCABULARY
    with ha.compile_model(tiny("bert"), "ORT.CUDA", **AT_ONCE) as compiled:
        assert packed_runs(compiled, calls)
        with pytest.raises(ha.InputError, match="input_ids"):
            compiled.infer_sync(calls[1])


def test_the_self_check_repairs_a_provider_that_is_wrong(pretend_cuda):
    pretend_cuda.mistakes = {"Tanh": "Sigmoid"}
    with ha.compile_model(LAYER, "ORT.CUDA,ORT") as compiled:
        inputs = {"x": random(2, 4)}
        np.testing.assert_allclose(compiled.infer_sync(inputs)[0], ort_outputs(LAYER, inputs)[0], atol=1e-6)
        assert "repaired" in str(compiled.plan)


_WITH_NO_GPU = """
import json, sys, numpy as np, onnxruntime, hetero_async as ha

model, cache = sys.argv[1:]
found = {"build": onnxruntime.get_available_providers(), "available": ha.Core().available_devices, "errors": []}
for devices in ("ORT.CUDA", "ORT.CUDA,ORT", "ORT.Tensorrt,NUMPY"):
    try:
        ha.compile_model(model, devices, cache_dir=cache + "/named")
    except ha.DeviceError as error:
        found["errors"].append(str(error))
with ha.compile_model(model, cache_dir=cache + "/default") as compiled:
    compiled.infer_sync({"pixels": np.zeros((1, 64))})
    print(json.dumps(found | {"devices": compiled.get_property("EXECUTION_DEVICES"), "plan": str(compiled.plan)}))
"""


@pytest.mark.slow
@pytest.mark.timeout(900)
@pytest.mark.skipif(sys.platform != "linux" or os.uname().machine != "x86_64", reason="the wheel is for x86-64")
def test_the_gpu_build_with_no_gpu_never_runs_quietly_on_the_cpu(tmp_path):
    def install(folder):
        wheel = f"onnxruntime-gpu=={onnxruntime.__version__}"
        subprocess.run([sys.executable, "-m", "pip", "install", "--no-deps", "--target", folder, wheel], check=True)

    packages = kept(f"onnxruntime-gpu-{onnxruntime.__version__}-{sys.implementation.cache_tag}", install, suffix="")
    (tmp_path / "nvidia-smi").touch(0o755)  # which puts ORT.CUDA in the default list
    environment = {"PYTHONPATH": str(packages), "CUDA_VISIBLE_DEVICES": "", "PATH": str(tmp_path)}
    command = [sys.executable, "-c", _WITH_NO_GPU, Path(__file__).parents[3] / "examples/digits.onnx", tmp_path]
    found = json.loads(
        subprocess.run(command, env=os.environ | environment, check=True, stdout=subprocess.PIPE).stdout
    )
    assert "CUDAExecutionProvider" in found["build"] and "ORT.CUDA" not in found["available"]
    assert len(found["errors"]) == 3 and all("did not start" in error for error in found["errors"])
    assert not list(tmp_path.glob("named/*.blob"))
    assert found["devices"] == ["ORT"] and "ORT.CUDA was skipped" in found["plan"]

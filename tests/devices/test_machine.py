"""What was compiled or verified on one machine is not trusted on another."""

import io
import os
import subprocess
import sys

import numpy as np
import onnxruntime
import pytest

import hetero_async as ha
from hetero_devices import machine
from hetero_devices.openvino import OpenVinoDevice
from hetero_devices.ort import OrtDevice
from tests.devices.ort.running import residual_block

DEVICES = {"ORT": OrtDevice, "OPENVINO": OpenVinoDevice}


@pytest.fixture
def set_processor(monkeypatch, tmp_path):
    def set_to(flags, speed=2000):
        (tmp_path / "cpuinfo").write_text(f"processor\t: 0\ncpu MHz\t: {speed}\nflags\t\t: avx2 {flags}\n\n")
        machine.processor.cache_clear()

    monkeypatch.setattr(machine, "_CPU_INFO", tmp_path / "cpuinfo")
    yield set_to
    machine.processor.cache_clear()


def is_cached(name, folder):
    with ha.compile_model(residual_block(), name, cache_dir=folder) as compiled:
        return compiled.loaded_from_cache


@pytest.mark.skipif(sys.platform == "darwin", reason="it asks sysctl")
@pytest.mark.parametrize("name", DEVICES)
def test_every_instruction_set_counts_and_the_clock_does_not(set_processor, name):
    def fingerprint(*processor):
        set_processor(*processor)
        return DEVICES[name]().fingerprint()

    assert len({fingerprint(flags) for flags in ("", "avx_vnni", "avx512_vnni", "amx_int8", "avx512_bf16")}) == 5
    assert fingerprint("", 1000) == fingerprint("", 3000)


@pytest.mark.parametrize(
    ("name", "variable"), [("ORT", "ORT_GQA_DISABLE_FLASH_ATTENTION"), ("OPENVINO", "ONEDNN_DEFAULT_FPMATH_MODE")]
)
def test_a_cache_entry_holds_only_under_the_same_switches(monkeypatch, tmp_path, name, variable):
    assert [is_cached(name, tmp_path), is_cached(name, tmp_path)] == [False, True]
    monkeypatch.setenv(variable, "0")
    assert not is_cached(name, tmp_path)


def test_another_build_of_one_version_has_another_fingerprint(monkeypatch):
    before = OrtDevice().fingerprint()
    monkeypatch.setattr(onnxruntime, "get_build_info", lambda: "git-commit-id=0")
    assert OrtDevice().fingerprint() != before


@pytest.mark.parametrize("change", ["saturation", "session_config", "our version"])
def test_an_imported_model_is_optimised_again_after_a_change(monkeypatch, change):
    def is_restored(**options):
        restored.clear()
        ha.import_model(blob.getvalue(), **options).close()
        return bool(restored)

    blob, restored, restore, options = io.BytesIO(), [], OrtDevice.restore, {}
    monkeypatch.setattr(OrtDevice, "restore", lambda *arguments: restored.append(1) or restore(*arguments))
    with ha.compile_model(residual_block(256), "ORT") as compiled:
        compiled.export_model(blob)
    assert is_restored()
    if change == "saturation":
        monkeypatch.setattr("hetero_devices.ort.saturates", lambda: "the opposite")
    elif change == "session_config":
        options = {"device_properties": {"ORT": {"session_config": {"session.set_denormal_as_zero": 1}}}}
    else:
        monkeypatch.setattr("hetero_async.formats.cache.library_versions", lambda: ["another"])
    assert not is_restored(**options)


@pytest.mark.slow
def test_a_measured_plan_is_cached_for_its_number_of_cores(monkeypatch, tmp_path):
    def is_cached():
        options = {"example_inputs": {"x": np.zeros((1, 16, 4, 5))}, "cache_dir": tmp_path}
        with ha.compile_model(residual_block(), "ORT", **options) as compiled:
            return compiled.loaded_from_cache

    assert [is_cached(), is_cached()] == [False, True]
    monkeypatch.setattr("hetero_async.stored.thread_budget", lambda: 1000)
    assert not is_cached()


_BYTE_PRODUCTS = """
import sys, numpy as np, hetero_async as ha
from tests.models import parse

text = '''g (float[4,64] x) => (y) <float one = {1}, uint8 zero = {0}> {
    q = QuantizeLinear (x, one, zero) a = DequantizeLinear (q, one, zero) b = DequantizeLinear (w, one)
    y = MatMul (a, b) }'''
compiled = ha.compile_model(parse(text, w=np.full((64, 16), 127, np.int8)), "OPENVINO", cache_dir=sys.argv[1])
print(compiled.loaded_from_cache, round(compiled.infer_sync({"x": np.full((4, 64), 255)})[0].mean()))
"""


@pytest.mark.slow
def test_byte_products_cached_with_vnni_are_exact_without_it(tmp_path):
    def run(**environment):
        command = [sys.executable, "-c", _BYTE_PRODUCTS, tmp_path]
        return subprocess.check_output(command, env=os.environ | environment, text=True).split()

    limited = {"ONEDNN_MAX_CPU_ISA": "AVX2"}
    assert [run(), run(**limited), run(**limited)] == [[hit, "2072640"] for hit in ("False", "False", "True")]

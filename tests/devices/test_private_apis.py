"""What we use of ONNX Runtime and OpenVINO beyond their public Python APIs. Run this before raising a bound."""

import re
import tomllib
from pathlib import Path

import numpy as np
import pytest

from hetero_devices.openvino.binding import core, native_infer
from hetero_devices.ort.binding import CPU, ort
from hetero_devices.ort.private import loaded, native
from tests.models import parse

ROOT = Path(__file__).parents[2]
NEGATE, X = parse("g (float[2] x) => (float[2] y) { y = Neg (x) }").SerializeToString(), np.float32([1, 2])


@pytest.mark.parametrize(
    ("extra", "pattern", "place"),
    [
        ("onnxruntime", r"\._sess\b|\bcapi\b|\bort\._[a-z]|OrtGetApiBase", "devices/ort/private.py"),
        ("openvino", r"_pyopenvino|\b(ov|openvino)\._[a-z]", "devices/openvino/binding.py"),
    ],
)
def test_they_are_in_one_place_and_the_version_is_bounded(extra, pattern, place):
    sources = (
        path for folder in ("hetero_async", "devices", "executors") for path in (ROOT / folder).rglob("*.py")
    )
    assert [path for path in sources if re.search(pattern, path.read_text())] == [ROOT / place]
    assert (
        ",<" in tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"][extra][0]
    )


def test_the_native_session_runs_like_the_public_one():
    session = ort.InferenceSession(NEGATE, providers=[CPU])
    np.testing.assert_array_equal(native(session).run(["y"], {"x": X}, ort.RunOptions()), [-X])


def test_the_wheel_holds_the_c_library_and_its_errors_are_raised():
    api, _, _ = loaded()
    with pytest.raises(RuntimeError, match="optimization_level"):
        api.SetSessionGraphOptimizationLevel(api.new("SessionOptions", api.CreateSessionOptions), 77)


def test_a_native_infer_reads_the_requests_inputs_and_copies_its_outputs():
    request = core().compile_model(core().read_model(NEGATE), "CPU").create_infer_request()
    infer, outputs = native_infer(request), []
    for factor in (1, 2):
        request.get_input_tensor(0).data[...] = factor * X
        outputs += infer().values()
    np.testing.assert_array_equal(outputs, [-X, -2 * X])

"""What ONNX Runtime cannot judge: accuracy, ONNX's own cases without the fallback, and what is declined."""

import math

import numpy as np
import pytest

from hetero_async.device import Cancel
from hetero_async.errors import PlacementError
from hetero_async.formats import read_model
from hetero_devices.numpy_engine import NumpyDevice
from tests.conformance.harness import cases, failure
from tests.devices.numpy_engine.operator_cases import CASES
from tests.devices.numpy_engine.running import assert_close, calls, compiled, weights
from tests.models import ort_outputs, parse

LEFT_TO_THE_REFERENCE = ("training_dropout", "FLOAT8E8M0", "STRING", "roialign_mode_max")
WRONG_CASE = "averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"
"""It counts what lies beyond the padding. ONNX Runtime and the operator's description do not."""


@pytest.mark.slow
def test_own_kernels_pass_their_operators_cases_without_the_fallback():
    def engine(proto, inputs):
        return calls(compiled(proto, reference_fallback=False), inputs)[-1]

    own = {op_type for op_type, *_ in CASES}
    chosen = {
        name: case
        for name, case in cases().items()
        if len(case.model.graph.node) == 1 and case.model.graph.node[0].op_type in own
        if not any(part in name for part in LEFT_TO_THE_REFERENCE)
    }
    assert len(chosen) > 1000
    assert [name for name, case in chosen.items() if failure(case, engine)] == [WRONG_CASE]


@pytest.mark.parametrize(
    ("element", "dtype", "error"), [("float", np.float32, 1e-6), ("double", np.float64, 5e-16)]
)
def test_erf_is_accurate_everywhere(element, dtype, error):
    tails = np.geomspace(1e-30, 1e38, 999)
    x = np.concatenate([np.linspace(-7, 7, 100_001), tails, -tails, [np.inf, -np.inf, np.nan]]).astype(dtype)
    for (y,) in calls(compiled(parse(f"g ({element}[N] x) => ({element}[N] y) {{ y = Erf(x) }}")), [x]):
        np.testing.assert_allclose(y, [math.erf(each) for each in x], rtol=error)


def test_the_spectrum_of_a_steady_signal_is_not_rounded_to_zeros():
    window = np.hanning(21)[:20].astype(np.float32)
    text = "g (float[N,20,1] x) => (float[N,1,11,2] y) { y = STFT(x, step, window) }"
    x = np.broadcast_to(weights(200, 1, 1), (200, 20, 1))
    (y,) = compiled(parse(text, step=5, window=window)).runner()([x], Cancel())
    np.testing.assert_allclose(y[:, 0, :, 0], np.fft.rfft(x[..., 0] * window.astype(float)).real, 1e-4, 1e-15)


MAPPER = 'CategoryMapper<cats_int64s=[4], cats_strings=["a"]>'


@pytest.mark.parametrize(
    ("given", "made", "call", "x"),
    [
        ("float[N,2]", "seq(map(string, float))", 'ZipMap<classlabels_strings=["a","b"]>', weights(3, 2)),
        ("int64[N]", "string[N]", MAPPER, np.array([4, 5])),
        ("string[N]", "int64[N]", MAPPER, np.array(["b", "a"], object)),
    ],
)
def test_labels_match_onnx_runtime(given, made, call, x):
    text = f"g ({given} x) => ({made} y) {{ y = ai.onnx.ml.{call}(x) }}"
    for outputs in calls(compiled(parse(text)), [x]):
        assert_close(outputs, ort_outputs(parse(text), {"x": x}))


def test_the_long_tail_runs_on_the_reference_unless_that_is_off():
    model, x = parse("g (float[N,2,2] x) => (float[N] y) { y = Det(x) }", 11), weights(3, 2, 2)
    program = compiled(model)
    assert program.kernels()[0].implementation == "reference"
    assert_close(calls(program, [x])[-1], [np.linalg.det(x)])
    with pytest.raises(PlacementError, match=r"'y' \(Det\)"):
        compiled(model, reference_fallback=False)


@pytest.mark.parametrize(
    ("call", "reason"),
    [
        ("y = com.example.Blur(x)", "unknown operator"),
        ("y = Multinomial(x)", "no kernel"),
    ],
)
def test_a_declined_node_has_a_reason(call, reason):
    model = read_model(parse(f"g (float[N,2] x) => (y) {{ {call} }}"))
    assert reason in NumpyDevice().decline(model.results[0].source.node)

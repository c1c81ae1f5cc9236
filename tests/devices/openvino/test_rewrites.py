import numpy as np
import pytest

import hetero_async as ha
from tests.models import ort_outputs, parse
from tests.planning.packing.harness import AT_ONCE, packed_runs
from tests.text_models import text_inputs, tiny

CHOICE = """g (bool on, float[] x) => (y) { y = If(on) <
    then_branch = a () => (float[] first) { first = Neg(x) },
    else_branch = b () => (float[] second) { second = %s }> }"""


@pytest.mark.parametrize(("other", "device"), [("Abs(x)", "OPENVINO"), ("Unsqueeze(x, axes)", "NUMPY")])
def test_a_choice_between_ranks_moves_on_even_if_only_a_call_would_show_them(other, device):
    proto = parse(CHOICE % other, axes=[0])
    with ha.compile_model(proto, "OPENVINO,NUMPY") as compiled:
        assert [stage.device for stage in compiled.stages] == [device]
        for on in (True, False):
            feed = {"on": np.array(on), "x": np.float32([[1, -2]])}
            np.testing.assert_array_equal(compiled.infer_sync(feed)[0], ort_outputs(proto, feed)[0], strict=True)


@pytest.mark.parametrize("x", [[0, 0, 0], [-51, 10, 204]])
def test_dynamic_quantisation_never_gives_a_scale_of_zero(x):
    proto = parse("g (float[n] x) => (y, scale, zero) { y, scale, zero = DynamicQuantizeLinear(x) }")
    with ha.compile_model(proto, "OPENVINO") as compiled:
        outputs = compiled.infer_sync(np.float32(x))
    for index, expected in enumerate(ort_outputs(proto, {"x": np.float32(x)})):
        np.testing.assert_allclose(outputs[index], expected, rtol=1e-6, strict=True)


def test_an_empty_constant_can_be_concatenated():
    text = "g (float[1,2,2] x) => (y) { nothing = CastLike(empty, x) y = Concat<axis = 2>(nothing, x) }"
    x = np.float32([[[1, 2], [3, 4]]])
    with ha.compile_model(parse(text, empty=np.zeros((1, 2, 0), np.float32)), "OPENVINO") as compiled:
        np.testing.assert_array_equal(compiled.infer_sync(x)[0], x, strict=True)


def test_a_packed_run_in_bf16_answers_as_lone_calls_do():
    if "bf16" not in ha.Core().survey_devices()["OPENVINO"].lower_precisions():
        pytest.skip("this CPU has no bf16")
    path = tiny("bert")
    calls = [text_inputs(ha.read_model(path).inputs, each, seed) for seed, each in enumerate([5, [9, 4], 17, 1])]
    with ha.compile_model(path, "OPENVINO", precision="bf16", **AT_ONCE) as compiled:
        assert packed_runs(compiled, calls, tolerance=0.05) == [(0, len(calls))]

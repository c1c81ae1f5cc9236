import random
import re

import numpy as np
import pytest

from tests.conformance.harness import cases, failure, ours

TARGET = 2200
SAMPLE = 100

# docs/internals/checking.md gives the reason for each.
EVERYWHERE = r"bernoulli.*|averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"
KNOWN_FAILURES = {
    "NUMPY": EVERYWHERE,
    None: rf"{EVERYWHERE}|logsoftmax_small_log_probability_float(32.*|64.*_expanded(_ver18)?)"
    r"|sce_small_loss_float32_.*_expanded|dft_inverse(_opset19)?|geglu_tanh_expanded",
}
on_each_list = pytest.mark.parametrize("devices", KNOWN_FAILURES, ids=lambda devices: devices or "default")


def failures(names, devices):
    return {name: why for name in names if (why := failure(cases()[name], ours(devices)))}


def surprises(failed, devices):
    return {name: why for name, why in failed.items() if not re.fullmatch(KNOWN_FAILURES[devices], name)}


@on_each_list
def test_a_sample_of_the_suite_passes(devices):
    assert surprises(failures(random.Random(0).sample(sorted(cases()), SAMPLE), devices), devices) == {}


@pytest.mark.slow
@pytest.mark.timeout(1800)
@on_each_list
def test_the_whole_suite_passes_but_for_the_known_failures(devices):
    failed = failures(cases(), devices)
    assert surprises(failed, devices) == {}
    assert len(cases()) - len(failed) >= TARGET


@pytest.mark.parametrize(
    ("name", "spoil"),
    [
        ("abs", lambda outputs: [outputs[0] * 1.002]),
        ("abs", lambda outputs: [outputs[0].astype(np.float64)]),
        ("abs", lambda outputs: [outputs[0][None]]),
        ("abs", lambda outputs: []),
        ("sequence_insert_at_back", lambda outputs: [outputs[0][:-1]]),
    ],
)
def test_the_harness_notices_a_wrong_answer(name, spoil):
    engine = ours("NUMPY")
    assert failure(cases()[name], engine) is None
    assert failure(cases()[name], lambda *arguments: spoil(engine(*arguments))).startswith("wrong")

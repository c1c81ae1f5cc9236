"""What a deep stage's tolerance excuses, and what it does not."""

import numpy as np
import pytest

from hetero_async.compiling.closeness import DEEP, EXACT, mismatch

RIGHT = np.random.default_rng(0).standard_normal(10_000, np.float32)


def off_by(error, count):
    return RIGHT + np.float32(error) * (np.arange(RIGHT.size) < count)


def test_one_element_a_little_off_is_rounding_only_in_a_deep_stage():
    assert mismatch(off_by(4e-3, 1), RIGHT, EXACT)
    assert not mismatch(off_by(4e-3, 1), RIGHT, DEEP)


@pytest.mark.parametrize(
    "found", [off_by(0.02, 1), off_by(4e-3, 1000), RIGHT * np.float32(1.004), off_by(np.nan, 1)]
)
def test_a_larger_error_or_a_common_one_is_a_fault_there_too(found):
    assert mismatch(found, RIGHT, DEEP)

"""The packed variant is built and gated inside the actors."""

import numpy as np
import pytest

import hetero_async as ha
from tests.planning.packing.harness import packed_runs
from tests.scheduling.test_packing import CALLS, RUNNING_TOTAL
from tests.text_models import text_inputs

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("cluster")]

FOUR_AT_ONCE = {"executor": "ray", "max_batch_size": 4, "max_batch_delay": 0.2}


@pytest.mark.parametrize("cuts", [[], ["h"]], ids=["one stage", "two stages"])
def test_calls_of_any_length_share_a_run(cuts):
    with ha.compile_model(RUNNING_TOTAL, "ORT", cuts=cuts, **FOUR_AT_ONCE) as compiled:
        assert packed_runs(compiled, CALLS) == [(index, 4) for index in range(len(cuts) + 1)]
        assert not compiled.plan.notes


def test_a_call_that_must_run_alone_does():
    calls = [*CALLS[:3], np.full((1, 4, 4), np.nan, np.float32)]
    with ha.compile_model(RUNNING_TOTAL, "OPENVINO", **FOUR_AT_ONCE) as compiled:
        assert packed_runs(compiled, calls)


def test_minilm_is_packed_and_a_bad_id_fails_its_caller_alone(minilm):
    calls = [text_inputs(minilm, length) for length in (3, 9, 5, 20)]
    with ha.compile_model(minilm, "ORT", **FOUR_AT_ONCE) as compiled:
        assert packed_runs(compiled, calls) == [(0, 4)]
        calls[3]["input_ids"][0, 0] = 1 << 20
        assert packed_runs(compiled, calls) == [(0, 2)]
        assert compiled.statistics().failed == 2  # in the crowd, and alone

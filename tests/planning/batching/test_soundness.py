import pytest
from onnxruntime.capi import onnxruntime_pybind11_state as ort

from tests.planning.batching.harness import (
    check_batches,
    leg_runner,
    may_share,
    plan_of,
    random_calls,
    run_together,
)
from tests.planning.batching.random_graphs import LENGTH, random_model

RUN_FAILS = (ort.Fail, ort.InvalidArgument, ort.RuntimeException)


def runs_alone(plan, call):
    call = dict(call)
    try:
        for leg in plan.legs:
            call.update(leg_runner(plan, leg)(call))
    except RUN_FAILS:
        return False
    return True


def batches_rightly(seed):
    """Whether calls shared a run. It is an error if that changed a result, or hid a call's failure."""
    model, cuts, rows = random_model(seed)
    plan = plan_of(model, cuts=cuts)
    if not any(leg.batching for leg in plan.legs):
        return False
    calls = random_calls(plan, rows, seed, LENGTH)
    if all(runs_alone(plan, call) for call in calls):
        return check_batches(plan, calls, 1e-4) > 0
    if len(plan.legs) == 1 and may_share(plan.legs[0], calls):
        with pytest.raises(RUN_FAILS):
            run_together(plan, plan.legs[0], calls)
    return False


@pytest.mark.parametrize("block", [0, *(pytest.param(block, marks=pytest.mark.slow) for block in range(1, 13))])
def test_whenever_the_proof_holds_a_batch_gives_what_each_call_gives_alone(block):
    seeds, batched = range(1500 * block, 1500 * (block + 1)), 0
    for seed in seeds:
        try:
            batched += batches_rightly(seed)
        except BaseException as error:
            error.add_note(f"with seed {seed}")
            raise
    assert batched > len(seeds) / 4

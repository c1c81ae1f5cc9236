"""When packing is wrong, fails or cannot be built, calls still get their answers and the plan says so."""

import asyncio

import numpy as np
import pytest

import hetero_async as ha
from hetero_async.compiling import stage
from hetero_async.scheduling.joining import Packer
from tests.compiling.mocks import Mock, core_with
from tests.planning.batching.test_rules import model_of
from tests.planning.packing.harness import AT_ONCE, packed_runs
from tests.planning.packing.test_exports import calls_of
from tests.planning.packing.test_positions import ATTENTION, X
from tests.scheduling.test_packing import CALLS, CHECKED, RUNNING_TOTAL, tokens
from tests.text_models import tiny


@pytest.mark.parametrize("name", ["bert", "gpt2"])
def test_the_check_catches_a_wrong_packed_run_of_a_text_model(name, monkeypatch):
    part = Packer.part
    monkeypatch.setattr(Packer, "part", lambda *arguments: [[y + 1 for y in each] for each in part(*arguments)])
    with ha.compile_model(tiny(name), "ORT", **CHECKED) as compiled:
        packed_runs(compiled, calls_of(tiny(name)))
        assert "packing no more" in compiled.plan.notes[0]


def broadcast_mask():
    return model_of(f"{X}, int32[N,1] m", f"{ATTENTION}>(x, w(4, 12), w(12), m)")


def test_warming_up_survives_a_packed_run_that_fails():
    with ha.compile_model(broadcast_mask(), "ORT") as compiled:
        asyncio.run(compiled.warm_up([tokens(3), np.ones((1, 1), np.int32)]))


@pytest.mark.parametrize("mask", ["broadcast", "ends and starts"])
def test_attention_with_a_mask_that_only_it_takes_is_packed_or_said_not_to_be(mask):
    if mask == "broadcast":
        model, calls = broadcast_mask(), [[tokens(n), np.ones((1, 1), np.int32)] for n in (2, 3, 4, 5)]
    else:
        model = model_of(f"{X}, int32[M] m", f"{ATTENTION}>(x, w(4, 12), w(12), m)")
        calls = [[tokens(n), np.array([n, 1], np.int32)] for n in (2, 3, 4, 5)]
    with ha.compile_model(model, "ORT", **AT_ONCE) as compiled:
        assert packed_runs(compiled, calls) or "any length" not in str(compiled.plan)


def test_the_plan_says_so_when_the_packed_variant_cannot_be_built(monkeypatch):
    monkeypatch.setattr(stage, "compile_packed", lambda *arguments, **keywords: 1 / 0)
    with ha.compile_model(RUNNING_TOTAL, "ORT", **AT_ONCE) as compiled:
        assert not packed_runs(compiled, CALLS)
        assert "any length" not in str(compiled.plan)


def test_the_plan_says_so_when_the_device_takes_no_loop():
    class NoLoop(Mock):
        def decline(self, node):
            return "no loops" if node.op_type == "Loop" else super().decline(node)

    with core_with(MOCK=(device := NoLoop())).compile_model(RUNNING_TOTAL, "MOCK", **AT_ONCE) as compiled:
        packed_runs(compiled, CALLS)
        assert len(device.calls) == 2 * len(CALLS)  # nothing was shared
        assert "any length" not in str(compiled.plan)

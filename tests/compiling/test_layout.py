"""When a stage is divided or moved, and how a call goes through its segments."""

import threading
import time

import numpy as np
import pytest

import hetero_async as ha
from hetero_async.graph.node import is_computing
from tests.compiling.mocks import Mock, assert_right, compile_on, rows
from tests.models import parse


class Picky(Mock):
    """It fails to compile any model that has all the operators in `refused`."""

    refused = frozenset()

    def compile(self, model, settings):
        if self.refused <= {node.op_type for node in model.all_nodes() if is_computing(node)}:
            raise RuntimeError("no such kernel")
        return super().compile(model, settings)


@pytest.mark.parametrize(
    ("refused", "note"),
    [
        (
            {"Sin", "Tanh"},
            "from 'b' (Sin) to 'y' (Tanh) failed to compile (no such kernel); repaired by a cut after",
        ),
        ({"Sin"}, "node 'b' (Sin) failed to compile (no such kernel); repaired by a move to NUMPY"),
    ],
)
def test_a_failure_to_compile_is_repaired_inside_the_stage(refused, note):
    with compile_on(Picky(refused=refused)) as compiled:
        assert_right(compiled, rows(2))
        assert [stage.device for stage in compiled.plan.stages] == ["MOCK"]
        assert [note in each for each in compiled.plan.notes] == [True]


def test_a_device_that_compiles_nothing_is_not_replaced():
    with pytest.raises(ha.StageError, match=r"failed to compile.*no such kernel"):
        compile_on(Picky())


def test_a_call_goes_on_from_the_segment_that_stopped_it():
    model = parse("g (float[n] x) => (y) { a = Neg(x) b = Relu(a) i = NonZero(b) y = Neg(i) }")
    device = Mock(takes_empty=lambda node: node.op_type != "Neg", needs_verifying=False)
    with compile_on(device, model) as compiled:
        assert compiled.infer_sync(np.float32([1, -1]))[0].tolist() == [[-1]]
        device.calls.clear()
        assert compiled.infer_sync(np.float32([1, 1]))[0].shape == (1, 0)
    assert len(device.calls) == 1


@pytest.mark.asyncio
async def test_a_later_segment_is_never_checked_on_the_event_loop():
    model = parse("g (float[n] x) => (y) { i = NonZero(x) y = Neg(i) }")
    async with compile_on(device := Mock(takes_empty=lambda node: node.op_type != "Neg"), model) as compiled:
        for _ in range(300):  # so that calls are known to be cheap, and run inline
            await compiled.infer(np.float32([0, 1, 0]))
        device.calls.clear()
        assert (await compiled.infer(np.float32([0, 1, 1])))[0].tolist() == [[-1, -2]]
    assert threading.get_ident() not in [thread for thread, _, [x] in device.calls if x.dtype == np.int64]


def test_a_quantised_model_stays_on_its_device_when_time_runs_out():
    def one_code_off(y):
        time.sleep(0.3 * (len(device.calls) > 1))  # the run that would explain it
        return y + (y.dtype == np.float32) * (np.arange(y.size).reshape(y.shape) == 0) * 0.125

    text = "g (float[n,4] x) => (y) { codes = QuantizeLinear(x, step) y = DequantizeLinear(codes, step) }"
    device = Mock({"QuantizeLinear"}, one_code_off)
    with compile_on(device, parse(text, step=np.float32(0.125)), verify_seconds=0.25) as compiled:
        compiled.infer_sync(rows(1))
        (note,) = compiled.plan.notes
    assert "ran out of time" in note


def test_each_branch_is_checked_when_a_call_first_takes_it():
    text = """g (float[1,4] x) => (y) { top = ReduceMax<keepdims = 0>(x) big = Greater(top, five) y = If(big)
        <then_branch = t () => (float[1,4] a) { a = Neg(x) },
         else_branch = e () => (float[1,4] b) { b = Abs(x) }> }"""
    with compile_on(Mock({"If"}, lambda y: y + (y < -5)), parse(text, five=np.float32(5))) as compiled:
        assert compiled.infer_sync(np.float32([[1, -2, 0, 0]]))[0].tolist() == [[1, 2, 0, 0]]
        assert compiled.infer_sync(np.float32([[9, -2, 0, 0]]))[0].tolist() == [[-9, 2, 0, 0]]

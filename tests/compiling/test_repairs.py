"""What the self-check finds, and how it repairs it."""

from types import SimpleNamespace

import numpy as np
import pytest

import hetero_async as ha
from hetero_async.planning.replicas import Replicas
from tests.compiling.mocks import CHAIN, Mock, assert_right, chain, compile_on, core_with, crowd, fail, rows
from tests.models import parse


def test_a_fault_of_a_fusion_is_cut():
    with compile_on(device := Mock({"Sin", "Neg"})) as compiled:
        assert not compiled.plan.notes
        assert_right(compiled, rows(1))
        (note,) = compiled.plan.notes
        assert note.startswith("stage 0 on MOCK: the nodes from 'b' (Sin) to 'c' (Neg) gave a wrong 'c'")
        assert note.endswith("repaired by a cut after 'b' (Sin)") and note in str(compiled.plan)
        device.calls.clear()
        assert_right(compiled, rows(1, seed=1))
        assert len(device.calls) == 2


@pytest.mark.parametrize(
    ("devices", "heir"), [("MOCK,ORT,NUMPY", "ORT"), ("MOCK,OPENVINO", "OPENVINO"), ("MOCK", "NUMPY")]
)
def test_a_wrong_node_moves_to_the_next_device(devices, heir):
    with core_with(MOCK=Mock({"Sin"})).compile_model(CHAIN, devices) as compiled:
        assert_right(compiled, rows(1))
        (note,) = compiled.plan.notes
        assert "node 'b' (Sin) gave a wrong 'b'" in note and note.endswith(f"repaired by a move to {heir}")


def test_the_next_device_is_checked_too():
    with core_with(A=Mock({"Sin"}), B=Mock({"Sin"})).compile_model(CHAIN, "A,B") as compiled:
        assert_right(compiled, rows(1))
        assert [note.split()[-1] for note in compiled.plan.notes] == ["B", "NUMPY"]


@pytest.mark.parametrize(("when", "repair"), [({"Sin"}, "a move"), ({"Sin", "Neg"}, "a cut")])
def test_a_failure_that_the_reference_does_not_share_is_repaired(when, repair):
    with compile_on(Mock(when, fail)) as compiled:
        assert_right(compiled, rows(1))
        (note,) = compiled.plan.notes
        assert "out of order" in note and f"repaired by {repair}" in note


def test_a_failure_long_after_the_check_is_repaired():
    with compile_on(Mock({"Sin"}, lambda y: fail(y) if len(y) == 3 else y)) as compiled:
        for count in [*range(4, 30), 3]:
            assert not compiled.plan.notes
            assert_right(compiled, rows(count))
        assert "out of order" in compiled.plan.notes[0]


@pytest.mark.parametrize("first_wrong", [1, 4999])
def test_a_fault_that_needs_several_rows_is_found_when_they_come(first_wrong):
    late = Mock({"Sin"}, lambda y: y + (np.arange(len(y)) >= first_wrong)[:, None])
    with compile_on(late) as compiled:
        assert_right(compiled, rows(1))
        assert not compiled.plan.notes
        assert_right(compiled, rows(5000))
        assert compiled.plan.notes


def test_first_inputs_of_zeros_hide_nothing():
    model = parse("g (float[n,4] x) => (float[n,4] y) { y = Sin(x) }")
    with compile_on(Mock({"Sin"}, lambda y: 2 * y), model) as compiled:
        assert not compiled.infer_sync(np.zeros((1, 4)))[0].any()
        assert compiled.plan.notes
        np.testing.assert_allclose(compiled.infer_sync(rows(1))[0], np.sin(rows(1)), atol=1e-6)


@pytest.mark.asyncio
async def test_a_fault_in_a_late_row_of_a_batch_reaches_no_caller():
    late, inputs = Mock({"Sin"}, lambda y: y + (np.arange(len(y)) >= 8)[:, None]), list(rows(12)[:, None])
    async with compile_on(late, max_batch_size=12, max_batch_delay=0.05) as compiled:
        np.testing.assert_allclose(await crowd(compiled, inputs), chain(np.array(inputs)), atol=1e-5)
        assert compiled.plan.notes


@pytest.mark.asyncio
async def test_a_leak_between_rows_stops_batching():
    """The next row is weighed by zero, which is harmless until that row overflows."""
    leaky = Mock({"Mul"}, lambda y: y + np.where(np.isinf(np.roll(y, -1, 0)) & np.isfinite(y), np.nan, 0))
    model, inputs = parse("g (float[n,4] x) => (float[n,4] y) { y = Mul(x, x) }"), list(rows(6)[:, None])
    async with compile_on(leaky, model, max_batch_size=6, max_batch_delay=0.05) as compiled:
        assert compiled.plan.legs[0].batching
        np.testing.assert_allclose(await crowd(compiled, inputs), np.square(inputs), atol=1e-6)
        (note,), (leg,) = compiled.plan.notes, compiled.plan.legs
        assert "repaired by batching no more" in note and not leg.batching and "neighbours" in leg.refusal
        leaky.calls.clear()
        await crowd(compiled, inputs)
        assert {callers for _, callers, _ in leaky.calls} == {1}


def test_the_huge_neighbours_of_that_check_are_never_the_first_calls_of_a_variant():
    """They overflow, where right kernels may differ. The shared run was on another variant, so this one is new."""
    model = parse("g (float[n,4] x) => (float[n,4] y) { y = Mul(x, x) }")
    with compile_on(Mock({"Mul"}, np.nan_to_num), model) as compiled:
        sharing, inputs = compiled.parts.dispatcher.route.queues[0].leg.sharing, rows(3)[:, None]
        calls = [SimpleNamespace(values=[x]) for x in inputs]
        assert sharing.passes(sharing.stacked, calls, [[x * x] for x in inputs])
        assert not compiled.plan.notes


def test_a_repair_stays_inside_its_stage():
    def outline(compiled):
        return [(s.device, s.nodes, s.inputs, s.outputs) for s in compiled.stages], compiled.blob_name_map

    with compile_on(Mock({"Sin"}), cuts=["a"]) as compiled:
        before = outline(compiled)
        assert_right(compiled, rows(2))
        assert compiled.plan.notes[0].startswith("stage 1") and outline(compiled) == before


def test_a_value_that_is_returned_twice_is_two_arrays_after_a_repair():
    model = parse("g (float[n,4] x) => (b, y, y, x) { b = Sin(x)  y = Neg(b) }")
    with compile_on(Mock({"Sin", "Neg"}), model) as compiled:
        outputs = compiled.infer_sync(x := rows(1)).to_tuple()
    np.testing.assert_allclose(outputs, [np.sin(x), -np.sin(x), -np.sin(x), x], atol=1e-6)
    assert not np.shares_memory(outputs[1], outputs[2]) and not np.shares_memory(outputs[3], x)


def test_a_stage_whose_types_come_with_the_first_call_is_checked():
    core = core_with(MOCK=Mock({"Sin"}))
    core.register_op("com.example::Same", lambda x: x)
    model = parse("g (float[n,4] x) => (y) { u = com.example.Same(x)  b = Sin(u)  y = Neg(b) }")
    with core.compile_model(model, "MOCK") as compiled:
        np.testing.assert_allclose(compiled.infer_sync(rows(2))[0], -np.sin(rows(2)), atol=1e-6)
        assert "'b' (Sin)" in compiled.plan.notes[0]


def test_a_fault_inside_a_body_moves_the_node_that_holds_it():
    text = """g (float[n,4] x, bool c) => (float[n,4] y) { a = Exp(x)  y = If(c) <
        then_branch = t () => (float[n,4] p) { p = Sin(a) },
        else_branch = e () => (float[n,4] q) { q = Neg(a) }> }"""
    with compile_on(Mock({"Sin"}), parse(text)) as compiled:
        np.testing.assert_allclose(compiled.infer_sync([rows(1), True])[0], np.sin(np.exp(rows(1))), atol=1e-6)
        assert "(If)" in compiled.plan.notes[0]


@pytest.mark.parametrize(
    "body",
    [
        "q = QuantizeLinear(x, step)  d = DequantizeLinear(q, step)  y = Sin(d)",
        "r = RandomUniformLike(x)  y = Sin(r)",
    ],
    ids=["quantised", "random"],
)
def test_a_quantiser_or_a_random_operator_excuses_no_fault(body):
    model = parse(f"g (float[n,4] x) => (float[n,4] y) {{ {body} }}", step=np.float32(0.01))
    with compile_on(Mock({"Sin"}, lambda y: y * 1.1 if y.dtype == np.float32 else y), model) as compiled:
        compiled.infer_sync(np.abs(rows(8)))
        assert "'y' (Sin)" in compiled.plan.notes[0]


def test_replicas_are_checked_and_gated_like_their_members():
    members = [Mock({"Sin"}, takes_empty=lambda node: False) for _ in range(2)]
    with compile_on(Replicas([(member, {}) for member in members])) as compiled:
        assert_right(compiled, rows(1))
        assert_right(compiled, rows(0))
    assert all(x.size for member in members for _, _, inputs in member.calls for x in inputs)


def test_an_operator_that_the_reference_lacks_is_named():
    proto = parse("g (float[2,2] x) => (float[2,2] y) { a = Exp(x)  y = com.microsoft.Inverse(a) }")
    proto.opset_import.add(domain="com.microsoft", version=1)
    with ha.compile_model(proto, "ORT") as compiled:
        np.testing.assert_allclose(compiled.infer_sync(np.eye(2))[0], np.linalg.inv(np.exp(np.eye(2))), rtol=1e-5)
        assert "the reference cannot run com.microsoft::Inverse" in compiled.plan.notes[0]

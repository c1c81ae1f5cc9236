"""The self-check raises no false alarm, and disturbs nothing."""

import asyncio
import gc
import threading

import numpy as np
import pytest

import hetero_async as ha
from hetero_async import ops
from tests.compiling.mocks import (
    CHAIN,
    Mock,
    assert_right,
    chain,
    compile_on,
    core_with,
    crowd,
    rows,
    watching_the_reference,
)
from tests.models import parse

RNG = np.random.default_rng(0)
W = RNG.standard_normal((64, 64), np.float32) / 8
X = RNG.standard_normal((300, 64), np.float32)
LAYER = """q{0}, s{0}, z{0} = DynamicQuantizeLinear(t{0})  d{0} = DequantizeLinear(q{0}, s{0}, z{0})
    t{1} = MatMul(d{0}, w)"""
AMPLIFIERS = {
    "quantisers": f"t0 = MatMul(x, w) {' '.join(LAYER.format(n, n + 1) for n in range(4))} y = Neg(t4)",
    "ties": "a = Sin(x)  b = Cos(x)  aa = Mul(a, a)  bb = Mul(b, b)  one = Add(aa, bb)  y = ArgMax<axis=1>(one)",
    "floor": "a = Sin(x)  b = Cos(x)  aa = Mul(a, a)  bb = Mul(b, b)  one = Add(aa, bb)  y = Floor(one)",
    "random": "h = MatMul(x, w)  noise = RandomNormalLike(h)  sum = Add(h, noise)  y = Tanh(sum)",
}


@pytest.mark.parametrize("name", AMPLIFIERS)
@pytest.mark.parametrize("device", ["ORT", "OPENVINO"])
def test_amplified_rounding_and_random_numbers_are_no_fault(device, name):
    model = parse(f"g (float[n,64] x) => (y) {{ {AMPLIFIERS[name]} }}", w=W)
    with ha.compile_model(model, [device, "NUMPY"]) as compiled:
        compiled.infer_sync(X)
        assert not compiled.plan.notes


CODED = "q = QuantizeLinear(x, step)  {} = DequantizeLinear(q, step)"


@pytest.mark.parametrize(("wrong_share", "is_fault"), [(0.001, False), (1, True)])
@pytest.mark.parametrize(
    "text",
    [
        CODED.format("y"),
        f"""y = Loop(once, yes, x) <body = b (int64 i, bool go, float[n,64] s) => (bool on, float[n,64] t) {{
            on = Identity(go)  {CODED.format("t")} }}>""",
    ],
    ids=["fused away", "in a body"],
)
def test_a_few_codes_may_flip_where_the_device_cannot_show_them(text, wrong_share, is_fault):
    def flip(y):
        is_flipped = np.random.default_rng(0).random(y.shape) < wrong_share
        return y + 0.1 * is_flipped if y.dtype.kind == "f" else y

    model = parse(f"g (float[n,64] x) => (y) {{ {text} }}", step=np.float32(0.1), once=np.int64(1), yes=True)
    with compile_on(Mock({"QuantizeLinear", "DequantizeLinear"}, flip), model) as compiled:
        compiled.infer_sync(np.abs(X))
        assert bool(compiled.plan.notes) == is_fault


def test_a_seeded_generator_draws_what_it_would_unchecked():
    model, draws = parse("g (float[n,4] x) => (y) { r = RandomNormalLike<seed=5.0>(x)  y = Add(x, r) }"), []
    for verify in (False, True):
        with ha.compile_model(model, "ORT", verify=verify, streams=1) as compiled:
            draws.append([compiled.infer_sync(rows(2))[0] for _ in range(3)])
    np.testing.assert_array_equal(*draws)


def test_verify_false_skips_it():
    with watching_the_reference() as programs, compile_on(Mock({"Sin"}), verify=False) as compiled:
        np.testing.assert_allclose(compiled.infer_sync(rows(1))[0], chain(rows(1)) + 1, atol=1e-5)
        assert not compiled.plan.notes and not programs


def test_a_kind_of_call_is_checked_once():
    with watching_the_reference() as programs, compile_on(device := Mock()) as compiled:
        assert_right(compiled, rows(2))
        assert programs
        programs.clear(), device.calls.clear()
        assert_right(compiled, rows(2, seed=1))
        assert not programs and len(device.calls) == 1


def test_the_plan_says_what_the_time_budget_left_unchecked():
    with compile_on(Mock(), verify_seconds=1e-9) as compiled:
        assert_right(compiled, rows(1))
        (note,) = compiled.plan.notes
        assert "ran out of time" in note and "from 'a' (Exp) to 'y' (Tanh) went unchecked" in note


@pytest.mark.asyncio
async def test_it_runs_off_the_event_loop_even_when_calls_run_inline():
    async with compile_on(device := Mock(streams=None)) as compiled:
        for _ in range(50):
            await compiled.infer(rows(1))
        device.calls.clear()
        await compiled.infer(rows(3))
    assert len(device.calls) > 1 and threading.get_ident() not in {thread for thread, _, _ in device.calls}


@pytest.mark.asyncio
async def test_a_caller_that_leaves_does_not_undo_the_check():
    entered, release = threading.Event(), threading.Event()

    def slow(y):
        entered.set()
        release.wait(30)
        return y + 1

    async with compile_on(Mock({"Sin"}, slow)) as compiled:
        first = asyncio.ensure_future(compiled.infer(rows(1)))
        await asyncio.to_thread(entered.wait, 30)
        first.cancel()
        await asyncio.gather(first, return_exceptions=True)
        release.set()
        np.testing.assert_allclose((await compiled.infer(rows(1)))[0], chain(rows(1)), atol=1e-5)


@pytest.mark.asyncio
async def test_no_function_of_the_users_is_called_twice():
    seen, x = [], ops.parameter(["n", 4], np.float32)
    middle = ops.python(lambda a: seen.extend(a[:, 0]) or a, [ops.exp(x)], x, rowwise=True)
    model, inputs = ha.Model(ops.tanh(ops.neg(ops.sin(middle)))), list(rows(9)[:, None])
    async with compile_on(Mock({"Sin"}), model, max_batch_size=8, max_batch_delay=0.02) as compiled:
        results = [(await compiled.infer(inputs[0]))[0], *await crowd(compiled, inputs[1:])]
    np.testing.assert_allclose(results, chain(np.array(inputs)), atol=1e-5)
    np.testing.assert_allclose(sorted(seen), sorted(np.exp(rows(9)[:, 0])), rtol=1e-5)


def test_a_function_in_a_body_is_not_called_twice():
    calls, core = [], core_with()
    core.register_op("com.example::Count", lambda x: calls.append(1) or x)
    text = """g (float[4] x, bool c) => (float[4] y) { y = If(c) <
        then_branch = t () => (float[4] p) { p = com.example.Count(x) },
        else_branch = e () => (float[4] q) { q = Neg(x) }> }"""
    with core.compile_model(parse(text), "ORT,NUMPY") as compiled:
        compiled.infer_sync([rows(1)[0], True])
    assert calls == [1]


def test_state_moves_one_step_for_each_call():
    text = "g (float[4] x, float[4] sum) => (float[4] y, float[4] next) { next = Add(x, sum)  y = Sin(next) }"
    model, x = ha.read_model(parse(text)), rows(1)[0]
    model.make_stateful({"sum": "next"})
    with compile_on(Mock({"Sin"}), model) as compiled:
        request = compiled.create_infer_request()
        np.testing.assert_allclose([request.infer_sync(x)[0] for _ in "123"], np.sin([x, 2 * x, 3 * x]), atol=1e-6)
        assert compiled.plan.notes


def test_the_references_memory_is_freed_without_the_collector():
    gc.disable()
    try:
        with watching_the_reference() as programs, compile_on(Mock({"Sin", "Neg"})) as compiled:
            assert_right(compiled, rows(1))
            assert programs and not any(program() for program in programs)
    finally:
        gc.enable()


@pytest.mark.asyncio
@pytest.mark.parametrize("batch", ["n", 1], ids=["open", "lifted"])
async def test_warm_up_completes_it(batch):
    model = parse(f"g (float[{batch},4] x) => (y) {{ a = Exp(x)  b = Sin(a)  c = Neg(b)  y = Tanh(c) }}")
    with watching_the_reference() as programs:
        async with compile_on(device := Mock(), model, max_batch_size=8, max_batch_delay=0.05) as compiled:
            await compiled.warm_up()
            assert programs
            programs.clear(), device.calls.clear()
            await compiled.infer(rows(1))
            await crowd(compiled, list(rows(8)[:, None]))
    assert not programs and [callers for _, callers, _ in device.calls] == [1, 8]


@pytest.mark.asyncio
async def test_warm_up_finds_a_fault_that_only_batches_have():
    async with compile_on(Mock({"Sin"}, lambda y: y + (len(y) > 1)), CHAIN) as compiled:
        await compiled.warm_up()
        assert "'b' (Sin)" in compiled.plan.notes[0]

"""Measured placement through the public API. Devices sleep for their time, so a busy machine hardly matters."""

import asyncio
import io
import itertools
import sys
import threading
import time

import numpy as np
import pytest
from attrs import evolve

import hetero_async as ha
from hetero_async import ops
from hetero_async.measuring import harness
from hetero_devices.simulated import SimulatedDevice
from tests.measuring.devices import Paced, chain, core_with
from tests.models import parse

X = np.linspace(-1, 1, 8, dtype=np.float32)[None]
MEASURED = {"example_inputs": X, "max_batch_size": 1, "measure_seconds": 60}
THROUGHPUT = MEASURED | {"performance_hint": "throughput"}
EYE = np.eye(8, dtype=np.float32)


def layout(plan):
    return [(stage.device, len(stage.nodes)) for stage in plan.stages]


def equals(seconds=0.0005):
    return core_with(A=Paced(seconds), B=Paced(seconds))


def test_the_quicker_of_two_devices_on_the_cores_gets_everything():
    core = core_with(SLOW=Paced(0.003, on_cores=True), FAST=Paced(0.0001, on_cores=True))
    plan = core.plan_model(chain(["Neg"] * 4), "SLOW,FAST", **MEASURED)
    assert layout(plan) == [("FAST", 4)]
    assert list(plan.forecast.loads) == ["the CPU's cores"]
    assert all(word in str(plan) for word in ("predicted", "bottleneck: the CPU's cores", "SLOW"))


@pytest.mark.parametrize("placement", ["priority", "manual"])
def test_examples_measure_nothing_if_another_placement_is_asked_for(placement):
    model = ha.read_model(chain(["Neg"]))
    for node in model.get_ordered_ops():
        node.affinity = "A"
    assert equals().plan_model(model, "A,B", placement=placement, **MEASURED).forecast is None


def test_equal_accelerators_share_equal_nodes():
    with equals(0.002).compile_model(chain(["Neg"] * 8), "A,B", streams=1, **THROUGHPUT) as compiled:
        assert {stage.device for stage in compiled.stages} == {"A", "B"}
        np.testing.assert_array_equal(compiled.infer_sync(X)[0], X)


def test_for_latency_a_chain_is_not_split():
    core = core_with(A=Paced(0.0005, fixed=0.004), B=Paced(0.0005, fixed=0.004))
    assert len(core.plan_model(chain(["Neg"] * 8), "A,B", performance_hint="latency", **MEASURED).stages) == 1


def test_for_latency_branches_run_side_by_side():
    body = "s = Neg(x)  a = Abs(s)  a2 = Exp(a)  b = Sin(s)  b2 = Cos(b)  y = Add(a2, b2)"
    seconds = dict.fromkeys(["a", "a2", "b", "b2"], 0.01) | {"s": 0.001, "y": 0.001}
    core = core_with(A=Paced(seconds), B=Paced(seconds))
    plan = core.plan_model(
        parse(f"g (float[n,8] x) => (y) {{ {body} }}"), "A,B", performance_hint="latency", **MEASURED
    )
    first, second = (next(stage for stage in plan.stages if name in stage.nodes) for name in "ab")
    assert first.device != second.device
    assert set(first.reads).isdisjoint(second.writes) and set(second.reads).isdisjoint(first.writes)


@pytest.mark.asyncio
async def test_a_model_that_cannot_be_balanced_is_replicated_and_both_copies_work_at_once():
    a, b, together = Paced(0.01), Paced(0.01), threading.Barrier(2)
    core = core_with(A=a, B=b)
    plan = core.plan_model(chain(["Neg"]), "A,B", **THROUGHPUT)
    assert layout(plan) in ([("A+B", 1)], [("B+A", 1)])
    async with core.compile_model(plan) as compiled:
        a.alter = b.alter = lambda output: (together.wait(30), output)[1]
        results = await asyncio.gather(*(compiled.infer(X + step) for step in range(4)))
    assert all((outputs[0] == -X - step).all() for step, outputs in enumerate(results))


def test_replicas_need_room_for_all_the_weights():
    model = chain(["MatMul v", "MatMul w", "Neg"], v=EYE, w=EYE * 2)
    limits = {name: {"memory_limit": EYE.nbytes} for name in "AB"}
    plan = equals().plan_model(model, "A,B", device_properties=limits, **MEASURED)
    homes = {name: stage.device for stage in plan.stages for name in stage.nodes}
    assert {homes["t1"], homes["t2"]} == {"A", "B"}


def test_a_chain_that_alternates_becomes_one_stage_and_priority_says_why_it_is_twenty():
    core, model = core_with(A=Paced(0, ["Neg"], fixed=0.0005), B=Paced()), chain(["Neg", "Abs"] * 10)
    assert layout(core.plan_model(model, "A,B", example_inputs=X, measure_seconds=60)) == [("B", 20)]
    by_priority = str(core.plan_model(model, "A,B"))
    assert "20 stages" in by_priority and "A cannot run 't2' (Abs)" in by_priority


def test_a_pin_is_kept_however_slow_its_device():
    core, model = core_with(A=Paced(0.005), B=SimulatedDevice()), chain(["Neg"] * 3)
    model = ha.read_model(model)
    next(node for node in model.get_ordered_ops() if node.name == "t2").affinity = "A"
    assert layout(core.plan_model(model, "A,B", **MEASURED)) == [("B", 1), ("A", 1), ("B", 1)]


def fail(output):
    raise RuntimeError("lost the card")


@pytest.mark.parametrize(
    ("alter", "note"),
    [(lambda y: y * 1.05, "disagrees with NUMPY: node 't1'"), (fail, "failed: RuntimeError: lost")],
)
def test_a_quick_device_that_is_wrong_is_dropped_and_the_plan_says_so(alter, note):
    core = core_with(BAD=Paced(alter=alter), GOOD=Paced(0.001))
    plan = core.plan_model(chain(["Neg", "Exp"]), "BAD,GOOD", **MEASURED)
    assert layout(plan) == [("GOOD", 2)]
    assert any(each.startswith("BAD was dropped") and note in each for each in plan.notes)


QUANTISED = chain(["Sin", "QuantizeLinear s", "DequantizeLinear s"], s=np.float32(0.01))
RANDOM = parse("g (float[n,8] x) => (float[n,8] y) { noise = RandomNormalLike(x)  e = Exp(x)  y = Add(e, noise) }")


@pytest.mark.parametrize("model", [QUANTISED, RANDOM], ids=["quantised", "random"])
@pytest.mark.parametrize(("factor", "winner"), [(1.1, "A"), (1 + 1e-6, "QUICK")])
def test_quantisers_and_random_numbers_excuse_rounding_and_nothing_more(model, factor, winner):
    quick = Paced(alter=lambda y: y * np.float32(factor) if y.dtype == np.float32 else y)
    plan = core_with(QUICK=quick, A=Paced(0.002)).plan_model(model, "QUICK,A", **MEASURED)
    assert plan.used_devices == [winner]
    assert any(note.startswith("QUICK was dropped") for note in plan.notes) == (winner == "A")


def test_a_device_never_gets_an_example_that_it_cannot_be_trusted_with():
    fragile = Paced(alter=lambda y: y if y.size else pytest.fail("it got an empty tensor"))
    fragile.takes_empty = lambda node: False
    plan = core_with(A=fragile).plan_model(chain(["Neg"]), "A", **MEASURED | {"example_inputs": [X, X[:0]]})
    assert plan.forecast and not any("dropped" in note for note in plan.notes)


@pytest.mark.parametrize("is_async", [False, True])
def test_a_python_function_is_called_once_for_each_example(is_async):
    seen = []

    def double(array):
        seen.append(array.shape[0])
        return array * 2

    async def double_later(array):
        await asyncio.sleep(0)
        return double(array)

    x = ops.parameter([-1, 8], np.float32, name="x")
    first = ops.exp(x)
    model = ha.Model([ops.tanh(ops.python(double_later if is_async else double, [first], first))], [x])
    core = core_with(A=Paced(0.002), B=Paced(0.003))
    plan = core.plan_model(model, "A,B", **MEASURED | {"example_inputs": [X, np.tile(X, (3, 1))]})
    assert seen == [1, 3]
    assert len(plan.forecast.stage_seconds) == 3


def test_a_stateful_model_is_measured_and_still_starts_afresh():
    model = ha.read_model(
        parse("g (float[8] x, float[8] sum) => (float[8] y, float[8] next) { y = Add(x, sum)  next = Identity(y) }")
    )
    model.make_stateful({"sum": "next"})
    with equals(0.001).compile_model(model, "A,B", example_inputs={"x": X[0]}) as compiled:
        request = compiled.create_infer_request()
        assert compiled.plan.forecast
        np.testing.assert_allclose([request.infer_sync(X[0])[0] for _ in range(2)], [X[0], 2 * X[0]])


def test_the_forecast_has_the_batches_that_the_scheduler_formed():
    plan = core_with(A=Paced(fixed=0.003)).plan_model(chain(["Neg"]), "A", example_inputs=X, max_batch_size=16)
    assert plan.forecast.batch_sizes[0] > 1


def test_a_device_too_slow_for_the_budget_is_interrupted_and_named():
    core = core_with(A=SimulatedDevice(), B=SimulatedDevice(seconds_per_node=3600))
    plan = core.plan_model(chain(["Neg"]), "A,B", example_inputs=X, measure_seconds=1.5)
    assert layout(plan) == [("A", 1)]
    assert any(note.startswith("B was left out") for note in plan.notes)


def test_with_no_time_at_all_the_list_decides():
    core = core_with(A=SimulatedDevice(), B=SimulatedDevice(seconds_per_node=3600))
    plan = core.plan_model(chain(["Neg"]), "B,A", example_inputs=X, measure_seconds=1e-6)
    assert layout(plan) == [("B", 1)] and plan.forecast is None


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"placement": "measured"}, ha.ConfigError, "give example_inputs"),
        ({"example_inputs": {"wrong": [1]}}, ha.InputError, "example_inputs: unknown input 'wrong'"),
        ({"example_inputs": [{"at": [1]}, {"at": [[1]]}]}, ha.InputError, "example_inputs: input 'at'"),
        ({"example_inputs": {"at": [99]}}, ha.InputError, "fails on example_inputs"),
    ],
)
def test_bad_examples_are_named(options, error, words):
    with pytest.raises(error, match=words):
        equals().plan_model(parse("g (int64[n] at) => (y) { y = Gather(w, at) }", w=EYE), "A,B", **options)


def test_a_terminal_shows_progress_and_no_thread_is_left(monkeypatch):
    terminal = io.StringIO()
    terminal.isatty = lambda: True
    monkeypatch.setattr(sys, "stderr", terminal)
    monkeypatch.setenv("TERM", "xterm")
    core_with(**{"[b]": SimulatedDevice()}).plan_model(chain(["Neg"]), "[b]", **MEASURED)
    assert "Measuring [b]" in terminal.getvalue()
    assert not [thread for thread in threading.enumerate() if "measuring" in thread.name]


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
def test_uneven_nodes_are_balanced_within_a_tenth_of_the_best(seed):
    seconds = {f"t{i + 1}": each for i, each in enumerate(np.random.default_rng(seed).uniform(0.002, 0.03, 8))}
    core = core_with(A=Paced(seconds), B=Paced(seconds))
    plan = core.plan_model(chain(["Neg"] * 8), "A,B", streams=1, **THROUGHPUT)  # so that replicas are not tried
    on_a = sum(seconds[name] for stage in plan.stages if stage.device == "A" for name in stage.nodes)
    shares = [sum(part) for count in range(9) for part in itertools.combinations(seconds.values(), count)]
    total = sum(seconds.values())
    assert max(on_a, total - on_a) <= 1.1 * min(max(share, total - share) for share in shares)


@pytest.mark.slow
def test_a_long_model_is_cut_near_its_middle():
    plan = equals(0.001).plan_model(chain(["Neg"] * 200), "A,B", streams=1, **THROUGHPUT)
    assert abs(sum(count for device, count in layout(plan) if device == "A") - 100) <= 10


def apart():
    """QUICK answers a lone call soonest, and WIDE takes a whole batch in the time of one call."""
    devices = {"QUICK": Paced(0.004), "WIDE": Paced(fixed=0.012)}
    devices["WIDE"].streams = 8
    return core_with(**devices), devices["QUICK"], devices["WIDE"]


@pytest.mark.asyncio
async def test_a_lone_caller_and_a_crowd_get_different_devices():
    core, quick, wide = apart()
    async with core.compile_model(chain(["Neg"]), "QUICK,WIDE", **MEASURED, max_in_flight=16) as compiled:
        assert (layout(compiled.plan), layout(compiled.plan.lone)) == ([("WIDE", 1)], [("QUICK", 1)])
        assert "for a lone call, 1 stage instead:\n  stage 0 on QUICK" in str(compiled.plan)
        await compiled.warm_up(X)
        compiled.reset_statistics()
        quick.calls = wide.calls = 0
        for _ in range(3):
            np.testing.assert_array_equal((await compiled.infer(X))[0], -X)
        assert (quick.calls, wide.calls) == (3, 0)
        results = await asyncio.gather(*(compiled.infer(X + step) for step in range(20)))
        assert all((outputs[0] == -X - step).all() for step, outputs in enumerate(results))
        assert [(each.device, each.calls) for each in compiled.statistics().stages] == [("WIDE", 19), ("QUICK", 4)]


def test_a_delay_that_waits_for_a_batch_gets_no_plan_for_lone_calls():
    options = MEASURED | {"max_batch_size": 2, "max_batch_delay": 1e-4, "max_in_flight": 16}
    plan = apart()[0].plan_model(chain(["Neg"]), "QUICK,WIDE", **options)
    assert plan.forecast and plan.lone is None


def test_a_profile_is_of_the_plan_that_has_run_most():
    crowd, lone = (equals().plan_model(chain(["Neg"]), names, profiling=True) for names in ("A,B", "B,A"))
    with equals().compile_model(evolve(crowd, lone=lone)) as compiled:
        request = compiled.create_infer_request()
        request.infer_sync(X)
        assert [each.device for each in request.get_profiling_info() if each.real_time] == ["B"]


def test_a_function_that_fails_on_an_example_is_not_called_again():
    seen, x = [], ops.parameter([-1, 8], np.float32, name="x")
    model = ha.Model([ops.tanh(ops.python(lambda array: fail(seen.append(array)), [x], x))], [x])
    with pytest.raises(ha.InputError, match="lost the card"):
        equals().plan_model(model, "A,NUMPY", **MEASURED)
    assert len(seen) == 1


def test_export_and_the_cache_keep_what_was_measured(tmp_path, monkeypatch):
    (core, quick, _), model = apart(), chain(["Neg"])
    with core.compile_model(model, "QUICK,WIDE", cache_dir=tmp_path / "cache", **MEASURED) as first:
        first.export_model(tmp_path / "blob")
    monkeypatch.setattr(harness.Harness, "__init__", lambda *arguments: pytest.fail("it measured again"))
    cached = core.compile_model(model, "QUICK,WIDE", cache_dir=tmp_path / "cache", **MEASURED)
    for compiled in (cached, core.import_model(tmp_path / "blob")):
        with compiled:
            assert str(compiled.plan) == str(first.plan) and "bottleneck" in str(compiled.plan)
            assert compiled.get_property("EXECUTION_DEVICES") == ["WIDE", "QUICK"]
            quick.calls = 0
            assert (compiled.infer_sync(X)[0] == -X).all() and quick.calls == 1


@pytest.mark.parametrize("good_calls", [1, 5, 20])
def test_a_device_that_fails_while_it_is_timed_is_dropped(good_calls):
    calls = itertools.count()
    flaky = Paced(0.001, alter=lambda output: output if next(calls) < good_calls else fail(output))
    core = core_with(FLAKY=flaky, GOOD=Paced(0.005))
    plan = core.plan_model(chain(["Neg"]), "FLAKY,GOOD", **MEASURED)
    assert layout(plan) == [("GOOD", 1)]
    assert any("FLAKY was dropped" in note and "lost the card" in note for note in plan.notes)


def test_a_slow_reference_runs_fewer_examples_and_leaves_time_to_measure(monkeypatch):
    seen = []

    def slow(array):
        seen.append(array)
        return array

    x = ops.parameter([-1, 8], np.float32, name="x")
    model = ha.Model([ops.tanh(ops.python(slow, [x], x))], [x])
    monkeypatch.setattr(harness, "perf_counter", lambda: time.perf_counter() + 20 * len(seen))
    plan = equals().plan_model(model, "A,B", example_inputs=[X] * 8, measure_seconds=100)
    assert len(seen) == 2 and plan.forecast

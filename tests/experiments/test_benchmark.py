import json

import anyio
import numpy as np
import pytest

import hetero_async as ha
from hetero_async import ops
from hetero_async.measuring.bottleneck import name_bottleneck
from hetero_async.measuring.samples import Samples
from hetero_async.scheduling.statistics import Percentiles, StageStatistics
from hetero_devices.simulated import SimulatedDevice
from tests.scheduling.parts import Gate, compile_on, row


async def test_it_counts_exactly_the_calls_that_it_made_and_takes_the_samples_in_turn():
    gate = Gate(shut=False)
    with compile_on({"A": gate, "B": SimulatedDevice()}) as compiled:
        await compiled.infer(row(9))
        result = await ha.benchmark(compiled, samples=[[1], [2, 3]], callers=3, iterations=10, warmup=0)
    assert sorted(gate.runs[1:]) == [[1]] * 5 + [[2, 3]] * 5
    assert (result.count, result.callers, [stage.calls for stage in result.stages]) == (10, 3, [10, 10])
    assert result.throughput == 10 / result.seconds
    assert (
        0 < result.latency.min <= result.latency.p50 <= result.latency.p99 == result.latency.max <= result.seconds
    )


async def test_warming_up_is_not_counted():
    gate = Gate(shut=False)
    with compile_on({"A": gate}) as compiled:
        result = await ha.benchmark(compiled, iterations=4, warmup=0.01)
    assert result.count == result.stages[0].calls == 4 < len(gate.runs)


async def test_the_slow_stage_is_named_and_progress_ascends():
    devices, shares = {"QUICK": SimulatedDevice(), "SLOW": SimulatedDevice(seconds_per_node=0.1)}, []
    with compile_on(devices) as compiled:
        result = await ha.benchmark(
            compiled, duration=0.5, warmup=0, progress=lambda share, _: shares.append(share)
        )
    assert "stage 1 on SLOW" in result.bottleneck and result.bottleneck in repr(result)
    assert result.seconds >= 0.5 and result.stages[1].run.p50 >= 0.09
    assert shares == sorted(shares) and 0 < shares[0] <= shares[-1] <= 1


@pytest.mark.parametrize("callers", [None, 1])
async def test_latency_at_a_fixed_rate_includes_waiting(callers):
    with compile_on({"A": SimulatedDevice(seconds_per_node=0.01)}) as compiled:
        result = await ha.benchmark(compiled, rate=1000, iterations=10, callers=callers, warmup=0)
    assert (result.count, result.unserved) == (10, 0)
    assert result.latency.max >= 10 * 0.01 - 9 / 1000


async def test_arrivals_keep_to_the_rate():
    with compile_on({"A": SimulatedDevice()}) as compiled:
        result = await ha.benchmark(compiled, rate=200, duration=0.1, warmup=0)
    assert result.count == 20 and result.throughput <= 200


@pytest.mark.asyncio
async def test_a_hopeless_rate_ends_and_says_how_many_calls_were_left():
    with compile_on({"A": SimulatedDevice(seconds_per_node=0.05)}) as compiled:
        result = await ha.benchmark(compiled, rate=1e6, duration=0.125, warmup=0)
    assert result.count + result.unserved == 125_000 and result.unserved > 124_000
    assert "still waiting" in repr(result)


@pytest.mark.parametrize("load", [{"rate": 1e4}, {"callers": 4}])
async def test_refusals_are_counted_apart(load):
    with compile_on({"A": SimulatedDevice(seconds_per_node=0.02)}, max_queued=0) as compiled:
        result = await ha.benchmark(compiled, iterations=5, warmup=0, **load)
        assert result.rejected == compiled.statistics().rejected > 0
        assert result.count == compiled.statistics().completed > 0


@pytest.mark.parametrize("load", [{"rate": 1000}, {"callers": 3}])
async def test_a_model_with_state_is_measured(load):
    x, total = ops.parameter([1], name="x"), ops.parameter([1], name="total")
    model = ha.Model([x * total, x + total])
    model.make_stateful({"total": model.outputs[1]})
    with ha.compile_model(model, "NUMPY") as compiled:
        assert (await ha.benchmark(compiled, iterations=9, warmup=0.01, **load)).count == 9


async def test_a_failing_call_ends_it_with_that_error():
    with compile_on({"A": Gate(shut=False)}) as compiled:
        with pytest.raises(ha.StageError, match="negative input") as caught:
            await ha.benchmark(compiled, samples=[row(1), row(-1)], callers=4, duration=600, warmup=0)
        assert isinstance(caught.value.__cause__, ValueError)
        with pytest.raises(ha.InputError, match="unknown input"):
            await ha.benchmark(compiled, {"z": 1})


async def test_cancelling_it_leaves_the_model_usable():
    gate = Gate()
    with compile_on({"A": gate}) as compiled:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(lambda: ha.benchmark(compiled, callers=8, duration=600, warmup=0))
            await gate.arrival()
            tasks.cancel_scope.cancel()
        gate.open_wide()
        assert (await compiled.infer(row(2)))[0] == 4 and len(gate.runs) == 2


@pytest.mark.asyncio
@pytest.mark.parametrize(
    "mistake",
    [{"callers": 0}, {"callers": [1]}, {"rate": float("nan")}, {"duration": -1}, {"warmup": None}, {"samples": []}],
)
async def test_a_mistake_is_named(mistake):
    with compile_on({"A": SimulatedDevice()}) as compiled, pytest.raises(ha.HeteroError, match=next(iter(mistake))):
        await ha.benchmark(compiled, **mistake)


@pytest.mark.asyncio
async def test_a_model_with_no_stage_is_measured():
    with ha.compile_model(ha.Model(ops.parameter([1])), "NUMPY") as compiled:
        result = await ha.benchmark(compiled, iterations=3, warmup=0)
    assert json.loads(result.to_json())["count"] == 3 and "No stage ran" in result.to_html()
    assert len(result.to_csv().splitlines()) == 2


def test_percentiles_are_exact_and_then_sampled_evenly():
    whole, sampled = Samples(), Samples(most=2000)
    for value in range(1, 20_001):
        whole.add(value)
        sampled.add(value)
    exact, near = whole.summary(), sampled.summary()
    assert (exact.p50, exact.p95, exact.p99, exact.percentile(100)) == (10_000, 19_000, 19_800, 20_000)
    assert (near.min, near.mean, near.max, len(near._sorted)) == (1, 10_000.5, 20_000, 2000)
    np.testing.assert_allclose([near.p50, near.p95], [10_000, 19_000], rtol=0.05)


@pytest.mark.parametrize(
    ("busy", "pools", "loop_share", "lag", "words"),
    [
        ((0.9, 0.5), "ab", 0.9, 0, "is stage 0 on D, which was busy 90%"),
        ((0.3, 0.6), "aa", 0.1, 0, "is stage 1 on D: the workers that it shares with 1 other stage were busy 90%"),
        ((0.3, 0.6), "ab", 0.9, 0, "is the event loop's thread, which was busy 90%"),
        ((0.3, 0.6), "ab", 0.1, 0.5, "held up"),
        ((1.0, 0.1), (None, "b"), 0.1, 0, "No stage's workers were saturated"),
    ],
)
def test_the_bottleneck_is_whatever_is_saturated(busy, pools, loop_share, lag, words):
    times = Percentiles(0.01)
    stages = [StageStatistics(n, "D", 1, 1, 0, {1: 1}, times, times, share, 0, 0) for n, share in enumerate(busy)]
    assert words in name_bottleneck(stages, pools, loop_share, lag)

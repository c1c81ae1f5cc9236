import json
import weakref
from collections import defaultdict
from itertools import pairwise

import anyio
import pytest

import hetero_async as ha
from hetero_async import ops
from hetero_devices.simulated import SimulatedDevice
from tests.scheduling.parts import Caller, Gate, compile_on, gather, row


def lanes_of(trace):
    events = json.loads(trace.to_json())["traceEvents"]
    names = {event["tid"]: event["args"]["name"] for event in events if event["name"] == "thread_name"}
    lanes = defaultdict(list)
    for event in events:
        if event["ph"] == "X":
            lanes[names[event["tid"]]].append(event)
    for lane in lanes.values():
        assert all(one["ts"] + one["dur"] <= other["ts"] + 1e-6 for one, other in pairwise(lane))
    return lanes


async def test_each_request_passes_each_stage_and_only_within_the_block(tmp_path):
    with compile_on({"A": SimulatedDevice(), "B": SimulatedDevice()}) as compiled:
        await compiled.infer(row(0))
        with compiled.trace() as trace:
            await gather(compiled.infer, [row(n) for n in range(5)])
        await compiled.infer(row(0))
    assert not compiled.parts.dispatcher.observers
    runs = {(run.requests, run.stage): run for run in trace.runs}
    assert set(runs) == {((n,), stage) for n in range(5) for stage in (0, 1)}
    for first, second in ((runs[(n,), 0], runs[(n,), 1]) for n in range(5)):
        assert 0 <= first.start < first.end <= second.start and second.wait == pytest.approx(
            second.start - first.end
        )
    assert {lane: len(events) for lane, events in lanes_of(trace).items()} == {"A 0": 5, "B 0": 5}
    trace.save(tmp_path / "run.json")
    phases = [event["ph"] for event in json.loads((tmp_path / "run.json").read_text())["traceEvents"]]
    assert phases.count("s") == phases.count("f") == 5


async def test_stages_that_run_at_once_overlap_in_the_trace():
    first, second = Gate(), Gate()
    with compile_on({"A": first, "B": second}) as compiled, compiled.trace() as trace:
        async with anyio.create_task_group() as tasks:
            for value in (1, 2):
                Caller(tasks, compiled.infer, row(value))
            first.let_one_pass()
            for gate in (first, first, second):
                await gate.arrival()
            first.open_wide()
            second.open_wide()
    one, other = trace.runs[1:3]
    assert {one.stage, other.stage} == {0, 1} and other.start < one.end


async def test_overlapping_runs_of_an_async_stage_get_rows_of_their_own():
    arrived, everyone = [], anyio.Event()

    async def meet(x):
        arrived.append(x)
        if len(arrived) == 3:
            everyone.set()
        await everyone.wait()
        return x

    core = ha.Core()
    core.register_op("com.example::Meet", meet)
    model = ha.Model(ha.Node("Meet", [ops.parameter([1])], domain="com.example", opset=1))
    with core.compile_model(model) as compiled, compiled.trace() as trace:
        await gather(compiled.infer, [row(1)] * 3)
    assert list(lanes_of(trace)) == ["MainThread", "MainThread +1", "MainThread +2"]


@pytest.mark.asyncio
async def test_a_batch_is_one_run():
    with (
        compile_on({"A": SimulatedDevice()}, max_batch_size=4, max_batch_delay=30) as compiled,
        compiled.trace() as trace,
    ):
        await gather(compiled.infer, [row(1)] * 4)
    assert [sorted(run.requests) for run in trace.runs] == [[0, 1, 2, 3]] and ">0+3<" in trace.to_svg()


def test_a_trace_keeps_only_its_latest_runs_and_no_tensor():
    with compile_on({"A": SimulatedDevice()}, executor="immediate") as compiled:
        with compiled.trace(limit=3) as short, compiled.trace() as whole:
            outputs = [weakref.ref(compiled.infer_sync(row(1))[0]) for _ in range(10)]
        assert (len(short.runs), short.dropped, len(whole.runs), whole.dropped) == (3, 7, 10, 0)
        assert [run.wait for run in short.runs] == [run.wait for run in whole.runs[-3:]]
        assert not any(output() is not None for output in outputs)
        with pytest.raises(ha.ConfigError, match="limit"), compiled.trace(limit=0):
            pass

"""Streams whose caches grow in place: what they share, and what they must not."""

import gc
import mmap
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial

import anyio
import numpy as np
import pytest

import hetero_async as ha
from hetero_async.compiling.in_place import InPlace
from tests.planning.caching.layers import IN_PLACE, PAIRS, Checked, Fused, Layer
from tests.scheduling.parts import PATIENCE

LAYERS = {"spelt out": Layer(), "fused": Fused(width=16)}


class Rig:
    def __init__(self, layer, compiled=None, **options):
        self.compiled, self.session = compiled or layer.compile(**options), layer.session()
        self.variant = self.compiled.parts.caching.in_place

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.compiled.close()

    def streams(self, *prompts):
        streams = [Checked(self.compiled, self.session, seed) for seed in range(len(prompts))]
        for stream, length in zip(streams, prompts, strict=True):
            if length:
                stream.step_sync(length)
        return streams

    @contextmanager
    def held(self):
        """The next run writes its caches, sets the event, and ends with the block. Gives the runs' sizes too."""
        written, released, sizes = threading.Event(), threading.Event(), []

        def run(calls, cancel):
            sizes.append(len(calls))
            results = InPlace.run(self.variant, calls, cancel)
            written.set()
            assert released.wait(PATIENCE)
            return results

        self.variant.run = run
        try:
            yield written, sizes
        finally:
            released.set()

    def together(self, streams, inputs):
        """Each call's outputs or error, from one run."""
        (blocker,) = self.streams(0)
        with self.held() as (written, sizes):
            blocker.request.start_async(blocker.inputs())
            assert written.wait(PATIENCE)
            for stream, each in zip(streams, inputs, strict=True):
                stream.request.start_async(each)
        outcomes = [outcome_of(stream.request) for stream in (blocker, *streams)]
        assert sizes[1] == len(streams)
        return outcomes[1:]

    def step_together(self, streams, lengths):
        inputs = [stream.inputs(new) for stream, new in zip(streams, lengths, strict=True)]
        for stream, *call in zip(streams, inputs, self.together(streams, inputs), strict=True):
            stream.check(*call)
            stream.check_state()


def outcome_of(request):
    try:
        return anyio.run(request.wait)
    except ha.HeteroError as error:
        return error


@pytest.fixture(scope="module", params=LAYERS)
def rig(request):
    with Rig(LAYERS[request.param], verify=False) as rig:
        yield rig


@pytest.fixture(scope="module")
def plain():
    with Rig(Layer(), verify=False) as rig:
        yield rig


@pytest.fixture
def no_collector():
    gc.disable()
    yield
    gc.enable()


# Sharing runs


@pytest.mark.parametrize("lengths", [(1, 1, 1, 1), (9, 1, 1, 1), (8, 2, 3, 1), (1, 6, 1, 4)])
def test_streams_of_different_lengths_share_a_run(rig, lengths):
    streams = rig.streams(0, 3, 1, 7)
    rig.step_together(streams, lengths)
    rig.step_together(streams[::-1], lengths)
    assert None not in [stream.slot for stream in streams]


def test_a_run_leaves_the_idle_streams_between_its_own_alone(rig):
    first, *idle, last = rig.streams(2, 9, 1, 4)
    rig.step_together([first, last], [5, 1])
    for stream in idle:
        stream.check_state()
        stream.step_sync()


@pytest.mark.parametrize("poison", [np.nan, np.inf])
def test_what_is_not_finite_stays_in_its_own_stream(rig, poison):
    bad, good, other = streams = rig.streams(2, 3, 0)
    for lengths in [(6, 1, 2), (1, 3, 1), (1, 1, 1)]:
        inputs = [stream.inputs(new) for stream, new in zip(streams, lengths, strict=True)]
        inputs[0]["x"][:] = poison
        outputs = rig.together(streams, inputs)
        bad.state = {variable.name: variable.state for variable in bad.request.query_state()}
        good.check(inputs[1], outputs[1])
        other.check(inputs[2], outputs[2])


def test_what_a_slot_held_before_is_never_read(rig):
    short, long = rig.streams(1, 12)
    for cache in rig.variant.slots.views(range(short.slot, short.slot + 1)):
        cache[:, :, 1:64] = np.nan
    for lengths in [(1, 1), (2, 7), (1, 3), (4, 1)]:
        rig.step_together([short, long], lengths)


def test_positions_past_the_table_fail_one_caller_alone():
    with Rig(Fused(width=16)) as rig:
        full, near, young = streams = rig.streams(Fused.POSITIONS, Fused.POSITIONS - 1, 2)
        inputs = [stream.inputs(new) for stream, new in zip(streams, (1, 1, 5), strict=True)]
        outputs = rig.together(streams, inputs)
        assert isinstance(outputs[0], ha.HeteroError)
        near.check(inputs[1], outputs[1])
        young.check(inputs[2], outputs[2])
        full.check_state()
        assert rig.compiled.plan.cache == IN_PLACE


@pytest.fixture
def small_buffers(monkeypatch):
    monkeypatch.setattr("hetero_async.compiling.slots._AMPLE", (16, 1024))


@pytest.mark.slow
@pytest.mark.usefixtures("small_buffers")
def test_caches_outlast_the_growth_of_their_buffers():
    with Rig(Layer()) as rig:
        long, *others = rig.streams(1020, *[2] * 17)
        for new in (3, 1, 1, 5):
            rig.step_together([long, others[0], others[-1]], [new, 1, 2])
        for stream in others:
            stream.check_state()


@pytest.mark.usefixtures("small_buffers")
def test_streams_go_on_after_the_buffers_have_failed_to_grow(monkeypatch):
    with Rig(Layer(), verify=False) as rig:
        long, short = rig.streams(1000, 2)
        makers = [mmap.mmap]
        with monkeypatch.context() as patch:
            patch.setattr(mmap, "mmap", lambda *args, **named: (makers.pop() if makers else refuse)(*args, **named))
            with pytest.raises((ha.HeteroError, MemoryError)):
                long.step_sync(30)
        short.step_sync()
        long.step_sync(30)


def refuse(*_, **__):
    raise OSError("no memory")


@pytest.mark.slow
def test_hundreds_of_idle_streams_keep_their_caches(rig):
    streams = rig.streams(*[1, 2, 3] * 100)
    rig.step_together([streams[0], streams[150], streams[-1]], [1, 12, 1])
    for stream in streams:
        stream.step_sync()


# Calls that the model must run as it is


@pytest.mark.parametrize("hidden", [(0, 1), (2,)], ids=["left padding", "a hole"])
def test_a_padded_call_shares_a_batch_with_others(plain, hidden):
    streams = plain.streams(4, 0, 3)
    for new in (4, 1):
        inputs = [streams[0].inputs(hidden=hidden), streams[1].inputs(new, hidden=(2,)), streams[2].inputs()]
        for stream, *call in zip(streams, inputs, plain.together(streams, inputs), strict=False):
            stream.check(*call)
            stream.check_state()
        streams[:2] = plain.streams(5, 3)


def test_a_stream_goes_on_after_a_padded_call(plain):
    (stream,) = plain.streams(4)
    stream.step_sync(hidden=[0])
    stream.step_sync(2)
    stream.check_state()


@pytest.mark.parametrize("extra", [-2, 2])
def test_a_mask_of_the_wrong_width_fails_its_own_call(plain, extra):
    bad, good = plain.streams(4, 2)
    inputs = [bad.inputs() | {"mask": np.ones((1, 5 + extra), np.int64)}, good.inputs()]
    error, outputs = plain.together([bad, good], inputs)
    assert isinstance(error, ha.HeteroError)
    good.check(inputs[1], outputs)
    bad.step_sync()
    assert bad.slot is not None


def test_a_wide_mask_does_not_pass_for_one_position(plain):
    (stream,) = plain.streams(0)
    with pytest.raises(ha.HeteroError):
        stream.request.infer_sync(stream.inputs() | {"mask": np.ones((1, 3), np.int64)})


def test_a_stream_may_have_several_rows_and_later_one(rig):
    (stream,) = rig.streams(0)
    stream.forget(rows=3)
    stream.step_sync(4)
    stream.step_sync()
    for variable in stream.request.query_state():
        variable.state = stream.state[variable.name] = stream.state[variable.name][2:]
    stream.step_sync()
    assert stream.slot is not None


def test_an_empty_call_leaves_the_cache_where_it_was(plain):
    (stream,) = plain.streams(3)
    with suppress(ha.HeteroError):  # as the runtime pleases
        stream.request.infer_sync(stream.inputs(0))
    stream.step_sync()
    stream.check_state()
    assert stream.slot is not None


class Beams(Layer):
    def result(self, g):
        g.input("beams", ["beams"], 6)
        return super().result(g)

    def grown(self, g, name):
        return g.output(PAIRS[name], g.Concat(g.Gather(name, "beams"), self.by_head(g, self.groups), axis=2))


def test_beams_are_widened_reordered_and_narrowed():
    with Rig(Beams(), verify=False) as rig:
        (stream,) = rig.streams(0)
        for beams in ([0], [0], [0, 0, 0], [2, 0, 1], [1], [0], [-1]):
            inputs = {name: array[[0] * len(beams)] for name, array in stream.inputs().items()}
            inputs |= {"x": inputs["x"].cumsum(0), "beams": np.int32(beams)}
            stream.check(inputs, stream.request.infer_sync(inputs))
        assert stream.slot is not None
        with pytest.raises(ha.HeteroError):
            stream.request.infer_sync(stream.inputs() | {"beams": np.int32([1])})


# State


def test_state_is_given_and_taken_as_a_copy(rig):
    source, fork = rig.streams(5, 2)
    for theirs, own in zip(source.request.query_state(), fork.request.query_state(), strict=True):
        own.state = array = theirs.state
        array[:] = np.nan
    fork.state = source.state
    rig.step_together([source, fork], [1, 2])


@pytest.mark.parametrize("is_first", [False, True])
@pytest.mark.parametrize("names", [["keys"], ["values"], list(PAIRS)], ids=str)
def test_a_variable_that_is_set_during_a_step_keeps_what_it_was_given(plain, names, is_first):
    (stream,) = plain.streams(0 if is_first else 3)
    inputs = stream.inputs(4 if is_first else 1)
    given = {name: np.full((1, 2, 4, 8), 0.5, np.float32) for name in names}
    with plain.held() as (written, _):
        stream.request.start_async(inputs)
        assert written.wait(PATIENCE)
        stream.check_state()
        for variable in stream.request.query_state():
            if variable.name in given:
                variable.state = given[variable.name]
    stream.check(inputs, outcome_of(stream.request))
    stream.state |= given
    stream.check_state()
    stream.step_sync()
    stream.check_state()


@pytest.mark.parametrize("prompt", [0, 3])
def test_a_reset_during_a_step_is_the_later_word(plain, prompt):
    (stream,) = plain.streams(prompt)
    with plain.held() as (written, _):
        stream.request.start_async(inputs := stream.inputs())
        assert written.wait(PATIENCE)
        stream.request.reset_state()
    stream.check(inputs, outcome_of(stream.request))
    stream.forget()
    stream.check_state()
    stream.step_sync(2)


def test_resetting_one_variable_fails_the_step_and_keeps_the_other(plain):
    (stream,) = plain.streams(3)
    values = stream.request.query_state()[1]
    values.reset()
    with pytest.raises(ha.HeteroError):
        stream.step_sync()
    values.state = stream.state["values"]
    stream.step_sync()


def test_state_can_be_read_after_the_model_has_closed():
    with Rig(Layer(), verify=False) as rig:
        (stream,) = rig.streams(3)
    stream.check_state()


# Cancellation


@pytest.mark.parametrize("prompt", [0, 3])
def test_a_step_that_is_cancelled_once_it_has_written_changes_nothing(rig, prompt):
    (stream,) = rig.streams(prompt)
    with rig.held() as (written, _):
        stream.request.start_async(stream.inputs(5) | {"x": np.full((1, 5, 6), np.nan, np.float32)})
        assert written.wait(PATIENCE)
        stream.request.cancel()
        stream.check_state()
        stream.request.start_async(inputs := stream.inputs(2))
    stream.check(inputs, outcome_of(stream.request))
    stream.step_sync()
    stream.check_state()


async def test_overlapping_calls_run_in_order_without_one_that_is_cancelled(plain):
    (stream,) = plain.streams(2)
    calls = [stream.inputs() | {"mask": np.ones((1, total), np.int64)} for total in (3, 4, 4, 5)]
    scopes, outputs = [anyio.CancelScope() for _ in calls], {}

    async def call(index):
        with scopes[index]:
            outputs[index] = await stream.request.infer(calls[index])

    async with anyio.create_task_group() as tasks:
        with plain.held():
            for index in range(len(calls)):
                tasks.start_soon(call, index)
                await anyio.wait_all_tasks_blocked()
            scopes[1].cancel()
            await anyio.wait_all_tasks_blocked()
    for index in (0, 2, 3):
        stream.check(calls[index], outputs[index])
    stream.check_state()


def test_a_run_that_fails_once_it_has_written_changes_nothing(plain):
    def run(calls, cancel):
        InPlace.run(plain.variant, calls, cancel)
        raise ValueError("broken")

    (stream,) = plain.streams(3)
    plain.variant.run = run
    try:
        with pytest.raises(ha.StageError, match="broken"):
            stream.step_sync(4)
    finally:
        del plain.variant.run
    stream.step_sync()
    stream.check_state()


@pytest.mark.parametrize("count", [12, pytest.param(100, marks=pytest.mark.slow)])
async def test_interleaved_streams_with_cancelled_steps_match_their_lone_runs(rig, count):
    async def converse(stream, generator):
        for new in generator.choice([1, 1, 1, 2, 4], 7):
            with anyio.move_on_after(generator.choice([0, 1e-4, 1e-3, PATIENCE])):
                await stream.step(new)
        await stream.steps(1)

    async with anyio.create_task_group() as tasks:
        for seed, stream in enumerate(rig.streams(*[0] * count)):
            tasks.start_soon(converse, stream, np.random.default_rng(seed))


# Freeing slots


def by_waiting(stream):
    stream.request.start_async(stream.inputs())
    outcome_of(stream.request)


def by_failing(stream):
    with suppress(ha.HeteroError):
        stream.request.infer_sync(stream.inputs() | {"mask": np.ones((1, 99), np.int64)})


LAST_STEPS = [Checked.step_sync, lambda stream: anyio.run(stream.step), by_waiting, by_failing]


@pytest.mark.parametrize("is_reset", [False, True], ids=["dropped", "reset"])
@pytest.mark.parametrize("last_step", LAST_STEPS)
def test_a_request_frees_its_slot_without_the_collector(plain, no_collector, last_step, is_reset):
    (stream,) = plain.streams(3)
    last_step(stream)
    freed = threading.Event()
    weakref.finalize(stream.request.query_state()[0].held.caches.cached.slot, freed.set)
    if is_reset:
        stream.request.reset_state()
    else:
        del stream
    assert freed.wait(PATIENCE)  # the worker may still be on its way out of the run


# The rest of the library


async def test_map_takes_one_step_after_another(plain):
    (stream,) = plain.streams(0)
    frames = [stream.inputs() | {"mask": np.ones((1, total), np.int64)} for total in (1, 2, 3)]
    for frame, outputs in zip(frames, [each async for each in stream.request.map(frames)], strict=True):
        stream.check(frame, outputs)


def converse_in_threads(rig, count=4):
    def converse(stream):
        for new in (3, 1, 1, 2, 1):
            stream.step_sync(new)
        stream.check_state()
        return stream.slot

    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(converse, rig.streams(*[0] * count)))


slow = partial(pytest.param, marks=pytest.mark.slow)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"executor": "immediate"},
        {"max_batch_size": 2, "max_batch_delay": 1e-3},
        slow({"executor": "exclusive"}),
        slow({"executor": "streams"}),
        slow({"max_batch_size": 1}),
        slow({"max_in_flight": 1}),
        slow({"profiling": True}),
    ],
    ids=str,
)
def test_threads_stream_under_any_options(options):
    with Rig(Layer(), **options) as rig:
        slots = converse_in_threads(rig)
        assert (None not in slots) == (rig.compiled.plan.cache == IN_PLACE)
        sizes = rig.compiled.statistics().stages[0].batch_sizes
        assert sum(size * count for size, count in sizes.items()) == 20
        assert max(sizes) <= options.get("max_batch_size", 4)


@pytest.mark.parametrize("device", ["NUMPY", slow("OPENVINO")])
def test_another_device_copies_its_caches(device):
    with Rig(Layer(), devices=device) as rig:
        assert converse_in_threads(rig) == [None] * 4
        assert "does not update tensors in place" in rig.compiled.plan.cache


def test_a_trace_has_each_step(plain):
    with plain.compiled.trace() as trace:
        plain.streams(2, 1)
    assert "2 runs" in repr(trace)


def test_growing_variables_that_are_no_caches_share_runs_too():
    class Summing(Layer):
        def cache_shape(self):
            return ["rows", "past", self.width]

        def result(self, g):
            keys, values = (g.output(PAIRS[name], g.Concat(name, self.flat(g, 1), axis=1)) for name in PAIRS)
            return g.MatMul(g.Add(self.flat(g, 1), g.ReduceSum(g.Mul(keys, values), [1])), g.random(8, 8))

    async def converse(streams):
        async with anyio.create_task_group() as tasks:
            for stream in streams:
                tasks.start_soon(stream.steps, *[1] * 10)

    with Rig(Summing(), max_batch_delay=0.02) as rig:
        anyio.run(converse, rig.streams(1, 2, 3, 4))
        assert max(rig.compiled.statistics().stages[0].batch_sizes) > 1


def test_an_imported_model_grows_in_place(plain):
    with Rig(Layer(), ha.Core().import_model(plain.compiled.export_model())) as rig:
        assert None not in converse_in_threads(rig)


@pytest.mark.parametrize("part", ["outputs", slow("caches")])
def test_the_self_check_catches_a_wrong_step_and_the_cache_keeps_its_verdict(tmp_path, monkeypatch, part):
    def spoilt(self, steps, cancel, run=InPlace._run):
        results = run(self, steps, cancel)
        for y, (slot, length) in results:
            if length > 3:
                (y if part == "outputs" else self.slots.views(range(slot.number + 1))[1][-1, :, length - 1])[:] += 1
        return results

    compile_ = partial(ha.compile_model, Layer().model(), "ORT", cache_dir=tmp_path)
    with Rig(Layer(), compile_()) as rig, monkeypatch.context() as patch:
        patch.setattr(InPlace, "_run", spoilt)
        (stream,) = rig.streams(3)
        stream.step_sync()
        stream.step_sync()
        stream.check_state()
        assert "differed" in rig.compiled.plan.cache
    with Rig(Layer(), compile_()) as rig:
        assert rig.compiled.loaded_from_cache
        assert "differed" in rig.compiled.plan.cache
        assert rig.streams(3)[0].slot is None

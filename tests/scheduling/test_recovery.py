"""Exceptions from signal handlers."""

import asyncio
import itertools
import signal
import sys
import threading
from contextlib import suppress
from functools import partial

import pytest

import hetero_async as ha
from hetero_async import ops
from hetero_async.scheduling.wakers import own_waker
from tests.scheduling.interrupting import Alarm, interrupted_at
from tests.scheduling.parts import PATIENCE, Gate, compile_on, doubling_chain, row


def load_of(compiled):
    statistics = compiled.statistics()
    return statistics.in_flight, statistics.queued


@pytest.mark.parametrize("error", [KeyboardInterrupt, SystemExit, Alarm])
@pytest.mark.parametrize("executor", ["auto", "immediate", "streams"])
def test_an_exception_at_any_line_passes_through_and_leaves_the_model_usable(executor, error):
    model = doubling_chain(None, None)
    with ha.compile_model(model, "ORT", executor=executor, max_in_flight=1, cuts=["double_0"]) as compiled:
        for _ in range(20):
            compiled.infer_sync(row(1))
        for line_number in itertools.count():
            if not interrupted_at(line_number, lambda: compiled.infer_sync(row(1)), error):
                break
            assert compiled.infer_sync(row(line_number))[0] == 4 * line_number
            assert load_of(compiled) == (0, 0)
    assert line_number > 30


@pytest.fixture
def alarm():
    def handler(*_):
        raise Alarm

    before = signal.signal(signal.SIGUSR1, handler)
    yield
    signal.signal(signal.SIGUSR1, before)


class Signalling(Gate):
    """The next run after `is_armed` is set gets a signal."""

    is_armed = False

    def compile(self, model, settings):
        run = super().compile(model, settings)

        def signalled(inputs, cancel):
            if self.is_armed:
                self.is_armed = False
                signal.raise_signal(signal.SIGUSR1)
            return run(inputs, cancel)

        return signalled


@pytest.mark.asyncio
async def test_a_signal_in_a_shared_run_reaches_one_caller_and_the_others_get_their_answers(alarm):
    device = Signalling(shut=False)
    with compile_on({"A": device}, executor="immediate", max_batch_size=8) as compiled:
        device.is_armed = True
        first, *others = await asyncio.gather(*(compiled.infer(row(n)) for n in range(4)), return_exceptions=True)
        assert isinstance(first, Alarm)
        assert [each[0] for each in others] == [2, 4, 6]
        assert load_of(compiled) == (0, 0)


def test_a_signal_in_a_function_is_not_taken_for_its_failure(alarm):
    def function(x):
        signal.raise_signal(signal.SIGUSR1)
        return x

    model = ha.Model(ops.python(function, [ops.parameter([1])], outputs="float32[1]"))
    with ha.compile_model(model, executor="immediate") as compiled:
        with pytest.raises(Alarm):
            compiled.infer_sync(row(1))
        assert load_of(compiled) == (0, 0)


@pytest.mark.asyncio
async def test_a_wake_up_that_is_interrupted_is_repeated():
    waker, attempts = own_waker(), itertools.count()
    first, second = waker.sleeper(), waker.sleeper()
    asyncio.get_running_loop().set_exception_handler(lambda loop, context: None)

    def resume_first():
        if not next(attempts):
            raise Alarm
        waker.resume([first])

    waker.post(resume_first)
    waker.post(partial(waker.resume, [second]))
    async with asyncio.timeout(PATIENCE):
        await asyncio.gather(first, second)
    assert next(attempts) == 2


def test_a_signal_handler_may_close_the_model_at_any_line():
    for line_number in itertools.count(0, 7):
        compiled, lines = ha.compile_model(doubling_chain(None), "NUMPY", executor="immediate"), itertools.count()

        def trace(frame, event, argument, compiled=compiled, lines=lines, wanted=line_number):
            if event == "line" and next(lines) == wanted:
                compiled.close()
            return trace if frame.f_code.co_filename.endswith("scheduler.py") else None

        def call(compiled=compiled, trace=trace):
            sys.settrace(trace)
            with suppress(ha.ClosedError):
                compiled.infer_sync(row(1))

        (thread := threading.Thread(target=call, daemon=True)).start()
        thread.join(PATIENCE)
        assert not thread.is_alive()
        if next(lines) <= line_number:
            break
        with pytest.raises(ha.ClosedError):
            compiled.infer_sync(row(1))
    assert line_number > 30

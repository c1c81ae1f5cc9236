"""The caller's side of a call: starting it, sleeping until it has ended, and leaving early."""

import asyncio
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from contextvars import copy_context
from functools import partial
from queue import Empty
from typing import Any, TypeAlias, TypeVar

import anyio
from anyio.lowlevel import checkpoint_if_cancelled

from ..errors import RequestError
from ..scheduling.call import DONE, Call
from ..scheduling.dispatcher import Dispatcher
from ..scheduling.nesting import holder_waiting_for_this_thread
from ..scheduling.wakers import ThreadWaker, own_waker, running_waker
from ..threads import start_thread

_Result = TypeVar("_Result")

Submit: TypeAlias = Callable[[Call, list[Any]], bool]
"""Like `Dispatcher.submit`."""

_POLL_SECONDS = 0.1  # a signal that comes just before a wait is handled only after it


async def outcome(dispatcher: Dispatcher, call: Call, submit: Submit, inputs: list[Any]) -> list[Any]:
    """Always a checkpoint, and nothing is awaited after the call has its outputs."""
    waker = running_waker() or own_waker()
    try:
        must_start = submit(call, inputs)
        if yields_first := call.state >= DONE or (must_start and dispatcher.expects_inline(call)):
            # The loop's other callers queue meanwhile. The first one back runs them all, and none need sleep.
            await waker.checkpoint()
        elif must_start:
            await checkpoint_if_cancelled()
        if call.holder:
            dispatcher.borrow(call)
        if must_start and call.state < DONE:
            dispatcher.start(call)
        if call.state < DONE or not yields_first:
            call.sleeper, call.waker = waker.sleeper(), waker
            if call.state >= DONE:
                waker.wake([call])
            await call.sleeper
        return dispatcher.deliver(call)
    except GeneratorExit:
        dispatcher.safely(partial(dispatcher.abandon, call))
        raise
    except BaseException as error:
        dispatcher.leave(call, error)
        for ended in call.async_stages:  # each finishes its clean-up first, as if the caller had awaited it
            with anyio.CancelScope(shield=True):
                await ended.wait()
        raise


def blocking_outcome(dispatcher: Dispatcher, call: Call, submit: Submit, inputs: list[Any]) -> list[Any]:
    try:
        must_start, waker = submit(call, inputs), None
        if call.holder:
            dispatcher.borrow(call, waker := ThreadWaker())
        if must_start:
            dispatcher.start(call)
        if call.state < DONE or waker:
            call.waker = waker = waker or ThreadWaker()
            while call.state < DONE:
                try:
                    action = waker.inbox.get(timeout=_POLL_SECONDS)
                except Empty:
                    if not call.holder and (holder := holder_waiting_for_this_thread()):
                        holder.adopt(call, dispatcher)
                    dispatcher.borrow(call, waker)
                else:
                    action()
            while not waker.inbox.empty():  # a branch that a failure has made useless still has to give up its slot
                waker.inbox.get()()
        return dispatcher.deliver(call)
    except BaseException as error:
        dispatcher.leave(call, error)
        raise


async def in_thread(work: Callable[[], _Result]) -> _Result:
    """For long work such as compiling. If the caller is cancelled, it finishes unseen, before the process ends."""
    waker, future = own_waker(), Future[_Result]()
    await checkpoint_if_cancelled()
    sleeper = waker.sleeper()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)
        waker.post(partial(waker.resume, [sleeper]))

    start_thread(partial(copy_context().run, run), "loader")
    await sleeper
    return future.result()


def on_private_loop(infer: Callable[[], Coroutine[Any, Any, _Result]]) -> _Result:
    if running_waker():
        raise RequestError("infer_sync would block the event loop that the model's async stage needs: await infer")
    return asyncio.run(infer())

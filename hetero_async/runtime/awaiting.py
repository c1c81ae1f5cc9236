"""The caller's side of a call: starting it, sleeping until it is done, and leaving early."""

import asyncio
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from contextlib import suppress
from contextvars import copy_context
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

import anyio
from anyio.lowlevel import checkpoint_if_cancelled

from ..errors import RequestError
from ..threads import start_thread
from .call import Call
from .mailbox import Mailbox, own_mailbox, running_mailbox
from .pipeline import Pipeline

_Result = TypeVar("_Result")

_SIGNAL_SECONDS = 0.2  # a signal that comes just before a wait is handled only after it


async def outcome(pipeline: Pipeline, call: Call) -> list[Any]:
    """Await a call that has been submitted. Always a checkpoint, and nothing is awaited after the call is done."""
    try:
        mailbox, yields_first = own_mailbox(), call.runs_here or call.done
        if yields_first:
            # The loop's other callers queue meanwhile. The first one back runs them all, and none need sleep.
            await mailbox.checkpoint()
        elif not (call.is_expected or call.admitted):
            await checkpoint_if_cancelled()
        if not call.done:
            pipeline.start(call)
        if not (call.done and yields_first):
            call.mailbox = mailbox
            call.wake, woken = mailbox.signal()
            if call.done:
                mailbox.post(call.wake)
            await woken
    except GeneratorExit:
        pipeline.safely(partial(pipeline.end, call))
        raise
    except BaseException:
        pipeline.end(call)
        await errands_ended(call)
        raise
    if call.error is not None:
        await errands_ended(call)
    return pipeline.deliver(call)


async def errands_ended(call: Call) -> None:
    """An async stage finishes its clean-up before its caller goes on, as if the caller had awaited it."""
    for errand in call.errands:
        with anyio.CancelScope(shield=True):
            await errand.wait()


def blocking_outcome(pipeline: Pipeline, call: Call) -> list[Any]:
    try:
        pipeline.start(call)
        if not call.done:
            finished = SimpleQueue[None]()  # unlike an Event, it survives Ctrl-C
            call.mailbox, call.wake = Mailbox(), partial(finished.put, None)
            while not call.done:
                with suppress(Empty):
                    finished.get(timeout=_SIGNAL_SECONDS)
    except BaseException:
        pipeline.end(call)
        raise
    return pipeline.deliver(call)


async def in_thread(work: Callable[[], _Result]) -> _Result:
    """For long work such as compiling. If the caller is cancelled, it finishes unseen, before the process ends."""
    mailbox, future = own_mailbox(), Future[_Result]()
    await checkpoint_if_cancelled()
    wake, woken = mailbox.signal()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)
        mailbox.post(wake)

    start_thread(partial(copy_context().run, run), "loader")
    await woken
    return future.result()


def on_private_loop(infer: Callable[[], Coroutine[Any, Any, _Result]]) -> _Result:
    if running_mailbox():
        raise RequestError("infer_sync would block the event loop that the model's async stage needs: await infer")
    return asyncio.run(infer())

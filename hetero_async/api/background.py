"""A call that no task awaits from its start: what `start_async` makes."""

import logging
import threading
from collections.abc import Callable
from contextvars import copy_context
from functools import partial
from typing import Any

from ..errors import HeteroError, RequestError
from ..scheduling.call import DONE, Call
from ..scheduling.dispatcher import Dispatcher
from ..scheduling.interrupts import reraise_interrupt
from ..scheduling.wakers import Action, Waker, own_waker, running_waker
from .awaiting import Submit

_log = logging.getLogger("hetero_async")


class BackgroundCall:
    def __init__(
        self,
        dispatcher: Dispatcher,
        call: Call,
        keep: Callable[[list[Any]], Any],
        give_up: Action,
        callback: Action | None,
    ) -> None:
        """One of `keep` and `give_up` is called, once. `keep` gives what `wait` is to return."""
        self.is_settled = False
        self._dispatcher, self._call = dispatcher, call
        self._endings = [(keep, give_up, callback and partial(copy_context().run, _call_once, [callback]))]
        self._loop = running_waker()
        self._lock = threading.Lock()
        self._waiters: list[Action] = []
        self._result: Any = None
        self._error: BaseException | None = None
        call.sleeper, call.waker = self._settle, Waker()

    def start(self, submit: Submit, inputs: list[Any]) -> None:
        dispatcher, call = self._dispatcher, self._call
        try:
            if not submit(call, inputs):
                return
            if self._loop and dispatcher.expects_inline(call) and call.route.queues[0].inline == "cheap":
                self._loop.post(self._start_inline)  # with others started in this turn of the loop
            else:
                dispatcher.start(call, has_time=False)
        except BaseException as error:
            call.waker = None
            dispatcher.leave(call, error)
            raise

    def _start_inline(self) -> None:
        try:
            self._dispatcher.start(self._call)
        except BaseException:
            self._dispatcher.recover()
            raise

    def cancel(self) -> None:
        self._settle(RequestError("the call was cancelled"))

    def _settle(self, cancelled: HeteroError | None = None) -> None:
        with self._lock:
            if not self._endings:
                return
            (keep, give_up, callback), self._call.sleeper = self._endings.pop(), bool
        if error := cancelled or self._call.error:
            self._dispatcher.abandon(self._call)
            self._error = error
            give_up()
        else:
            self._result, self._call.values = keep(self._dispatcher.deliver(self._call)), []
        with self._lock:
            self.is_settled = True
            if callback and self._loop:
                self._loop.post(callback)  # before the waiters are woken, so that `wait` returns after it
        if callback and not self._loop:
            Waker().post(callback)  # on a thread of its own, since it may block
        for wake in self._waiters.copy():
            wake()

    def _fail_if_loop_closed(self) -> None:
        call = self._call
        if call.loop and call.route.has_async and call.loop.is_closed():
            self._dispatcher.abandon(call, RequestError("the event loop that started the call has ended"))
        if call.state < DONE:
            self._dispatcher.start(call, has_time=False)

    async def wait(self) -> Any:
        """Cancelling the wait leaves the call running."""
        waker = own_waker()
        sleeper = waker.sleeper()
        wake = partial(waker.post, partial(waker.resume, [sleeper]))
        if self._loop is not waker:
            self._fail_if_loop_closed()
        with self._lock:
            self._waiters.append(wake)
            if self.is_settled:
                wake()
        try:
            self._dispatcher.borrow(self._call)
            await sleeper
        finally:
            self._waiters.remove(wake)
        if self._error:
            raise self._error
        return self._result


def _call_once(callbacks: list[Action]) -> None:
    try:
        if callbacks:
            callbacks.pop()()
    except Exception as error:
        reraise_interrupt(error, from_user_code=True)
        _log.exception("a callback failed")

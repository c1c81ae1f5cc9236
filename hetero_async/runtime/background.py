"""A call that no task awaits from its start: what `start_async` makes."""

import threading
from collections.abc import Callable
from functools import partial
from typing import Any

from ..errors import HeteroError, RequestError
from ..threads import start_thread
from .call import Call
from .mailbox import Action, Mailbox, own_mailbox, running_mailbox
from .pipeline import Pipeline


class BackgroundCall:
    def __init__(
        self,
        pipeline: Pipeline,
        call: Call,
        keep: Callable[[list[Any]], Any],
        fail: Action,
        callback: Action | None,
    ) -> None:
        """One of `keep` and `fail` is called, once. `keep` gives what `wait` is to return."""
        self.settled = False
        self._pipeline = pipeline
        self._call = call
        self._endings = [(keep, fail)]
        self._callback = callback
        self._home = running_mailbox()
        self._lock = threading.Lock()
        self._waiters: list[Action] = []
        self._result: Any = None
        self._error: BaseException | None = None
        call.mailbox, call.wake = Mailbox(), self._settle

    def start(self) -> None:
        if self._call.runs_here and self._home and not self._call.route.lanes[0].always_here:
            self._home.post(
                partial(self._pipeline.start, self._call)
            )  # with others started in this turn of the loop
        else:
            self._pipeline.start(self._call, here=False)

    def cancel(self) -> None:
        self._settle(RequestError("the call was cancelled"))

    def _settle(self, cancelled: HeteroError | None = None) -> None:
        call = self._call
        with self._lock:
            if not self._endings:
                return
            (keep, fail), call.wake = self._endings.pop(), None
        if cancelled:
            self._pipeline.end(call)
        if error := cancelled or call.error:
            self._error = error
            fail()
        else:
            self._result = keep(self._pipeline.deliver(call))
        callback, self._callback = self._callback, None
        with self._lock:
            self.settled = True
            if callback and self._home:
                self._home.post(callback)  # before the waiters' letters, so that `wait` returns after it
            elif callback:
                start_thread(partial(Mailbox().post, callback), "callback")  # it may block, and a worker must not
        for wake in self._waiters:
            wake()

    def _go_on_without_home(self) -> None:
        if self._call.home and self._call.route.needs_loop and not self._call.home.is_open():
            self._pipeline.end(self._call, RequestError("the event loop that started the call has ended"))
        self._pipeline.start(self._call, here=False)

    async def wait(self) -> Any:
        """Cancelling the wait leaves the call running."""
        mailbox = own_mailbox()
        wake, woken = mailbox.signal()
        if self._home is not mailbox:
            self._go_on_without_home()
        with self._lock:
            if self.settled:
                mailbox.post(wake)
            else:
                self._waiters.append(partial(mailbox.post, wake))
        await woken
        if self._error:
            raise self._error
        return self._result

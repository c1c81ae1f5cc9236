"""One caller's passage through a compiled model."""

from __future__ import annotations

import itertools
from contextvars import Context
from typing import TYPE_CHECKING, Any

from .mailbox import Action, LoopMailbox, Mailbox

if TYPE_CHECKING:
    import anyio

    from .flight import Flight
    from .route import Route

_next_number = itertools.count().__next__


class Call:
    """What most calls never set is left to the class, since building one is on the hot path."""

    outputs: list[Any]
    error: BaseException | None = None
    done = False
    """It has its outputs or its error, or its caller has left. Flights that carry it may still be running."""
    admitted = False
    runs_here = False
    """It is likely to run on the thread that starts it."""
    is_expected = False
    """Workers are on their way to its queue already, so nobody need start it."""
    flights: tuple[Flight, ...] = ()

    mailbox: Mailbox
    wake: Action | None = None
    """Posted to `mailbox` when the call is done."""

    staged: list[Any]
    """On a route that branches: the values gathered so far for each lane, and last for the caller."""
    unmet: list[int]

    context: Context
    home: LoopMailbox | None = None
    """Where its `async def` stages run."""
    errands: tuple[anyio.Event, ...] = ()
    """One for each such stage that has started, set when it has ended."""
    aside = False
    """It was made by a stage that holds what it would queue for, so it passes every queue."""

    def __init__(self, route: Route, priority: float) -> None:
        self.route = route
        self.priority = priority
        self.number = _next_number()

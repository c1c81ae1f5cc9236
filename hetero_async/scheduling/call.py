"""A call, and a batch of calls."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from contextvars import Context
from threading import get_ident
from typing import TYPE_CHECKING, Any

from ..device import Cancel

if TYPE_CHECKING:
    import anyio

    from .costs import Costs
    from .nesting import Holder
    from .queue import Queue, Request
    from .route import Route
    from .trials import Trial
    from .wakers import LoopWaker, Waker

# A call's state only ever grows. From DONE on it has ended.
HELD, QUEUED, RUNNING, DONE, FAILED, CANCELLED, DELIVERED = range(7)


class Call:
    """One caller's request. If its route has several legs, each leg gets a *part*, which is a Call of its own.

    What most calls never set is left to the class, since making one is on the hot path.
    """

    state: int
    outputs: list[Any]
    error: BaseException | None

    # While it waits for a leg, or runs in one.
    queue: Queue
    values: list[Any]
    key: Hashable
    """Equal for calls that may share a run."""
    costs: Costs
    rows: int
    queued_at: float
    batch: Batch | None = None

    # On a route of several legs.
    whole: Call | None = None
    parts: dict[int, Call] | None
    staged: list[Any]
    """The values gathered so far for each leg, and last for the caller."""
    blobs: dict[str, Any] | None = None
    """All that have passed between its legs, if its route has a witness."""

    # While its caller sleeps.
    waker: Waker | None
    sleeper: Any = None

    # On a route with Python stages.
    context: Context
    loop: LoopWaker | None = None
    """Where its `async def` stages run."""
    async_stages: tuple[anyio.Event, ...] = ()
    """One for each such stage that has started, set when that has ended."""

    # If it was made inside a Python stage, and might have to wait for that very stage.
    holder: Holder | None
    skips_queues = False
    """That stage waits for it, so it takes that stage's slot."""
    runs_on: Waker | None = None
    """The thread that does its work meanwhile, in place of the stage's worker."""

    def __init__(self, route: Route, priority: float) -> None:
        self.route, self.priority, self.state = route, priority, HELD
        self.holder = self.parts = self.waker = self.error = None  # these are read often, and quicker from here


class Batch:
    """Calls that pass through one leg's stages together."""

    values: list[Any]
    ready_at: list[float]
    """When each call became ready for the next stage."""
    step: int
    """How many of the leg's stages have run."""
    seconds: float
    variant: str
    """The one that ran it. Empty if it took the careful way, so that its time says nothing."""
    has_worker = False
    """It counts against the streams of its leg's first stage."""
    is_waiting = False
    """It is in a pool's queue."""
    is_crowded = False
    """Other work wants the cores too."""
    could_grow = False
    """More calls would have joined it, had the leg been ready for batches."""
    could_pack = False
    """Calls of other shapes were waiting when it was formed."""
    is_packed = False
    is_merged = False
    """It is the only run, though there are other calls. It takes all that wait, and has every core."""
    merging: Trial | None = None
    """The trial that it counts in."""
    unblocked: Sequence[Call] = ()
    """Parts for other legs that could start as soon as its calls were admitted."""
    request: Request | None = None
    """For another worker, since more calls wait."""

    def __init__(self, queue: Queue, calls: list[Call], rows: int) -> None:
        self.queue, self.calls, self.rows = queue, calls, rows
        self.cancel, self.step, self.seconds, self.variant = Cancel(len(calls)), 0, 0.0, ""
        self.thread: int | None = get_ident()
        """The one that started it, until a worker has taken over."""

"""The time budget of one measurement, and the work that it must be able to cut short."""

import sys
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager
from time import perf_counter
from typing import Any, TypeVar

import anyio

from ..compiling.devices import HostedDevices
from ..compiling.hosts import Host, Hosts
from ..config import Options
from ..device import Cancel, Settings
from ..threads import start_thread, thread_budget

_Result = TypeVar("_Result")

_POLL_SECONDS = 0.05
_USUAL_SECONDS, _SECONDS_WITH_TOLERANCE = 10.0, 60.0


class RunError(Exception):
    """A stage compiled, and then failed on an example."""


class FunctionError(RunError):
    """It was one of the user's functions that failed, so no other placement would do better."""


class Harness:
    def __init__(self, devices: HostedDevices, options: Options, is_stopped: Callable[[], bool] | None) -> None:
        """`is_stopped` is given for a measurement in the background, which shows no progress."""
        self.devices, self.options, self._is_stopped = devices, options, is_stopped or bool
        self._budget = options.measure_seconds or (_SECONDS_WITH_TOLERANCE if options.tolerance else _USUAL_SECONDS)
        self._start = perf_counter()
        self.show: Callable[[str], object] = lambda what: None
        self.stack = ExitStack()
        """For what must be freed at the end."""
        if is_stopped is None and sys.stderr is not None and sys.stderr.isatty():
            self.show = self.stack.enter_context(self._progress())

    def close(self) -> None:
        self.stack.close()

    @contextmanager
    def _progress(self) -> Iterator[Callable[[str], object]]:
        from rich.console import Console
        from rich.progress import BarColumn, Progress, TextColumn

        columns = TextColumn("{task.description}", markup=False), BarColumn()
        with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as progress:
            task = progress.add_task("Measuring", total=1)
            yield lambda what: progress.update(task, description=f"Measuring {what}", completed=self.spent)

    @property
    def spent(self) -> float:
        """The share of the time budget that has gone."""
        return 1.0 if self._is_stopped() else (perf_counter() - self._start) / self._budget

    @property
    def seconds_left(self) -> float:
        return (1 - self.spent) * self._budget

    def hosts(self, name: str) -> Hosts:
        return Hosts(Host(name, self.devices[name], self.devices.properties(name)), (), self.devices.local)

    def settings(self, name: str, *, all_cores: bool) -> Settings:
        threads = self.options.threads or thread_budget() if all_cores and not self.devices[name].streams else 1
        return Settings(threads, 1, self.devices.properties(name))

    def run(self, work: Callable[[Cancel], _Result]) -> _Result:
        """On another thread, and cancelled when the budget ends."""
        if self.spent >= 1:
            raise RunError("the time was up")
        cancel, outcome = Cancel(), Future[_Result]()

        def attempt() -> None:
            try:
                outcome.set_result(work(cancel))
            except BaseException as error:
                outcome.set_exception(error)

        thread = start_thread(attempt, "measuring")
        try:
            while thread.is_alive() and self.spent < 1:
                thread.join(_POLL_SECONDS)
        finally:
            if not outcome.done():
                cancel.request()
        thread.join()
        if error := outcome.exception():
            raise RunError(f"{type(error).__name__}: {error}") from error
        return outcome.result()

    def run_async(self, work: Callable[[], Awaitable[Any]]) -> Any:
        return self.run(lambda cancel: anyio.run(until_cancelled, work, cancel))


async def until_cancelled(work: Callable[[], Awaitable[Any]], cancel: Cancel) -> Any:
    async def watch() -> None:
        while not cancel.requested:
            await anyio.sleep(_POLL_SECONDS)
        tasks.cancel_scope.cancel()

    failure: Exception = InterruptedError("the time was up")
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(watch)
        try:
            return await work()
        except Exception as error:  # raised outside, or the task group would wrap it
            failure = error
        finally:
            tasks.cancel_scope.cancel()
    raise failure

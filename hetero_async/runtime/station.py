"""A stage as the pipeline sees it: its builds, its workers and its meter."""

import logging
import threading
from collections.abc import Sequence
from functools import partial

from attrs import evolve

from ..compiling.context import Context
from ..compiling.variant import BadCall, Variant, compile_variant
from ..device import KernelReport, Settings
from ..errors import ClosedError, HeteroError, InputError, StageError
from ..executor import Executor, Workers
from ..graph.model import Model
from ..planning.plan import StagePlan
from ..threads import after_fork, start_thread
from .statistics import Meter

_log = logging.getLogger("hetero_async")
_building = threading.Lock()  # builds in the background take turns, to leave the cores to requests


def _after_fork() -> None:
    global _building
    _building = threading.Lock()


after_fork(_after_fork)


class Station:
    """Compiles first for a lone call. What a crowd or a batch needs is built when one comes, off its path."""

    def __init__(
        self, plan: StagePlan, context: Context, executor: Executor, workers: Workers, settings: Settings
    ) -> None:
        self.plan = plan
        self.device = context.hosts.own.device
        self.context = evolve(context, is_closed=lambda: self._closed)
        self.executor = executor
        self.workers = workers
        self.settings = settings
        self.meter = Meter()
        self.lifted_model: Model | None = None
        self.lone: Variant
        self.crowd: Variant | None = None
        self.lifted: Variant | None = None
        """Takes any number of rows, where the stage's own model does not."""
        self._ordered: dict[str, threading.Thread] = {}
        self._ordering = threading.Lock()
        self._closed = False

    def compile(self, form: bytes | None = None) -> None:
        """Also to compile again, after `settings` has changed."""
        lone_threads = self.workers.lone_threads
        settings = evolve(self.settings, threads=lone_threads, streams=1) if lone_threads else self.settings
        try:
            build = compile_variant(self.context, "own", self.plan.model, settings, form)
            for each in build.builds:
                if not self.workers.pool.initialise(each.initialise_worker):
                    each.stock(settings.streams)
        except Exception as error:
            raise self.error("failed to compile", error) from error
        self.await_orders()
        self.lone, self.crowd = build, None if lone_threads else build
        self._ordered.pop("crowd", None)
        if self.lifted:
            self._build("lifted")

    def order(self, build: str) -> None:
        """Start on the "crowd" or the "lifted" build, unless that has been done."""
        if build not in self._ordered and getattr(self, build) is None:
            with self._ordering:
                if build not in self._ordered:
                    self._ordered[build] = start_thread(partial(self._build, build), "builder")

    def await_orders(self) -> None:
        for thread in list(self._ordered.values()):
            thread.join()

    def _build(self, name: str) -> None:
        model = self.lifted_model if name == "lifted" and self.lifted_model else self.plan.model
        try:
            with _building:
                if self._closed:
                    return
                build = compile_variant(self.context, "own" if name == "crowd" else name, model, self.settings)
                for each in build.builds:
                    each.stock(self.settings.streams)
        except Exception:
            if self._closed:  # which ends a remote build
                return
            _log.warning("%s goes on without its %s build", self, name, exc_info=True)
            if name == "crowd":
                self.crowd = self.lone
        else:
            if not self._closed:
                setattr(self, name, build)

    def variants(self) -> list[Variant]:
        if self._closed:
            raise ClosedError("the compiled model is closed")
        return list(dict.fromkeys(filter(None, (self.lone, self.crowd, self.lifted))))

    def export(self) -> bytes | None:
        return self.variants()[0].export()

    def kernels(self) -> Sequence[KernelReport] | None:
        """Of the variant that has run most."""
        reports = [kernels for variant in self.variants() if (kernels := variant.kernels()) is not None]
        return max(reports, key=lambda kernels: max((kernel.runs for kernel in kernels), default=0), default=None)

    def close(self) -> None:
        self._closed = True
        self.crowd = self.lifted = None
        vars(self).pop("lone", None)

    def error(self, what: str, cause: BaseException) -> HeteroError:
        if isinstance(cause, BadCall):
            return InputError(str(cause))
        error = StageError(f"{self} {what}: {type(cause).__name__}: {cause}", self.plan.index, self.plan.device)
        error.__cause__ = cause
        return error

    def __str__(self) -> str:
        nodes = self.plan.nodes
        span = repr(nodes[0]) if len(nodes) == 1 else f"{nodes[0]!r} to {nodes[-1]!r}"
        return f"stage {self.plan.index} on {self.plan.device} ({span})"


def streams_of(stations: Sequence[Station]) -> int:
    """Stations that share a pool share its streams."""
    return sum({id(station.workers.pool): station.workers.streams for station in stations}.values())

"""A compiled subgraph: its sessions, and the shortest way into them."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from hetero_async.device import Cancel, KernelReport, Program, Runner, Settings
from hetero_async.graph.model import Model

from .binding import CPU, FATAL_ONLY, ort
from .bound import BoundSession
from .kernels import kernels_of, kernels_seen
from .optimised import exported, is_worth_sharing, optimised, restored
from .profiling import ProfiledSession, Timing
from .sessions import Graph, Recipe, graph_of


class OrtProgram(Program):
    def __init__(self, provider: str, model: Model, settings: Settings, form: bytes | None = None) -> None:
        config, provider_options = (
            settings.properties.get(key, {}) for key in ("session_config", "provider_options")
        )
        self._recipe = Recipe(provider, settings.threads, config, provider_options)
        self._model = model
        self._profiling, self._in_place = settings.profiling, settings.in_place
        # A session owns its thread pool, so streams share one only when they use no pool.
        self._most_sessions = settings.streams if settings.threads > 1 else 1
        self._sessions: list[Callable[..., Any]] = []
        self._profiled: list[ProfiledSession] = []
        self._runners = 0
        self._lock = threading.Lock()

        self._source = self._graph = graph_of(model, provider)
        if provider == CPU and (form is not None or settings.profiling or is_worth_sharing(model)):
            # Only a saving is lost if the temporary folder is full, or the runtime refuses an optimised graph.
            with suppress(Exception):
                source, recipe = self._source, self._recipe
                self._add_session(optimised(source, recipe) if form is None else restored(form, source, recipe))
        if not self._sessions:
            self._add_session(self._source)

    def _add_session(self, graph: Graph) -> None:
        if self._profiling:
            self._profiled.append(ProfiledSession(partial(self._recipe.open, graph)))
            self._sessions.append(self._profiled[-1].run)
        elif self._in_place:
            self._sessions.append(BoundSession(self._recipe.open(graph), graph, self._in_place).run)
        else:
            # The public wrapper repeats checks that cost as much as a small model.
            self._sessions.append(self._recipe.open(graph)._sess.run)
        self._graph = graph

    def runner(self) -> Runner:
        with self._lock:
            if self._runners == len(self._sessions) < self._most_sessions:
                self._add_session(self._graph)
            session = self._sessions[self._runners % len(self._sessions)]
            self._runners += 1
        return _runner(session, self._graph)

    def export(self) -> bytes | None:
        return exported(self._graph) if self._graph.is_optimised else None

    def kernels(self) -> Sequence[KernelReport] | None:
        timings: dict[str, Timing] = {}
        for session in self._profiled:
            for name, timing in session.timings().items():
                timings[name] = timing.plus(timings[name]) if name in timings else timing
        graph = self._graph
        if self._recipe.provider == CPU and not self._profiling:
            with suppress(Exception):  # as when compiling
                graph = optimised(self._source, self._recipe)
        if graph.is_optimised:
            return kernels_of(graph, self._source, self._model, timings)
        return kernels_seen(self._source, self._model, timings) or None


def _new_options() -> tuple[Any, Callable[[], None]]:
    options = ort.RunOptions()
    options.log_severity_level = FATAL_ONLY
    return options, partial(setattr, options, "terminate", True)


def _runner(session: Callable[..., Any], graph: Graph) -> Runner:
    options, terminate = _new_options()
    only = graph.inputs[0] if len(graph.inputs) == 1 else None

    def run(inputs: Sequence[Any], cancel: Cancel) -> Any:
        nonlocal options, terminate
        cancel.interrupt = terminate
        try:
            if cancel.requested:
                raise InterruptedError
            # `strict` would cost a fifth of a small call. Holding `graph` keeps the session's weights alive.
            feed = {only: inputs[0]} if only else dict(zip(graph.inputs, inputs))  # noqa: B905
            return session(graph.outputs, feed, options)
        finally:
            cancel.interrupt = None
            if cancel.requested:
                options, terminate = _new_options()  # the flag may yet be set on the old ones

    return run

"""A compiled subgraph: its sessions, and the shortest way into them."""

from __future__ import annotations

import threading
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import partial
from typing import Any

from numpy import ndarray

from hetero_async.plugin import (
    HEAVY_BYTES,
    Array,
    Cancel,
    KernelReport,
    Model,
    Program,
    Runner,
    Settings,
    cached_property,
    owned,
    size_of,
    thread_budget,
)

from ..early_loading import EarlyLoads
from .attention import with_plain_attention
from .binding import CPU
from .family import Family
from .forms import exported, restored, threads_of
from .kernels import kernels_of, kernels_seen
from .opening import Session, most_sessions, open_session
from .optimised import optimised
from .profiling import ProfiledSession, Timing
from .sessions import Graph, Provider, Recipe, graph_of

_early_loads = EarlyLoads[tuple[Family, Graph, Session]]()


def start_opening(form: bytes) -> AbstractContextManager[None]:
    if (threads := threads_of(form)) is None or threads > thread_budget():
        return nullcontext()
    recipe, family = Recipe(CPU, threads), Family()

    def load() -> tuple[Family, Graph, Session]:
        graph = restored(form, None, family)
        return family, graph, open_session(graph, recipe, family)

    return _early_loads.loading(form, recipe, load)


class OrtProgram(Program):
    def __init__(self, own: Provider, model: Model, settings: Settings, form: bytes | None = None) -> None:
        provider, config = own.name, settings.properties.get("session_config", {})
        provider_options = {**dict(own.options), **settings.properties.get("provider_options", {})}
        self._recipe = Recipe(provider, settings.threads, config, provider_options)
        self._model, self._family = model, Family.named(settings.family)
        self._profiling, self._in_place = settings.profiling, settings.in_place
        self._streams = settings.streams
        self._sessions: list[Session] = []
        self._profiled: list[ProfiledSession] = []
        self._runners = 0
        self._lock = threading.Lock()

        early = None if form is None or settings.profiling else _early_loads.take(form, self._recipe)
        if early:
            self._family, self._graph, session = early
            self._sessions.append(session)
            self._family.take_name(settings.family)
        elif provider == CPU and form is not None:
            with suppress(Exception):  # only a saving is lost if the runtime refuses an optimised graph
                self._add_session(restored(form, lambda: self._source, self._family))
        if provider == CPU and not self._sessions and (settings.profiling or self._is_heavy()):
            with suppress(Exception):
                self._add_session(optimised(self._source, self._recipe, self._family))
        if not self._sessions:
            self._add_session(self._source)
        self._most_sessions = settings.streams  # a session owns its thread pool
        if settings.threads == 1:
            self._most_sessions = (
                1 if settings.profiling else most_sessions(self._graph, self._sessions[0], settings.streams)
            )

    @cached_property
    def _source(self) -> Graph:
        provider = self._recipe.provider
        needs_plain = self._in_place and provider != CPU
        return graph_of(with_plain_attention(self._model) if needs_plain else self._model, provider)

    def _is_heavy(self) -> bool:
        return size_of(self._source.files.values()) >= HEAVY_BYTES

    def _add_session(self, graph: Graph) -> None:
        self._sessions.append(self._open(graph))
        self._graph = graph

    def _open(self, graph: Graph) -> Session:
        if self._profiling:
            self._profiled.append(ProfiledSession(partial(self._recipe.open, graph)))
            return Session(self._profiled[-1].run)
        return open_session(graph, self._recipe, self._family, self._in_place, self._streams)

    def runner(self) -> Runner:
        with self._lock:
            if self._runners == len(self._sessions) < self._most_sessions:
                self._add_session(self._graph)
            session = self._sessions[self._runners % len(self._sessions)]
            self._runners += 1
        return _runner(session, self._graph)

    def export(self) -> bytes | None:
        return exported(self._graph, lambda: self._source, self._recipe) if self._graph.is_optimised else None

    def trim(self) -> None:
        for session in self._sessions if self._recipe.provider == CPU else ():
            session.trim()

    def spare_weights(self) -> Iterable[Array]:
        source = vars(self).get("_source")  # a restored program may never have needed it
        return [*self._graph.matrix_files, *(source.files.values() if source else ())]

    def kernels(self) -> Sequence[KernelReport] | None:
        timings: dict[str, Timing] = {}
        for session in self._profiled:
            for name, timing in session.timings().items():
                timings[name] = timing.plus(timings[name]) if name in timings else timing
        graph = self._graph
        if self._recipe.provider == CPU and not self._profiling:
            with suppress(Exception):  # as when compiling
                graph = optimised(self._source, self._recipe, self._family)
        if graph.is_optimised:
            return kernels_of(graph, self._source, self._model, timings)
        return kernels_seen(self._source, self._model, timings) or None


def _runner(session: Session, graph: Graph) -> Runner:
    run_session, _, new_options, copies_outputs = session
    options, terminate = new_options()
    only = graph.inputs[0] if len(graph.inputs) == 1 else None

    def run(inputs: Sequence[Any], cancel: Cancel) -> Any:
        nonlocal options, terminate
        cancel.interrupt = terminate
        try:
            if cancel.requested:
                raise InterruptedError
            # `strict` would cost a fifth of a small call. Holding `graph` keeps the session's weights alive.
            feed = {only: inputs[0]} if only else dict(zip(graph.inputs, inputs))  # noqa: B905
            outputs = run_session(graph.outputs, feed, options)
            if copies_outputs:
                return outputs
            # Each lies in the session's arena, and would keep all of it alive.
            return [each.copy() if type(each) is ndarray else owned(each) for each in outputs]
        finally:
            cancel.interrupt = None
            if cancel.requested:
                options, terminate = new_options()  # the flag may yet be set on the old ones

    return run

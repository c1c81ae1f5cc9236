"""Calls that give an input which has a default.

The model's own stages hold every default as a constant. Such calls take other stages, compiled when first needed,
in which all the defaults that were ever given are inputs. So a model has one such plan, whatever its callers give.
"""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import anyio
from numpy import ndarray

from ..compiling.compiled_plan import CompiledPlan
from ..graph.model import Model
from ..graph.transform.defaults import as_inputs, defaults_of
from ..scheduling.lifetime import ModelHandle
from ..scheduling.route import Route
from ..threads import start_thread
from .inputs import InputReader

Given: TypeAlias = dict[str, Any]

_POLL_SECONDS = 0.002


class _Variant(NamedTuple):
    route: Route
    defaults: dict[str, Any]
    """Those that are inputs in it, in their order. They come after all others."""


class _Build(NamedTuple):
    names: frozenset[str]
    ended: Future[None]


class Overrides:
    def __init__(self, handle: ModelHandle, source: Model, compile_plan: Callable[[Model], CompiledPlan]) -> None:
        self._handle, self._source, self._compile_plan = handle, source, compile_plan
        defaults = defaults_of(source)
        self.ports = tuple(defaults)
        self.arrays = {port.name: constant.array for port, constant in defaults.items()}
        self._own = frozenset(value.name for value in source.inputs)
        self._reader = InputReader(self.ports)
        self._variant: _Variant | None = None
        self._build: _Build | None = None
        self._lock = threading.Lock()

    def name_of(self, key: Any) -> str | None:
        name = getattr(key, "name", key)
        return name if name in self.arrays else None

    def are_in(self, inputs: Any) -> bool:
        if type(inputs) is ndarray or (type(inputs) is dict and self._own.issuperset(inputs)):  # most calls
            return False
        return isinstance(inputs, Mapping) and any(map(self.name_of, inputs))

    def split(self, inputs: Any) -> tuple[Any, Given]:
        """The model's own inputs, and what is given in place of defaults. Those have names but no positions."""
        if not self.are_in(inputs):
            return inputs, {}
        reader = self._reader
        given = {n: reader.conform(reader.position(n), v) for k, v in inputs.items() if (n := self.name_of(k))}
        return {key: value for key, value in inputs.items() if not self.name_of(key)}, given

    async def prepare(self, given: Given) -> None:
        """After this, `route` does not block. A call that gives nothing needs neither."""
        while build := self._build_for(given):
            while not build.ended.done():
                await anyio.sleep(_POLL_SECONDS)
            self._wait(build, given)

    def route(self, given: Given, values: list[Any]) -> Route:
        """The route for a call. Its `values` are extended by those that the route needs."""
        while build := self._build_for(given):
            self._wait(build, given)
        variant = self._variant
        assert variant is not None
        values += [given.get(name, default) for name, default in variant.defaults.items()]
        return variant.route

    def _wait(self, build: _Build, given: Given) -> None:
        if (error := build.ended.exception()) and build.names == given.keys():  # else it is another caller's
            raise error

    def _build_for(self, given: Given) -> _Build | None:
        if self._variant and given.keys() <= self._variant.defaults.keys():
            return None
        self._handle.dispatcher.check_open()
        with self._lock:
            if self._build is None or self._build.ended.done():
                build = _Build(frozenset(given), Future())
                helpers = self._handle.lifetime.helpers
                helpers[:] = [
                    *filter(threading.Thread.is_alive, helpers),
                    start_thread(partial(self._run, build), "loader"),
                ]
                self._build = build
            return self._build

    def _run(self, build: _Build) -> None:
        try:
            self._extend(build.names)
        except BaseException as error:
            build.ended.set_exception(error)
        else:
            build.ended.set_result(None)

    def _extend(self, names: frozenset[str]) -> None:
        lifetime, earlier = self._handle.lifetime, self._variant.defaults if self._variant else {}
        if names <= earlier.keys():
            return
        defaults = {name: array for name, array in self.arrays.items() if name in names or name in earlier}
        with lifetime.lending():
            lifetime.own(compiled := self._compile_plan(as_inputs(self._source, defaults)))
            others = [port.name for port in compiled.plan.inputs if port.name not in defaults]
            route = self._handle.dispatcher.serve_beside(compiled, [*others, *defaults])
        weakref.finalize(route, lifetime.retire, compiled).atexit = False
        self._variant = _Variant(route, defaults)

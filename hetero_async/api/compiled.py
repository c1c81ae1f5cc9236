"""A plan whose stages are compiled and have their workers."""

from __future__ import annotations

import io
from collections.abc import AsyncGenerator, AsyncIterable, Iterable, Mapping
from contextlib import AbstractContextManager
from numbers import Integral
from typing import TYPE_CHECKING, Any, Self

from attrs import evolve

from ..compiling.compiled_plan import CompiledPlan
from ..errors import ConfigError, RequestError
from ..graph.model import Model
from ..graph.types import Port
from ..planning.plan import Plan
from ..properties import as_mapping
from ..scheduling.lifetime import ModelHandle
from ..scheduling.statistics import Statistics
from .awaiting import blocking_outcome, outcome
from .outputs import Outputs
from .parts import Parts
from .properties import get_property, set_properties
from .recorder import Recorder
from .request import HeteroAsyncInferRequest
from .stage import Stage
from .streaming import stream
from .warming import warm_up

if TYPE_CHECKING:
    from ..formats.blob import BlobTarget
    from ..report.trace import Trace


class CompiledModel:
    """It belongs to no event loop or thread."""

    def __init__(self, handle: ModelHandle, compiled: CompiledPlan) -> None:
        self.parts = Parts(handle, compiled)
        """For the library's other modules."""
        self.options = handle.dispatcher.options
        self.inputs, self.outputs = self.parts.reader.index.ports, self.parts.outputs.ports
        self.loaded_from_cache = False
        self._dispatcher, self._has_state = handle.dispatcher, bool(compiled.plan.states)
        self._take, self._submit = self.parts.reader.take, handle.dispatcher.submit
        self._recorder = Recorder(handle.dispatcher)

    async def infer(self, inputs: Any = None, *, priority: float = 0) -> Outputs:
        """`inputs` is a mapping by name or index, a sequence, or one array. A higher priority goes first."""
        if self._has_state:
            raise self._needs_request()
        if self.parts.overrides and self.parts.overrides.are_in(inputs):
            return await HeteroAsyncInferRequest(self).infer(inputs, priority=priority)
        dispatcher = self._dispatcher
        call = dispatcher.new_call(dispatcher.route, priority)
        return Outputs(self.parts.outputs, await outcome(dispatcher, call, self._submit, self._take(inputs)))

    def infer_sync(self, inputs: Any = None, *, priority: float = 0) -> Outputs:
        if self._has_state:
            raise self._needs_request()
        dispatcher, parts = self._dispatcher, self.parts
        if dispatcher.route.has_async or (parts.overrides and parts.overrides.are_in(inputs)):
            return HeteroAsyncInferRequest(self).infer_sync(inputs, priority=priority)
        call = dispatcher.new_call(dispatcher.route, priority)
        return Outputs(parts.outputs, blocking_outcome(dispatcher, call, self._submit, self._take(inputs)))

    def map(
        self, frames: Iterable[Any] | AsyncIterable[Any], *, priority: float = 0
    ) -> AsyncGenerator[Outputs, None]:
        """The outputs for each frame, in order, with a bounded number under way. Frames are copied."""
        if self._has_state:
            raise self._needs_request()
        return stream(self.parts, frames, priority)

    def create_infer_request(self, *, reserve: int = 0) -> HeteroAsyncInferRequest:
        """`reserve` is how many positions its cache is expected to reach, which count against `cache_memory`."""
        self._dispatcher.check_open()
        if not (isinstance(reserve, Integral) and reserve >= 0):
            raise ConfigError(f"reserve must be a number of positions, not {reserve!r}")
        return HeteroAsyncInferRequest(self, int(reserve))

    def _needs_request(self) -> RequestError:
        return RequestError("the model has state, which lives in a request: use create_infer_request().infer(...)")

    async def warm_up(self, inputs: Any = None) -> None:
        """Run every stream of every stage once, and complete the self-check.

        Without inputs it invents some, and calls none of your Python functions.
        """
        if overrides := self.parts.overrides:
            inputs, given = overrides.split(inputs)
            if given:
                await overrides.prepare(given)
        await warm_up(self.parts, inputs)

    # Describing

    @property
    def overridable_inputs(self) -> tuple[Port, ...]:
        """The inputs that have a default. They are not among `inputs`, and a call may give them by name."""
        return self.parts.overrides.ports if self.parts.overrides else ()

    @property
    def stages(self) -> tuple[Stage, ...]:
        return self.parts.routes[0][1]

    @property
    def plan(self) -> Plan:
        """Its notes say what the self-check has repaired, or left unchecked, so far."""
        (route, _), plan, notes = self.parts.routes[0], self.parts.plan, self.parts.findings.notes
        if self.parts.caching and (cache := self.parts.caching.describe(self.options.profiling)):
            plan = evolve(plan, cache=cache)
        refusals = [queue.leg.sharing.refusals for queue in route.queues]
        if not (notes or any(map(any, refusals))) or len(refusals) != len(plan.legs):  # as it changes its plan
            return plan
        legs = []
        for leg, (stacking, packing) in zip(plan.legs, refusals, strict=True):
            legs.append(evolve(leg, batching=None, refusal=stacking) if stacking else leg)
            legs[-1] = evolve(legs[-1], packing_refusal=stacking or packing)
        return evolve(plan, legs=tuple(legs), notes=tuple(dict.fromkeys((*plan.notes, *notes))))

    @property
    def blob_name_map(self) -> dict[str, str]:
        return self.parts.plan.blob_name_map

    @property
    def optimal_number_of_infer_requests(self) -> int:
        """How many calls at once keep every stage busy. More allow batches."""
        return self._dispatcher.slots

    def get_property(self, key: str) -> Any:
        """`"SUPPORTED_PROPERTIES"` lists the keys."""
        return get_property(key, self.parts.plan, self._dispatcher, self.loaded_from_cache)

    def set_property(self, properties: Mapping[str, Any] | tuple[str, Any]) -> None:
        """Only `PERF_COUNT` can be changed. That compiles each stage again, while calls go on."""
        self.options = set_properties(as_mapping(properties), self.parts.plan, self._dispatcher)

    def export_model(self, target: BlobTarget | None = None) -> io.BytesIO | None:
        """Write what `import_model` reads to a path or a binary stream. With neither, a new stream is returned."""
        from .exporting import export

        return export(self.parts, target)

    def get_runtime_model(self) -> Model:
        """The kernels that really run, as ExecutionNodes joined across stages."""
        from .inspecting import runtime_model_of

        return runtime_model_of(self)

    def input(self, key: Any = None) -> Port:
        return self.parts.reader.index.port(key, "input")

    def output(self, key: Any = None) -> Port:
        return self.parts.outputs.port(key, "output")

    def statistics(self, *, reset: bool = False) -> Statistics:
        """With `reset`, counting starts again after these figures."""
        return self._recorder.statistics(reset=reset)

    def recorder(self) -> Recorder:
        """Its `statistics()` count from now, and leave the model's own alone."""
        return Recorder(self._dispatcher)

    def reset_statistics(self) -> None:
        self.statistics(reset=True)

    def trace(self, limit: int = 100_000) -> AbstractContextManager[Trace]:
        """Records each run of each stage within the block. It keeps the last `limit` passages of a request."""
        from .tracing import tracing

        return tracing(self._dispatcher, self.parts.plan.name, limit)

    def _repr_html_(self) -> str:
        return self.plan._repr_html_()

    def _repr_svg_(self) -> str:
        return self.plan._repr_svg_()

    def __repr__(self) -> str:
        inputs, outputs = (", ".join(map(str, ports)) for ports in (self.inputs, self.outputs))
        devices = ", ".join(dict.fromkeys(stage.plan.device for stage in self._dispatcher.stages)) or "no device"
        return f"<CompiledModel {self.parts.plan.name!r} ({inputs}) -> ({outputs}) on {devices}>"

    # Closing

    def close(self) -> None:
        """Refuse new calls and fail the queued ones. Those that have started finish."""
        self.parts.handle.lifetime.close(drop_queued=True)

    async def aclose(self) -> None:
        """Refuse new calls, and wait for the accepted ones."""
        await self.parts.handle.lifetime.aclose()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.aclose()

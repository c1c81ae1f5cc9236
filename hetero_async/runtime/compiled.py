"""A plan whose stages are compiled and have their workers."""

from __future__ import annotations

import io
from collections.abc import AsyncGenerator, AsyncIterable, Iterable, Mapping
from contextlib import AbstractContextManager
from functools import partial
from time import perf_counter
from typing import TYPE_CHECKING, Any, Self

import anyio.lowlevel
from attrs import evolve

from ..errors import RequestError
from ..graph.model import Model
from ..graph.python_op import Function
from ..graph.types import Port
from ..planning.device_list import DeviceList
from ..planning.plan import Plan
from ..properties import as_mapping
from .awaiting import in_thread, outcome
from .inputs import InputReader
from .lifetime import Lease
from .outputs import Outputs, PortIndex
from .properties import get_property, set_properties
from .request import HeteroAsyncInferRequest
from .stage import Stage
from .state import state_ports
from .statistics import Statistics
from .streaming import Window, stream
from .warming import prime, random_inputs

if TYPE_CHECKING:
    from ..formats.blob import BlobTarget
    from ..report.trace import Trace


class CompiledModel:
    """It belongs to no event loop or thread."""

    def __init__(self, lease: Lease, plan: Plan, devices: DeviceList) -> None:
        self._plan = plan
        self.options = lease.pipeline.options
        state_inputs, state_outputs = state_ports(plan.states)
        self.inputs = plan.inputs[: len(plan.inputs) - state_inputs]
        self.outputs = plan.outputs[: len(plan.outputs) - state_outputs]
        self.stages = tuple(Stage(lease, plan, stage.index) for stage in plan.stages)
        self.loaded_from_cache = False
        self._devices = devices
        self._functions: Mapping[str, Function] = {}
        self._lease = lease
        self._pipeline = lease.pipeline
        self._reader = InputReader(self.inputs)
        self._output_index = PortIndex(self.outputs)
        self._is_stateful = bool(plan.states)
        self._counted_since = perf_counter()

    async def infer(self, inputs: Any = None, *, priority: float = 0) -> Outputs:
        """`inputs` is a mapping by name or index, a sequence, or one array. A higher priority goes first."""
        if self._is_stateful:
            raise self._needs_request()
        pipeline = self._pipeline
        call = pipeline.new_call(pipeline.route, priority)
        pipeline.submit(call, self._reader.read(inputs))
        return Outputs(self._output_index, await outcome(pipeline, call))

    def infer_sync(self, inputs: Any = None, *, priority: float = 0) -> Outputs:
        if self._is_stateful:
            raise self._needs_request()
        return HeteroAsyncInferRequest(self).infer_sync(inputs, priority=priority)

    def map(
        self, frames: Iterable[Any] | AsyncIterable[Any], *, priority: float = 0
    ) -> AsyncGenerator[Outputs, None]:
        """The outputs for each frame, in order, with a bounded number under way. Frames are copied."""
        if self._is_stateful:
            raise self._needs_request()
        return stream(self._pipeline, Window(self._pipeline, self._reader, priority), frames, self._wrap)

    def create_infer_request(self) -> HeteroAsyncInferRequest:
        self._pipeline.check_open()
        return HeteroAsyncInferRequest(self)

    def _wrap(self, outputs: list[Any]) -> Outputs:
        return Outputs(self._output_index, outputs[: len(self.outputs)])

    def _needs_request(self) -> RequestError:
        return RequestError("the model has state, which lives in a request: use create_infer_request().infer(...)")

    async def warm_up(self, inputs: Any = None) -> None:
        """Run every stream of every stage once, on random inputs if none are given."""
        values = self._reader.read(random_inputs(self.inputs) if inputs is None else inputs)
        blobs = {port.name: value for port, value in zip(self.inputs, values, strict=True)}
        blobs |= {self._plan.inputs[slot.input_index].name: slot.initial_for(values) for slot in self._plan.states}
        await anyio.lowlevel.checkpoint()
        for stage, station in zip(self.stages, self._pipeline.stations, strict=True):
            stage_inputs = stage.arrange(blobs)
            blobs = await stage.infer(blobs)
            try:
                await in_thread(partial(prime, station, stage_inputs))
            except Exception as error:
                self._pipeline.check_open()
                raise station.error("failed", error) from error

    # Describing

    @property
    def plan(self) -> Plan:
        """Its notes say what the self-check has repaired, or left unchecked, so far."""
        plan, notes = self._plan, self._pipeline.findings.notes
        if not notes:
            return plan
        refusals = (lane.sharing.refusal for lane in self._pipeline.route.lanes)
        legs = [
            evolve(leg, batching=None, refusal=why) if why else leg
            for leg, why in zip(plan.legs, refusals, strict=True)
        ]
        return evolve(plan, legs=tuple(legs), notes=tuple(dict.fromkeys((*plan.notes, *notes))))

    @property
    def blob_name_map(self) -> dict[str, str]:
        return self._plan.blob_name_map

    @property
    def optimal_number_of_infer_requests(self) -> int:
        """How many calls at once keep every stage busy. More allow batches."""
        return self._pipeline.slots

    def get_property(self, key: str) -> Any:
        """`"SUPPORTED_PROPERTIES"` lists the keys."""
        return get_property(key, self._plan, self._pipeline, self.loaded_from_cache)

    def set_property(self, properties: Mapping[str, Any] | tuple[str, Any]) -> None:
        """Only `PERF_COUNT` can be changed. That compiles each stage again, while calls go on."""
        self.options = set_properties(as_mapping(properties), self._plan, self._pipeline)

    def export_model(self, target: BlobTarget | None = None) -> io.BytesIO | None:
        """Write what `import_model` reads to a path or a binary stream. With neither, a new stream is returned."""
        from .exporting import export

        return export(self._plan, self._pipeline, self._functions, target)

    def get_runtime_model(self) -> Model:
        """The kernels that really run, as ExecutionNodes joined across stages."""
        from .inspecting import runtime_model_of

        return runtime_model_of(self)

    def input(self, key: Any = None) -> Port:
        return self._reader.index.port(key, "input")

    def output(self, key: Any = None) -> Port:
        return self._output_index.port(key, "output")

    def statistics(self, *, reset: bool = False) -> Statistics:
        """With `reset`, counting starts again after these figures."""
        pipeline, now = self._pipeline, perf_counter()
        depths = [0] * len(self.stages)
        with pipeline.lock:
            counts = pipeline.completed, pipeline.failed, pipeline.cancelled, pipeline.rejected
            load = pipeline.flying, pipeline.outstanding - pipeline.flying
            for lane in pipeline.lanes:
                lane.count_waiting(depths)
            if reset:
                pipeline.completed = pipeline.failed = pipeline.cancelled = pipeline.rejected = 0
        seconds, self._counted_since = now - self._counted_since, now if reset else self._counted_since
        stages = [
            station.meter.read(stage.index, stage.device, stage.streams, depth, reset=reset)
            for stage, station, depth in zip(self.stages, pipeline.stations, depths, strict=True)
        ]
        return Statistics(*counts, *load, seconds, tuple(stages))

    def reset_statistics(self) -> None:
        self.statistics(reset=True)

    def trace(self, limit: int = 100_000) -> AbstractContextManager[Trace]:
        """Records each run of each stage within the block. It keeps the last `limit` passages of a request."""
        from .tracing import tracing

        return tracing(self._pipeline, self._plan.name, limit)

    def _repr_html_(self) -> str:
        return self.plan._repr_html_()

    def _repr_svg_(self) -> str:
        return self.plan._repr_svg_()

    def __repr__(self) -> str:
        inputs, outputs = (", ".join(map(str, ports)) for ports in (self.inputs, self.outputs))
        devices = ", ".join(dict.fromkeys(stage.device for stage in self.stages)) or "no device"
        return f"<CompiledModel {self._plan.name!r} ({inputs}) -> ({outputs}) on {devices}>"

    # Closing

    def close(self) -> None:
        """Refuse new calls and fail the queued ones. Those that have started finish."""
        self._lease.lifetime.close(drop_queued=True)

    async def aclose(self) -> None:
        """Refuse new calls, and wait for the accepted ones."""
        await self._lease.lifetime.aclose()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.aclose()

"""One subgraph of a compiled model, which can be awaited alone."""

from collections.abc import Mapping, Sequence
from typing import Any

from ..compiling.stage import CompiledStage
from ..device import KernelReport
from ..errors import InputError
from ..graph.arrays import owned
from ..graph.types import Port
from ..lazy import cached_property
from ..planning.plan import Leg, Plan
from ..scheduling.lifetime import ModelHandle
from ..scheduling.route import Route
from .awaiting import outcome
from .inputs import InputReader


class Stage:
    def __init__(self, handle: ModelHandle, plan: Plan, stages: Sequence[CompiledStage], index: int) -> None:
        self._handle, self._plan, self._stages = handle, plan, stages
        self._whole_route = handle.dispatcher.route  # if the model changes its plan, this keeps the old stages open
        self._compiled = stages[index]
        self._own = plan.stages[index]
        self.index = index
        self.device = self._own.device
        self.executor = self._compiled.executor
        self.nodes = self._own.nodes
        """The names of its nodes."""
        self.model = self._own.model

    @property
    def inputs(self) -> tuple[Port, ...]:
        return self._own.inputs

    @property
    def outputs(self) -> tuple[Port, ...]:
        return self._own.outputs

    @property
    def streams(self) -> int:
        return self._compiled.workers.streams

    async def infer(self, blobs: Mapping[str, Any], *, priority: float = 0) -> dict[str, Any]:
        """The given blobs and this stage's. Each input is found under its blob's name or its own."""
        dispatcher, own = self._handle.dispatcher, self._own
        call = dispatcher.new_call(self._route, priority)
        outputs = await outcome(dispatcher, call, dispatcher.submit, self.arrange(blobs))
        if self._compiled.settings.resident_outputs:
            outputs = [self._compiled.device.to_host(value) for value in outputs]
        result = {**blobs, **dict(zip(own.writes, outputs, strict=True))}
        if self.index == len(self._plan.stages) - 1:
            self._add_borrowed_outputs(result)
        return result

    def arrange(self, blobs: Mapping[str, Any]) -> list[Any]:
        """This stage's inputs, in order."""
        if not isinstance(blobs, Mapping):
            raise InputError(f"a stage takes a mapping of blobs by name, not {type(blobs).__name__}")
        reader = self._reader
        pairs = enumerate(zip(self._own.reads, reader.index.ports, strict=True))
        return [reader.conform(index, self._find(blobs, blob, port)) for index, (blob, port) in pairs]

    def _find(self, blobs: Mapping[str, Any], blob: str, port: Port) -> Any:
        if blob in blobs:
            return blobs[blob]
        aliases = next((each.aliases for each in self._plan.inputs if each.name == blob), ())
        for name in (port.name, *aliases):
            if name in blobs:
                return blobs[name]
        for slot in self._plan.states:
            if self._plan.inputs[slot.input_index].name == blob:
                return slot.initial
            if slot.fresh_input_index is not None and self._plan.inputs[slot.fresh_input_index].name == blob:
                return self._plan.inputs[slot.input_index].name not in blobs
        raise InputError(f"stage {self.index} needs the blob {blob!r} ({port.type}), given {list(blobs)}")

    def _add_borrowed_outputs(self, blobs: dict[str, Any]) -> None:
        """Outputs that no stage writes under their own name: inputs, constants and repeats."""
        for port, source in zip(self._plan.outputs, self._plan.sources, strict=True):
            if port.name not in blobs and not (isinstance(source, str) and source not in blobs):
                blobs[port.name] = owned(blobs[source] if isinstance(source, str) else source)

    @cached_property
    def _reader(self) -> InputReader:
        return InputReader(self.inputs)

    @cached_property
    def _route(self) -> Route:
        dispatcher, own = self._handle.dispatcher, self._own
        alone = Leg((self.index,), own.reads, own.writes)
        shared = next(
            (leg for leg in self._plan.legs if leg.stages == alone.stages and leg.writes == own.writes), alone
        )
        return dispatcher.add_route(self._stages, [shared], own.reads, own.writes)

    def export(self) -> bytes | None:
        """The device's own compiled form, if it has one."""
        return self._compiled.export()

    def kernels(self) -> Sequence[KernelReport] | None:
        """What the device really runs, if it reports that."""
        return self._compiled.kernels()

    def __repr__(self) -> str:
        return f"<Stage {self.index} on {self.device}: {len(self.nodes)} nodes, executor {self.executor}>"

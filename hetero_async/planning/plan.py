"""What planning decides. Tensors that pass between stages are blobs, known by name."""

from collections.abc import Iterable, Mapping, Sequence

from attrs import evolve, field, frozen

from ..config import Options
from ..graph.model import Model
from ..graph.node import Value
from ..graph.transform.stateless import StateSlot
from ..graph.types import Array, Port
from .describing import describe
from .replicas import members_of


def ports_of(values: Iterable[Value]) -> tuple[Port, ...]:
    return tuple(Port(value.name, value.type, value.names[1:]) for value in values)


@frozen(eq=False)
class StagePlan:
    index: int
    device: str
    model: Model
    nodes: tuple[str, ...]
    reads: tuple[str, ...]
    """The blob that feeds each of the model's inputs."""
    reason: str = ""
    """Why the stage before could not run these nodes too."""

    @property
    def inputs(self) -> tuple[Port, ...]:
        return ports_of(self.model.inputs)

    @property
    def outputs(self) -> tuple[Port, ...]:
        return ports_of(self.model.outputs)

    @property
    def writes(self) -> tuple[str, ...]:
        """The blob that each of the model's outputs becomes."""
        return tuple(value.name for value in self.model.outputs)


@frozen(eq=False)
class Batching:
    """Proof that calls may share one run of a leg's stages, and how to join and part them.

    Calls are joined if each has one size along all its inputs' batch axes (its rows), and they agree in every
    other size and in the contents of the inputs that have no batch axis. An output is parted along its batch
    axis in proportion to rows. One with no batch axis is the same for every call.
    """

    axes: Mapping[str, int | None]
    """The batch axis of each blob that enters or leaves the leg."""
    lifted: tuple[Model, ...] | None = None
    """Where the stages' own models fix the batch size: one per stage that does not, with the same ports."""
    fills: Mapping[str, object] = field(factory=dict)
    """The value to pad each entering blob with, where the user allows padding."""
    length_axes: Mapping[str, tuple[int, ...]] = field(factory=dict)
    """The axes, of entering blobs with a fill and of leaving blobs, that have the call's one length."""


@frozen(eq=False)
class Leg:
    """Stages that a call, or a batch of calls, passes through one after another."""

    stages: tuple[int, ...]
    reads: tuple[str, ...]
    """Blobs that enter: the plan's inputs, or what earlier legs write."""
    writes: tuple[str, ...]
    """Blobs that leave: the plan's outputs, or what later legs read."""
    batching: Batching | None = None
    refusal: str = ""
    """Why calls are not batched, naming the node at fault."""
    packing_refusal: str = ""
    """What compiling or the self-check has found against packing them."""


@frozen
class Forecast:
    """What measurement found, and so predicts. All times are seconds per request."""

    stage_seconds: Sequence[float]
    """For a request that is alone."""
    batch_sizes: Sequence[int]
    """By stage, how many requests shared a run under load."""
    latency: float
    loads: Mapping[str, float]
    """By resource, under load. Empty if only latency was measured."""
    streams: Mapping[str, int]
    """For the devices that do better with another number than they would be given."""


@frozen(eq=False, repr=False)
class Plan:
    name: str
    devices: tuple[str, ...]
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    """Each input is the blob of its name. Both lists end with the ports that carry state."""
    sources: tuple[str | Array, ...]
    """For each output, the blob or the constant that it is."""
    stages: tuple[StagePlan, ...]
    legs: tuple[Leg, ...] = ()
    states: tuple[StateSlot, ...] = ()
    notes: tuple[str, ...] = ()
    options: Options | None = None
    """What it was made with."""
    forecast: Forecast | None = None
    cache: str = ""
    """In a compiled decoder's plan, whether its cache grows in place."""
    precision: str = ""
    """What `tolerance` has lowered it to. With "int8", the stages' models are quantised."""
    lone: "Plan | None" = None
    """For a call that finds no other under way, where measurement found other stages quicker for that."""
    source: Model | None = None
    """The whole model, if it has inputs with defaults. It is planned again for the calls that give those."""

    def _repr_html_(self) -> str:
        from ..report.graphs import draw_plan

        return draw_plan(self).html()

    def _repr_svg_(self) -> str:
        from ..report.graphs import draw_plan

        return draw_plan(self).svg()

    def __repr__(self) -> str:
        return describe(self)

    @property
    def used_devices(self) -> list[str]:
        """Those that run a stage, in order. Replicas count as their members."""
        stages = (*self.stages, *(self.lone.stages if self.lone else ()))
        return list(dict.fromkeys(name for stage in stages for name in members_of(stage.device)))

    def options_from(self, options: Options) -> Options:
        """Those that its stages are compiled with."""
        return options if self.precision in ("", "int8") else evolve(options, precision=self.precision)

    @property
    def blob_name_map(self) -> dict[str, str]:
        """From each parameter that a cut made to the result that feeds it."""
        pairs = (pair for stage in self.stages for pair in zip(stage.model.inputs, stage.reads, strict=True))
        return {value.name: blob for value, blob in pairs if value.name != blob}

"""What a device implements: say which nodes it cannot run, and compile a subgraph into a callable."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, ClassVar, Literal, Self, TypeAlias

from attrs import field, frozen

from .errors import DeviceError
from .graph.model import Model
from .graph.node import Node
from .graph.sizes.expressions import Dim
from .graph.sizes.site import Site
from .graph.types import Array


class Cancel:
    """Tells a running call that nobody waits for its result any more. The call may then raise anything.

    A runner either polls `requested`, or sets `interrupt` to a function, checks `requested`, runs, and sets
    `interrupt` back to None. The function is called from another thread, after `requested` has become true.
    """

    __slots__ = ("callers", "interrupt", "requested")

    def __init__(self, callers: int = 1) -> None:
        self.callers = callers  # how many requests share the call
        self.requested = False
        self.interrupt: Callable[[], object] | None = None

    def request(self) -> None:
        self.requested = True
        if interrupt := self.interrupt:
            interrupt()


Runner: TypeAlias = Callable[[Sequence[Any], Cancel], Any]
"""Takes a subgraph's inputs in order and returns its outputs in order. On PYTHON it may be `async def`.

Tensors are arrays of the declared type in native byte order. They may be strided or read-only.
"""


@frozen
class Checks:
    """What a proxy needs to gate and check a subgraph where it runs. All but `report` can be pickled."""

    label: str
    input_names: Sequence[str]
    later: Sequence[str] = ()
    """The names that follow the device's in the list."""
    verify_seconds: float = 0.0
    findings: Any = None
    """What was last reported, by this compiled model or the one that it was stored from. None keeps none."""
    report: Callable[[Any, Sequence[str]], None] | None = None
    """Takes the findings so far, as JSON data, and their notes."""
    packing: Any = None
    """Unless it is None, the packed variant is wanted, and this is what is known of its inputs' sizes."""


@frozen
class Settings:
    """How one subgraph is to be compiled."""

    threads: int = 1
    """How many cores one call may use."""
    streams: int = 1
    """How many calls will usually run at once."""
    properties: Mapping[str, Any] = field(factory=dict)
    """The device's `default_properties`, overridden by the user's."""
    profiling: bool = False
    dump_dir: str | None = None
    resident_outputs: frozenset[int] = frozenset()
    """Outputs that only stages with the same `memory` read. They may be returned as opaque handles."""
    in_place: int = 0
    """So many of the last outputs are written over as many of the last inputs, which are views of buffers, and are
    not returned. Only a device that `updates_in_place` is asked for that."""
    checks: Checks | None = None
    """Given only to a device that `is_proxy`."""
    family: str = ""
    """Unless it is empty, programs with the same one are variants of one stage, and should share their weights."""


@frozen
class KernelReport:
    """One node of the graph that a runtime really runs, after its own fusions."""

    name: str
    layer_type: str
    implementation: str = ""
    origins: tuple[str, ...] = ()
    """Names of the subgraph's nodes that went into it."""
    inputs: tuple[str, ...] = ()
    outputs: tuple[str, ...] = ()
    """Tensor names, which link kernels. The subgraph's own inputs and outputs keep theirs."""
    output_precisions: tuple[str, ...] = ()
    output_layouts: tuple[str, ...] = ()
    precision: str = ""
    runs: int = 0
    seconds: float = 0.0
    """In total over `runs`. Both are counted only while profiling."""


class Program(ABC):
    """A compiled subgraph that keeps something per stream, or offers more than running."""

    @abstractmethod
    def runner(self) -> Runner:
        """A runner that one thread at a time will call. Workers ask for theirs on their own thread."""

    def rehearse(self, runner: Runner, inputs: Sequence[Any]) -> None:
        """Ready one of its runners for such inputs. Only `warm_up` and the first compilation ask for that."""
        runner(inputs, Cancel())

    def export(self) -> bytes | None:
        """The compiled form, for `Device.restore`, if the runtime has one."""
        return None

    def kernels(self) -> Sequence[KernelReport] | None:
        """What runs, in order, if the runtime reports it."""
        return None

    def spare_weights(self) -> Iterable[Array]:
        """Those of which runs read little or nothing, since the runtime has its own copy. They are paged out."""
        return ()

    def trim(self) -> None:  # noqa: B027
        """Free the scratch memory that earlier runs have left. Others may be under way."""

    def close(self) -> None:  # noqa: B027
        """Its runners have been dropped. End whatever would outlast the program itself."""


class StateHandle(ABC):
    """A variable's value that its device keeps. A stage returns it as state, and gets it back in the next step."""

    @abstractmethod
    def to_array(self) -> Any:
        """A copy of the value."""

    def roll_back(self) -> None:  # noqa: B027
        """The step that was given it has failed or been cancelled, so what that step writes in place is void."""


class Buffer(ABC):
    """Float32 memory of [slots, heads, capacity, width], in which one variable of each stream grows in place.

    Any thread may `read` or `release`. The rest is for one thread at a time, and never during a run.
    """

    @abstractmethod
    def view(self, slots: range) -> Any:
        """What a runner is given for these slots."""

    @abstractmethod
    def read(self, slot: int, length: int) -> Array:
        """A copy of the first positions, as [heads, length, width]."""

    @abstractmethod
    def write(self, slot: int, array: Array) -> None:
        """The inverse of `read`."""

    def copy_from(self, smaller: Self, slot: int, length: int) -> None:
        self.write(slot, smaller.read(slot, length))

    def release(self, slot: int) -> None:  # noqa: B027
        """Its stream has ended. This is called from a finaliser."""

    def clear(self, slot: int, start: int) -> None:  # noqa: B027
        """What it holds from there on is void: another stream's, or that of a step which did not count."""


class Device(ABC):
    kind: Literal["CPU", "GPU", "NPU"] = "CPU"

    streams: int | None = None
    """How many calls the device runs at once. None if it computes on this process's cores."""

    default_properties: ClassVar[Mapping[str, Any]] = {}
    """The keys that `device_properties` may set, beside those that every device takes."""

    isolates_outputs = False
    """True promises that runners never write their inputs, and return writable arrays that share memory with
    nothing else. Otherwise they get read-only inputs, and their outputs are copied."""

    keeps_bytes = False
    """True promises that it moves arrays of `bytes` objects unchanged. Otherwise it is never given any."""

    needs_types = True
    """If an input's element type is unknown, compiling waits for a call that shows it."""

    restores_in_place = False
    """`restore` takes a read-only memoryview of the compiled form, and so needs no copy of it."""

    owns_threads = False
    """Each of its programs keeps threads of its own, if it is given more than one."""

    memory: str | None = None
    """Devices with the same `memory` accept each other's handles as inputs."""

    updates_in_place = False
    """It heeds `Settings.in_place`, and runs ONNX Runtime's GroupQueryAttention with `query_seqlens`."""

    captures = False
    """Shapes that have been rehearsed run much quicker. So static ones are rehearsed at once, and batches are
    filled up to the sizes that `warm_up` rehearses."""

    is_proxy = False
    """Its programs run elsewhere, behind a gate and a self-check of their own, so calls are only passed on."""

    checks_operands = True
    """True promises an error for sizes that do not fit together, an index out of range, a step of 0 and the like,
    as long as no operand is empty. Otherwise all that is checked before each run."""

    @property
    def needs_verifying(self) -> bool:
        """Whether its first answers are compared with NUMPY's."""
        return self.kind != "CPU"

    @classmethod
    def variants(cls) -> Sequence[str]:
        """What may follow the dot in this family's names on this machine, besides nothing."""
        return ()

    @classmethod
    def open(cls, variant: str | None) -> Self:
        """Start the device that an entry point's name, and what follows its dot, stand for."""
        if variant is not None:
            raise DeviceError(f"it has no variant {variant!r}")
        return cls()

    def configured(self, properties: Mapping[str, Any]) -> Device:
        """The device that a model with these properties uses. Raises DeviceError if it cannot work with them."""
        return self

    def lower_precisions(self) -> Sequence[str]:
        """Those in which this hardware is quicker, for `tolerance` to try.

        Each is a value of the property INFERENCE_PRECISION_HINT, or "int8" for a model that has been quantised.
        """
        return ()

    def reads_natively(self, node: Node) -> bool:
        """Whether to be given this node, which is not ONNX, as it is. By default a device sees it lowered."""
        return False

    @abstractmethod
    def decline(self, node: Node) -> str | None:
        """Why this node cannot run here, or None if it can. The nodes of its bodies are asked about in turn."""

    def survey(self, model: Model) -> Callable[[Node], str | None]:
        """`decline` for the nodes of one model. Override it where the answer depends on what feeds a node."""
        return self.decline

    def judge(self, model: Model, excluded: Collection[str]) -> Callable[[Node], str | None] | None:
        """For a proxy: the whole verdict on each node, with its bodies, its lowering and `exclude_ops` counted."""
        return None

    def takes_empty(self, node: Node) -> bool:
        """Whether the node is right when an operand or a result has no elements. If not, NUMPY runs that call."""
        return True

    def takes_non_finite(self, node: Node) -> bool:
        """Whether the node is right on NaN and infinity. If not, NUMPY runs the calls whose inputs hold any."""
        return True

    def limits(self, site: Site) -> Iterable[Dim]:
        """Further conditions under which the node is right, on what the size analysis knows of its operands."""
        return ()

    @abstractmethod
    def compile(self, model: Model, settings: Settings) -> Program | Runner:
        """A plain function must be safe to call from several threads at once. `model` must not be changed."""

    def new_buffer(self, shape: tuple[int, int, int, int]) -> Buffer | None:
        """For a device that `updates_in_place` in memory of its own. With None it is given arrays on the host."""
        return None

    def to_host(self, handle: Any) -> Any:
        """The array that one of this device's handles stands for."""
        return handle

    def fingerprint(self) -> str:
        """Changes whenever what it declines or compiles may change: with the runtime's version, the hardware."""
        return ""

    def start_restoring(self, compiled_form: Callable[[], bytes]) -> AbstractContextManager[object]:
        """On a cache hit, `restore` usually follows within this block. Work that needs no model may start now."""
        return nullcontext()

    def restore(self, compiled_form: bytes, model: Model, settings: Settings) -> Program | Runner:
        """The inverse of `Program.export`."""
        return self.compile(model, settings)


@frozen
class DeviceSource:
    """A device that may not have started yet."""

    name: str
    open: Callable[[], Device]
    """Starts it or raises DeviceError. It can be pickled if the device can, to start it in another process."""


def runner_of(compiled: Program | Runner) -> Runner:
    return compiled.runner() if isinstance(compiled, Program) else compiled

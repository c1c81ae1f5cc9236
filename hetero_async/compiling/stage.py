"""A stage with its workers and its variants."""

import logging
import os
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial

from attrs import evolve

from ..device import KernelReport, Settings
from ..errors import ClosedError, HeteroError, InputError, StageError
from ..executor import Executor, Workers
from ..graph.model import Model
from ..graph.types import TensorType, filler
from ..planning.packing import Hint
from ..planning.plan import StagePlan
from .builder import Job, builder
from .context import Context
from .gate import Shapes
from .in_place import InPlace
from .packed import compile_packed
from .programs import Build
from .trimming import SOON, Trimmer
from .variant import PACKED, BadCall, Variant, compile_variant

_log = logging.getLogger("hetero_async")


class CompiledStage:
    """The "lone" variant is compiled first. The others are built when needed, in the background."""

    def __init__(
        self, plan: StagePlan, context: Context, executor: Executor, workers: Workers, settings: Settings
    ) -> None:
        self.plan, self.executor, self.workers = plan, executor, workers
        self.settings = evolve(settings, family=os.urandom(8).hex())
        self.device = context.hosts.own.device
        self._trimmer = Trimmer(self, self._builds)
        self.context = evolve(context, is_closed=lambda: self._is_closed, trim=self._trimmer.order)
        self.lifted_model: Model | None = None
        """Takes any number of rows, where the stage's own model does not."""
        self.size_hints: Sequence[Hint] = ()
        self.in_place: InPlace | None = None
        self.is_async = False
        self._variants: dict[str, Variant] = {}
        self._orders: dict[str, Job] = {}
        self._jobs: list[Job] = []
        self._ordering = threading.Lock()
        self._is_closed = False

    def compile(self, form: bytes | None = None) -> None:
        """Also to compile again, after `settings` has changed."""
        lone_threads = self.workers.lone_threads
        settings = evolve(self.settings, threads=lone_threads, streams=1) if lone_threads else self.settings
        try:
            lone = compile_variant(self.context, "own", self.plan.model, settings, form)
            for build in lone.builds:
                if not self.workers.pool.initialise(build.initialise_worker):
                    build.stock(settings.streams)
        except Exception as error:
            raise self.error("failed to compile", error) from error
        types = [value.type for value in self.plan.model.inputs]
        if self.device.captures and not settings.profiling and all(each.is_static for each in types):
            with suppress(Exception):  # zeros may not suit the model, and then `warm_up` can do it
                lone.prime([filler(each) for each in types if isinstance(each, TensorType)], self.workers.pool)
        self.await_orders()
        for_batches = {name: each for name, each in self._variants.items() if name in ("lifted", PACKED)}
        self._variants = {"lone": lone, **({} if lone_threads else {"crowd": lone}), **for_batches}
        self.is_async = lone.is_async
        self._orders.pop("crowd", None)
        for name in for_batches:
            self._build(name)
        self._trimmer.order(SOON)  # the first call goes first

    def choose(
        self, is_shared: bool, is_crowded: bool, may_order: bool = True, is_packed: bool = False
    ) -> tuple[str, Variant]:
        """The variant for a run, and its name."""
        variants = self._variants
        if is_packed:
            return PACKED, variants[PACKED]
        name = "lifted" if is_shared and self.lifted_model else "crowd" if is_crowded else "lone"
        if name in variants:
            return name, variants[name]
        if may_order:
            self.order(name)
        return "lone", variants["lone"]

    @property
    def most_threads(self) -> int:
        """How many its streams use together, or a lone call by itself."""
        return max(self.workers.streams * self.workers.threads, self.workers.lone_threads or 0)

    @property
    def batch_model(self) -> Model:
        return self.lifted_model or self.plan.model

    def built(self, name: str) -> Variant | None:
        return self._variants.get(name)

    @property
    def takes_batches(self) -> bool:
        return self.lifted_model is None or "lifted" in self._variants

    def admits(self, shapes: Shapes) -> bool:
        return (lone := self._variants.get("lone")) is not None and lone.admits(shapes)

    def order(self, name: str) -> None:
        """Start to build a variant, unless that has been done or the stage has no use for it."""
        if name not in self._orders and name not in self._variants and (name != "lifted" or self.lifted_model):
            with self._ordering:
                if name not in self._orders:
                    self._orders[name] = self.in_background(partial(self._build, name))

    def in_background(self, work: Callable[[], object]) -> Job:
        """It is dropped if the stage is closed first."""
        self._jobs.append(job := builder.submit(self, work))
        if self._is_closed:
            builder.cancel(job)
        return job

    def await_orders(self) -> None:
        for job in list(self._orders.values()):
            builder.wait(job)

    def _build(self, name: str) -> None:
        if self._is_closed:
            return
        model = self.plan.model if name == "crowd" else self.batch_model
        try:
            if name == PACKED:
                variant = compile_packed(self.context, model, self.settings, self.size_hints)
            else:
                variant = compile_variant(self.context, "own" if name == "crowd" else name, model, self.settings)
            for build in variant.builds:
                build.stock(self.settings.streams)
        except Exception:
            if not self._is_closed:  # which ends a remote build
                _log.warning("%s goes on without its %s variant", self, name, exc_info=True)
        else:
            if self._is_closed:
                _close(variant.builds)
            else:
                self._variants = {**self._variants, name: variant}
                self._trimmer.order(0.0)

    def _builds(self) -> list[Build]:
        builds = [build for variant in dict.fromkeys(self._variants.values()) for build in variant.builds]
        return [*builds, self.in_place.build] if self.in_place else builds

    def variants(self, *names: str) -> list[Variant]:
        """Those that are built, or those of these names."""
        if self._is_closed:
            raise ClosedError("the compiled model is closed")
        return list(dict.fromkeys(each for name, each in self._variants.items() if name in names or not names))

    def export(self) -> bytes | None:
        self._trimmer.order(SOON)  # since all the weights are read
        return self.variants()[0].export()

    def kernels(self) -> Sequence[KernelReport] | None:
        """Of the variant that has run most."""
        reports = [kernels for variant in self.variants() if (kernels := variant.kernels()) is not None]
        return max(reports, key=lambda kernels: max((kernel.runs for kernel in kernels), default=0), default=None)

    def close(self) -> None:
        self._trimmer.close()
        builds = self._builds()
        self._is_closed, self._variants = True, {}
        for job in self._jobs:
            builder.cancel(job)
        _close(builds)

    def error(self, what: str, cause: BaseException) -> HeteroError:
        """It cannot fail, or a caller would wait for ever."""
        try:
            text = "".join(str(cause))
        except BaseException:
            text = "its message cannot be shown"
        if isinstance(cause, BadCall):
            return InputError(text)
        error = StageError(f"{self} {what}: {type(cause).__name__}: {text}", self.plan.index, self.plan.device)
        error.__cause__ = cause
        return error

    def __str__(self) -> str:
        nodes = self.plan.nodes
        span = repr(nodes[0]) if len(nodes) == 1 else f"{nodes[0]!r} to {nodes[-1]!r}"
        return f"stage {self.plan.index} on {self.plan.device} ({span})"


def _close(builds: Sequence[Build]) -> None:
    for build in builds:
        build.close()


def streams_of(stages: Sequence[CompiledStage]) -> int:
    """Stages that share a pool share its streams."""
    return sum({id(stage.workers.pool): stage.workers.streams for stage in stages}.values())

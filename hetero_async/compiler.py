"""From a model to a compiled model, moving nodes on when a runtime fails at what it claimed."""

import logging
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TypeVar

from attrs import evolve

from .api.assemble import assemble, compile_plan
from .api.compiled import CompiledModel
from .api.overrides import Overrides
from .compiling.compiled_plan import CompiledPlan
from .compiling.devices import HostedDevices
from .compiling.programs import compile_on
from .config import Options
from .device import Cancel, Settings, runner_of
from .errors import ConfigError, DeviceError, HeteroError, PlacementError, StageError
from .graph.model import Model
from .graph.node import Node
from .graph.python_op import Function
from .graph.types import Array
from .planning.blame import nodes_at_fault
from .planning.device_list import PRECISION
from .planning.plan import Plan
from .planning.planner import Planner
from .registry import open_installed

_log = logging.getLogger("hetero_async")

_Built = TypeVar("_Built")


class Compiler:
    def __init__(
        self, model: Model, devices: HostedDevices, options: Options, functions: Mapping[str, Function]
    ) -> None:
        has_examples = options.example_inputs is not None
        self._measures = (options.placement or ("measured" if has_examples else "priority")) == "measured"
        self._measures_later = self._measures and not has_examples
        if options.tolerance is not None and not (self._measures and has_examples):
            raise ConfigError("tolerance needs example_inputs to measure the error on, and measured placement")
        precisions = {options.precision, *(each.get(PRECISION) for each in options.device_properties.values())}
        if options.tolerance is not None and any(
            str(each).lower() in ("bf16", "f16", "tf32") for each in precisions
        ):
            raise ConfigError(
                "tolerance is measured from the exact answers, so it cannot go with a lower precision"
            )
        # The user may edit the model once it is compiled.
        self.planner = Planner(model.clone() if self._measures_later else model, devices, options, functions, _fold)
        self._devices = devices
        self._options = options

    def plan(self) -> Plan:
        if not self._measures:
            return self.planner.plan(self.planner.place())
        from .measuring.examples import read_examples
        from .measuring.search import measure

        plan = measure(self.planner, self._devices, partial(read_examples, self._options.example_inputs))
        return evolve(plan, source=self.planner.source)  # not one that was quantised

    def compile(self, on_final: Callable[[CompiledModel], object] = bool) -> CompiledModel:
        """`on_final` is called when the plan will change no more, which may be later and on another thread."""
        if not self._measures_later:
            on_final(compiled := self._compile(self.plan, assembled))
            return compiled
        from .measuring.background import measure_later

        compiled = self._compile(lambda: self.planner.plan(self.planner.place()), assembled)
        measure_later(compiled, self.planner, self._devices, on_final)
        return compiled

    def _compile(
        self, make_plan: Callable[[], Plan], build: Callable[[Plan, HostedDevices, Options], _Built]
    ) -> _Built:
        plan = make_plan()
        while True:
            try:
                return build(plan, self._devices, self._options)
            except StageError as error:
                if plan.forecast or not self._overrule(plan, error):  # a measured plan has compiled before
                    raise
                try:
                    plan = make_plan()
                except PlacementError:
                    raise error from error.__cause__

    def _overrule(self, plan: Plan, error: StageError) -> bool:
        """Take the unpinned nodes at fault from the stage's device. False if there are none."""
        stage, planner = plan.stages[error.stage], self.planner
        if isinstance(error.__cause__, ConfigError | DeviceError) or len(self._devices.names) == 1:
            return False
        named = {node.name: node for node in planner.nodes}
        at_fault = nodes_at_fault([named[name] for name in stage.nodes], partial(self._failure, stage.device))
        movable = {node: why for node, why in at_fault.items() if not node.affinity}
        for node, why in movable.items():
            planner.support.forbid(node, stage.device, f"it failed to compile: {why}")
        for node, why in list(movable.items())[:1]:
            others = f" and {len(movable) - 1} more" if len(movable) > 1 else ""
            planner.notes.append(f"{stage.device} claimed {node}{others}, but failed to compile: {why}")
            _log.warning("%s", planner.notes[-1])
        return bool(movable)

    def _failure(self, name: str, nodes: Sequence[Node]) -> str | None:
        try:
            compile_on(
                self._devices[name], self.planner.carve(nodes), Settings(properties=self._devices.properties(name))
            )
        except Exception as error:
            return str(error).strip().rpartition("\n")[2] or type(error).__name__
        return None


def assembled(
    plan: Plan,
    devices: HostedDevices,
    options: Options,
    forms: Mapping[int, bytes] | None = None,
    stored_findings: object = None,
) -> CompiledModel:
    """Like `assemble`, with a way to compile more for the calls that give an input which has a default."""
    compiled = assemble(plan, devices, options, forms, stored_findings)
    if plan.source:
        placement = "manual" if options.placement == "manual" else None
        unmeasured = evolve(options, placement=placement, example_inputs=None, tolerance=None)
        build = partial(compile_plan, lent_workers=compiled.parts.compiled.workers)

        def compile_beside(model: Model) -> CompiledPlan:
            compiler = Compiler(model, devices, unmeasured, {})
            return compiler._compile(compiler.plan, build)

        compiled.parts.overrides = Overrides(compiled.parts.handle, plan.source, compile_beside)
    return compiled


def _fold(model: Model) -> Sequence[Array] | None:
    engine = open_installed("NUMPY")
    try:
        program = compile_on(engine, model, Settings(properties=engine.default_properties))
        outputs: Sequence[Array] = runner_of(program)([], Cancel())
    except (HeteroError, ArithmeticError, LookupError, RuntimeError, TypeError, ValueError):
        return None  # then the nodes get a stage, where any error has a place to be reported
    return outputs

"""From a model to a compiled model, moving nodes on when a runtime fails at what it claimed."""

import logging
from collections.abc import Mapping, Sequence
from functools import partial

from .api.assemble import assemble
from .api.compiled import CompiledModel
from .compiling.devices import HostedDevices
from .compiling.measuring import measure
from .compiling.programs import compile_on
from .config import Options
from .device import Cancel, Settings, runner_of
from .errors import ConfigError, DeviceError, HeteroError, PlacementError, StageError
from .example_inputs import read_examples
from .graph.model import Model
from .graph.node import Node
from .graph.python_op import Function
from .graph.types import Array
from .planning.blame import culprits
from .planning.plan import Plan
from .planning.planner import Planner
from .registry import open_installed

_log = logging.getLogger("hetero_async")


class Compiler:
    def __init__(
        self, model: Model, devices: HostedDevices, options: Options, functions: Mapping[str, Function]
    ) -> None:
        self.planner = Planner(model, devices, options, functions, _fold)
        self._devices = devices
        self._options = options

    def plan(self) -> Plan:
        default = "priority" if self._options.example_inputs is None else "measured"
        if (self._options.placement or default) == "measured":
            return measure(self.planner, partial(read_examples, self._options.example_inputs), self._devices.local)
        return self.planner.plan(self.planner.place())

    def compile(self) -> CompiledModel:
        plan = self.plan()
        while True:
            try:
                return assemble(plan, self._devices, self._options)
            except StageError as error:
                if not self._overrule(plan, error):
                    raise
                try:
                    plan = self.plan()
                except PlacementError:
                    raise error from error.__cause__

    def _overrule(self, plan: Plan, error: StageError) -> bool:
        """Take the unpinned nodes at fault from the stage's device. False if there are none."""
        stage, planner = plan.stages[error.stage], self.planner
        if isinstance(error.__cause__, ConfigError | DeviceError) or len(self._devices.names) == 1:
            return False
        named = {node.name: node for node in planner.nodes}
        at_fault = culprits([named[name] for name in stage.nodes], partial(self._failure, stage.device))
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


def _fold(model: Model) -> Sequence[Array] | None:
    engine = open_installed("NUMPY")
    try:
        program = compile_on(engine, model, Settings(properties=engine.default_properties))
        outputs: Sequence[Array] = runner_of(program)([], Cancel())
    except (HeteroError, ArithmeticError, LookupError, RuntimeError, TypeError, ValueError):
        return None  # then the nodes get a stage, where any error has a place to be reported
    return outputs

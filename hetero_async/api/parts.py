"""What a compiled model shares with its requests and with the rest of the library."""

import weakref
from collections.abc import Mapping

from attrs import evolve

from ..compiling.compiled_plan import CompiledPlan
from ..compiling.findings import Findings
from ..graph.python_op import Function
from ..planning.plan import Plan
from ..scheduling.lifetime import ModelHandle
from .caching import caching_for
from .inputs import InputReader
from .outputs import PortIndex
from .overrides import Overrides
from .stage import Stage
from .state import state_ports


class Parts:
    def __init__(self, handle: ModelHandle, compiled: CompiledPlan) -> None:
        self.handle, self.dispatcher, plan = handle, handle.dispatcher, compiled.plan
        state_inputs, state_outputs = state_ports(plan.states)
        self.reader = InputReader(plan.inputs[: len(plan.inputs) - state_inputs])
        self.outputs = PortIndex(plan.outputs[: len(plan.outputs) - state_outputs])
        self.caching = caching_for(self.dispatcher, plan) if plan.states else None
        self.functions: Mapping[str, Function] = {}
        """The registered operators, by which an export names its functions."""
        self.overrides: Overrides | None = None
        """If the model has inputs with defaults."""
        self._take(compiled)

    def _take(self, compiled: CompiledPlan) -> None:
        routes = filter(None, (self.dispatcher.route, self.dispatcher.route.lone))
        self.routes = [
            (route, tuple(Stage(self.handle, plan, stages, stage.index) for stage in plan.stages))
            for route, (plan, stages) in zip(routes, compiled.by_plan(), strict=True)
        ]
        """The plan's, and that of its plan for lone calls if it has one. Each comes with its stages."""
        self.compiled = compiled

    @property
    def plan(self) -> Plan:
        """As it was made, without what checking has found since."""
        return self.compiled.plan

    @property
    def findings(self) -> Findings:
        return self.compiled.findings

    def annotate(self, plan: Plan) -> None:
        """The same stages, with other notes."""
        self.compiled = evolve(self.compiled, plan=plan)

    def switch(self, compiled: CompiledPlan) -> None:
        """Other stages for the same model. The old ones close when nothing holds their route, as each call does."""
        self.handle.lifetime.own(compiled)
        old, route = self.compiled, self.dispatcher.route
        self.dispatcher.serve(compiled)
        self._take(compiled)
        weakref.finalize(route, self.handle.lifetime.retire, old).atexit = False

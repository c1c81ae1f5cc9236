"""The entrance: devices and operators by name, and reading, planning and compiling models."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, TypeAlias

from . import formats
from .compiler import Compiler
from .config import Options
from .device import Device
from .errors import ConfigError, DeviceError
from .formats import ModelSource, WeightsSource
from .graph.bulk import collector_paused
from .graph.ir.node import IR_DOMAIN
from .graph.model import Model
from .graph.python_op import Function
from .planning.device_list import KINDS, PYTHON
from .planning.plan import Plan
from .planning.planner import with_legs
from .registry import DeviceNames, DeviceRegistry, executor_named
from .runtime.assemble import assemble
from .runtime.awaiting import in_thread
from .runtime.compiled import CompiledModel
from .runtime.fleet import Fleet

Config: TypeAlias = Mapping[str, Any] | None
"""Options by our names or OpenVINO's."""

_PLANNING_OPTIONS = ("cuts", "placement", "example_inputs")


class Core:
    def __init__(self) -> None:
        self._registry = DeviceRegistry()
        self._functions: dict[str, Function] = {}
        self._options = Options()

    def register_device(self, name: str, device: Device | type[Device]) -> None:
        """It goes ahead of the installed devices in the default list. A class is started when first needed."""
        self._registry.register(name, device)

    def register_op(
        self, name: str, function: Callable[..., Any], *, rowwise: bool = False, idempotent: bool = False
    ) -> None:
        """Run the operator `"domain::Type"` as `function(*arrays, **attributes)`, which may be `async def`."""
        if not callable(function):
            raise ConfigError(f"the function for {name!r} is {function!r}, which cannot be called")
        self._functions[name] = Function(function, rowwise, idempotent)

    @property
    def available_devices(self) -> list[str]:
        return [name for name, device in self.survey_devices().items() if isinstance(device, Device)]

    def survey_devices(self) -> dict[str, Device | str]:
        """Every device, started, or else the reason why it cannot start."""
        return self._registry.survey()

    def read_model(self, model: ModelSource, weights: WeightsSource | None = None) -> Model:
        """A path, the bytes or a stream of an ONNX or IR file, or an `onnx.ModelProto`."""
        return formats.read_model(model, weights)

    def query_model(
        self, model: Model | ModelSource, device_name: DeviceNames = None, config: Config = None, **options: Any
    ) -> dict[str, str]:
        """The device that each node would go to, by name. Nodes that no device can run are left out."""
        return self._compiler(model, device_name, self._options.updated(config, **options)).planner.query()

    @collector_paused()
    def plan_model(
        self, model: Model | ModelSource, device_name: DeviceNames = None, config: Config = None, **options: Any
    ) -> Plan:
        return self._compiler(model, device_name, self._options.updated(config, **options)).plan()

    def compile_model(
        self,
        model: Model | ModelSource | Plan,
        device_name: DeviceNames = None,
        config: Config = None,
        **options: Any,
    ) -> CompiledModel:
        """A plan brings its devices and the options that it was made with."""
        if isinstance(model, Plan):
            return self._compile_plan(
                model, device_name, (model.options or self._options).updated(config, **options)
            )
        return self._compiler(model, device_name, self._options.updated(config, **options)).compile()

    async def read_model_async(self, model: ModelSource, weights: WeightsSource | None = None) -> Model:
        return await in_thread(partial(self.read_model, model, weights))

    async def compile_model_async(
        self,
        model: Model | ModelSource | Plan,
        device_name: DeviceNames = None,
        config: Config = None,
        **options: Any,
    ) -> CompiledModel:
        return await in_thread(partial(self.compile_model, model, device_name, config, **options))

    def _compiler(self, source: Model | ModelSource, devices: DeviceNames, options: Options) -> Compiler:
        model = source if isinstance(source, Model) else self.read_model(source)
        fleet = self._fleet(
            devices, options, for_ir=any(node.domain == IR_DOMAIN for node in model.get_ordered_ops())
        )
        return Compiler(model, fleet, options, self._functions)

    def _compile_plan(self, plan: Plan, devices: DeviceNames, options: Options) -> CompiledModel:
        planned = plan.options or options
        if devices is not None and self._registry.resolve(devices) not in ([], list(plan.devices)):
            raise ConfigError(f"the plan was made for {list(plan.devices)}: give other devices to plan_model")
        for name in _PLANNING_OPTIONS:
            if getattr(options, name) is not getattr(planned, name):
                raise ConfigError(f"{name} cannot change a finished plan: give it to plan_model")
        fleet = self._fleet([stage.device for stage in plan.stages], options, names=plan.devices)
        if (options.max_batch_size == 1, options.pad) != (planned.max_batch_size == 1, planned.pad):
            plan = with_legs(plan, options, fleet)
        return assemble(plan, fleet, options)

    def _fleet(
        self, devices: DeviceNames, options: Options, *, for_ir: bool = False, names: tuple[str, ...] = ()
    ) -> Fleet:
        """Devices that are asked for start now, so that nothing runs quietly somewhere else."""
        registry = self._registry
        asked = registry.resolve(devices, for_ir=for_ir) or registry.resolve(
            options.device_priorities, for_ir=for_ir
        )
        executors = options.executor if isinstance(options.executor, Mapping) else {}
        streams = options.streams if isinstance(options.streams, Mapping) else {}
        for key in (*options.device_properties, *streams, *executors):
            if isinstance(key, str) and key.upper() not in KINDS:
                registry.spelling(key)
        listed = names or [name for name in asked or registry.defaults(for_ir=for_ir) if name != PYTHON]
        fleet = Fleet(listed, registry.source, executor_named, options)
        for name in asked:
            if fleet.get(name) is None:
                raise DeviceError(f"device {name} cannot start: {fleet.failures[name]}")
        return fleet


_default = Core()
read_model = _default.read_model
read_model_async = _default.read_model_async
query_model = _default.query_model
plan_model = _default.plan_model
compile_model = _default.compile_model
compile_model_async = _default.compile_model_async

"""The entrance: devices and operators by name, and reading, planning and compiling models."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any, TypeAlias

from . import formats
from .api.awaiting import in_thread
from .api.compiled import CompiledModel
from .compiler import Compiler, assembled
from .compiling.devices import HostedDevices
from .config import Options
from .converting import convert, is_convertible
from .device import Device
from .errors import ConfigError, DeviceError
from .formats import ModelSource, WeightsSource
from .formats.hub import local
from .formats.origin import is_ir
from .graph.model import Model
from .graph.python_op import Function
from .planning.device_list import KINDS, PYTHON
from .planning.plan import Plan
from .planning.planner import with_legs
from .planning.query import query
from .properties import HETERO, core_property, overridden, with_properties
from .registry import DeviceNames, DeviceRegistry, executor_named

if TYPE_CHECKING:
    from .formats.blob import BlobSource

Config: TypeAlias = Mapping[str, Any] | None
"""Options by our names or OpenVINO's."""

_PLANNING_OPTIONS = ("cuts", "placement", "example_inputs", "tolerance")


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
        """A path, an `hf://` address, the bytes or a stream of an ONNX or IR file, or an `onnx.ModelProto`."""
        if weights is None and is_convertible(model):
            return self.convert_model(model)
        return formats.read_model(model, weights)

    def convert_model(self, source: Any, example_input: Any = None) -> Model:
        """A `torch.nn.Module` with its example, or an `ExportedProgram`, `ONNXProgram` or `openvino.Model`."""
        return convert(source, example_input, Core().compile_model)

    def query_model(
        self, model: Model | ModelSource, device_name: DeviceNames = None, config: Config = None, **options: Any
    ) -> dict[str, str]:
        """The device that each node would go to, by name. Nodes that no device can run are left out."""
        model = model if isinstance(model, Model) else self.read_model(model)
        return query(model, self._compiler(model, device_name, overridden(self._options, config, options)).planner)

    def plan_model(
        self, model: Model | ModelSource, device_name: DeviceNames = None, config: Config = None, **options: Any
    ) -> Plan:
        return self._compiler(model, device_name, overridden(self._options, config, options)).plan()

    def compile_model(
        self,
        model: Model | ModelSource | Plan,
        device_name: DeviceNames = None,
        config: Config = None,
        **options: Any,
    ) -> CompiledModel:
        """A plan brings its devices and the options that it was made with."""
        if is_convertible(model):
            model = self.convert_model(model)
        if isinstance(model, Plan):
            chosen = overridden(model.options or self._options, config, options)
            compiled = self._compile_plan(model, device_name, chosen)
        elif (chosen := overridden(self._options, config, options)).cache_dir:
            from .stored import compile_cached

            compiled = compile_cached(
                model, partial(self.hosted_devices, device_name, chosen), chosen, self._functions
            )
        else:
            compiled = self._compiler(model, device_name, chosen).compile()
        compiled.parts.functions = self._functions
        return compiled

    def import_model(
        self, source: BlobSource, device_name: DeviceNames = None, config: Config = None, **options: Any
    ) -> CompiledModel:
        """What `export_model` wrote, from a path, bytes or a stream. Options given here override stored ones."""
        from .formats.blob import opened_blob
        from .stored import check_import, imported, stored_options

        if config is None and isinstance(device_name, Mapping):
            device_name, config = None, device_name
        with opened_blob(local(source)) as opened:
            blob = opened.decoded(self._functions)
            check_import(
                blob.plan, self._registry.resolve(device_name), {*(config or ()), *options} & {*_PLANNING_OPTIONS}
            )
            chosen = overridden(self._options.updated(stored_options(blob)), config, options)
            hosted = self.hosted_devices(blob.plan.used_devices, chosen, names=blob.plan.devices)
            compiled = imported(blob, hosted, chosen)
        compiled.parts.functions = self._functions
        return compiled

    def set_property(self, device_name: Any, properties: Any = None) -> None:
        """Defaults for later compilations: HETERO's own, or those of the device that is named first."""
        name, given = (HETERO, device_name) if properties is None else (device_name, properties)
        self._options = with_properties(self._options, name, given, self._devices_named)

    def get_property(self, device_name: str, key: str | None = None) -> Any:
        """With one argument, one of HETERO's own."""
        name, key = (HETERO, device_name) if key is None else (device_name, key)
        return core_property(self._options, name, key, self._devices_named, lambda: self.available_devices)

    def _devices_named(self, name: str) -> dict[str, Device]:
        names = self._registry.resolve(name)
        if not names or "," in name:
            raise DeviceError(f"{name!r} is not one device, one kind of device or {HETERO!r}")
        return {each: self._registry.source(each).open() for each in names}

    async def import_model_async(
        self, source: BlobSource, device_name: DeviceNames = None, config: Config = None, **options: Any
    ) -> CompiledModel:
        return await in_thread(partial(self.import_model, source, device_name, config, **options))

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
        hosted = self.hosted_devices(devices, options, for_ir=is_ir(model))
        return Compiler(model, hosted, options, self._functions)

    def _compile_plan(self, plan: Plan, devices: DeviceNames, options: Options) -> CompiledModel:
        planned = plan.options or options
        if devices is not None and self._registry.resolve(devices) not in ([], list(plan.devices)):
            raise ConfigError(f"the plan was made for {list(plan.devices)}: give other devices to plan_model")
        for name in _PLANNING_OPTIONS:
            now, then = getattr(options, name), getattr(planned, name)
            if now is not then and (name == "example_inputs" or now != then):
                raise ConfigError(f"{name} cannot change a finished plan: give it to plan_model")
        hosted = self.hosted_devices(plan.used_devices, options, names=plan.devices)
        if not options.batches_like(planned):
            plan = with_legs(plan, options, hosted)
        return assembled(plan, hosted, options)

    def hosted_devices(
        self, devices: DeviceNames, options: Options, *, for_ir: bool = False, names: tuple[str, ...] = ()
    ) -> HostedDevices:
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
        hosted = HostedDevices(listed, partial(registry.source_for, options), executor_named, options)
        for name in asked:
            if hosted.get(name) is None:
                raise DeviceError(f"device {name} cannot start: {hosted.failures[name]}")
        return hosted


default_core = Core()
read_model = default_core.read_model
read_model_async = default_core.read_model_async
convert_model = default_core.convert_model
query_model = default_core.query_model
plan_model = default_core.plan_model
compile_model = default_core.compile_model
compile_model_async = default_core.compile_model_async
import_model = default_core.import_model
import_model_async = default_core.import_model_async

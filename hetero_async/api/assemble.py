"""From a plan to a compiled model: find each stage its workers, and compile it."""

from collections import ChainMap
from collections.abc import Hashable, Iterator, Mapping, MutableMapping, Sequence
from contextlib import ExitStack
from itertools import islice
from typing import Any

from ..compiling.compiled_plan import CompiledPlan
from ..compiling.context import Context
from ..compiling.devices import HostedDevices
from ..compiling.findings import Findings
from ..compiling.hosts import Host, Hosts
from ..compiling.stage import CompiledStage
from ..compiling.wide_stages import narrow_stages, narrowed
from ..config import Options, for_device
from ..device import Settings
from ..errors import ConfigError
from ..executor import Demand, Workers
from ..planning.device_list import effective_properties
from ..planning.legs import runs_user_code
from ..planning.plan import Plan
from ..planning.replicas import members_of
from ..report.dot import dump_plan
from ..scheduling.dispatcher import Dispatcher
from ..scheduling.lifetime import ModelHandle
from .compiled import CompiledModel

_NAMED_ORIGINS = 32


def assemble(
    plan: Plan,
    devices: HostedDevices,
    options: Options,
    forms: Mapping[int, bytes] | None = None,
    stored_findings: Any = None,
) -> CompiledModel:
    """`forms` are compiled forms to restore, by stage index. A stage that fails raises StageError."""
    devices.check_stage_keys(len(plan.stages))
    for own in filter(None, (plan, plan.lone)):
        if options.precision not in (None, own.options_from(options).precision):
            raise ConfigError(f"precision cannot change a plan that tolerance has lowered to {own.precision}")
    dump_plan(plan, options.dump_dir)  # first, since a stage that fails is a reason to look
    return model_of(compile_plan(plan, devices, options, forms, stored_findings), options)


def model_of(compiled: CompiledPlan, options: Options, *, owns: bool = True) -> CompiledModel:
    """Unless it `owns` the stages, closing it leaves them open."""
    with ExitStack() as undo:
        if owns:
            undo.callback(compiled.close)
        handle = ModelHandle(Dispatcher(compiled, options))
        undo.pop_all()
    if owns:
        handle.lifetime.own(compiled)
    return CompiledModel(handle, compiled)


def compile_plan(
    plan: Plan,
    devices: HostedDevices,
    options: Options,
    forms: Mapping[int, bytes] | None = None,
    stored_findings: Any = None,
    lent_workers: Mapping[Hashable, Workers] | None = None,
) -> CompiledPlan:
    """A device's stages share its workers, even with an earlier plan's, so that `streams` holds for the model."""
    started: dict[Hashable, Workers] = {}
    stages: list[CompiledStage] = []
    compiled = CompiledPlan(plan, stages, started, Findings(stored_findings))
    workers = ChainMap(started, dict(lent_workers or {}))
    try:
        for own, kind in ((plan, "stage"), (plan.lone, "lone stage")):
            first = len(stages)
            for stage in _stages(own, kind, devices, options, workers, compiled.findings) if own else ():
                stages.append(stage)
                stage.compile(forms.get(stage.plan.index) if forms and own is plan else None)
            if own:
                _give_lifted_models(own, stages[first:])
    except BaseException:
        compiled.close()
        raise
    return compiled


def _stages(
    plan: Plan,
    kind: str,
    devices: HostedDevices,
    options: Options,
    workers: MutableMapping[Hashable, Workers],
    findings: Findings,
) -> Iterator[CompiledStage]:
    options, input_names = plan.options_from(options), _input_names(plan)
    hosts = [devices.host(stage.device, stage.index) for stage in plan.stages]
    resident = _resident_outputs(plan, [device.memory for _, device in hosts])
    narrow = narrow_stages(plan.stages, [device for _, device in hosts])
    for stage, (executor, device) in zip(plan.stages, hosts, strict=True):
        may_block, streams = runs_user_code(stage), options.streams
        if isinstance(streams, Mapping):
            streams = for_device(streams, stage.device) or for_device(streams, device.kind)
        streams = streams or (plan.forecast.streams.get(stage.device) if plan.forecast else None)
        key = id(executor), stage.device if executor.shares_workers else stage, may_block, streams
        if key not in workers:
            wishes = options.threads, options.pin_threads, options.performance_hint
            workers[key] = executor.workers(Demand(stage.device, device, streams, *wishes, may_block))
        own_workers = narrowed(workers[key]) if stage.index in narrow else workers[key]
        settings = Settings(
            own_workers.threads,
            workers[key].streams,
            effective_properties(stage.device, device, options),
            options.profiling,
            options.dump_dir,
            resident[stage.index],
        )
        own = Host(stage.device, workers[key].device or device, settings.properties)
        first = members_of(stage.device)[0]
        later = plan.devices[plan.devices.index(first) + 1 :] if first in plan.devices else ()
        context = Context(
            f"{kind} {stage.index} on {stage.device}",
            Hosts(own, later, devices.local),
            [input_names[blob] for blob in stage.reads],
            findings.section(f"{kind} {stage.index}", own.fingerprint),
            options.verify_seconds if options.verify and not may_block else 0.0,
        )
        yield CompiledStage(stage, context, executor, own_workers, settings)


def _input_names(plan: Plan) -> dict[str, str]:
    """Each blob as an error names it. A caller knows only the model's inputs."""
    origins = {port.name: {port.name: None} for port in plan.inputs}
    names = {port.name: repr(port.name) for port in plan.inputs}
    for stage in plan.stages:
        sources = dict.fromkeys(islice((name for blob in stage.reads for name in origins[blob]), _NAMED_ORIGINS))
        origins |= dict.fromkeys(stage.writes, sources)
        names |= {
            blob: f"{blob!r}, made from {', '.join(map(repr, sources)) or 'constants'}" for blob in stage.writes
        }
    return names


def _give_lifted_models(plan: Plan, compiled: Sequence[CompiledStage]) -> None:
    for leg in plan.legs:
        for index, model in zip(leg.stages, (leg.batching and leg.batching.lifted) or (), strict=False):
            compiled[index].lifted_model = model


def _resident_outputs(plan: Plan, memories: Sequence[str | None]) -> list[frozenset[int]]:
    """For each stage, the outputs that the caller, batching and other memories do not need."""
    on_host = {source for source in plan.sources if isinstance(source, str)}
    on_host.update(blob for leg in plan.legs if leg.batching for blob in (*leg.reads, *leg.writes))
    wanted_in: dict[str, set[str | None]] = {}
    for stage, memory in zip(plan.stages, memories, strict=True):
        for blob in stage.reads:
            wanted_in.setdefault(blob, set()).add(memory)
    return [
        frozenset(
            i for i, b in enumerate(stage.writes) if memory and b not in on_host and wanted_in.get(b) == {memory}
        )
        for stage, memory in zip(plan.stages, memories, strict=True)
    ]

"""Compiled models from blobs: imported ones, and those that the cache holds."""

import logging
import os
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from hashlib import sha256
from pathlib import Path
from typing import Any

import numpy as np
from attrs import evolve

from .api.compiled import CompiledModel
from .api.exporting import blob_of
from .compiler import Compiler, assembled
from .compiling.devices import HostedDevices
from .compiling.hosts import Host
from .config import Options
from .device import Device
from .errors import ConfigError, StageError
from .formats import ModelSource, read_model
from .formats.blob import Blob, OpenBlob
from .formats.blob.options import option_values, portable
from .formats.cache import Cache, Identity, digest_of, library_versions, model_digest, tolerating
from .formats.cache_stamps import stamping
from .formats.hub import local
from .formats.origin import is_ir
from .graph.model import Model
from .graph.python_op import Function, PythonOp
from .planning.device_list import KINDS, PYTHON, effective_properties
from .planning.plan import Plan
from .planning.planner import with_legs
from .threads import thread_budget

_log = logging.getLogger("hetero_async")


def check_import(plan: Plan, devices: Collection[str], planning_options: Collection[str]) -> None:
    """Importing places and splits nothing, so it must not seem to."""
    for name in planning_options:
        raise ConfigError(f"{name} cannot change an exported model: give it to compile_model, and export again")
    for name in plan.used_devices:
        if devices and name not in (*devices, PYTHON):
            raise ConfigError(f"the model was exported with a stage on {name}, which is not among {list(devices)}")


def stored_options(blob: Blob) -> dict[str, Any]:
    """Those that the exporter set, less any for devices that got no stage and so need not exist here."""
    names = {name.upper() for name in blob.plan.used_devices}
    used = {*KINDS, *names, *(name.partition(".")[0] for name in names)}
    options = portable(option_values(blob.options))
    for name in ("device_properties", "executor", "streams"):
        if isinstance(given := options.get(name), Mapping):
            options[name] = {
                key: each for key, each in given.items() if isinstance(key, int) or key.upper() in used
            }
    return options


def imported(blob: Blob, hosted: HostedDevices, options: Options) -> CompiledModel:
    plan = blob.plan
    if not options.batches_like(blob.options) or _batches_against_a_functions_word(plan):
        plan = with_legs(plan, options, hosted)
    return _restored(evolve(blob, plan=plan), hosted, options)


def _batches_against_a_functions_word(plan: Plan) -> bool:
    """The function that has a name here need not be row-wise, as the exporter's was."""
    firsts = (plan.stages[leg.stages[0]] for leg in plan.legs if leg.batching)
    nodes = (node for stage in firsts for node in stage.model.get_ordered_ops())
    return any(isinstance(node, PythonOp) and not node.function.rowwise for node in nodes)


def _restored(blob: Blob, hosted: HostedDevices, options: Options) -> CompiledModel:
    plan, forms = evolve(blob.plan, options=options), dict[int, Any]()
    for index, form in blob.forms.items():
        if device := _taker(plan.stages[index].device, index, form.fingerprint, hosted, plan.options_from(options)):
            forms[index] = form.data if device.restores_in_place else bytes(form.data)
    while True:
        try:
            return assembled(plan, hosted, options, forms, blob.findings)
        except StageError as error:
            if forms.pop(error.stage, None) is None:
                raise
            _log.warning("%s; it is rebuilt from its portable form", error)


def _taker(name: str, stage: int, fingerprint: str, hosted: HostedDevices, options: Options) -> Device | None:
    """The stage's device, if a compiled form with this fingerprint is valid for it."""
    device = hosted.host(name, stage)[1]
    is_valid = fingerprint == Host(name, device, effective_properties(name, device, options)).fingerprint()
    return device if is_valid else None


def compile_cached(
    source: Model | ModelSource,
    devices_for: Callable[..., HostedDevices],
    options: Options,
    functions: Mapping[str, Function],
) -> CompiledModel:
    assert options.cache_dir
    cache, tried, source = Cache(options.cache_dir, options.cache_limit), None, local(source)
    path = Path(source) if isinstance(source, str | os.PathLike) and os.path.isfile(source) else None
    if path and (tried := cache.recall(path)):
        hosted = devices_for(for_ir=tried.is_ir)
        if compiled := _from_cache(cache, _key(tried, hosted, options, functions), hosted, options, functions):
            return compiled

    with stamping(path) as files:
        model = source if isinstance(source, Model) else read_model(source)
    model.refresh_types()
    hosted, key = devices_for(for_ir=is_ir(model)), None
    own = (node.function for node in model.all_nodes() if isinstance(node, PythonOp))
    named = {**functions, **{f"#{number}": function for number, function in enumerate(own)}}
    with tolerating("the model cannot be cached"):
        identity = Identity(model_digest(model, named), is_ir(model))
        key = _key(identity, hosted, options, named)
        if path and identity != tried:
            cache.remember(path, identity, files)
    if key and identity != tried and (compiled := _from_cache(cache, key, hosted, options, named)):
        return compiled

    def store(compiled: CompiledModel) -> None:
        if key:
            with tolerating("the cache cannot be written"):
                conditions = {"devices": _versions(hosted, [*hosted._started, *hosted.failures])}
                cache.store(key, evolve(blob_of(compiled.parts), conditions=conditions), named)
                compiled.parts.findings.on_change = partial(cache.store_findings, key)

    return Compiler(model, hosted, options, functions).compile(store)


def _key(identity: Identity, hosted: HostedDevices, options: Options, functions: Mapping[str, Function]) -> str:
    operators = sorted((name, function.rowwise) for name, function in functions.items())
    settings = [option_values(options), _outline(options.example_inputs, bool(options.tolerance))]
    if options.placement == "measured" or options.example_inputs is not None:
        settings.append(thread_budget())  # timings hold only for as many cores
    return digest_of([identity.digest, hosted.names, operators, settings, library_versions()])


def _outline(inputs: Any, with_values: bool) -> Any:
    """Examples matter by their types and shapes alone, unless they calibrate a quantiser and judge its error."""
    if isinstance(inputs, Mapping):
        return {str(name): _outline(each, with_values) for name, each in inputs.items()}
    if isinstance(inputs, list | tuple):
        return [_outline(each, with_values) for each in inputs]
    outline = f"{getattr(inputs, 'dtype', type(inputs).__name__)}{getattr(inputs, 'shape', '')}"
    if not with_values:
        return outline
    array = np.asarray(inputs)
    return outline + sha256(repr(array.tolist()).encode() if array.dtype.hasobject else array.tobytes()).hexdigest()


def _versions(hosted: HostedDevices, names: Iterable[str]) -> dict[str, str | None]:
    """They are checked on loading and are no part of the key, so that no runtime is imported only to be asked."""
    devices = {name: hosted.get(name) for name in names}
    return {name: Host(name, device, {}).fingerprint() if device else None for name, device in devices.items()}


def _from_cache(
    cache: Cache, key: str, hosted: HostedDevices, options: Options, functions: Mapping[str, Function]
) -> CompiledModel | None:
    with tolerating("the cache's entry is unusable, so the model is compiled again"), cache.opened(key) as entry:
        if entry and (versions := entry.header.conditions["devices"]) == _versions(hosted, versions):
            with _early_load(entry, hosted, options):
                compiled = _restored(cache.with_findings(key, entry.decoded(functions)), hosted, options)
            compiled.loaded_from_cache = True
            compiled.parts.findings.on_change = partial(cache.store_findings, key)
            return compiled
    return None


def _early_load(entry: OpenBlob, hosted: HostedDevices, options: Options) -> AbstractContextManager[object]:
    """The first stage's runtime may load its compiled form while the graphs are decoded."""
    for stage in entry.header.subnetworks[:1]:
        if stage.compiled is not None and (device := _taker(stage.device, 0, stage.fingerprint, hosted, options)):
            form: Callable[[], Any] = partial(entry.payload, stage.compiled)
            return device.start_restoring(form)
    return nullcontext()

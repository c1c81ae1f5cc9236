"""From an export to a Decoder."""

import os
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from ..api.awaiting import in_thread
from ..api.compiled import CompiledModel
from ..core import Config, Core, default_core
from ..errors import InputError
from ..formats import ModelSource
from ..formats.hub import download_model, is_address
from ..formats.origin import ONNX_DEVICE_ORDER
from ..graph.build import ops
from ..graph.model import Model
from ..registry import DeviceNames
from .decoder import Decoder
from .folder import TextSettings, model_file, read_settings
from .last_position import last_logits
from .merged import keep_cached_branch, takes_several_tokens
from .ports import KEPT_LOGITS, TOKENS, feed_for, recognise


def compile_decoder(
    model: Model | ModelSource,
    devices: DeviceNames = None,
    config: Config = None,
    *,
    core: Core | None = None,
    **options: Any,
) -> Decoder:
    """A language model with a cache: its file, its folder or a Model. The options are `compile_model`'s."""
    core = core or default_core
    own, settings = _read(model, core)
    was_merged = keep_cached_branch(own)
    _adapt(own)
    compiled = core.compile_model(own, devices, config, **options)
    try:
        shape = compiled.input(TOKENS).shape
        one_by_one = bool(shape and shape[1] == 1) or (was_merged and not takes_several_tokens(compiled))
        if compiled.options.verify:
            _complete_checks(compiled, 1 if one_by_one else 2)
        return Decoder(compiled, settings, one_by_one=one_by_one)
    except BaseException:
        compiled.close()
        raise


async def compile_decoder_async(
    model: Model | ModelSource,
    devices: DeviceNames = None,
    config: Config = None,
    *,
    core: Core | None = None,
    **options: Any,
) -> Decoder:
    return await in_thread(partial(compile_decoder, model, devices, config, core=core, **options))


def _complete_checks(compiled: CompiledModel, piece: int) -> None:
    """A prompt, a later piece and a step. Each is checked when it first comes, which would stall every stream."""
    feed, request, past = feed_for(compiled.inputs), compiled.create_infer_request(), 0
    with suppress(InputError):  # its context is shorter than this
        for count in (piece, piece, 1):
            request.infer_sync(feed([1] * count, past))
            past += count
    request.reset_state()
    compiled.reset_statistics()


def _read(source: Model | ModelSource, core: Core) -> tuple[Model, TextSettings]:
    """A model that is ours to edit."""
    if isinstance(source, Model):
        return source.clone(), TextSettings()
    if not (isinstance(source, str | os.PathLike) and (is_address(source) or os.path.exists(source))):
        return core.read_model(source), TextSettings()
    if is_address(source):
        file, folder = download_model(source)
    else:
        file = model_file(path := Path(source))
        folder = path if path.is_dir() else path.parent
    settings = read_settings(folder, file)
    return core.read_model(file), settings


def _adapt(model: Model) -> None:
    """Afterwards the cache is in variables, and the only output is the last position's logits."""
    model.refresh_types()
    ports = recognise(model)
    for port in [port for port in model.inputs if port.name in KEPT_LOGITS]:
        port.replace(ops.constant([1] if port.shape else 1, port.dtype))
        model.remove_parameter(port)
    logits = last_logits(model, ports.logits)
    if ports.cache:
        model.make_stateful(ports.cache)
    for result in model.get_results():
        model.remove_result(result)
    model.add_results(ops.result(logits, "logits"))
    model.set_rt_info(True, ONNX_DEVICE_ORDER)  # ORT grows a cache in place, and OPENVINO copies it

"""From a source to a version that is compiled, checked and warm."""

import asyncio
import inspect
import pkgutil
from pathlib import Path
from typing import Any

from attrs import frozen

from .. import (
    CompiledModel,
    ConfigError,
    Core,
    Decoder,
    InputError,
    Model,
    ModelError,
    Plan,
    compile_decoder_async,
    download_model,
)
from .counters import Counters
from .generating import TOKENIZER, TextGenerator
from .model_config import ModelConfig
from .model_options import ModelOptions
from .refusals import load_failure, logger
from .signature import Signature
from .sources import MODEL_FILES, Address, Attribute
from .version import Version

_USUAL_FILES = ("model.onnx", "model.xml", "decoder_model_merged.onnx", "openvino_model.xml")


@frozen
class Loader:
    core: Core
    options: ModelOptions

    async def load(
        self, name: str, number: str, source: Any, config: ModelConfig, counters: Counters, home: Path | None = None
    ) -> Version:
        """`home` is the folder above a version's, whose files hold for every version."""
        options, generator = self._with_config(config), None
        if isinstance(source, Path):
            file = _model_file(source, config.file_name)
            if home:
                options = options.with_file(home / "model.toml")
            options = options.with_file(file.with_suffix(".toml"))
            folder = source if source.is_dir() else file.parent
            generator = await self._generator(name, file if file.parent == folder else folder, folder, options)
            source = file
        elif isinstance(source, Address):
            file, folder = await asyncio.to_thread(download_model, source.text)
            generator, source = await self._generator(name, source.text, folder, options), file
        elif isinstance(source, Attribute):
            source = await asyncio.to_thread(_imported, source.reference)
        is_ours = not isinstance(source, CompiledModel | Decoder)
        compiled = generator.decoder.compiled if generator else await self._compiled(source, options)
        try:
            signature = Signature(compiled, config)
            for output in signature.left_out:
                logger.warning("%r: the protocol cannot carry the output %r, so it is left out", name, output)
            if not generator:
                await _warm_up(name, compiled, options.warm_up_inputs)
            return Version(name, number, compiled, signature, options.limits, counters, generator, is_ours=is_ours)
        except BaseException:
            if is_ours:
                compiled.close()
            raise

    def _with_config(self, config: ModelConfig) -> ModelOptions:
        given = {"max_batch_size": config.max_batch_size, "sequence_idle_seconds": config.sequence_idle_seconds}
        return self.options.updated(**{key: value for key, value in given.items() if value})

    async def _compiled(self, source: Any, options: ModelOptions) -> CompiledModel:
        if callable(source) and not isinstance(source, Model):
            source = await asyncio.to_thread(source)
            source = await source if inspect.isawaitable(source) else source
        if isinstance(source, CompiledModel | Decoder):
            return source.compiled if isinstance(source, Decoder) else source
        if not isinstance(source, Model | Plan | Path | str):
            raise ConfigError(f"expected a Model, a CompiledModel or a function that gives one, not {type(source)}")
        return await self.core.compile_model_async(source, options.devices, **options.compiling)

    async def _generator(
        self, name: str, export: Path | str, folder: Path, options: ModelOptions
    ) -> TextGenerator | None:
        """Encoders have tokenizers beside them too, and are served as any other model."""
        if not (folder / TOKENIZER).is_file():
            return None
        try:
            decoder = await compile_decoder_async(export, options.devices, core=self.core, **options.compiling)
        except ModelError as error:
            logger.info("%r has a tokenizer, but will not generate text: %s", name, load_failure(error))
            return None
        return await asyncio.to_thread(TextGenerator, decoder, folder / TOKENIZER)


def _imported(reference: str) -> Any:
    try:
        return pkgutil.resolve_name(reference)
    except (ImportError, AttributeError) as error:
        raise ConfigError(f"cannot import {reference}: {error}") from error


def _model_file(path: Path, file_name: str) -> Path:
    if not path.is_dir():
        return path
    found = sorted(file for pattern in MODEL_FILES for file in path.glob(pattern))
    usual = [file for name in _USUAL_FILES for file in found if file.name == name]
    if file_name or usual or len(found) == 1:
        file = path / file_name if file_name else (usual or found)[0]
        return file / "model.onnx" if file.is_dir() else file  # Triton's layout for a model of several files
    others = f", but {[file.name for file in found]}: give the path of one" if found else ""
    raise ModelError(f"the folder {path.name!r} holds no model.onnx or model.xml{others}")


async def _warm_up(name: str, compiled: CompiledModel, inputs: Any) -> None:
    try:
        await compiled.warm_up(inputs)
    except InputError as error:
        if inputs is not None:
            raise
        logger.warning("%r is not warm, as it refuses invented inputs: give warm_up_inputs. %s", name, error)

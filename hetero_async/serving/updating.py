"""Bringing the versions that a model serves in line with its source."""

import asyncio
from pathlib import Path
from typing import Any

from .. import HeteroError, ModelError
from .counters import Counters
from .loading import Loader
from .model import ServedModel
from .model_config import ModelConfig, read_config
from .refusals import load_failure, logger
from .sources import ModelFolder, Stamp


class Updater:
    def __init__(self, name: str, loader: Loader) -> None:
        self.model = ServedModel(name)
        self.failures: dict[str, str] = {}
        """By version, why its last load failed. The key is empty if the fault is no one version's."""
        self.override: str | None = None
        """The config that came with the last load request."""
        self.is_present = True
        """Whether its source is still there."""
        self._is_unloaded = False
        self._loader = loader
        self._loading: str | None = None
        self._tried: dict[str, object] = {}
        """By version, the state of the files that were last loaded or found bad."""
        self._stamps: list[Stamp | None] = [None, None]
        """Of the folder, when it was last acted on and last seen."""

    async def update(self, source: Any, *, retry: bool) -> None:
        """Whatever fails, the versions that were served go on until others can take their place."""
        self.is_present, self._is_unloaded, self.model.is_loading = True, False, True
        self.failures.pop("", None)
        if retry:
            self._tried = {number: state for number, state in self._tried.items() if number not in self.failures}
            self.failures = {}
        try:
            if isinstance(source, ModelFolder):
                await self._update_folder(source)
            else:
                await self._load("1", source, ModelConfig(), None, object())
        except Exception as error:
            self._fail("", error)
        finally:
            self.model.is_loading = False

    async def has_settled_change(self, folder: ModelFolder) -> bool:
        """Files that are still being copied differ from one look to the next."""
        try:
            stamp = await asyncio.to_thread(folder.stamp)
        except OSError:
            return False
        acted_on, seen, self._stamps[1] = *self._stamps, stamp
        return acted_on != stamp == seen and not self._is_unloaded

    async def _update_folder(self, folder: ModelFolder) -> None:
        self._stamps[0] = await asyncio.to_thread(folder.stamp)
        config = await asyncio.to_thread(read_config, folder.path, self.override)
        if config.ignored:
            logger.warning("%r: its config's %s are ignored", self.model.name, ", ".join(config.ignored))
        found = folder.versions()
        candidates = {str(n): path for n, path in found.items() if config.specific is None or n in config.specific}
        if not candidates:
            raise ModelError("the model has no folder of a version to serve, such as 1/model.onnx")
        chosen: list[str] = []
        considered = set()
        for number, path in candidates.items():
            if len(chosen) == config.latest:
                break
            considered.add(number)
            await self._load(number, path, config, folder.path, (folder.stamp([path]), self.override))
            if number in self.model.versions:
                chosen.append(number)
        self.failures = {number: why for number, why in self.failures.items() if number in considered}
        if chosen:
            self.model.serve({number: self.model.versions[number] for number in chosen})

    async def _load(self, number: str, source: Any, config: ModelConfig, home: Path | None, state: object) -> None:
        model = self.model
        if self._tried.get(number) == state and (number in model.versions or number in self.failures):
            return
        self._loading, counters = number, model.counters.get(number, Counters())
        try:
            version = await self._loader.load(model.name, number, source, config, counters, home)
        except Exception as error:
            self._fail(number, error)
        else:
            self.failures.pop(number, None)
            model.counters[number] = counters
            model.serve(model.versions | {number: version})
            logger.info("%r: version %s is ready", model.name, number)
        finally:
            self._loading = None
        self._tried[number] = state

    def _fail(self, number: str, error: Exception) -> None:
        self.failures[number] = load_failure(error)
        what, is_expected = f"version {number}" if number else "it", isinstance(error, HeteroError | OSError)
        logger.error("%r: %s did not load: %s", self.model.name, what, error, exc_info=not is_expected and error)

    def unload(self) -> None:
        """It stays unloaded, whatever happens to its files, until a client loads it."""
        self._is_unloaded, self.model.is_loading, self.failures = True, False, {}
        self.model.serve({})

    def forget(self) -> None:
        """Its folder has gone. If that comes back, it is a new model."""
        self.unload()
        self.is_present, self._is_unloaded, self._stamps, self.override = False, False, [None, None], None

    def index(self) -> list[dict[str, str]]:
        """A version that is served while its new files are bad is READY, with a reason."""
        model, states = self.model, dict.fromkeys(self.model.counters, ("UNAVAILABLE", "unloaded"))
        states |= {version.number: ("UNLOADING", "") for version in model.open_versions()}
        states |= {number: ("UNAVAILABLE", why) for number, why in self.failures.items()}
        if self._loading:
            states[self._loading] = ("LOADING", "")
        states |= {number: ("READY", self.failures.get(number, "")) for number in model.versions}
        states = states or {"": ("LOADING", "") if model.is_loading else ("UNAVAILABLE", "unloaded")}
        return [
            {"name": model.name, "version": number, "state": state, "reason": reason}
            for number, (state, reason) in sorted(states.items(), key=lambda item: int(item[0] or -1))
        ]

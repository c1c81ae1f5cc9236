"""All the models of a server, and the answers that both protocols give about them."""

import asyncio
from collections.abc import Mapping
from http import HTTPStatus
from importlib.metadata import version as installed_version
from typing import Any

from .. import InputError
from .limits import ByteBudget
from .loading import Loader
from .model import ServedModel
from .refusals import Refusal, logger, stopping
from .sources import ModelFolder, Sources
from .updating import Updater
from .version import Version

_EXTENSIONS = (
    *("binary_tensor_data", "classification", "generate", "model_configuration", "model_repository"),
    *("schedule_policy", "sequence", "statistics"),
)
_IDLE_SECONDS_WHEN_STOPPING = 2.0


class Repository:
    def __init__(self, sources: Sources, loader: Loader, *, allow_loading: bool, poll_seconds: float) -> None:
        self.limits = loader.options.limits
        self.budget = ByteBudget(self.limits.max_buffered_bytes)
        self.models: dict[str, ServedModel] = {}
        self.sources, self._loader = sources, loader
        self._allow_loading, self._poll_seconds = allow_loading, poll_seconds
        self._updaters: dict[str, Updater] = {}
        self._changing = asyncio.Lock()  # one model compiles at a time, to leave cores and memory for the traffic
        self._tasks: set[asyncio.Task[None]] = set()
        self._is_serving = False

    def _updater(self, name: str) -> Updater:
        if name not in self._updaters:
            self._updaters[name] = Updater(name, self._loader)
            self.models[name] = self._updaters[name].model
        return self._updaters[name]

    def _spawn(self, work: Any) -> asyncio.Task[None]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    # Starting and stopping

    def start(self) -> asyncio.Task[None]:
        """The task ends when every model has loaded or failed."""
        self._changing = asyncio.Lock()  # a second start may be on another loop
        found = {self._updater(name): source for name, source in self.sources.find().items()}
        return self._spawn(self._load_all(found))

    async def _load_all(self, found: Mapping[Updater, Any]) -> None:
        async with self._changing:
            for updater, source in found.items():
                await updater.update(source, retry=True)
        self._is_serving = True
        if self._poll_seconds:
            self._spawn(self._poll())

    async def _poll(self) -> None:
        missing: set[str] = set()
        while True:
            await asyncio.sleep(self._poll_seconds)
            try:
                found = await asyncio.to_thread(self.sources.find)
            except OSError as error:
                logger.warning("cannot read the repository, so its models stay as they are: %s", error)
                continue
            async with self._changing:
                # A folder that is being replaced is missing only for a moment.
                for name in missing - found.keys():
                    logger.info("%r is unloaded, since its folder has gone", name)
                    self._updaters[name].forget()
                missing = {name for name, each in self._updaters.items() if name not in found and each.is_present}
                for name, source in found.items():
                    if isinstance(source, ModelFolder) and await self._updater(name).has_settled_change(source):
                        await self._updaters[name].update(source, retry=False)

    async def drain(self) -> None:
        """No longer ready, and starts no sequence. Waits for the sequences that are still calling."""
        self._stop_loading()
        stateful = [(each, each.sequences) for each in self._open_versions() if each.sequences]
        for _, sequences in stateful:
            sequences.may_start = False
            sequences.idle_seconds = min(sequences.idle_seconds, _IDLE_SECONDS_WHEN_STOPPING)
            sequences.expire()
        for version, _ in stateful:
            await version.drain()

    async def wait_for_calls(self) -> None:
        for version in self._open_versions():
            await version.drain()

    def close(self) -> None:
        self._stop_loading()
        for model in self.models.values():
            model.close()

    def _stop_loading(self) -> None:
        self._is_serving = False
        for task in self._tasks:
            task.cancel()

    def _open_versions(self) -> list[Version]:
        return [version for model in self.models.values() for version in model.open_versions()]

    # Answers

    def model(self, name: str) -> ServedModel:
        if model := self.models.get(name):
            return model
        raise Refusal(HTTPStatus.NOT_FOUND, f"unknown model {name[:100]!r}")

    def is_ready(self) -> bool:
        """A model that failed does not make the server unready, unless nothing else is served."""
        has_failures = any(updater.failures for updater in self._updaters.values())
        return self._is_serving and (any(model.versions for model in self.models.values()) or not has_failures)

    def is_model_ready(self, name: str, number: str) -> bool:
        versions = self.models[name].versions if name in self.models else {}
        return number in versions if number else bool(versions)

    def metadata(self) -> dict[str, Any]:
        return {"name": "hetero-async", "version": installed_version("hetero-async"), "extensions": [*_EXTENSIONS]}

    def statistics(self, name: str, number: str) -> dict[str, Any]:
        """Without a name, of every model. Without a number, of every version that is served."""
        if name:
            self.model(name).version(number)
        return {
            "model_stats": [
                {"name": model.name, "version": each, **version.counters.statistics()}
                for model in self.models.values()
                for each, version in model.versions.items()
                if name in ("", model.name) and number in ("", each)
            ]
        }

    def index(self, *, only_ready: bool) -> list[dict[str, str]]:
        entries = [entry for _, each in sorted(self._updaters.items()) if each.is_present for entry in each.index()]
        return [entry for entry in entries if entry["state"] == "READY" or not only_ready]

    async def load(self, name: str, parameters: Mapping[str, Any]) -> None:
        """It goes on if the client leaves."""
        self._check_control()
        override = parameters.get("config")
        if any(key.startswith("file:") for key in parameters):
            raise InputError("a model's files cannot be sent: put them in the repository")
        if not isinstance(override, str | None):
            raise InputError("the parameter config must be a string of JSON")
        loading = self._spawn(self._load(name, override))
        try:
            await asyncio.shield(loading)
        except asyncio.CancelledError:
            if loading.cancelled():
                raise stopping() from None
            raise

    async def _load(self, name: str, override: str | None) -> None:
        async with self._changing:
            if (source := (await asyncio.to_thread(self.sources.find)).get(name)) is None:
                raise Refusal(HTTPStatus.NOT_FOUND, f"there is no model {name[:100]!r} in the repository")
            if override is not None and not isinstance(source, ModelFolder):
                raise InputError("only a model in a repository takes a config")
            updater = self._updater(name)
            earlier, updater.override = updater.override, override
            await updater.update(source, retry=True)
            if updater.failures:
                updater.override = earlier
                reasons = (f"version {each}: {why}" if each else why for each, why in updater.failures.items())
                raise InputError(f"model {name!r} did not load: {'; '.join(reasons)}")

    async def unload(self, name: str) -> None:
        self._check_control()
        self.model(name)
        async with self._changing:
            self._updaters[name].unload()

    def _check_control(self) -> None:
        if not self._allow_loading:
            raise Refusal(HTTPStatus.FORBIDDEN, "loading and unloading are off: start with --allow-loading")
        if not self._is_serving:
            raise Refusal(HTTPStatus.SERVICE_UNAVAILABLE, "the server is starting or stopping")

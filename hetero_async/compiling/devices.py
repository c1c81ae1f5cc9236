"""One model's devices, each as its executor presents it."""

from collections.abc import Callable, Mapping, Sequence

from ..config import ExecutorChoice, Options, for_device
from ..device import Device, DeviceSource
from ..errors import ConfigError, DeviceError
from ..executor import Executor
from ..planning.device_list import KINDS, PYTHON, DeviceList, effective_properties
from ..planning.replicas import Replicas, members_of
from .hosts import Host


class HostedDevices(DeviceList):
    def __init__(
        self,
        names: Sequence[str],
        source: Callable[[str], DeviceSource],
        executor_named: Callable[[str], Executor],
        options: Options,
    ) -> None:
        super().__init__(names, lambda name: self.host(name)[1], options)
        self._source = source
        choices: Mapping[str | int, ExecutorChoice] = (
            options.executor if isinstance(options.executor, Mapping) else {}
        )
        default = "auto" if isinstance(options.executor, Mapping) else options.executor
        words = {each.lower() for each in (default, *choices.values()) if isinstance(each, str)}
        named = {word: executor_named(word) for word in words}

        def resolved(choice: ExecutorChoice) -> Executor:
            return named[choice.lower()] if isinstance(choice, str) else choice

        self._default = resolved(default)
        self._executors = {key: resolved(choice) for key, choice in choices.items()}
        self._hosted: dict[tuple[int, str], Device] = {}

    def host(self, name: str, stage: int | None = None) -> tuple[Executor, Device]:
        """A choice for the stage goes before one for its device."""
        by_stage = None if stage is None else self._executors.get(stage)
        executor = by_stage or for_device(self._executors, name) or self._for_kind(name) or self._default
        if (key := (id(executor), name)) not in self._hosted:
            if len(members := members_of(name)) > 1:
                self._hosted[key] = Replicas([(self[member], self.properties(member)) for member in members])
            else:
                self._hosted[key] = executor.device(self._source(name))
        return executor, self._hosted[key]

    def local(self, name: str) -> Host | None:
        """The device in this process, whatever its executor. None if it cannot start here."""
        try:
            device = self._source(name).open()
        except DeviceError:
            return None
        return Host(name, device, effective_properties(name, device, self._options))

    def _for_kind(self, name: str) -> Executor | None:
        if name == PYTHON or not any(for_device(self._executors, kind) for kind in KINDS):
            return None
        member = members_of(name)[0]
        return for_device(self._executors, self._source(member).open().kind)  # type: ignore[no-any-return]

    def check_stage_keys(self, stages: int) -> None:
        for key in self._executors:
            if isinstance(key, int) and key not in range(stages):
                raise ConfigError(f"executor names stage {key}, but the plan has stages 0 to {stages - 1}")

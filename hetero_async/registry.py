"""Finding devices and executors by name: ours and third parties' alike, through entry points."""

import re
import shutil
from collections.abc import Callable, Iterable, Mapping
from functools import cache, partial
from importlib.metadata import EntryPoint, entry_points
from importlib.util import find_spec
from typing import TypeAlias

from .config import Options
from .device import Device, DeviceSource
from .errors import ConfigError, DeviceError, suggest
from .executor import Executor
from .forking import delays_fork, yield_to_fork
from .planning.device_list import KINDS, PYTHON, effective_properties

DeviceNames: TypeAlias = str | Iterable[str] | None

_EXTRAS = {"ORT": "onnxruntime", "OPENVINO": "openvino", "TORCH": "torch", "RAY": "ray"}
_OURS = ("ORT", "OPENVINO", "TORCH", "NUMPY", PYTHON)


_entry_points = cache(entry_points)  # reading them means visiting every installed distribution


@cache
def _plug_ins(kind: str) -> Mapping[str, EntryPoint]:
    return {point.name.upper(): point for point in _entry_points().select(group=f"hetero_async.{kind}")}


def _why_not_loaded(name: str, error: Exception) -> str:
    if isinstance(error, ModuleNotFoundError) and name in _EXTRAS:
        return f"{error.name} is not installed: pip install 'hetero-async[{_EXTRAS[name]}]'"
    return str(error) if isinstance(error, DeviceError) else f"{type(error).__name__}: {error}"


def executor_named(name: str) -> Executor:
    known = _plug_ins("executors")
    if name.upper() not in known:
        words = sorted(map(str.lower, known))
        raise ConfigError(f"unknown executor {name!r}: there are {', '.join(words)}{suggest(name, words)}")
    try:
        executor: Executor = known[name.upper()].load()()
    except ImportError as error:
        raise ConfigError(f"executor {name!r} cannot start: {_why_not_loaded(name.upper(), error)}") from error
    return executor


@cache
@delays_fork
def open_installed(name: str) -> Device:
    """One instance per process, so that every model shares what it has learnt and its workers."""
    yield_to_fork()
    family, _, variant = name.partition(".")
    try:
        device: Device = _plug_ins("devices")[family].load().open(variant or None)
    except Exception as error:
        raise DeviceError(_why_not_loaded(family, error)) from error
    return device


def _open_registered(device: Device | type[Device]) -> Device:
    try:
        return device if isinstance(device, Device) else device.open(None)
    except Exception as error:
        raise DeviceError(_why_not_loaded("", error)) from error


def _open_configured(name: str, open_plain: Callable[[], Device], options: Options) -> Device:
    device = open_plain()
    if type(device).configured is Device.configured:
        return device
    return device.configured(effective_properties(name, device, options))


class DeviceRegistry:
    def __init__(self) -> None:
        self._registered: dict[str, tuple[str, Device | type[Device]]] = {}

    def register(self, name: str, device: Device | type[Device]) -> None:
        if not isinstance(name, str) or not re.fullmatch(r"[^\s,:+]+", name) or name.upper() in ("HETERO", PYTHON):
            raise ConfigError(f"{name!r} cannot name a device: use one word with no comma, colon or plus")
        if not (isinstance(device, Device) or (isinstance(device, type) and issubclass(device, Device))):
            raise ConfigError(f"{device!r} is not a Device")
        self._registered[name.upper()] = name, device

    def source(self, name: str) -> DeviceSource:
        name = self.spelling(name)
        if name.upper() in self._registered:
            return DeviceSource(name, partial(_open_registered, self._registered[name.upper()][1]))
        return DeviceSource(name, partial(open_installed, name))

    def source_for(self, options: Options, name: str) -> DeviceSource:
        """The device as a model with these options uses it."""
        plain = self.source(name)
        picklable = Options(precision=options.precision, device_properties=options.device_properties)
        return DeviceSource(plain.name, partial(_open_configured, plain.name, plain.open, picklable))

    def spelling(self, name: str) -> str:
        if name.upper() in self._registered:
            return self._registered[name.upper()][0]
        family, dot, variant = name.upper().partition(".")
        if family not in _plug_ins("devices"):
            known = [*(name for name, _ in self._registered.values()), *sorted(_plug_ins("devices"))]
            raise DeviceError(f"unknown device {name!r}: there are {', '.join(known)}{suggest(name, known)}")
        return f"TORCH.{variant.lower() or 'cpu'}" if family == "TORCH" else family + dot + variant

    def defaults(self, *, for_ir: bool = False) -> list[str]:
        """Fastest first. None of them is started here, so some may turn out to be missing."""
        gpus = ["ORT.CUDA", "TORCH.cuda"] if shutil.which("nvidia-smi") else []
        others = sorted(_plug_ins("devices").keys() - _OURS)
        runtimes = ["OPENVINO", "ORT"] if for_ir else ["ORT", "OPENVINO"]
        registered = [name for name, _ in self._registered.values()]
        return list(dict.fromkeys([*registered, *gpus, *runtimes, *others, "TORCH.cpu", "NUMPY"]))

    def survey(self) -> dict[str, Device | str]:
        """Start every device that there may be. Those that cannot start give the reason."""
        found: dict[str, Device | str] = {}
        names = [*self.defaults(), PYTHON]
        consenting = Options(precision="f16")  # a device that has no float32 is here all the same
        for name in names:  # grows as it is walked
            try:
                device = found[name] = self.source_for(consenting, name).open()
            except DeviceError as error:
                found[name] = str(error)
                continue
            if name.upper() not in self._registered:
                variants = [self.spelling(f"{name.partition('.')[0]}.{each}") for each in device.variants()]
                names += [each for each in variants if not {each, each.removesuffix(":0")} & {*names}]
        return found

    def resolve(self, devices: DeviceNames, *, for_ir: bool = False) -> list[str]:
        """The names in a device list, with kinds replaced by devices. Empty if it leaves the choice to us."""
        if not isinstance(devices, str | Iterable | None):
            raise DeviceError(f"{devices!r} is not a device list: register a device, and give its name")
        items = [devices] if isinstance(devices, str) else list(devices or ())
        if not all(isinstance(item, str) for item in items):
            raise DeviceError(f"{devices!r} is not a device list: register each device, and give its name")
        text = re.sub(r"^\s*(HETERO|AUTO)\s*(:|$)", "", ",".join(items), flags=re.IGNORECASE)
        words = [word.strip() for word in text.split(",") if word.strip()]
        return list(dict.fromkeys(name for word in words for name in self._expanded(word, for_ir)))

    def _expanded(self, word: str, for_ir: bool) -> list[str]:
        kind, _, number = word.upper().partition(".")
        if kind not in KINDS or word.upper() in self._registered:
            return [self.spelling(word)]
        if kind == "CPU":  # no need to import every runtime to learn this
            installed = [name for name in self.defaults(for_ir=for_ir) if name.partition(".")[0] in _OURS]
            return [name for name in installed if "CUDA" not in name.upper() and _is_installed(name)]
        names = [name for name, device in self.survey().items() if getattr(device, "kind", None) == kind]
        if number:
            names = [
                n for n in names if n.endswith((f".{number}", f":{number}")) or (number == "0" and n[-1] > "9")
            ]
        if not names:
            raise DeviceError(f"no {word} is usable here: `hetero-async devices` says why")
        return names


def _is_installed(name: str) -> bool:
    module = _EXTRAS.get(name.partition(".")[0])
    return module is None or find_spec(module) is not None

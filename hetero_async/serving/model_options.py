"""Our own options for one model, from the TOML file beside it."""

import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
from attrs import evolve, field, fields_dict, frozen

from .. import ConfigError, Options
from .limits import MODEL_LIMITS, Limits

# A repository is data. So it cannot name an executor, a folder to write to, or a library for a device to load.
_COMPILE_OPTIONS = (
    *("threads", "streams", "performance_hint", "precision", "placement", "measure_seconds", "cuts", "verify"),
    *("max_batch_size", "max_batch_delay", "pad", "max_in_flight", "cache_memory"),
)
_KEYS = ("devices", "warm_up_inputs", *_COMPILE_OPTIONS, *MODEL_LIMITS)


@frozen
class ModelOptions:
    limits: Limits = field(factory=Limits)
    devices: Any = None
    compiling: Mapping[str, Any] = field(factory=dict)
    warm_up_inputs: Any = None

    def updated(self, **given: Any) -> "ModelOptions":
        """Each key is a limit, `devices`, `warm_up_inputs` or an option of `compile_model`."""
        own = {key: given.pop(key) for key in ("devices", "warm_up_inputs") if key in given}
        limits = evolve(self.limits, **{key: given.pop(key) for key in fields_dict(Limits) if key in given})
        Options().updated(given)  # a mistake is reported now, and not once for each model
        return evolve(self, limits=limits, compiling={**self.compiling, **given}, **own)

    def with_file(self, path: Path) -> "ModelOptions":
        if not path.is_file():
            return self
        try:
            given = tomllib.loads(path.read_text("utf-8-sig"))
            for key in given.keys() - _KEYS:
                raise ConfigError(f"{key!r} is none of {', '.join(_KEYS)}")
            if "warm_up_inputs" in given:
                given["warm_up_inputs"] = _arrays(path.parent, given["warm_up_inputs"])
            return self.updated(**given)
        except (ValueError, RecursionError) as error:
            raise ConfigError(f"{path.name}: {error}") from None


def _arrays(folder: Path, name: object) -> dict[str, Any]:
    path = folder / str(name)
    if not (path.resolve().is_relative_to(folder.resolve()) and path.suffix == ".npz" and path.is_file()):
        raise ConfigError(f"{name!r} is no .npz file in the same folder")
    try:
        with np.load(path, allow_pickle=False) as arrays:
            return dict(arrays)
    except (ValueError, TypeError, EOFError, BadZipFile):
        raise ConfigError(f"{name!r} is not a .npz file of plain arrays") from None

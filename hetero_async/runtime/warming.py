"""Paying for first runs before the first request does."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ..device import Cancel
from ..errors import InputError
from ..graph.types import STRING, OptionalType, Port, TensorType, smallest_shape
from ..planning.legs import runs_user_code
from .station import Station


def prime(station: Station, inputs: Sequence[Any]) -> None:
    """Build what a crowd would need, and run every stream once. The user's functions are not run again."""
    if runs_user_code(station.plan):
        return
    station.order("crowd")
    station.await_orders()
    for variant in dict.fromkeys(filter(None, (station.lone, station.crowd))):
        if station.device.needs_verifying:
            variant.call(inputs, Cancel())
        variant.prime(inputs, station.workers.pool)


def random_inputs(ports: Sequence[Port], seed: int = 0, like: Mapping[str, int] | None = None) -> dict[str, Any]:
    """Open sizes are 1, unless `like` has their name. Integers are 0 or 1, which suits indices and masks alike."""
    generator = np.random.default_rng(seed)
    return {port.name: _random(port, generator, like or {}) for port in ports}


def _random(port: Port, generator: np.random.Generator, like: Mapping[str, int]) -> Any:
    if isinstance(port.type, OptionalType):
        return None
    if not isinstance(port.type, TensorType) or port.shape is None or port.dtype is None:
        raise InputError(f"no random value can be made for input {port}: give one")
    least = zip(port.shape, smallest_shape(port.shape), strict=True)
    shape = [dim if isinstance(dim, int) else like.get(str(dim), max(low, 1)) for dim, low in least]
    if port.dtype == STRING:
        return np.full(shape, "text", STRING)
    if port.dtype.kind in "biu":
        return (generator.integers(0, 2, shape) if np.prod(shape) > 1 else np.ones(shape)).astype(port.dtype)
    return generator.random(shape).astype(port.dtype)

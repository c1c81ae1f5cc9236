"""Running the examples, and noting what each tensor holds."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from ..graph.model import Model
from ..graph.node import Value
from ..graph.transform.editing import inline
from ..graph.types import Array

Compile: TypeAlias = Callable[[Model], Callable[[Sequence[Any]], Sequence[Any]]]
Channels: TypeAlias = tuple[Value, int]
"""A tensor, and the axis of its channels."""

_BYTES_IN_SAMPLES = 192 << 20
_MOST_ROWS = 2048
_RECORDS = 4


class Observed:
    """One tensor, by channel. A row holds every channel at one position."""

    def __init__(self, axis: int, most_rows: int) -> None:
        self._axis, self._most_rows = axis, most_rows
        self.count = 0
        self.low: Array = np.array(np.inf, np.float32)
        self.high: Array = -self.low
        self._highest: Array = np.zeros((0, 0), np.float32)
        self._lowest = self._highest
        self._items = 0
        self.smoothness = 0.0
        """The correlation of neighbouring positions in one example, for a convolution's input."""
        self._sum: Array = np.zeros(())
        self._keys: Array = np.zeros(0)
        self.rows: Array = np.zeros((0, 0), np.float32)
        """A sample in which every row seen has had the same chance."""
        self.shapes: list[tuple[int, ...]] = []
        """By example."""

    @property
    def mean(self) -> Array:
        return (self._sum / self.count).astype(np.float32)

    @property
    def usual_low(self) -> Array:
        """The least without the few items of a batch, or examples, that go lowest."""
        return self._usual(self._lowest)

    @property
    def usual_high(self) -> Array:
        return self._usual(self._highest)

    def _usual(self, records: Array) -> Array:
        left_out = min(1 + self._items // 8, _RECORDS - 1)
        return records[left_out] if left_out < len(records) else np.zeros_like(self.low)

    @property
    def reach(self) -> float:
        return float(np.maximum(self.high, -self.low).max())

    @property
    def has_range(self) -> bool:
        """Whether codes can stand for it. The bounds keep products of scales within float32."""
        return 1e-12 < self.reach < 1e12

    def add(self, array: Array, rng: np.random.Generator) -> None:
        self.shapes.append(array.shape)
        if not array.size:
            return
        channels = array.shape[self._axis]
        cube = np.moveaxis(array, self._axis, 1).reshape(len(array), channels, -1)
        lows, highs = cube.min(2), cube.max(2)
        self.low, self.high = np.minimum(self.low, lows.min(0)), np.maximum(self.high, highs.max(0))
        self._lowest = np.sort(np.concatenate([self._lowest.reshape(-1, channels), lows]), 0)[:_RECORDS].copy()
        self._highest = -np.sort(-np.concatenate([self._highest.reshape(-1, channels), highs]), 0)[:_RECORDS]
        self._items += len(array)
        self._sum = self._sum + cube.sum((0, 2))
        self.count += array.size // channels
        if self._most_rows and self._axis == 1 and not self.smoothness:
            self.smoothness = _smoothness(array[0])
        if self._most_rows:
            self._sample(cube, rng)

    def _sample(self, cube: Array, rng: np.random.Generator) -> None:
        """Each row draws a key, and those with the lowest keys stay."""
        held = len(self._keys)
        keys = np.concatenate([self._keys, rng.random(len(cube) * cube.shape[2])])
        staying = np.sort(np.argsort(keys)[: self._most_rows])
        old, new = staying[staying < held], staying[staying >= held] - held
        rows = cube[new // cube.shape[2], :, new % cube.shape[2]]
        if held < self._most_rows:
            self.rows, self._keys = np.concatenate([self.rows[old], rows]) if held else rows, keys[staying]
        else:
            leaving = np.setdiff1d(np.arange(held), old)
            self.rows[leaving], self._keys[leaving] = rows, keys[held + new]


def _smoothness(image: Array) -> float:
    centred = image - image.mean(tuple(range(1, image.ndim)), keepdims=True)
    left, right = centred[..., :-1].ravel(), centred[..., 1:].ravel()
    return float(np.nan_to_num(2 * left @ right / (left @ left + right @ right)).clip(0, 1))


def calibrate(
    model: Model,
    tensors: Collection[Channels],
    sampled: Mapping[Channels, int],
    examples: Iterable[Sequence[Any]],
    compile: Compile,
    is_late: Callable[[], bool],
) -> dict[Channels, Observed]:
    """`sampled` has the number of channels of each tensor whose rows are wanted."""
    most_rows = min(_MOST_ROWS, 1 + _BYTES_IN_SAMPLES // (4 * sum(sampled.values())))
    observed = {key: Observed(key[1], most_rows if key in sampled else 0) for key in tensors}
    inputs = {value: position for position, value in enumerate(model.inputs)}
    shown = list(dict.fromkeys(value for value, _ in tensors if value not in inputs))
    run, rng = compile(_showing(model, shown)), np.random.default_rng(0)
    for example in examples:
        arrays = dict(zip([*inputs, *shown], [*example, *run(example)], strict=True))
        with np.errstate(all="ignore"):
            for (value, _), each in observed.items():
                each.add(np.asarray(arrays[value]), rng)
        del arrays
        if is_late():
            break
    return observed


def _showing(model: Model, values: Sequence[Value]) -> Model:
    parameters = [parameter.copy([]) for parameter in model.parameters]
    _, twins = inline(model, [parameter.outputs[0] for parameter in parameters])
    return Model([twins[value.node].outputs[value.index] for value in values], parameters, name=model.name)

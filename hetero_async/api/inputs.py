"""Turning what a caller passes into one array of the declared type per input."""

from collections.abc import Mapping, Sequence
from typing import Any

import ml_dtypes
import numpy as np

from ..errors import InputError, suggest
from ..graph.arrays import BUFFERS, Unconverted, WithUnconverted, as_bytes, converted, owned
from ..graph.types import (
    BYTES,
    STRING,
    Array,
    DType,
    MapType,
    OptionalType,
    Port,
    SequenceType,
    TensorType,
    ValueType,
    as_dtype,
    dtype_of,
)
from .outputs import PortIndex

_ARRAY = np.ndarray  # NumPy's own attributes are slow to look up
_REMEMBERED_SHAPES = 1024
_CONVERTED_AT_ONCE = 1 << 16  # elements


class InputReader:
    def __init__(self, ports: Sequence[Port]) -> None:
        self.index = PortIndex(ports)
        self._ports = tuple(ports)
        # Shapes that have passed once, so that most calls cost three comparisons per input.
        self._known: list[tuple[str, DType | None, set[tuple[int, ...]]]] = [
            (port.name, port.dtype, set()) for port in ports
        ]

    def read(self, inputs: Any) -> list[Any]:
        return list(map(converted, self.take(inputs)))

    def copy(self, inputs: Any) -> list[Any]:
        return [owned(value) for value in self.read(inputs)]

    def take(self, inputs: Any) -> list[Any]:
        """An array that is right already is passed on as it is. A large one of another type is only checked."""
        known = self._known
        if type(inputs) is dict and len(inputs) == len(known):
            values: list[Any] = []
            for name, dtype, shapes in known:
                value = inputs.get(name)
                if type(value) is not _ARRAY or value.dtype != dtype:
                    break
                if value.shape not in shapes and not self._learn(len(values), value.shape):
                    break
                values.append(value)
            else:
                return values
        elif type(inputs) is _ARRAY and len(known) == 1:
            _, dtype, shapes = known[0]
            if inputs.dtype == dtype and (inputs.shape in shapes or self._learn(0, inputs.shape)):
                return [inputs]
        values = [self.conform(i, value, may_defer=True) for i, value in enumerate(self._arrange(inputs))]
        return WithUnconverted(values) if Unconverted in map(type, values) else values

    def conform(self, position: int, given: Any, *, may_defer: bool = False) -> Any:
        port, (_, dtype, shapes) = self._ports[position], self._known[position]
        if (
            type(given) is np.ndarray
            and given.dtype == dtype
            and (given.shape in shapes or self._learn(position, given.shape))
        ):
            return given
        try:
            value = conformed(given, port.type, may_defer=may_defer and not isinstance(given, list | tuple))
        except (TypeError, ValueError, OverflowError, BufferError, RuntimeError) as error:
            raise InputError(f"input {port.name!r}: expected {port.type}, given {error}") from None
        return value

    def _learn(self, position: int, shape: tuple[int, ...]) -> bool:
        """Whether an array of the right element type and this shape can be passed on as it is."""
        wanted, (_, dtype, shapes) = self._ports[position].type, self._known[position]
        fits = isinstance(wanted, TensorType) and dtype is not None and not dtype.hasobject and wanted.admits(shape)
        if fits and len(shapes) < _REMEMBERED_SHAPES:
            shapes.add(shape)
        return fits

    def _arrange(self, inputs: Any) -> list[Any]:
        """What was given for each input, in order."""
        given, ports = self.by_position(inputs), self._ports
        missing = [p for i, p in enumerate(ports) if i not in given and not isinstance(p.type, OptionalType)]
        if missing:
            names = [ports[position].name for position in given]
            raise InputError(f"missing input {_listing(missing)}; expected {_listing(ports)}, given {names}")
        return [given.get(position) for position in range(len(ports))]

    def by_position(self, inputs: Any) -> dict[int, Any]:
        ports = self._ports
        if isinstance(inputs, Mapping) and not self._is_the_map(inputs):
            given = {self.position(key): value for key, value in inputs.items()}
            if len(given) < len(inputs):
                raise InputError(f"{list(inputs)} names one input twice; expected {_listing(ports)}")
            return given
        if inputs is None:
            return {}
        several = isinstance(inputs, list | tuple) and (len(ports) != 1 or self._wraps_the_input(inputs))
        values = inputs if several else [inputs]
        if len(values) > len(ports):
            raise InputError(f"expected {len(ports)} inputs ({_listing(ports)}), given {len(values)}")
        return dict(enumerate(values))

    def position(self, key: Any) -> int:
        position = self.index.find(key)
        if position is None:
            hint = suggest(key, self.index.names)
            raise InputError(f"unknown input {key!r}; expected {_listing(self._ports)}{hint}")
        return position

    def _is_the_map(self, inputs: Mapping[Any, Any]) -> bool:
        ports = self._ports
        return len(ports) == 1 and isinstance(ports[0].type, MapType) and ports[0].name not in inputs

    def _wraps_the_input(self, items: Sequence[Any]) -> bool:
        """For a model of one input, a list is either a list of inputs or that input's data."""
        wanted = self._ports[0].type
        if isinstance(wanted, OptionalType):
            wanted = wanted.element
        if len(items) != 1:
            return False
        if isinstance(wanted, SequenceType | MapType | OptionalType):
            return items[0] is None or isinstance(items[0], list | tuple | Mapping)
        if wanted.shape is None:
            return hasattr(items[0], "shape") and not isinstance(items[0], BUFFERS)
        return _depth(items) != len(wanted.shape)


def _depth(data: Any) -> int:
    if isinstance(data, list | tuple):
        return 1 + (_depth(data[0]) if data else 0)
    return len(getattr(data, "shape", ()))


def _listing(ports: Sequence[Port]) -> str:
    return ", ".join(f"{port.name!r} ({port.type})" for port in ports) or "none"


def conformed(given: Any, wanted: ValueType, *, may_defer: bool = False) -> Any:
    """`given` as a value of this type. Raises an error whose text describes what was given."""
    if isinstance(wanted, OptionalType):
        return None if given is None else conformed(given, wanted.element)
    if isinstance(wanted, SequenceType) and isinstance(given, list | tuple):
        return [conformed(item, wanted.element) for item in given]
    if isinstance(wanted, MapType) and isinstance(given, Mapping):
        return dict(given)
    if isinstance(wanted, SequenceType | MapType) or given is None:
        raise TypeError(type(given).__name__)
    if wanted.dtype == BYTES:
        return _as_bytes(given, wanted)
    if (wanted.dtype is None or wanted.dtype == STRING) and isinstance(given, str | bytes | list | tuple):
        given = _as_objects(given)
    on_accelerator = hasattr(given, "__dlpack_device__") and given.__dlpack_device__()[0] != 1
    array = np.from_dlpack(given, device="cpu") if on_accelerator else np.asarray(given)
    dtype = as_dtype(array.dtype) if wanted.dtype is None else wanted.dtype
    assert dtype is not None
    if not wanted.admits(array.shape):
        raise ValueError(_described(array))
    if dtype.hasobject:  # bytes are text unless they are declared, since any device may get them
        return _as_strings(array)
    if may_defer and array.size > _CONVERTED_AT_ONCE and array.dtype != dtype and _surely_fits(array, dtype):
        return Unconverted(array, dtype)
    return _as_numbers(array, dtype)


def _surely_fits(array: Array, dtype: DType) -> bool:
    """Raises if it does not, unless only a whole conversion can say what is wrong."""
    if array.dtype.kind not in "biuf":
        return False
    extremes = array.flat[:1] if np.can_cast(array.dtype, dtype) else np.array([array.min(), array.max()])
    try:
        _as_numbers(extremes, dtype)
    except (TypeError, ValueError):
        return False
    if not np.isfinite(extremes).all():  # they say nothing about the other elements
        _as_numbers(array, dtype)
    return True


def _described(array: Array) -> str:
    is_text = array.dtype.kind in "SUT" or (array.size and isinstance(array.flat[0], str))
    element = "string" if is_text else "bytes" if dtype_of(array) == BYTES else array.dtype.name
    return f"{element}[{','.join(map(str, array.shape))}]"


def _as_bytes(given: Any, wanted: TensorType) -> Array:
    """One buffer alone is the only element, whatever the rank."""
    array = as_bytes(given)
    if isinstance(given, BUFFERS):
        array = array.reshape([1] * len(wanted.shape or ()))
    if not wanted.admits(array.shape):
        raise ValueError(TensorType(BYTES, array.shape))
    return array


def _as_objects(texts: Any) -> Array:
    """NumPy's own text types drop trailing zeros."""
    array = np.asarray(texts)
    return np.array(texts, object) if array.dtype.kind in "SU" else array


def _as_strings(array: Array) -> Array:
    try:
        items = [item.decode() if isinstance(item, bytes) else item for item in array.ravel().tolist()]
    except UnicodeDecodeError:
        raise ValueError('bytes that are not UTF-8, which need the element type "bytes"') from None
    if not all(isinstance(item, str) for item in items):
        raise TypeError(_described(array))
    return np.array(items, STRING).reshape(array.shape)


def _as_numbers(array: Array, dtype: DType) -> Array:
    if array.dtype == dtype or not array.size:
        return array.astype(dtype, copy=False)
    source, target = _family(array.dtype), _family(dtype)
    if source is None or target is None or source > target:
        raise TypeError(_described(array))
    with np.errstate(all="ignore"):
        converted = array.astype(dtype)
        fits = np.isinf(converted) <= np.isinf(array) if target else converted == array
    if not fits.all():
        raise ValueError(f"{_described(array)} holding {array[~fits].flat[0]}, which does not fit")
    return converted


def _family(dtype: DType) -> int | None:
    """0 for whole numbers, 1 for real and 2 for complex ones. A value may move up, never down."""
    if dtype.type.__module__ == ml_dtypes.__name__:
        return int("float" in dtype.name)
    return {"b": 0, "i": 0, "u": 0, "f": 1, "c": 2}.get(dtype.kind)

"""Records the NumPy calls that kernels make, so that they can be made again without the kernels.

Kernels are plain NumPy code. Given `Traced` arrays they compute as usual, while a `Tape` notes each call and which
buffers it touches. Views and shape arithmetic leave no call behind. A kernel that looks at a traced array's values,
or does anything else that a `Traced` cannot record, is instead noted as one call of the whole kernel.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, NoReturn

import numpy as np
from attrs import define, field
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.lib.stride_tricks import sliding_window_view

from hetero_async.plugin import Array, DType

_VIEWS = frozenset([np.broadcast_to, np.flip, np.moveaxis, sliding_window_view])
_TAKE_OUT = frozenset([np.clip, np.concatenate, np.cumprod, np.cumsum, np.stack])
_CALLS_PER_KERNEL = 4096


class Untraceable(Exception):
    """What a kernel does depends on the contents of its inputs."""


class Diverged(Exception):
    """An op's outputs are not arrays whose shapes follow from those of its inputs."""


@define(eq=False)
class Buffer:
    """One allocation. The tensors that are views of it, or update it in place, live and die with it."""

    size: int
    address: int


class View(NamedTuple):
    buffer: Buffer
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: DType


class Call(NamedTuple):
    """Its arguments hold a View for each traced array."""

    function: Callable[..., Any]
    arguments: list[Any]
    keywords: dict[str, Any]
    step: int


def mapped(function: Callable[[Any], Any], kind: type, value: Any) -> Any:
    """`value` with `function` applied to all that is of this kind, within lists, tuples and dicts too."""
    container = type(value)
    if container is kind:
        return function(value)
    if container is list or container is tuple:
        return container([mapped(function, kind, item) for item in value])
    if container is dict:
        return {key: mapped(function, kind, item) for key, item in value.items()}
    return value


def found(kind: type, value: Any) -> list[Any]:
    items: list[Any] = []
    mapped(items.append, kind, value)
    return items


def untraced(value: Any) -> Any:
    return mapped(lambda traced: traced.array, Traced, value)


def views(value: Any) -> Any:
    return mapped(Traced.view, Traced, value)


def _address(array: Array) -> int:
    return array.ctypes.data


def _store(function: Callable[..., Any], *arguments: Any, out: Sequence[Array], **keywords: Any) -> None:
    results = function(*arguments, **keywords)
    for target, result in zip(out, results if type(results) is tuple else [results], strict=True):
        if getattr(result, "shape", None) != target.shape or result.dtype != target.dtype:
            raise Diverged
        np.copyto(target, result)


@define(eq=False)
class Tape:
    calls: list[Call] = field(factory=list)
    step: int = 0
    _limit: int = _CALLS_PER_KERNEL

    def adopt(self, array: Any) -> Traced:
        """`array` must own its memory, and fill it."""
        if not isinstance(array, np.ndarray | np.generic) or array.dtype.hasobject:
            raise Diverged
        array = np.asarray(array)
        return Traced(self, array, Buffer(array.nbytes, _address(array)))

    def run_kernel(self, step: int, kernel: Callable[..., Any], is_repeatable: bool, *inputs: Any) -> Any:
        self.step, start = step, len(self.calls)
        self._limit = start + _CALLS_PER_KERNEL
        if is_repeatable:
            try:
                return kernel(*inputs)
            except Exception:  # if the fault is the input's, the plain call below raises it too
                del self.calls[start:]
        return self.opaque(kernel, inputs, {})

    def note(self, function: Callable[..., Any], arguments: Sequence[Any], keywords: dict[str, Any]) -> None:
        if len(self.calls) >= self._limit:
            raise Untraceable
        self.calls.append(Call(function, views(list(arguments)), views(keywords), self.step))

    def into(self, function: Callable[..., Any], arguments: Sequence[Any], keywords: dict[str, Any]) -> Traced:
        """Calls a function that takes `out`."""
        out = keywords.get("out")
        if out is not None and type(out) is not Traced:
            raise Untraceable
        result = function(*untraced(arguments), **untraced(keywords))
        traced: Traced = self.adopt(result) if out is None else out
        self.note(function, arguments, keywords | {"out": traced})
        return traced

    def opaque(self, function: Callable[..., Any], arguments: Sequence[Any], keywords: dict[str, Any]) -> Any:
        """Calls any function. Each replay copies its results into place, once it has checked their shapes."""
        result = function(*untraced(arguments), **untraced(keywords))
        results = result if type(result) is tuple else (result,)
        if not all(isinstance(each, np.ndarray | np.generic) for each in results):
            raise Diverged
        out = tuple([self.adopt(np.array(each, order="K")) for each in results])
        self.note(partial(_store, function), arguments, keywords | {"out": out})
        return out if type(result) is tuple else out[0]


class Traced(NDArrayOperatorsMixin):
    """An array whose contents differ from call to call."""

    __slots__ = ("array", "buffer", "dtype", "flags", "itemsize", "ndim", "shape", "size", "strides", "tape")

    def __init__(self, tape: Tape, array: Array, buffer: Buffer) -> None:
        self.tape, self.array, self.buffer = tape, array, buffer
        self.shape, self.strides, self.dtype, self.flags = array.shape, array.strides, array.dtype, array.flags
        self.ndim, self.size, self.itemsize = array.ndim, array.size, array.itemsize

    def view(self) -> View:
        return View(self.buffer, _address(self.array) - self.buffer.address, self.shape, self.strides, self.dtype)

    def _sibling(self, array: Array) -> Traced:
        return Traced(self.tape, array, self.buffer)

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise Untraceable

    __array__ = __bool__ = __float__ = __index__ = __int__ = __iter__ = _refuse

    def __len__(self) -> int:
        return len(self.array)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **keywords: Any) -> Any:
        if method not in ("__call__", "reduce"):
            raise Untraceable
        if "out" in keywords:
            (keywords["out"],) = keywords["out"]
        return self.tape.into(ufunc if method == "__call__" else ufunc.reduce, inputs, keywords)

    def __array_function__(
        self, function: Any, types: Any, arguments: Sequence[Any], keywords: dict[str, Any]
    ) -> Any:
        if function in _VIEWS or function is np.empty_like:
            array = function(arguments[0].array, *arguments[1:], **keywords)
            return self.tape.adopt(array) if function is np.empty_like else self._sibling(array)
        if function is np.copyto:
            target, source = arguments
            if type(target) is not Traced:
                raise Untraceable
            target[...] = source
            return None
        if function in _TAKE_OUT or "out" in keywords:
            return self.tape.into(function, arguments, keywords)
        return self.tape.opaque(function, arguments, keywords)

    def __getitem__(self, index: Any) -> Traced:
        parts = index if type(index) is tuple else (index,)
        if not all(part is None or part is ... or type(part) in (int, slice) for part in parts):
            raise Untraceable
        return self._sibling(self.array[parts if ... in parts else (*parts, ...)])

    def __setitem__(self, index: Any, value: Any) -> None:
        target = self[index]
        target.array[...] = untraced(value)
        self.tape.note(np.ndarray.__setitem__, (target, ..., value), {})

    def transpose(self, *axes: Any) -> Traced:
        return self._sibling(self.array.transpose(*axes))

    def reshape(self, *shape: Any) -> Traced:
        try:
            return self._sibling(self.array.reshape(*shape, copy=False))
        except ValueError:
            packed = self.tape.adopt(np.empty(self.shape, self.dtype))
            packed[...] = self
            return packed._sibling(packed.array.reshape(*shape))

    def astype(self, dtype: DType) -> Traced:
        converted = self.tape.adopt(np.empty_like(self.array, dtype))
        converted[...] = self
        return converted

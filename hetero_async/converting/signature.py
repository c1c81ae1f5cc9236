"""A module's nested arguments and results as flat lists of named tensors."""

import dataclasses
import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ..errors import ModelError
from ..graph.names import Names
from ..graph.types import Array
from .exporters import summary


class FlatModule:
    """Tensors and arrays in the example are the inputs. Whatever else it holds is passed as it is."""

    def __init__(self, torch: Any, module: Any, example_input: Any) -> None:
        self.name = type(module).__name__
        self._torch, self._module = torch, module
        self._arguments = _bound(inspect.signature(module.forward), example_input, self.name)
        is_spread = isinstance(example_input, Mapping) and not any(
            value is example_input for value in self._arguments.arguments.values()
        )
        self._keywords = list(example_input) if is_spread else []
        found = [pair for name, value in self._named_arguments() for pair in self._leaves(value, name)]
        if not found:
            raise ModelError(f"example_input holds no tensor or NumPy array: it is {example_input!r:.60}")
        names = Names()
        self.input_names = [names.claim(name) for name, _ in found]
        try:
            self.example = [_as_array(torch, value) for _, value in found]
            results = self._call(self.tensors(self.example))
        except Exception as error:
            raise ModelError(f"{self.name} fails on example_input: {summary(error)}") from error
        self.output_names = [names.claim(name or "output") for name, _ in results]
        if not results:
            raise ModelError(f"{self.name} returns no tensor")

    def tensors(self, arrays: Sequence[Array]) -> tuple[Any, ...]:
        """Copies, since a module may write to its inputs."""
        return tuple(_as_tensor(self._torch, array) for array in arrays)

    def run(self, arrays: Sequence[Array]) -> list[Array]:
        return [_as_array(self._torch, tensor) for _, tensor in self._call(self.tensors(arrays))]

    def for_export(self) -> Any:
        def forward(_: Any, *tensors: Any) -> tuple[Any, ...]:
            return tuple(tensor for _, tensor in self._call(tensors))

        wrapper = type(self.name, (self._torch.nn.Module,), {"forward": forward})().eval()
        wrapper.module = self._module
        return wrapper

    def _call(self, tensors: Sequence[Any]) -> list[tuple[str, Any]]:
        remaining = iter(tensors)
        arguments = {
            name: self._replaced(value, remaining.__next__) for name, value in self._arguments.arguments.items()
        }
        call = inspect.BoundArguments(self._arguments.signature, arguments)
        # Keywords stay keywords, since a decorator of `forward` may look for them by name.
        keywords = {name: arguments.pop(name) for name in self._keywords if name in arguments}
        with self._torch.no_grad():
            results = self._module(*call.args, **call.kwargs, **keywords)
        is_plain = isinstance(results, tuple | list) and not hasattr(results, "_fields")
        return list(self._leaves(results, "output" if is_plain else ""))

    def _named_arguments(self) -> Iterator[tuple[str, Any]]:
        for name, value in self._arguments.arguments.items():
            is_keywords = self._arguments.signature.parameters[name].kind == inspect.Parameter.VAR_KEYWORD
            yield "" if is_keywords else name, value

    def _leaves(self, value: Any, name: str) -> Iterator[tuple[str, Any]]:
        if isinstance(value, self._torch.Tensor | np.ndarray):
            yield name, value
        for key, item in _items(value).items():
            yield from self._leaves(item, f"{name}.{key}" if name else str(key))

    def _replaced(self, value: Any, take: Callable[[], Any]) -> Any:
        if isinstance(value, self._torch.Tensor | np.ndarray):
            return take()
        if not any(self._leaves(value, "")):
            return value
        items = {key: self._replaced(item, take) for key, item in _items(value).items()}
        if dataclasses.is_dataclass(value) or hasattr(value, "_fields"):
            return type(value)(**items)
        return items if isinstance(value, Mapping) else type(value)(items.values())


def _items(value: Any) -> Mapping[Any, Any]:
    if isinstance(value, Mapping):
        return value
    if isinstance(value, tuple | list):
        return dict(zip(getattr(value, "_fields", range(len(value))), value, strict=True))
    fields = dataclasses.fields(value) if dataclasses.is_dataclass(value) else ()
    return {field.name: getattr(value, field.name) for field in fields}


def _bound(signature: inspect.Signature, example: Any, name: str) -> inspect.BoundArguments:
    """A mapping or sequence is spread over the parameters. If it does not fit them, it may be the one argument."""
    try:
        if isinstance(example, Mapping):
            return signature.bind(**example)
        return signature.bind(*example) if isinstance(example, tuple | list) else signature.bind(example)
    except TypeError as error:
        if len(signature.parameters) == 1 and _items(example):
            return signature.bind(example)
        raise ModelError(f"example_input does not fit {name}.forward: {error}") from None


def _as_array(torch: Any, value: Any) -> Array:
    if isinstance(value, np.ndarray):
        return value
    tensor = value.detach().cpu()
    if tensor.dtype == torch.bfloat16:  # which `numpy()` refuses
        return np.array(tensor.float().numpy(), "bfloat16")
    return np.array(tensor.numpy())


def _as_tensor(torch: Any, array: Array) -> Any:
    if array.dtype.name == "bfloat16":
        return torch.from_numpy(array.astype(np.float32)).bfloat16()
    return torch.from_numpy(array.copy())

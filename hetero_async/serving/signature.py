"""A model's inputs and outputs as its clients see them."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from attrs import frozen

from .. import CompiledModel, ConfigError, InputError, ModelError, OptionalType, Outputs, Port, TensorType
from .model_config import ModelConfig, TensorConfig
from .request import RequestedOutput, about_input
from .tensors import BYTES, DATATYPES, Array, DType, encoded, from_bytes, from_values

_ADVERTISED_BATCH = 256
_RAW = TensorType(bytes).dtype


@frozen
class _Tensor:
    name: str
    dtype: DType | None
    shape: tuple[int, ...]
    """-1 is an open size."""
    is_optional: bool
    config: TensorConfig
    is_raw: bool
    """The protocol has one datatype for strings and bytes. This one holds bytes."""

    @property
    def datatype(self) -> str:
        return "INVALID" if self.dtype is None else DATATYPES[self.dtype]


class Signature:
    def __init__(self, compiled: CompiledModel, config: ModelConfig) -> None:
        self._row_limit, self._echoed = config.max_batch_size, config.echoed
        self._overridable = {port.name: port.dtype for port in compiled.overridable_inputs}
        configs = {name: each for name, each in config.inputs.items() if name not in self._overridable}
        self._inputs = self._tensors(compiled.inputs, configs, "input")
        for port in compiled.inputs:
            if port.name not in self._inputs:
                raise ModelError(f"the protocol cannot carry the input {port}")
        carried = self._tensors(compiled.outputs, config.outputs, "output")
        self.left_out = [str(port) for port in compiled.outputs if port.name not in carried]
        self._outputs = {name: carried[name] for name in config.outputs or carried if name in carried}
        if not self._outputs:
            raise ModelError(f"the protocol cannot carry any output: {', '.join(self.left_out)}")
        self._all_outputs = [RequestedOutput(name) for name in self._outputs]
        self._dtypes = {name: tensor.dtype for name, tensor in self._inputs.items()}
        self._dtypes |= {name: dtype for name, dtype in self._overridable.items() if dtype in DATATYPES}
        self._raw = [name for name, tensor in self._inputs.items() if tensor.is_raw]
        self._reshaped = [tensor for tensor in self._inputs.values() if tensor.config.reshape is not None]
        # As in Triton, an open first size is the batch axis if the config says so, or if every tensor has one that
        # the config's dims leave out.
        tensors = [*self._inputs.values(), *(() if self._row_limit else self._outputs.values())]
        self.has_batch_axis = bool(self._inputs) and all(
            each.shape[:1] == (-1,) and (self._row_limit or len(each.config.dims) < len(each.shape))
            for each in tensors
        )

    def _tensors(self, ports: Iterable[Port], configs: Mapping[str, TensorConfig], role: str) -> dict[str, _Tensor]:
        by_name = {port.name: port for port in ports}
        for name in configs.keys() - by_name.keys():
            raise ConfigError(f"the config names the {role} {name!r}, but the model has {list(by_name)}")
        tensors = {}
        for name, port in by_name.items():
            kind = port.type.element if isinstance(port.type, OptionalType) else port.type
            dtype = BYTES if kind.dtype == _RAW else kind.dtype
            if isinstance(kind, TensorType) and (dtype is None or dtype in DATATYPES):
                config = configs.get(name, TensorConfig())
                dims: Sequence[Any] = (None,) if kind.shape is None else kind.shape
                shape = tuple(dim if isinstance(dim, int) else -1 for dim in dims)
                if config.reshape is not None or (config.dims and kind.shape is None):
                    shape = (*shape[: bool(self._row_limit)], *config.dims)
                elif len(shape) - len(config.dims) in (0, 1):  # clients that invent inputs need the config's sizes
                    stated = (-1,) * (len(shape) - len(config.dims)) + config.dims
                    shape = tuple(
                        max(other, -1) if own < 0 else own for own, other in zip(shape, stated, strict=True)
                    )
                tensors[name] = _Tensor(name, dtype, shape, kind is not port.type, config, kind.dtype == _RAW)
        return tensors

    # Describing

    def metadata(self) -> dict[str, Any]:
        return {
            side: [{"name": each.name, "datatype": each.datatype, "shape": list(each.shape)} for each in tensors]
            for side, tensors in (("inputs", self._inputs.values()), ("outputs", self._outputs.values()))
        }

    def config(self) -> dict[str, Any]:
        def described(tensor: _Tensor) -> dict[str, Any]:
            data_type = "TYPE_" + tensor.datatype.replace("BYTES", "STRING")
            dims = list(tensor.shape[self.has_batch_axis :])
            return {"name": tensor.name, "data_type": data_type, "dims": dims, **tensor.config.echoed}

        return {
            **self._echoed,
            "max_batch_size": (self._row_limit or _ADVERTISED_BATCH) if self.has_batch_axis else 0,
            "input": [
                {"format": "FORMAT_NONE", "optional": each.is_optional} | described(each)
                for each in self._inputs.values()
            ],
            "output": [described(each) for each in self._outputs.values()],
        }

    # A call

    def bare_input(self, body: bytes) -> tuple[str, Array]:
        """The one input, where the size of its data must settle its shape."""
        tensor = next(iter(self._inputs.values()), None)
        if tensor is None or tensor.dtype is None or len(self._inputs) > 1:
            raise InputError("a request with no JSON needs a model with one input")
        shape = [1, *tensor.shape[1:]] if self.has_batch_axis else list(tensor.shape)
        try:
            if tensor.dtype == BYTES:
                return tensor.name, from_values([body], BYTES, list(map(abs, shape)))
            if shape.count(-1) > 1:
                raise InputError(f"the size of the data does not settle the shape {shape}")
            rest = abs(math.prod(shape)) * tensor.dtype.itemsize or 1
            sizes = [len(body) // rest if size < 0 else size for size in shape]
            return tensor.name, from_bytes(body, tensor.dtype, sizes)
        except InputError as error:
            raise about_input(tensor.name, error) from None

    def conform(self, inputs: dict[str, Array], outputs: Sequence[RequestedOutput]) -> int:
        """Checks what the library does not, and applies the config's reshapes. Returns the number of rows."""
        rows = 1
        for name, array in inputs.items():
            # The library would convert, but a client that names another type has misread the model.
            if (dtype := self._dtypes.get(name)) is not None and dtype != array.dtype:
                raise InputError(f"input {name!r}: expected {DATATYPES[dtype]}, given {DATATYPES[array.dtype]}")
            if self.has_batch_axis and array.ndim and name not in self._overridable:
                rows = len(array)
                if 0 < self._row_limit < rows:
                    raise InputError(f"input {name!r}: {rows} rows, where max_batch_size is {self._row_limit}")
        for name in self._raw:
            if name in inputs:  # JSON brings texts
                inputs[name] = from_values(encoded(inputs[name]), BYTES, inputs[name].shape)
        for tensor in self._reshaped:
            if tensor.name in inputs and tensor.config.reshape is not None:
                inputs[tensor.name] = self._reshape(tensor.name, inputs[tensor.name], tensor.config.reshape)
        for output in outputs:
            if output.name not in self._outputs:
                raise InputError(f"unknown output {output.name!r}; the model has {list(self._outputs)}")
            if output.parameters.shared_memory_region:
                raise InputError("shared memory is not supported")
        return rows

    def select(self, results: Outputs, outputs: Sequence[RequestedOutput]) -> list[tuple[RequestedOutput, Array]]:
        selected = []
        for output in outputs or self._all_outputs:
            if (array := results[output.name]) is None:  # an optional output
                continue
            config = self._outputs[output.name].config
            if config.reshape is not None:
                array = self._reshape(output.name, array, config.dims)
            if output.parameters.classification:
                array = self._classify(array, output.parameters.classification, config.labels)
            selected.append((output, array))
        return selected

    def _reshape(self, name: str, array: Array, dims: Sequence[int]) -> Array:
        try:
            return array.reshape((*array.shape[: bool(self._row_limit)], *dims))
        except ValueError:
            raise InputError(
                f"{name!r} has the shape {list(array.shape)}, which cannot become {list(dims)}"
            ) from None

    def _classify(self, scores: Array, count: int, labels: Sequence[str]) -> Array:
        """`value:index[:label]` for the highest scores of each row. Of equal scores the first comes first."""
        if scores.dtype.kind in "Ob":
            raise InputError(f"an output of {DATATYPES[scores.dtype]} cannot be classified")
        batch = scores.shape[: self.has_batch_axis]
        rows = scores.reshape(math.prod(batch), math.prod(scores.shape[len(batch) :]))
        is_whole = rows.dtype.kind in "iu"
        best = np.argsort(~rows if is_whole else -rows.astype(float), kind="stable")[:, : min(count, rows.shape[1])]
        texts = []
        for value, index in zip(np.take_along_axis(rows, best, 1).flat, best.ravel().tolist(), strict=True):
            label = f":{labels[index]}" if index < len(labels) and labels[index] else ""
            texts.append(f"{value}:{index}{label}" if is_whole else f"{float(value):f}:{index}{label}")
        return from_values(texts, BYTES, (*batch, best.shape[1]))

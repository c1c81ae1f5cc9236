"""An int8 model from sample inputs, which are run on this device."""

import itertools
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from hetero_async.plugin import (
    Cancel,
    HeteroError,
    InputError,
    InputReader,
    Model,
    ModelError,
    ModelSource,
    Node,
    Settings,
    ports_of,
    read_model,
    suggest,
)


def quantize(
    model: Model | ModelSource,
    calibration_inputs: Iterable[Any],
    *,
    op_types: Collection[str] | None = None,
    exclude: Collection[str] = (),
) -> Model:
    """A new model with QuantizeLinear and DequantizeLinear around its products: int8 weights, uint8 activations.

    Each of `calibration_inputs` is what `infer` takes. `exclude` names nodes to leave in floating point.
    """
    from hetero_async.plugin.quantising import Codes  # few processes need it

    model = model if isinstance(model, Model) else read_model(model)
    model.refresh_types()
    names = [node.name for node in model.all_nodes()]
    for name in set(exclude) - set(names):
        raise ModelError(f"exclude names {name!r}, which is no node of the model{suggest(name, names)}")

    def is_wanted(node: Node) -> bool:
        is_excluded = node.name in exclude or node.rt_info.get("origin") in exclude
        return not is_excluded and (op_types is None or node.op_type in op_types)

    samples = _samples(model, calibration_inputs)
    try:
        codes = Codes(model, samples, _compile, wanted=is_wanted)
    except HeteroError:
        raise
    except Exception as error:  # the runtime's errors have no other base in common
        raise ModelError(f"ONNX Runtime cannot calibrate model {model.name!r}: {error}") from error
    return codes.written(codes.weights)


def _compile(model: Model) -> Callable[[Sequence[Any]], Sequence[Any]]:
    from . import OrtDevice

    run = OrtDevice().compile(model, Settings()).runner()
    return lambda inputs: run(inputs, Cancel())


def _samples(model: Model, samples: Iterable[Any]) -> Iterator[Sequence[Any]]:
    if isinstance(samples, Mapping) or not isinstance(samples, Iterable):
        raise InputError("calibration_inputs is a collection of samples; put a single one in a list")
    read = itertools.starmap(partial(_read, model, InputReader(ports_of(model.inputs))), enumerate(samples))
    if (first := next(read, None)) is None:
        raise InputError("calibration_inputs is empty")
    return itertools.chain([first], read)


def _read(model: Model, reader: InputReader, index: int, sample: Any) -> Sequence[Any]:
    try:
        inputs = reader.read(sample)
    except InputError as error:
        raise InputError(f"calibration sample {index}: {error}") from None
    for port, value in zip(model.inputs, inputs, strict=True):
        if isinstance(value, np.ndarray) and value.dtype.kind == "f" and np.isnan(value).any():
            raise InputError(f"calibration sample {index}: input {port.name!r} holds NaN, which has no range")
    return inputs

"""An int8 model from activation statistics, by the runtime's own quantiser."""

import itertools
import tempfile
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from hetero_async.api.inputs import InputReader
from hetero_async.errors import HeteroError, InputError, ModelError, suggest
from hetero_async.formats import ModelSource, read_model
from hetero_async.graph.model import Model
from hetero_async.graph.node import constant_of
from hetero_async.graph.to_onnx import to_onnx
from hetero_async.planning.plan import ports_of

from .binding import CPU, MAX_OPSET

_PER_CHANNEL_OPSET = 13
_PRODUCTS = ("Conv", "Gemm", "MatMul")
_BETWEEN_CONVOLUTIONS = ("Add", "AveragePool", "Clip", "Concat", "GlobalAveragePool", "MaxPool", "Relu")
"""Where convolutions do the work, these stay in integers too, or each would cost two conversions."""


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
    from onnxruntime import quantization  # slow to import

    model = model if isinstance(model, Model) else read_model(model)
    model.refresh_types()
    proto = to_onnx(model, min_opset=_PER_CHANNEL_OPSET, max_opset=MAX_OPSET)
    nodes = proto.graph.node
    names = [node.name for node in nodes]
    for name in set(exclude) - set(names):
        raise ModelError(f"exclude names {name!r}, which is no node of the model{suggest(name, names)}")
    if op_types is None:
        kinds = [node.op_type for node in nodes]
        op_types = _PRODUCTS + (_BETWEEN_CONVOLUTIONS if kinds.count("Conv") > kinds.count("MatMul") else ())
    samples = _Samples(model, [info.name for info in proto.graph.input], calibration_inputs)
    with tempfile.TemporaryDirectory(prefix="hetero-async-") as folder:
        plain, folded, quantised = (Path(folder, f"{name}.onnx") for name in ("plain", "folded", "quantised"))
        try:
            plain.write_bytes(proto.SerializeToString())
            quantization.quant_pre_process(plain, folded, skip_symbolic_shape=True)
            quantization.quantize_static(
                folded,
                quantised,
                samples,
                op_types_to_quantize=list(op_types),
                nodes_to_exclude=[*exclude, *_weightless_products(folded)],
                per_channel=True,
                activation_type=quantization.QuantType.QUInt8,
                # What joins a transformer's residual stream has outliers that 8 bits cannot span.
                extra_options={"OpTypesToExcludeOutputQuantization": ["MatMul"]},
                calibration_providers=[CPU],
            )
        except HeteroError:
            raise
        except Exception as error:  # the runtime's errors have no other base in common
            raise ModelError(f"ONNX Runtime cannot quantise model {model.name!r}: {error}") from error
        return read_model(quantised)


def _weightless_products(path: Path) -> list[str]:
    """Those of attention, which would lose much accuracy and save no memory."""
    nodes = read_model(path).get_ordered_ops()
    return [node.name for node in nodes if node.op_type == "MatMul" and constant_of(node.inputs[1]) is None]


class _Samples:
    """What the quantiser calls a calibration data reader."""

    def __init__(self, model: Model, names: list[str], samples: Iterable[Any]) -> None:
        if isinstance(samples, Mapping) or not isinstance(samples, Iterable):
            raise InputError("calibration_inputs is a collection of samples; put a single one in a list")
        self._reader, self._names = InputReader(ports_of(model.inputs)), names
        feeds = itertools.starmap(self._feed, enumerate(samples))
        if (first := next(feeds, None)) is None:
            raise InputError("calibration_inputs is empty")
        self._feeds: Iterator[dict[str, Any]] = itertools.chain([first], feeds)

    def _feed(self, index: int, sample: Any) -> dict[str, Any]:
        try:
            feed = dict(zip(self._names, self._reader.read(sample), strict=True))
        except InputError as error:
            raise InputError(f"calibration sample {index}: {error}") from None
        for name, value in feed.items():
            if isinstance(value, np.ndarray) and value.dtype.kind == "f" and np.isnan(value).any():
                raise InputError(f"calibration sample {index}: input {name!r} holds NaN, which has no range")
        return feed

    def get_next(self) -> dict[str, Any] | None:
        return next(self._feeds, None)

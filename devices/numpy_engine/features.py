"""The operators of `ai.onnx.ml` that prepare a table of features."""

import math
from collections.abc import Sequence

import numpy as np

from ..kernels.movement import pad_or_crop
from ..kernels.namespace import FLOAT32, FLOAT64, Namespace, Tensor
from .registry import ML, kernel


def as_rows(x: Tensor) -> Tensor:
    """A matrix with a row for each sample. A vector is one sample."""
    return x.reshape((1, x.size) if x.ndim < 2 else (x.shape[0], math.prod(x.shape[1:])))


def _per_feature(x: Tensor, numbers: Sequence[float], dtype: np.dtype[np.generic]) -> Tensor:
    if len(numbers) == 1:
        return np.array(numbers[0], dtype)
    if x.shape[-1:] != (len(numbers),):
        raise ValueError(f"it is for {len(numbers)} features, and the input has shape {x.shape}")
    return np.array(numbers, dtype)


@kernel("Scaler", domain=ML)
def scaler(xp: Namespace, x: Tensor, *, offset: Sequence[float] = (0,), scale: Sequence[float] = (1,)) -> Tensor:
    x = x if x.dtype == FLOAT64 else xp.astype(x, FLOAT32)
    return xp.astype((x - _per_feature(x, offset, FLOAT32)) * _per_feature(x, scale, FLOAT32), FLOAT32)


@kernel("Normalizer", domain=ML)
def normalizer(xp: Namespace, x: Tensor, *, norm: str = "MAX") -> Tensor:
    x = xp.astype(x, FLOAT32)
    if not x.size:
        return x
    if norm == "MAX":
        size = xp.max(x, (-1,), keepdims=True)
    elif norm == "L1":
        size = xp.sum(xp.abs(x), (-1,), keepdims=True)
    else:
        size = xp.sqrt(xp.sum(x * x, (-1,), keepdims=True))
    return x / xp.where(size == 0, 1, size)


@kernel("Binarizer", domain=ML)
def binarizer(xp: Namespace, x: Tensor, *, threshold: float = 0.0) -> Tensor:
    return xp.astype(x > threshold, x.dtype)


@kernel("Imputer", domain=ML)
def imputer(
    xp: Namespace,
    x: Tensor,
    *,
    imputed_value_floats: Sequence[float] = (),
    imputed_value_int64s: Sequence[int] = (),
    replaced_value_float: float = 0.0,
    replaced_value_int64: int = 0,
) -> Tensor:
    marker = replaced_value_float if imputed_value_floats else replaced_value_int64
    is_missing = xp.isnan(x) if math.isnan(marker) else x == marker
    return xp.where(is_missing, _per_feature(x, imputed_value_floats or imputed_value_int64s, x.dtype), x)


@kernel("ArrayFeatureExtractor", domain=ML)
def array_feature_extractor(xp: Namespace, x: Tensor, indices: Tensor) -> Tensor:
    xp.require(indices >= 0, "an index is negative")
    return xp.take(as_rows(x) if x.ndim == 1 else x, indices.reshape(-1), max(x.ndim - 1, 1))


@kernel("FeatureVectorizer", domain=ML)
def feature_vectorizer(xp: Namespace, *inputs: Tensor, inputdimensions: Sequence[int]) -> Tensor:
    """Each input is cut, or filled with zeros, to its declared width."""
    tables = [xp.astype(as_rows(x), FLOAT32) for x in inputs]
    fitted = zip(tables, inputdimensions, strict=True)
    return xp.concatenate([pad_or_crop(xp, x, [(0, 0), (0, width - x.shape[1])], 0) for x, width in fitted], 1)

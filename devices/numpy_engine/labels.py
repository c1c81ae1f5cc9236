"""The operators that label a classifier's results. `onnx.reference` lacks them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from hetero_async.graph.types import STRING

from ..kernels.namespace import INT64, Namespace, Tensor
from .registry import kernel

_ML = "ai.onnx.ml"


@kernel("ZipMap", domain=_ML)
def zip_map(
    xp: Namespace, x: Tensor, *, classlabels_int64s: Sequence[int] = (), classlabels_strings: Sequence[str] = ()
) -> list[dict[Any, float]]:
    labels = classlabels_strings or classlabels_int64s
    return [dict(zip(labels, row, strict=True)) for row in np.atleast_2d(np.asarray(x)).tolist()]


@kernel("CategoryMapper", domain=_ML)
def category_mapper(
    xp: Namespace,
    x: Tensor,
    *,
    cats_int64s: Sequence[int],
    cats_strings: Sequence[str],
    default_int64: int = -1,
    default_string: str = "_Unused",
) -> Tensor:
    is_text = x.dtype == STRING
    keys, values = (cats_strings, cats_int64s) if is_text else (cats_int64s, cats_strings)
    table: dict[Any, Any] = dict(zip(keys, values, strict=True))
    look_up = np.vectorize(table.get, otypes=[INT64 if is_text else STRING])
    return look_up(np.asarray(x), np.array(default_int64 if is_text else default_string, object))

"""The operators of `ai.onnx.ml` that translate between labels, numbers and maps."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from hetero_async.plugin import STRING, Array, DType, Node

from ..kernels.namespace import FLOAT32, INT64, Namespace, Tensor
from .registry import ML, kernel

_LISTS = {"strings": STRING, "int64s": INT64, "floats": FLOAT32}
_NAN = object()
"""Stands for every NaN in a table, since no NaN equals another."""


def _keys(items: Iterable[Any]) -> list[Any]:
    return [item if item == item else _NAN for item in items]


def _translator(
    keys: Iterable[Any], values: Iterable[Any], default: Any, dtype: DType
) -> Callable[[Tensor], Array]:
    """Of equal keys, the last counts."""
    table = dict(zip(_keys(keys), values, strict=True))

    def translate(x: Tensor) -> Array:
        found = [table.get(key, default) for key in _keys(np.asarray(x).ravel().tolist())]
        return np.array(found, dtype).reshape(x.shape)

    return translate


@kernel("ZipMap", domain=ML)
def zip_map(
    xp: Namespace, x: Tensor, *, classlabels_int64s: Sequence[int] = (), classlabels_strings: Sequence[str] = ()
) -> list[dict[Any, float]]:
    labels = classlabels_strings or classlabels_int64s
    return [dict(zip(labels, row, strict=True)) for row in np.atleast_2d(np.asarray(x)).tolist()]


@kernel("CategoryMapper", domain=ML, prepares=True)
def category_mapper(
    *,
    cats_int64s: Sequence[int] = (),
    cats_strings: Sequence[str] = (),
    default_int64: int = -1,
    default_string: str = "_Unused",
) -> Callable[[Tensor], Array]:
    to_number = _translator(cats_strings, cats_int64s, default_int64, INT64)
    to_text = _translator(cats_int64s, cats_strings, default_string, STRING)
    return lambda x: to_number(x) if x.dtype == STRING else to_text(x)


@kernel("LabelEncoder", domain=ML, prepares=True)
def label_positions(*, classes_strings: Sequence[str] = (), **defaults: Any) -> Callable[[Tensor], Array]:
    return category_mapper(cats_int64s=range(len(classes_strings)), cats_strings=classes_strings, **defaults)


def _listed(attributes: Mapping[str, Any], prefix: str) -> Array:
    """The one of `<prefix>_strings`, `<prefix>_tensor` and so on that is given."""
    for suffix, dtype in _LISTS.items():
        if given := attributes.get(f"{prefix}_{suffix}"):
            return np.array(given, dtype)
    return np.ravel(attributes.get(f"{prefix}_tensor", ()))


@kernel("LabelEncoder", domain=ML, since=2, prepares=True)
def label_encoder(
    *,
    default_float: float = -0.0,
    default_int64: int = -1,
    default_string: str = "_Unused",
    default_tensor: Array | None = None,
    **lists: Any,
) -> Callable[[Tensor], Array]:
    keys, values = _listed(lists, "keys"), _listed(lists, "values")
    default = {"O": default_string, "f": default_float, "i": default_int64}[values.dtype.kind]
    default = default if default_tensor is None else default_tensor.item()
    return _translator(keys.tolist(), values.tolist(), default, values.dtype)


@kernel("OneHotEncoder", domain=ML, prepares=True)
def one_hot_encoder(
    *, cats_int64s: Sequence[int] = (), cats_strings: Sequence[str] = (), zeros: int = 1
) -> Callable[[Tensor], Array]:
    categories = cats_strings or cats_int64s
    position = _translator(categories, range(len(categories)), -1, INT64)

    def encode(x: Tensor) -> Array:
        places = position(x if x.dtype == STRING else x.astype(INT64))
        if not zeros and (places < 0).any():
            raise ValueError("a value is not among the categories")
        return np.asarray(places[..., None] == np.arange(len(categories)), FLOAT32)

    return encode


def _has_untyped_output(op: Node) -> bool:
    return op.outputs[0].dtype is None


@kernel("DictVectorizer", domain=ML, unless=_has_untyped_output)
def dict_vectorizer(
    xp: Namespace,
    x: Mapping[Any, Any],
    *,
    int64_vocabulary: Sequence[int] = (),
    string_vocabulary: Sequence[str] = (),
    output_type: DType,
) -> Array:
    absent = "" if output_type == STRING else 0
    return np.array([[x.get(key, absent) for key in string_vocabulary or int64_vocabulary]], output_type)


@kernel("CastMap", domain=ML)
def cast_map(
    xp: Namespace, x: Mapping[int, Any], *, cast_to: str = "TO_FLOAT", map_form: str = "DENSE", max_map: int = 1
) -> Array:
    if map_form != "DENSE" and min(x, default=0) < 0:
        raise ValueError("a sparse map may have no negative key")
    values = [x.get(key, "0") for key in (sorted(x) if map_form == "DENSE" else range(max_map))]
    if cast_to == "TO_STRING":
        return np.array([[each if isinstance(each, str) else f"{each:f}" for each in values]], STRING)
    if cast_to == "TO_INT64":
        return np.array([[int(each) for each in values]], INT64)
    return np.array([[float(each) for each in values]], FLOAT32)

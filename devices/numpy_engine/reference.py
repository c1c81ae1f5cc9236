"""The long tail of operators, run one node at a time by `onnx.reference`."""

from collections.abc import Callable
from functools import lru_cache
from importlib.util import find_spec
from itertools import count
from typing import Any

import numpy as np
from onnx import helper

from hetero_async.plugin import (
    UNKNOWN,
    DType,
    Model,
    Node,
    Parameter,
    TensorType,
    Value,
    ValueType,
    as_dtype,
    to_onnx,
    type_of,
)
from hetero_async.plugin.rewriting import is_a

from ..kernels.copying import BodyOwner, as_held
from .tracing import Traced, Untraceable, found, mapped

_TRUSTED_OPSET = 19
"""`onnx.reference` gives wrong answers for some operators of older opsets."""


def _evaluator(proto: Any, **options: Any) -> Any:
    from onnx.reference import ReferenceEvaluator

    return ReferenceEvaluator(proto, **options)


def refusal(op: Node) -> str | None:
    if is_a(op, "ImageDecoder") and not find_spec("PIL"):
        return "it needs Pillow: pip install pillow"
    return None if _is_implemented(op.op_type, op.domain, op.opset) else "no kernel, here or in onnx.reference"


@lru_cache(maxsize=1024)
def _is_implemented(op_type: str, domain: str, opset: int) -> bool:
    from onnx.reference.op_run import RuntimeImplementationError

    try:
        node = helper.make_node(op_type, [], [], domain=domain)
        _evaluator(node, opsets={"": _TRUSTED_OPSET, domain: opset if domain else max(opset, _TRUSTED_OPSET)})
    except (NotImplementedError, RuntimeImplementationError):
        return False
    except Exception:  # it was found, and misses the attributes and types that a real node has
        pass
    return True


def by_reference(op: Node) -> Callable[..., Any]:
    """A function of the op's inputs. Some operators need their inputs' types, so setting up waits for a call."""
    node = op.original if isinstance(op, BodyOwner) else op
    runs = count()

    @lru_cache(maxsize=4)
    def evaluator_for(seed: float | None, *types: ValueType | None) -> Any:
        parameters = [Parameter(each) if each else None for each in types]
        twin = node.copy(each.outputs[0] if each else None for each in parameters)
        if seed is not None:
            twin.attributes["seed"] = seed
        for value in twin.outputs:
            value.type = as_held(value.type)
        return _evaluator(to_onnx(Model(twin.outputs, filter(None, parameters)), min_opset=_TRUSTED_OPSET))

    def run(*inputs: Any) -> tuple[Any, ...]:
        if found(Traced, inputs):
            raise Untraceable
        evaluator = evaluator_for(_seed(node, next(runs)), *map(_type_without_sizes, op.inputs, inputs))
        # Some of its operators write to their inputs.
        given = [mapped(np.ndarray.copy, np.ndarray, x) for edge, x in zip(op.inputs, inputs, strict=True) if edge]
        outputs = evaluator.run(None, dict(zip(evaluator.input_names, given, strict=True)))
        return tuple(map(_as_declared, [value.dtype for value in op.outputs], outputs))

    return run


def _seed(node: Node, run: int) -> float | None:
    """The reference starts from its seed in every run, so a loop would draw the same numbers again and again."""
    seed: float | None = None if node.domain else node.attributes.get("seed")
    return type(seed)(hash((seed, run)) % 2**24) if run and seed is not None else seed


def _type_without_sizes(edge: Value | None, value: Any) -> ValueType | None:
    if isinstance(value, np.ndarray):
        return TensorType(value.dtype, [None] * value.ndim)
    return None if edge is None else as_held(type_of(value)) if edge.type == UNKNOWN else edge.type


def _as_declared(dtype: DType | None, value: Any) -> Any:
    """It often widens a result, or returns a scalar or fixed-width text."""
    if isinstance(value, list):
        return [_as_declared(None, item) for item in value]
    if not isinstance(value, np.ndarray | np.generic | int | float | str):
        return value
    return np.asarray(value, as_dtype(np.asarray(value).dtype) if dtype is None else dtype)

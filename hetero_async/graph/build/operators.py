"""Building any ONNX operator from its schema, out of what a person would type."""

from collections.abc import Mapping, Sequence
from functools import cache, lru_cache
from typing import Any

import numpy as np
import onnx
from attrs import frozen
from onnx import AttributeProto, TensorProto
from onnx.defs import OpSchema

from ...errors import ModelError, suggest
from ..arrays import as_bytes
from ..infer.nodes import infer_node
from ..node import GRAPH_PARTS, OPSET, Constant, Node, Outputs, Value, as_value, constant_of, natural_array
from ..protos import dtype_code, dtype_from_code, find_schema
from ..types import BYTES, STRING, Array, DType, parse_dtype

_ML_DOMAIN, _ML_OPSET = "ai.onnx.ml", 3

_OPENVINO_NAMES = {
    "absolute": "Abs",
    "broadcast": "Expand",
    "ceiling": "Ceil",
    "convert": "Cast",
    "convert_like": "CastLike",
    "divide": "Div",
    "greater_equal": "GreaterOrEqual",
    "hswish": "HardSwish",
    "less_equal": "LessOrEqual",
    "logical_and": "And",
    "logical_not": "Not",
    "logical_or": "Or",
    "logical_xor": "Xor",
    "maximum": "Max",
    "minimum": "Min",
    "multiply": "Mul",
    "negative": "Neg",
    "power": "Pow",
    "select": "Where",
    "shape_of": "Shape",
    "subtract": "Sub",
}

_LIST_INPUTS = {"axes", "ends", "k", "repeats", "shape", "split", "starts", "steps"}
"""These take one dimension, so a single number is wrapped."""

_TYPE_ATTRIBUTES = {"dtype", "output_datatype", "output_dtype", "precision", "stash_type", "to"}
_FALLBACK_DTYPES = tuple(map(np.dtype, (np.int64, np.int32, np.float32, np.float64)))


def folded(name: str) -> str:
    """ReduceMean and reduce_mean fold alike, and so do keepdims and keep_dims."""
    return name.replace("_", "").lower()


@cache
def operators() -> Mapping[str, tuple[str, str]]:
    """The type and domain of each operator, by folded name."""
    schemas = (each for each in onnx.defs.get_all_schemas() if each.domain in ("", _ML_DOMAIN))
    known = {folded(schema.name): (schema.name, schema.domain) for schema in schemas}
    return known | {folded(name): (op_type, "") for name, op_type in _OPENVINO_NAMES.items()}


@frozen
class _Formal:
    name: str
    type_parameter: str
    dtypes: tuple[DType, ...]
    is_required: bool


@frozen
class _Signature:
    """A schema in plain Python, since each look into the real one copies it."""

    op_type: str
    opset: int
    inputs: tuple[_Formal, ...]
    is_variadic: bool
    attributes: Mapping[str, int]
    required: tuple[str, ...]
    positional: tuple[str, ...]
    """The attributes that may follow the inputs without a keyword."""
    keywords: Mapping[str, int | str]
    """An input's position or an attribute's name, by folded name."""
    output_names: Mapping[str, int]
    outputs: int


@lru_cache(maxsize=1024)
def _signature(op_type: str, domain: str, opset: int | None) -> _Signature:
    first = opset or (_ML_OPSET if domain else OPSET)
    for version in [opset] if opset else range(first, onnx.defs.onnx_opset_version() + 1):
        if (schema := find_schema(op_type, version, domain)) and not schema.deprecated:
            return _read_schema(schema, version)
    raise ModelError(f"ONNX opset {first} has no {op_type}; `opset=` chooses another")


def _read_schema(schema: OpSchema, opset: int) -> _Signature:
    options = OpSchema.FormalParameterOption
    inputs = [_Formal(i.name, i.type_str, _dtypes(i.types), i.option != options.Optional) for i in schema.inputs]
    attributes = {name: int(each.type) for name, each in schema.attributes.items()}  # type: ignore[call-overload]
    required = tuple(name for name, each in schema.attributes.items() if each.required)
    keywords: dict[str, int | str] = {folded(each.name): index for index, each in enumerate(inputs)}
    return _Signature(
        schema.name,
        opset,
        tuple(inputs),
        any(each.option == options.Variadic for each in schema.inputs),
        attributes,
        required,
        required if len(required) == 1 else tuple(attributes) if len(attributes) == 1 else (),
        keywords | {folded(name): name for name in attributes},
        {each.name: index for index, each in enumerate(schema.outputs)},
        schema.min_output or len(schema.outputs),
    )


def _dtypes(types: set[str]) -> tuple[DType, ...]:
    names = (each[len("tensor(") : -1].upper() for each in sorted(types) if each.startswith("tensor("))
    return tuple(dtype_from_code(TensorProto.DataType.Value(name)) for name in names)


def apply(
    op_type: str,
    domain: str,
    /,
    *arguments: Any,
    name: str | None = None,
    outputs: int | None = None,
    opset: int | None = None,
    **keywords: Any,
) -> Any:
    """The new node's value, or its Outputs if it has several."""
    signature = _signature(op_type, domain, opset)
    operands, attributes = _bind(signature, list(arguments), keywords)
    inputs = _as_inputs(signature, operands)
    if op_type == "Split":
        outputs = _split_outputs(signature, inputs, attributes, outputs)
    count = outputs or signature.outputs
    node = Node(op_type, inputs, attributes, outputs=count, domain=domain, opset=signature.opset, name=name)
    infer_node(node)
    return node.outputs[0] if count == 1 and op_type != "Split" else Outputs(node.outputs, signature.output_names)


def apply_symbol(op_type: str, operands: Sequence[Any]) -> Value:
    """What a Python operator stands for. `&`, `|`, `^` and `~` are bitwise on integers."""
    if op_type in ("And", "Not", "Or", "Xor"):
        dtype = next(as_value(each) for each in operands if isinstance(each, GRAPH_PARTS)).dtype
        op_type = op_type if dtype is None or dtype.kind == "b" else f"Bitwise{op_type}"
    return as_value(apply(op_type, "", *operands))


def _bind(
    signature: _Signature, operands: list[Any], keywords: Mapping[str, Any]
) -> tuple[list[Any], dict[str, Any]]:
    op_type, formals = signature.op_type, signature.inputs
    extra = [] if signature.is_variadic else operands[len(formals) :]
    if signature.is_variadic and operands and _is_list_of_values(operands[0]):
        operands, extra = list(operands[0]), operands[1:]
    elif extra:
        del operands[len(formals) :]
    if len(extra) > len(signature.positional):
        names = ", ".join(each.name for each in formals)
        raise ModelError(f"{op_type} takes the inputs ({names}), and by keyword {sorted(signature.attributes)}")
    given = dict(zip(signature.positional, extra, strict=False))
    for keyword, argument in keywords.items():
        target = signature.keywords.get(folded(keyword))
        if target is None:
            known = [*sorted(signature.attributes), *(each.name for each in formals)]
            raise ModelError(
                f"{op_type} has no attribute or input {keyword!r}, only {known}{suggest(keyword, known)}"
            )
        if target in given or (isinstance(target, int) and target < len(operands) and operands[target] is not None):
            raise ModelError(f"{op_type} is given {keyword!r} twice")
        if isinstance(target, str):
            given[target] = argument
        else:
            operands += [None] * (target + 1 - len(operands))
            operands[target] = argument
    while operands and operands[-1] is None:
        operands.pop()
    absent = [
        f.name for i, f in enumerate(formals) if f.is_required and (i >= len(operands) or operands[i] is None)
    ]
    if absent := absent + [name for name in signature.required if given.get(name) is None]:
        raise ModelError(f"{op_type} needs {' and '.join(map(repr, absent))}")
    return operands, {
        name: _attribute(signature, name, value) for name, value in given.items() if value is not None
    }


def _is_list_of_values(operand: Any) -> bool:
    return isinstance(operand, list | tuple | Outputs) and any(isinstance(each, GRAPH_PARTS) for each in operand)


def _as_inputs(signature: _Signature, operands: Sequence[Any]) -> list[Value | None]:
    """Data takes the element type of the values that share its type parameter."""
    formals = [*signature.inputs, *signature.inputs[-1:] * (len(operands) - len(signature.inputs))]
    inputs = [as_value(each) if isinstance(each, GRAPH_PARTS) else None for each in operands]
    pending = [i for i, each in enumerate(operands) if each is not None and inputs[i] is None]
    if not pending:
        return inputs
    bound = {f.type_parameter: v.dtype for f, v in zip(formals, inputs, strict=False) if v and v.dtype is not None}
    for index in [i for i in pending if bound.get(formals[i].type_parameter) == BYTES]:
        try:
            inputs[index] = Constant(as_bytes(operands[index])).outputs[0]
        except (TypeError, ValueError) as error:
            raise ModelError(
                f"input {formals[index].name!r} of {signature.op_type} is bytes, given {error}"
            ) from None
        pending.remove(index)
    arrays = {index: natural_array(operands[index]) for index in pending}
    if signature.op_type == "Pow" and len(bound) == 1:  # the two may differ, but `2 ** x` is meant as x's type
        bound = dict.fromkeys((formal.type_parameter for formal in formals), *bound.values())
    for index in sorted(pending, key=lambda i: arrays[i].dtype.kind != "f"):  # where(c, 0, 0.5) is of floats
        formal, array = formals[index], arrays[index]
        dtype = bound.setdefault(formal.type_parameter, _fitting_dtype(array, formal))
        if array.dtype == np.float32 and dtype != array.dtype:
            array = np.asarray(operands[index])  # Python floats have more digits
        array = _converted(array, dtype, f"input {formal.name!r} of {signature.op_type}")
        inputs[index] = Constant(np.atleast_1d(array) if formal.name.lower() in _LIST_INPUTS else array).outputs[0]
    return inputs


def _fitting_dtype(array: Array, formal: _Formal) -> DType:
    if array.dtype in formal.dtypes:
        return array.dtype
    allowed = [dtype for dtype in (*_FALLBACK_DTYPES, *formal.dtypes) if dtype in formal.dtypes]
    return next(
        (d for d in allowed if np.can_cast(array.dtype, d, "same_kind")), allowed[0] if allowed else array.dtype
    )


def _converted(array: Array, dtype: DType, role: str) -> Array:
    """Floats may be rounded to other floats. Nothing else may change."""
    if (array.dtype == STRING) == (dtype == STRING):
        with np.errstate(all="ignore"):
            converted = array.astype(dtype, copy=False)
        if dtype.kind not in "biu" or np.array_equal(converted, array):
            return converted
    raise ModelError(f"{role} is {dtype}, which cannot hold {array.tolist()!r:.60}; convert with ops.cast")


def _attribute(signature: _Signature, name: str, value: Any) -> Any:
    kind = signature.attributes[name]
    if isinstance(value, GRAPH_PARTS) and (contents := constant_of(as_value(value))) is not None:
        value = contents
    if name in _TYPE_ATTRIBUTES and not isinstance(value, int) and (dtype := parse_dtype(value)) is not None:
        return dtype_code(dtype)
    if kind == AttributeProto.TENSOR:
        return np.atleast_1d(natural_array(value))
    if kind == AttributeProto.GRAPH:
        raise ModelError(
            f"{signature.op_type} has a body: build it with ops.if_op, ops.loop or ops.tensor_iterator"
        )
    for single, several, convert, kinds in (
        (AttributeProto.INT, AttributeProto.INTS, int, "biu"),
        (AttributeProto.FLOAT, AttributeProto.FLOATS, float, "iuf"),
        (AttributeProto.STRING, AttributeProto.STRINGS, str, "U"),
    ):
        if kind in (single, several):
            array = np.array(value, ndmin=1)
            if (
                array.ndim > 1
                or (array.size and array.dtype.kind not in kinds)
                or (kind == single and array.size != 1)
            ):
                wanted = f"one {convert.__name__}" if kind == single else f"a list of {convert.__name__}"
                raise ModelError(f"attribute {name!r} of {signature.op_type} takes {wanted}, not {value!r:.60}")
            return convert(array[0]) if kind == single else tuple(map(convert, array))
    return value


def _split_outputs(
    signature: _Signature, inputs: Sequence[Value | None], attributes: dict[str, Any], outputs: int | None
) -> int:
    sizes = inputs[1].shape if len(inputs) > 1 and inputs[1] else (len(attributes.get("split", ())),)
    count = outputs or attributes.get("num_outputs") or (sizes and sizes[0])
    if not count or not isinstance(count, int):
        raise ModelError("Split needs the sizes of its parts, or `num_outputs=`")
    if len(inputs) == 1 and "num_outputs" in signature.attributes:
        attributes["num_outputs"] = count
    return count

"""Type inference, node by node. Each node remembers what its types rest on, so that edits are noticed."""

from collections.abc import Sequence
from functools import partial
from operator import is_

from ...errors import ModelError
from ..control_flow import MultiSubGraphOp
from ..model import Model
from ..node import Constant, Node, Parameter
from ..protos import schema_of
from ..sizes.in_types import is_misjudged, known_contents, types_by_rule
from ..transform.lowering import expansion
from ..types import UNKNOWN, ValueType, is_unknown, without_shape
from .bodies import check_ports, through_bodies
from .schemas import infer_from_schema

_GIVEN = (Parameter, Constant)


def infer_types(model: Model, *, strict: bool = True) -> None:
    """Check and infer every node if `strict`, and otherwise those that are new or that an edit has reached."""
    edited = False
    for node in model.get_ordered_ops():
        if not isinstance(node, _GIVEN) and ((stale := _is_stale(node)) or (strict and not _is_custom(node))):
            edited = edited or (stale and node.evidence is not None)
            infer_node(node, strict=strict)
    if edited:
        forget_declared_shapes(model)


def forget_declared_shapes(model: Model) -> None:
    """What a file said of the outputs held for the model that it contained."""
    for result in model.results:
        result.declared = without_shape(result.declared)
        infer_node(result)


def refresh_node(node: Node) -> None:
    if _is_stale(node):
        infer_node(node, strict=False)


def _is_custom(node: Node) -> bool:
    """Nothing can be checked or inferred, so the shapes that a user declared hold until an edit reaches it."""
    return type(node) is Node and schema_of(node) is None


def _evidence(node: Node) -> list[object]:
    """Every object that the node's types were inferred from, or are. All are immutable."""
    facts = [node.op_type, node.domain, node.opset, *node.attributes, *node.attributes.values()]
    for value in node.inputs + node.outputs:
        facts += (None, None) if value is None else (value.type, value.known)
    if type(node) is not Node:
        facts += node.other_evidence()
    return facts


def _is_stale(node: Node) -> bool:
    if (earlier := node.evidence) is None:
        return True
    facts = _evidence(node)
    if len(facts) != len(earlier) or not all(map(is_, facts, earlier)):
        return True
    return type(node) is not Node and any(
        _is_stale(inner)
        for body in node.bodies
        for inner in body.get_ordered_ops()
        if not isinstance(inner, _GIVEN)
    )


def infer_node(node: Node, *, strict: bool = True, keep_shapes: bool = False) -> None:
    """Set the node's output types from its inputs'. Where nothing can be inferred, element types are kept.

    Unless `strict`, shapes that do not fit are left to the runtime: real files have them in unused branches.
    `keep_shapes` accepts the types that a user has just declared.
    """
    if isinstance(node, _GIVEN):
        return
    for name, attribute in node.attributes.items():
        if isinstance(attribute, list):
            node.attributes[name] = tuple(attribute)
    for value in node.outputs:
        value.known = None
    if isinstance(node, MultiSubGraphOp):
        check_ports(node)
        _assign(node, _through_bodies(node))
    elif node.outputs and not keep_shapes:
        _infer_plain(node, strict)
    node.evidence = _evidence(node)


def infer_unfinished(node: MultiSubGraphOp) -> None:
    """Type the outputs of a node whose ports are still being described."""
    check_ports(node, finished=False)
    _assign(node, _through_bodies(node))


def _through_bodies(node: MultiSubGraphOp) -> Sequence[ValueType]:
    return through_bodies(node, partial(infer_types, strict=False))


def _infer_plain(node: Node, strict: bool) -> None:
    if (types := node.own_types()) is not None:
        _assign(node, types)
        for value, known in zip(node.outputs, node.own_contents(), strict=False):
            value.known = known
    elif node.is_onnx:
        schema, is_typed = schema_of(node), not any(value and is_unknown(value.type) for value in node.inputs)
        types = _from_schema(node, strict) if schema and is_typed else ()
        is_by_rule = is_typed and (not schema or is_misjudged(node))
        _assign(node, types_by_rule(node, types) if is_by_rule else types)
        node.outputs[0].known = known_contents(node)
    else:
        meaning = expansion(node)
        sources = [result.source for result in meaning.results] if meaning else []
        _assign(node, [source.type for source in sources])
        for value, source in zip(node.outputs, sources, strict=False):
            value.known = source.known


def _assign(node: Node, types: Sequence[ValueType]) -> None:
    for index, value in enumerate(node.outputs):
        inferred = types[index] if index < len(types) else UNKNOWN
        value.type = without_shape(value.type) if is_unknown(inferred) else inferred


def _from_schema(node: Node, strict: bool) -> Sequence[ValueType]:
    try:
        return infer_from_schema(node)
    except ModelError:
        if strict:
            raise
        return infer_from_schema(node, shapes=False)

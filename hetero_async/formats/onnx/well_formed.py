"""What a file's nodes must be, whatever their types, before any other code may rely on them."""

from functools import lru_cache

from onnx import AttributeProto
from onnx.defs import OpSchema, onnx_opset_version

from ...errors import ModelError
from ...graph.model import Model
from ...graph.protos import attribute_kinds, find_schema

_NEWEST_CONCEIVABLE_OPSET = 1 << 20
_AS_GOOD_AS: dict[int, int] = {AttributeProto.INT: AttributeProto.FLOAT, AttributeProto.INTS: AttributeProto.FLOATS}


def check_opset(domain: str, version: int) -> None:
    if not 0 <= version <= _NEWEST_CONCEIVABLE_OPSET:
        raise ModelError(f"{version} is no opset version of domain {domain or 'ai.onnx'!r}")
    if domain in ("", "ai.onnx") and version > (known := onnx_opset_version()):  # its operators may mean anything
        raise ModelError(
            f"the model uses ONNX opset {version}, and the installed onnx ends at {known}: upgrade onnx"
        )


@lru_cache(maxsize=4096)
def malformation(
    operator: tuple[str, int, str], given: tuple[bool, ...], outputs: int, kinds: tuple[tuple[str, int], ...]
) -> str | None:
    """How a node departs from its schema, from which inputs it is given and the kinds of its attributes."""
    if name := next((part for part in operator if isinstance(part, bytes)), None):
        raise _not_text(name)
    if (schema := find_schema(*operator)) is None:
        return None
    if not schema.min_input <= len(given) <= schema.max_input:
        return f"cannot take {len(given)} inputs"
    if outputs > schema.max_output:
        return f"cannot have {outputs} outputs"
    formals = list(schema.inputs)
    for formal, is_given in zip(formals + formals[-1:] * len(given), given, strict=False):
        if not is_given and formal.option != OpSchema.FormalParameterOption.Optional:
            return f"lacks its input {formal.name!r}"
    found = dict(kinds)
    for name, kind in attribute_kinds(schema).items():
        if name not in found and schema.attributes[name].required:
            return f"lacks its attribute {name!r}"
        if name in found and kind not in (found[name], _AS_GOOD_AS.get(found[name])):
            return f"needs {AttributeProto.AttributeType.Name(kind)} for its attribute {name!r}"
    return None


def check_texts(model: Model) -> None:
    """The protobuf library hands over a text that is not UTF-8 as bytes."""
    texts = [model.name, *model.rt_info, *model.rt_info.values()]
    for node in model.all_nodes():
        texts += (body.name for body in node.bodies)
        texts += (node.name, *node.attributes, *node.rt_info, *node.rt_info.values())
        for value in node.outputs:
            texts += (*value.names, *(value.shape or ()), *value.rt_info, *value.rt_info.values())
    if bytes in set(map(type, texts)):
        raise _not_text(next(text for text in texts if isinstance(text, bytes)))


def _not_text(name: object) -> ModelError:
    return ModelError(f"the name {name!r:.80} is not UTF-8 text")

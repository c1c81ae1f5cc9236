"""From a `torch.nn.Module` to a model in which every size that can vary is open."""

from collections.abc import Callable
from functools import partial
from itertools import count
from typing import Any, TypeAlias

from ..api.compiled import CompiledModel
from ..errors import ModelError
from ..graph.model import Model
from ..graph.names import Names
from ..graph.types import Dim
from .copying import working_copy
from .exporters import exported, read_saved
from .guards import Guards
from .probing import Axis, Reference, Survey, answer_at, resized
from .signature import FlatModule

Compile: TypeAlias = Callable[..., CompiledModel]
_Shapes: TypeAlias = list[tuple[int, ...]]

_CHANNELS_FIRST, _CHANNELS_LAST = ("channels", "height", "width"), ("height", "width", "channels")


def convert_module(torch: Any, source: Any, example_input: Any, compile_model: Compile) -> Model:
    """Each export that fails, or answers wrongly, is followed by one with fewer open axes."""
    if isinstance(source, torch.jit.ScriptModule):
        raise ModelError("PyTorch's exporter does not take TorchScript; give the module that it was made from")
    source = getattr(source, "_orig_mod", source)  # what torch.compile has wrapped
    if any(tensor.is_meta for tensor in (*source.parameters(), *source.buffers())):
        raise ModelError(
            f"{type(source).__name__} has weights on the meta device, which holds no values; load them"
        )
    module = FlatModule(torch, working_copy(torch, source), example_input)
    reference = Reference(module, torch.default_generator.manual_seed)
    choices = _choices(module)
    axes = set(choices.pop(0))
    while True:
        shapes = _grown(module, axes)
        axes = {(position, axis) for position, axis in axes if shapes[position][axis] > 1}
        try:
            model, guards = _export(torch, module, shapes, axes)
            with compile_model(model, "NUMPY", executor="immediate", max_batch_size=1) as compiled:
                run = partial(_outputs, compiled)
                if fault := reference.fault_on_example(run):
                    raise ModelError(f"PyTorch's export of {module.name} differs from it on example_input: {fault}")
                survey = Survey(reference, guards, run)
        except ModelError:
            if not axes:
                raise
            axes = set(choices.pop(0))
            continue
        if not survey.unsound:
            model.reshape(dict(enumerate(_declared_shapes(guards, survey))))
            return model
        axes -= guards.axes_of(list(survey.unsound))


def _grown(module: FlatModule, axes: set[Axis]) -> _Shapes:
    """The example's shapes, with sizes of 0 and 1 raised where the module allows it, since tracing fixes those."""
    shapes = [array.shape for array in module.example]
    small = sorted((position, axis) for position, axis in axes if shapes[position][axis] < 2)
    together = [[each for each in small if each[1] == axis] for axis in sorted({axis for _, axis in small})]
    for group in dict.fromkeys(map(tuple, [*together, *([each] for each in small), small])):
        if left := [(position, axis) for position, axis in group if shapes[position][axis] < 2]:
            # A size that no other axis has cannot fit by chance.
            size = next(n for n in count(2) if not any(n in shape for shape in shapes))
            tried = [
                tuple(size if (position, axis) in left else old for axis, old in enumerate(shape))
                for position, shape in enumerate(shapes)
            ]
            shapes = shapes if answer_at(module, tried) is None else tried
    return shapes


def _choices(module: FlatModule) -> list[frozenset[Axis]]:
    """The axes to open, from all to none. Batching is worth more than other lengths."""
    every = frozenset((at, axis) for at, array in enumerate(module.example) for axis in range(array.ndim))
    first = frozenset((at, axis) for at, axis in every if axis == 0)
    large = frozenset((at, axis) for at, axis in every if module.example[at].shape[axis] > 1)
    return list(dict.fromkeys([every, first | large, first, large, frozenset()]))


def _export(torch: Any, module: FlatModule, shapes: _Shapes, axes: set[Axis]) -> tuple[Model, Guards]:
    wishes = tuple(
        {axis: torch.export.Dim.AUTO for at, axis in axes if at == position} for position in range(len(shapes))
    )
    program = exported(
        torch,
        module.for_export(),
        module.name,
        module.tensors(resized(module.example, shapes)),
        dynamic_shapes=(wishes,) if axes else None,
        input_names=module.input_names,
        output_names=module.output_names,
    )
    model = read_saved(partial(program.save, external_data=True), ".onnx")
    model.name = module.name
    for node in model.all_nodes():
        node.rt_info.clear()  # stack traces, with the paths of this machine's files
    return model, Guards(program.exported_program, shapes)


def _outputs(compiled: CompiledModel, arrays: list[Any]) -> list[Any]:
    return list(compiled.infer_sync(arrays).values())


def _declared_shapes(guards: Guards, survey: Survey) -> list[list[Dim]]:
    declared: dict[Any, Dim] = {
        symbol: bounds.low if bounds.low == bounds.high else bounds for symbol, bounds in survey.bounds.items()
    }
    names, firsts = Names(), dict[tuple[int, Any], Any]()
    for dims in guards.dims:
        usual = {0: "batch"}
        if len(dims) == 4:
            is_fixed = [isinstance(declared.get(dim, dim), int) for dim in dims]
            usual |= enumerate(_CHANNELS_LAST if is_fixed[3] and not is_fixed[1] else _CHANNELS_FIRST, start=1)
        for axis, dim in enumerate(dims):
            if isinstance(dim, int) or dim in declared:
                continue
            # Tracing may give a mask sizes of its own, though they go with those of the tokens.
            first = firsts.setdefault((axis, guards.traced.get(dim, dim)), dim)
            is_new = first == dim or {first, dim} <= survey.independent
            declared[dim] = names.claim(usual.get(axis, "length")) if is_new else declared[first]
    return [[declared.get(dim, dim) for dim in dims] for dims in guards.dims]

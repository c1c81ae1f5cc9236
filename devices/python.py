"""The user's functions, one to a stage."""

import inspect
from collections.abc import Sequence
from typing import Any

from hetero_async.plugin import (
    BUFFERS,
    Cancel,
    Constant,
    Device,
    Model,
    Node,
    PythonOp,
    Runner,
    SequenceType,
    Settings,
    ValueType,
    allows_fork,
    conformed,
    is_unknown,
    owned,
    read_only,
    thread_budget,
)


class PythonDevice(Device):
    isolates_outputs = True
    keeps_bytes = True
    needs_types = False

    def __init__(self) -> None:
        self.streams = max(4, thread_budget())  # functions often wait rather than compute

    def reads_natively(self, node: Node) -> bool:
        return isinstance(node, PythonOp)

    def decline(self, node: Node) -> str | None:
        return None if isinstance(node, PythonOp) else "it runs only Python functions"

    def compile(self, model: Model, settings: Settings) -> Runner:
        binding = _Binding(model)
        function, attributes = binding.node.function.call, binding.node.attributes

        def run(inputs: Sequence[Any], cancel: Cancel) -> Any:
            return binding.outputs(function(*binding.arguments(inputs), **attributes))

        async def run_async(inputs: Sequence[Any], cancel: Cancel) -> Any:
            return binding.outputs(await function(*binding.arguments(inputs), **attributes))

        return run_async if binding.node.function.is_async else run


class _Binding:
    """How a stage's inputs and outputs map to its function's arguments and results."""

    def __init__(self, model: Model) -> None:
        (self.node,) = (node for node in model.get_ordered_ops() if isinstance(node, PythonOp))
        positions = {value: index for index, value in enumerate(model.inputs)}
        self._sources = [
            (positions.get(value), value.node.array if isinstance(value.node, Constant) else None)
            if value
            else (None, None)
            for value in self.node.inputs
        ]
        self._wanted = [result.source.index for result in model.results]

    def arguments(self, inputs: Sequence[Any]) -> list[Any]:
        return [read_only(fixed if position is None else inputs[position]) for position, fixed in self._sources]

    def outputs(self, returned: Any) -> list[Any]:
        checked = _checked_outputs(returned, self.node.declared)
        return [checked[index] for index in self._wanted]


@allows_fork
def call_function(node: PythonOp, *inputs: Any) -> tuple[Any, ...]:
    """For a device that meets a plain `def` in a body."""
    return _checked_outputs(node.function.call(*map(read_only, inputs), **node.attributes), node.declared)


def _checked_outputs(returned: Any, declared: Sequence[ValueType]) -> tuple[Any, ...]:
    if inspect.iscoroutine(returned):
        returned.close()
        raise TypeError("the function returned a coroutine: define it with async def, and await inside it")
    if len(declared) == 1 and not (isinstance(returned, tuple) and len(returned) == 1):
        returned = [returned] if not _wraps_one_array(returned, declared[0]) else returned
    if not isinstance(returned, list | tuple) or len(returned) != len(declared):
        count = len(returned) if isinstance(returned, list | tuple) else 1
        raise TypeError(f"the function must return {len(declared)} outputs, not {count}")
    return tuple(_checked(index, *pair) for index, pair in enumerate(zip(returned, declared, strict=True)))


def _wraps_one_array(returned: Any, declared: ValueType) -> bool:
    """Whether `[array]` is the list of outputs, rather than an output with one row."""
    if isinstance(declared, SequenceType) or not (isinstance(returned, list) and len(returned) == 1):
        return False
    return _is_array(returned[0]) and (declared.shape is None or len(declared.shape) == len(returned[0].shape))


def _is_array(value: Any) -> bool:
    return hasattr(value, "shape") and not isinstance(value, BUFFERS)


def _checked(index: int, value: Any, declared: ValueType) -> Any:
    try:
        if is_unknown(declared) and isinstance(value, list) and value and _is_array(value[0]):
            return owned(value)
        return owned(conformed(value, declared))
    except (TypeError, ValueError, OverflowError) as error:
        raise TypeError(f"the function's output {index} is declared as {declared}, but is {error}") from None

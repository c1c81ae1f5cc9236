"""Pre- and post-processing, described per input and output under OpenVINO's names."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self

from ...errors import ModelError
from ..infer.nodes import forget_declared_shapes
from ..layout import Layout
from ..model import Model
from ..node import Parameter, Value, as_value, next_serial
from ..order import reachable
from ..transform.editing import redirect
from ..types import UNKNOWN, Array, DType, Shape, TensorType, are_compatible, parse_dtype, parse_shape
from .steps import ColorFormat, Flow, PostProcessSteps, PreProcessSteps, ResizeAlgorithm, member, reordering

__all__ = ["ColorFormat", "PrePostProcessor", "ResizeAlgorithm"]


class ModelInfo:
    """The tensor as the model has it."""

    def __init__(self, layout: Layout) -> None:
        self.layout = layout

    def set_layout(self, layout: Layout | str) -> Self:
        self.layout = Layout(layout)
        return self


class OutputTensorInfo(ModelInfo):
    """The tensor as the caller has it. What is not set is as in the model."""

    dtype: DType | None = None

    def set_element_type(self, dtype: Any) -> Self:
        self.dtype = parse_dtype(dtype)
        return self


class InputTensorInfo(OutputTensorInfo):
    shape: Shape = None
    spatial: Shape = None
    color: ColorFormat | None = None

    def set_shape(self, shape: Any) -> Self:
        self.shape = parse_shape(shape)
        return self

    def set_from(self, example: Array) -> Self:
        return self.set_element_type(example.dtype).set_shape(example.shape)

    def set_spatial_static_shape(self, height: int, width: int) -> Self:
        self.spatial = parse_shape([height, width])
        return self

    def set_spatial_dynamic_shape(self) -> Self:
        return self.set_spatial_static_shape(-1, -1)

    def set_color_format(self, color: ColorFormat | str) -> Self:
        self.color = member(ColorFormat, color)
        return self


class InputInfo:
    def __init__(self, port: Value) -> None:
        self._port = port
        self._tensor, self._steps, self._model = (
            InputTensorInfo(Layout()),
            PreProcessSteps(),
            ModelInfo(port.layout),
        )

    def tensor(self) -> InputTensorInfo:
        return self._tensor

    def preprocess(self) -> PreProcessSteps:
        return self._steps

    def model(self) -> ModelInfo:
        return self._model

    def _build(self) -> tuple[Value, Value]:
        """The new parameter, and what the model is to read in place of the old one."""
        port, tensor = self._port, self._tensor
        layout, shape = self._given_form()
        given = Parameter(TensorType(port.dtype if tensor.dtype is None else tensor.dtype, shape), port.node.name)
        given.rt_info, entering = port.node.rt_info.copy(), given.outputs[0]
        entering.names, entering.rt_info, entering.layout = port.names, port.rt_info.copy(), layout
        flow = Flow(entering, layout, TensorType(port.dtype, port.shape), self._model.layout, tensor.color)
        value = _run(flow, self._steps, f"{port.name}/preprocess")
        if not are_compatible(value.type, port.type):
            raise ModelError(f"the steps end in {value.type}, but the model takes {port.type}")
        return entering, value

    def _given_form(self) -> tuple[Layout, Shape]:
        """The caller's layout and shape, worked out backwards from the model's where they are not set."""
        tensor, goal = self._tensor, self._model.layout
        layout, shape = tensor.layout, tensor.shape
        if (known := self._port.shape if shape is None else shape) is None:
            return goal if layout.empty else layout, None
        sources, current = list(range(len(known))), layout
        for target in (*self._steps.reorderings, None):
            order, current = reordering(current, goal if target is None else target, len(known))
            sources = [sources[axis] for axis in order]
        backwards, model_layout = reordering(goal, [sources.index(axis) for axis in range(len(known))], len(known))
        if layout.empty:
            layout = goal if sources == sorted(sources) else model_layout
        dims = list(known) if shape is not None else [known[axis] for axis in backwards]
        for name, size in zip("HW", tensor.spatial or (), strict=False):
            dims[layout.get_index_by_name(name)] = size
        return layout, tuple(dims)


class OutputInfo:
    def __init__(self, port: Value) -> None:
        self._port = port
        self._tensor, self._steps, self._model = (
            OutputTensorInfo(Layout()),
            PostProcessSteps(),
            ModelInfo(port.layout),
        )

    def tensor(self) -> OutputTensorInfo:
        return self._tensor

    def postprocess(self) -> PostProcessSteps:
        return self._steps

    def model(self) -> ModelInfo:
        return self._model

    def _build(self) -> tuple[Value, Layout]:
        flow = Flow(as_value(self._port), self._model.layout, TensorType(self._tensor.dtype), self._tensor.layout)
        value = _run(flow, self._steps, f"{self._port.name}/postprocess")
        layout = flow.layout if self._tensor.layout.empty else self._tensor.layout
        if value.shape is not None:
            layout.spelt_out(len(value.shape))
        return value, layout


def _run(flow: Flow, steps: PostProcessSteps, prefix: str) -> Value:
    before = next_serial()
    for step in (*steps.steps, Flow.finish):
        step(flow)
    for position, node in enumerate(reachable([flow.value.node], newer_than=before)):
        if node.name == node.get_name():
            node.name = f"{prefix}/{node.op_type}_{position}"
    return flow.value


class PrePostProcessor:
    """Collects what to do around a model's inputs and outputs. `build` adds it to the model."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._inputs: dict[Value, InputInfo] = {}
        self._outputs: dict[Value, OutputInfo] = {}

    def input(self, key: Any = None) -> InputInfo:
        port = self._model.input(key)
        return self._inputs.setdefault(port, InputInfo(port))

    def output(self, key: Any = None) -> OutputInfo:
        port = self._model.output(key)
        return self._outputs.setdefault(port, OutputInfo(port))

    def build(self) -> Model:
        """Changes the model and returns it. A failure changes nothing."""
        model = self._model
        model.refresh_types()
        inputs, outputs = {}, {}
        for port, input_info in self._inputs.items():
            with _blaming(f"input {port.name!r}"):
                inputs[port] = input_info._build()
        for port, output_info in self._outputs.items():
            with _blaming(f"output {port.name!r}"):
                outputs[port] = output_info._build()
        for result in model.results:
            if (port := result.outputs[0]) not in outputs:
                continue
            value, layout = outputs[port]
            port.names = port.names or result.source.names or (port.name,)
            result.inputs, result.declared, port.type = [value], UNKNOWN, value.type
            port.layout = layout
        for port, (entering, value) in inputs.items():
            redirect(port, value)
            model.replace_parameter(model.get_parameter_index(port), entering)
        self._inputs, self._outputs = {}, {}
        model.refresh_types()
        forget_declared_shapes(model)
        return model


@contextmanager
def _blaming(port: str) -> Iterator[None]:
    try:
        yield
    except ModelError as error:
        raise ModelError(f"cannot process {port}: {error}") from error

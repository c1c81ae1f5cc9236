"""Models from other libraries' objects, through those libraries' own exporters.

An object's library is already imported, so it is taken from `sys.modules`.
"""

import sys
from functools import partial
from typing import Any

from ..errors import ModelError
from ..graph.model import Model
from .exporters import exported, read_saved, using_torch
from .guards import keep_ranges
from .modules import Compile, convert_module

__all__ = ["convert", "is_convertible"]

_KINDS = {"torch.nn": "Module", "torch.export": "ExportedProgram", "torch.onnx": "ONNXProgram", "openvino": "Model"}


def is_convertible(source: object) -> bool:
    return _library_of(source) is not None


def convert(source: Any, example_input: Any, compile_model: Compile) -> Model:
    """`compile_model` serves to compare a converted module with the original."""
    library, name = _library_of(source), type(source).__name__
    if library is None:
        kinds = ", ".join(f"{module}.{kind}" for module, kind in _KINDS.items())
        raise ModelError(f"convert_model takes one of {kinds}, not a {name}; read_model opens ONNX and IR files")
    if library == "torch.nn":
        if example_input is None:
            raise ModelError(
                f"{name} is a torch.nn.Module, which has no graph until it has run on an example: "
                "call convert_model(module, example_input=...)"
            )
        with using_torch() as torch:
            return convert_module(torch, source, example_input, compile_model)
    if example_input is not None:
        raise ModelError(f"this {name} has its graph and its shapes already, so leave example_input out")
    if library == "openvino":
        return read_saved(partial(sys.modules[library].save_model, source, compress_to_fp16=False), ".xml")
    with using_torch() as torch:
        program = source if library == "torch.onnx" else exported(torch, source, name)
        model = read_saved(partial(program.save, external_data=True), ".onnx")
        if original := program.exported_program if library == "torch.onnx" else source:
            keep_ranges(original, model)
        return model


def _library_of(source: object) -> str | None:
    found = (name for name, kind in _KINDS.items() if isinstance(source, getattr(sys.modules.get(name), kind, ())))
    return next(found, None)

"""Calling the exporters, and reading what they write."""

import logging
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from threading import RLock
from typing import Any

from ..errors import ModelError
from ..formats import read_model
from ..graph.model import Model

_LOGGERS = ("torch.onnx", "torch.export", "torch._export", "torch.fx", "torch._subclasses", "onnxscript", "onnx_ir")
_exporting = RLock()
"""PyTorch's exporter keeps its state in globals."""


@contextmanager
def using_torch() -> Iterator[Any]:
    """PyTorch, with its exporter kept quiet and its random state put back afterwards."""
    if find_spec("onnxscript") is None:
        raise ModelError("PyTorch's exporter needs onnxscript: pip install 'hetero-async[torch]'")
    torch = sys.modules["torch"]
    with _exporting, warnings.catch_warnings(action="ignore"), torch.random.fork_rng([]), ExitStack() as stack:
        for logger in map(logging.getLogger, _LOGGERS):
            stack.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.CRITICAL)
        yield torch


def exported(torch: Any, source: Any, name: str, *arguments: Any, **options: Any) -> Any:
    """An `ONNXProgram`."""
    try:
        with _recurrence_of_any_length():
            return torch.onnx.export(source, *arguments, dynamo=True, verbose=False, **options)
    except Exception as error:
        cause: BaseException = error
        while cause.__cause__:  # the outer errors only say which step failed
            cause = cause.__cause__
        raise ModelError(f"PyTorch cannot export {name}: {summary(cause)}") from error


@contextmanager
def _recurrence_of_any_length() -> Iterator[None]:
    """The exporter has these on only while it traces, and so fixes a recurrent layer's length in its next step."""
    with ExitStack() as stack:
        with suppress(ImportError, AttributeError):  # without them the length is found to be fixed
            patches = import_module("torch.export._patches")
            stack.enter_context(patches.register_lstm_while_loop_decomposition())
            stack.enter_context(patches.register_gru_while_loop_decomposition())
        yield


def summary(error: BaseException) -> str:
    first_line = str(error).strip().partition("\n")[0]
    return f"{type(error).__name__}: {first_line}"


def read_saved(save: Callable[[Path], object], suffix: str) -> Model:
    """Through files, since no protobuf holds more than 2 GiB. The model keeps neither them nor the source."""
    with tempfile.TemporaryDirectory(prefix="hetero-async-") as folder:
        path = Path(folder, f"converted{suffix}")
        try:
            save(path)
        except (OSError, RuntimeError, ValueError) as error:
            raise ModelError(f"the exporter cannot save the model in {folder}: {error}") from error
        return read_model(path)

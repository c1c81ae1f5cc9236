"""Await a neural network, split across devices."""

from .api.compiled import CompiledModel
from .api.outputs import Outputs
from .api.request import HeteroAsyncInferRequest
from .api.stage import Stage
from .api.state import VariableState
from .api.trial_inputs import random_inputs
from .config import Options
from .core import (
    Core,
    compile_model,
    compile_model_async,
    convert_model,
    import_model,
    import_model_async,
    plan_model,
    query_model,
    read_model,
    read_model_async,
)
from .device import Cancel, Device, Program, Settings
from .errors import (
    ClosedError,
    ConfigError,
    DeviceError,
    HeteroError,
    InputError,
    ModelError,
    Overloaded,
    PlacementError,
    RequestError,
    StageError,
)
from .executor import Executor
from .experiments import benchmark, sweep
from .formats import save_model
from .formats.hub import download_model
from .generation import Decoder, DecoderStatistics, compile_decoder, compile_decoder_async
from .graph.build import ops
from .graph.control_flow import (
    BodyOutputDescription,
    ConcatOutputDescription,
    If,
    InvariantInputDescription,
    Loop,
    MergedInputDescription,
    MultiSubGraphOp,
    SliceInputDescription,
    SubGraphOp,
    TensorIterator,
)
from .graph.layout import Layout
from .graph.model import Model
from .graph.node import Constant, Node, Parameter, Result, Value
from .graph.preprocess.processor import ColorFormat, PrePostProcessor, ResizeAlgorithm
from .graph.transform.editing import replace_node
from .graph.transform.reshaping import get_batch, set_batch
from .graph.types import Bounds, MapType, OptionalType, Port, SequenceType, TensorType
from .graph.variables import Assign, ReadValue, Variable
from .planning.plan import Plan
from .scheduling.statistics import Statistics

__all__ = [
    "Assign",
    "BodyOutputDescription",
    "Bounds",
    "Cancel",
    "ClosedError",
    "ColorFormat",
    "CompiledModel",
    "ConcatOutputDescription",
    "ConfigError",
    "Constant",
    "Core",
    "Decoder",
    "DecoderStatistics",
    "Device",
    "DeviceError",
    "Executor",
    "HeteroAsyncInferRequest",
    "HeteroError",
    "If",
    "InputError",
    "InvariantInputDescription",
    "Layout",
    "Loop",
    "MapType",
    "MergedInputDescription",
    "Model",
    "ModelError",
    "MultiSubGraphOp",
    "Node",
    "OptionalType",
    "Options",
    "Outputs",
    "Overloaded",
    "Parameter",
    "PlacementError",
    "Plan",
    "Port",
    "PrePostProcessor",
    "Program",
    "ReadValue",
    "RequestError",
    "ResizeAlgorithm",
    "Result",
    "SequenceType",
    "Settings",
    "SliceInputDescription",
    "Stage",
    "StageError",
    "Statistics",
    "SubGraphOp",
    "TensorIterator",
    "TensorType",
    "Value",
    "Variable",
    "VariableState",
    "benchmark",
    "compile_decoder",
    "compile_decoder_async",
    "compile_model",
    "compile_model_async",
    "convert_model",
    "download_model",
    "get_batch",
    "import_model",
    "import_model_async",
    "ops",
    "plan_model",
    "query_model",
    "random_inputs",
    "read_model",
    "read_model_async",
    "replace_node",
    "save_model",
    "set_batch",
    "sweep",
]

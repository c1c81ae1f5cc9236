"""All that a device or an executor may import. The shipped ones use nothing else of the library.

Its modules hold what only some need: `sizes` for `Device.limits`, `ir` for writing IR, `quantising`, and `proxies`
for running stages in another process.
"""

from ..api.inputs import InputReader, conformed
from ..config import Options
from ..device import (
    Buffer,
    Cancel,
    Checks,
    Device,
    DeviceSource,
    KernelReport,
    Program,
    Runner,
    Settings,
    StateHandle,
)
from ..errors import (
    ClosedError,
    ConfigError,
    DeviceError,
    HeteroError,
    InputError,
    ModelError,
    OperandError,
    PlacementError,
    suggest,
)
from ..executor import Demand, Executor, Pool, Task, Workers
from ..forking import (
    allows_fork,
    before_fork,
    delays_fork,
    delays_fork_briefly,
    never_free_in_children,
    pending_forks,
    yield_to_fork,
)
from ..formats import ModelSource, read_model
from ..formats.onnx.conversion import to_onnx
from ..formats.onnx.writer import INLINE_BYTES
from ..graph.arrays import BUFFERS, owned, read_only, size_of
from ..graph.build.nodes import cast, constant, main_opset, make, make_node
from ..graph.control_flow import (
    ConcatOutputDescription,
    GraphOp,
    If,
    InvariantInputDescription,
    Loop,
    MultiSubGraphOp,
    SliceInputDescription,
    TensorIterator,
)
from ..graph.dtypes import is_foreign, is_plain
from ..graph.infer.nodes import forget_declared_shapes, infer_node, infer_types
from ..graph.ir.node import IR_DOMAIN, IrNode
from ..graph.model import Model
from ..graph.names import Names
from ..graph.node import KNOWN_SIZE_LIMIT, OPSET, Constant, Node, Parameter, Value, constant_of, is_computing
from ..graph.protos import Once, attributes_key, dtype_code, dtype_from_code, onnx_type, schema_of
from ..graph.python_op import Function, PythonOp
from ..graph.traits import is_random, traits_of
from ..graph.transform.lowering import Substitute, expansion, is_lowered, isolated, substituted
from ..graph.types import (
    BYTES,
    STRING,
    UNKNOWN,
    Array,
    DType,
    MapType,
    OptionalType,
    SequenceType,
    TensorType,
    ValueType,
    as_dtype,
    dtype_of,
    holds_bytes,
    is_unknown,
    smallest_shape,
    static_type,
    swapped,
    type_of,
    without_shape,
)
from ..lazy import cached_property
from ..memory import HEAVY_BYTES, copied_to_room
from ..planning.plan import ports_of
from ..threads import abort_at_exit, after_fork, start_thread, thread_budget, usable_cores

__all__ = [
    "BUFFERS",
    "BYTES",
    "HEAVY_BYTES",
    "INLINE_BYTES",
    "IR_DOMAIN",
    "KNOWN_SIZE_LIMIT",
    "OPSET",
    "STRING",
    "UNKNOWN",
    "Array",
    "Buffer",
    "Cancel",
    "Checks",
    "ClosedError",
    "ConcatOutputDescription",
    "ConfigError",
    "Constant",
    "DType",
    "Demand",
    "Device",
    "DeviceError",
    "DeviceSource",
    "Executor",
    "Function",
    "GraphOp",
    "HeteroError",
    "If",
    "InputError",
    "InputReader",
    "InvariantInputDescription",
    "IrNode",
    "KernelReport",
    "Loop",
    "MapType",
    "Model",
    "ModelError",
    "ModelSource",
    "MultiSubGraphOp",
    "Names",
    "Node",
    "Once",
    "OperandError",
    "OptionalType",
    "Options",
    "Parameter",
    "PlacementError",
    "Pool",
    "Program",
    "PythonOp",
    "Runner",
    "SequenceType",
    "Settings",
    "SliceInputDescription",
    "StateHandle",
    "Substitute",
    "Task",
    "TensorIterator",
    "TensorType",
    "Value",
    "ValueType",
    "Workers",
    "abort_at_exit",
    "after_fork",
    "allows_fork",
    "as_dtype",
    "attributes_key",
    "before_fork",
    "cached_property",
    "cast",
    "conformed",
    "constant",
    "constant_of",
    "copied_to_room",
    "delays_fork",
    "delays_fork_briefly",
    "dtype_code",
    "dtype_from_code",
    "dtype_of",
    "expansion",
    "forget_declared_shapes",
    "holds_bytes",
    "infer_node",
    "infer_types",
    "is_computing",
    "is_foreign",
    "is_lowered",
    "is_plain",
    "is_random",
    "is_unknown",
    "isolated",
    "main_opset",
    "make",
    "make_node",
    "never_free_in_children",
    "onnx_type",
    "owned",
    "pending_forks",
    "ports_of",
    "read_model",
    "read_only",
    "schema_of",
    "size_of",
    "smallest_shape",
    "start_thread",
    "static_type",
    "substituted",
    "suggest",
    "swapped",
    "thread_budget",
    "to_onnx",
    "traits_of",
    "type_of",
    "usable_cores",
    "without_shape",
    "yield_to_fork",
]

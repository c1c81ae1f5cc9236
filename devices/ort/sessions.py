"""Making sessions that read our weights where they lie."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import nullcontext
from typing import Any, NamedTuple

import numpy as np
import onnx
import onnx.parser
from attrs import evolve, frozen

from hetero_async.plugin import (
    Array,
    DeviceError,
    DType,
    Model,
    delays_fork,
    dtype_from_code,
    never_free_in_children,
    size_of,
    to_onnx,
    yield_to_fork,
)

from ..turns import GPU_SETUP
from .binding import CPU, FATAL_ONLY, MAX_OPSET, ort, saturates
from .faults import unsafe_optimisers
from .private import native
from .rewrites import rewritten

CONFIG = {
    "session.force_spinning_stop": "1",  # the pool may spin during a call, but not after it
    "session.use_external_initializer_file_buffers_directly": "1",
    "session.qdq_matmulnbits_accuracy_level": "1",  # else quantised weights get quantised activations
}
EXACT_BYTE_PRODUCTS = {"session.x64quantprecision": "1"}
SHRINK_ARENA = "memory.enable_memory_arena_shrinkage", "cpu:0"
"""Only a run can free the arena's unused blocks. One that is ended before it starts will do, with no inputs."""
_FULL_PRECISION = {"CUDAExecutionProvider": {"use_tf32": "0"}}
_LEAST_MODEL = '<ir_version: 10, opset_import: ["": 13]> least (float[1] x) => (float[1] y) { y = Relu (x) }'
_CONVOLUTIONS = ("Conv", "FusedConv")
_READ_IN_PLACE = (*_CONVOLUTIONS, "Gather", "EmbedLayerNormalization", "GatherBlockQuantized")


class Matrix(NamedTuple):
    """A weight that a session may pack, which makes a copy in the order that its kernel reads."""

    file: str
    dtype: DType
    shape: tuple[int, ...]


@frozen(eq=False)
class Graph:
    """A serialised model, and the contents of the external files that it names. Sessions need it kept alive.

    `add_initializer` would share weights too, but it overrides them by name: the runtime then computes with the
    original of a weight that its optimiser has transposed. So it suits only a graph that is optimised already.
    """

    serialised: bytes
    files: Mapping[str, Array]
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    is_optimised: bool
    unsafe_optimisers: frozenset[str] = frozenset()
    plans_memory: bool = False
    """A plan takes a block for each set of shapes. In return, streams can share a session at full speed."""
    matrices: Mapping[str, Matrix] = {}
    """By name. Only an optimised graph lists them."""
    has_plain_ports: bool = False
    """Whether its inputs and outputs are known to be tensors of numbers."""

    @classmethod
    def holding(cls, proto: onnx.ModelProto, weights: Mapping[str, Array], *, is_optimised: bool = False) -> Graph:
        """Makes each of the named initializers the whole of a file of its own."""
        files: dict[str, Array] = {}
        for tensor in proto.graph.initializer:
            if tensor.name in weights:
                location = f"weight{len(files)}"
                files[location] = np.require(weights[tensor.name], requirements=["C", "A"])
                tensor.data_location = onnx.TensorProto.EXTERNAL
                del tensor.external_data[:]
                tensor.external_data.add(key="location", value=location)
        inputs, outputs = (tuple(info.name for info in side) for side in (proto.graph.input, proto.graph.output))
        graph = cls(proto.SerializeToString(), files, inputs, outputs, is_optimised)
        if not is_optimised:
            return graph
        codes = {info.type.tensor_type.elem_type for info in (*proto.graph.input, *proto.graph.output)}
        is_plain = all(code and dtype_from_code(code).kind in "biuf" for code in codes)
        graph = evolve(graph, matrices=_matrices(proto.graph), has_plain_ports=is_plain)
        return evolve(graph, plans_memory=_is_mostly_matrices(graph, proto.graph))

    @property
    def matrix_files(self) -> list[Array]:
        return [self.files[matrix.file] for matrix in self.matrices.values()]

    def parsed(self) -> tuple[onnx.ModelProto, dict[str, Array]]:
        """The inverse of `holding`."""
        proto = onnx.load_model_from_string(self.serialised)
        held = (tensor for tensor in proto.graph.initializer if tensor.external_data)
        return proto, {tensor.name: self.files[tensor.external_data[0].value] for tensor in held}


def _all_nodes(graph: onnx.GraphProto) -> list[onnx.NodeProto]:
    nodes = list(graph.node)
    for node in nodes:  # grows as it is walked
        nodes += [inner for attribute in node.attribute for inner in attribute.g.node]
    return nodes


def _is_mostly_matrices(graph: Graph, proto: onnx.GraphProto) -> bool:
    """A second session would then double what the cores' shared cache must hold. Loops cannot be planned."""
    nodes = _all_nodes(proto)
    names = {name for node in nodes if node.op_type in _CONVOLUTIONS for name in node.input}
    held = (tensor for tensor in proto.initializer if tensor.external_data and tensor.name in names)
    filters = [graph.files[tensor.external_data[0].value] for tensor in held]
    return size_of(graph.matrix_files) > size_of(filters) and all(node.op_type != "Loop" for node in nodes)


def _matrices(graph: onnx.GraphProto) -> dict[str, Matrix]:
    in_place: set[str] = set()
    otherwise: set[str] = set()
    for node in _all_nodes(graph):
        (in_place if node.op_type in _READ_IN_PLACE else otherwise).update(node.input)
    in_place -= otherwise
    return {
        tensor.name: Matrix(tensor.external_data[0].value, dtype_from_code(tensor.data_type), tuple(tensor.dims))
        for tensor in graph.initializer
        if tensor.external_data and len(tensor.dims) > 1 and tensor.name not in in_place
    }


def graph_of(model: Model, provider: str, *, as_written: bool = False) -> Graph:
    weights: dict[str, Array] = {}
    proto = to_onnx(model if as_written else rewritten(model, provider), weights=weights, max_opset=MAX_OPSET)
    for output in proto.graph.output:  # the runtime infers its own types, and may disagree
        if output.type.HasField("tensor_type"):
            output.type.tensor_type.ClearField("shape")
        else:
            output.ClearField("type")
    has_loops = any(node.op_type == "Loop" for node in model.all_nodes())  # which make new shapes without end
    graph = Graph.holding(proto, weights)
    return evolve(graph, unsafe_optimisers=unsafe_optimisers(model), plans_memory=not has_loops)


class Provider(NamedTuple):
    """With its options, which say among other things which of several GPUs it runs on."""

    name: str = CPU
    options: tuple[tuple[str, str], ...] = ()

    @property
    def device_id(self) -> int:
        number = dict(self.options).get("device_id", "0")
        return int(number) if number.isdecimal() else 0


@frozen
class Recipe:
    """What all the sessions of one program have in common."""

    provider: str
    threads: int = 1
    config: Mapping[str, Any] = {}
    provider_options: Mapping[str, Any] = {}

    def entries(self) -> dict[str, str]:
        config = {**CONFIG, **(EXACT_BYTE_PRODUCTS if saturates() else {}), **self.config}
        return {key: str(int(value) if isinstance(value, bool) else value) for key, value in config.items()}

    def options(self, graph: Graph) -> Any:
        options = ort.SessionOptions()
        options.intra_op_num_threads = self.threads
        options.log_severity_level = FATAL_ONLY
        # A heavy graph plans only for the sake of streams that share its session, which have one thread each.
        options.enable_mem_pattern = graph.plans_memory and (self.threads == 1 or not graph.is_optimised)
        for key, value in self.entries().items():
            options.add_session_config_entry(key, value)
        if files := graph.files:
            sizes = [array.nbytes for array in files.values()]
            options.add_external_initializers_from_files_in_memory(list(files), list(files.values()), sizes)
        return options

    def open(self, graph: Graph, *, optimise: bool = True, **option_values: Any) -> Any:
        """Raises DeviceError if the provider is at fault, so that the graph's nodes are not moved elsewhere."""
        try:
            return self._open(graph, optimise, option_values)
        except DeviceError:
            raise
        except Exception:
            if self.provider != CPU:
                self.start()
            raise

    def start(self) -> None:
        """A build lists its providers whether or not their libraries and hardware are here, so one is tried."""
        graph = Graph.holding(onnx.parser.parse_model(_LEAST_MODEL), {})
        try:
            self._open(graph, False, {}).run(None, {"x": np.ones(1, np.float32)})
        except DeviceError:
            raise
        except Exception as error:  # the runtime's errors have no other base in common
            raise DeviceError(f"{self.provider} did not start: {str(error).strip()}") from error

    @delays_fork  # making a session takes locks that belong to the whole process
    def _open(self, graph: Graph, optimise: bool, option_values: Mapping[str, Any]) -> Any:
        yield_to_fork()
        options = self.options(graph)
        if graph.is_optimised or not optimise:
            options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
        for name, value in option_values.items():
            setattr(options, name, value)
        provider_options = {**_FULL_PRECISION.get(self.provider, {}), **self.provider_options}
        with nullcontext() if self.provider == CPU else GPU_SETUP.held("sessions"):
            session = ort.InferenceSession(
                graph.serialised,
                options,
                providers=[(self.provider, provider_options)],
                disabled_optimizers=graph.unsafe_optimisers,
                enable_fallback=False,
                read_config_from_model=False,
            )
        never_free_in_children(native(session))
        if self.provider not in session.get_providers():
            raise DeviceError(f"{self.provider} did not start: ONNX Runtime's log, on stderr, says what it lacks")
        return session

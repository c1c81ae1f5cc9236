"""Seeing inside a compiled graph: what runs, for how long, and on which tensors."""

import hashlib
import re
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from hetero_async.plugin import BYTES, STRING, Array, KernelReport, Model, Names, Node, Value, dtype_of, is_foreign
from hetero_async.plugin.rewriting import computing_nodes, operand, origins_of, sources

_Function = Callable[..., Any]
_DUMPING = threading.Lock()


class Profile:
    """Runs and seconds by op, over all streams."""

    def __init__(self) -> None:
        self._totals: dict[Node, tuple[int, float]] = {}
        self._lock = threading.Lock()

    def timed(self, op: Node, function: _Function) -> _Function:
        def run(*inputs: Any) -> Any:
            start = time.perf_counter()
            result = function(*inputs)
            self.add(op, time.perf_counter() - start)
            return result

        return run

    def add(self, op: Node, seconds: float) -> None:
        with self._lock:
            runs, total = self.of(op)
            self._totals[op] = runs + 1, total + seconds

    def of(self, op: Node) -> tuple[int, float]:
        return self._totals.get(op, (0, 0.0))


def kernel_reports(
    graph: Model,
    output_names: Sequence[str],
    profile: Profile,
    implementation: Callable[[Node], str],
    layout: Callable[[Value], str] = lambda edge: "planar",
) -> list[KernelReport]:
    nodes = computing_nodes(graph)
    names = {edge: edge.name for edge in graph.inputs}
    for edge, name in zip(sources(graph), output_names, strict=True):
        names.setdefault(edge, name)
    tensor_names, op_names = Names(names.values()), Names()
    names |= {edge: tensor_names.claim(edge.name) for op in nodes for edge in op.outputs if edge not in names}
    return [
        KernelReport(
            op_names.claim(op.name),
            op.op_type,
            implementation(op),
            origins_of(op),
            tuple(names[edge] for edge in op.inputs if edge in names),
            tuple(names[edge] for edge in op.outputs),
            tuple(map(_precision, op.outputs)),
            tuple(map(layout, op.outputs)),
            _precision(operand(op, 0) or op.outputs[0]),
            *profile.of(op),
        )
        for op in nodes
    ]


def _precision(edge: Value) -> str:
    return "" if edge.dtype is None else "string" if edge.dtype == STRING else edge.dtype.name


def dumping(name: str, function: _Function, folder: Path, host: Callable[[Any], Array]) -> _Function:
    """`function`, writing its tensors as `<name>.input0.npy`, `<name>.output0.npy` and so on in each call."""
    stem = re.sub(r"[^A-Za-z0-9_-]", "_", name)[-120:]
    if stem != name:
        stem += "-" + hashlib.sha256(name.encode(errors="backslashreplace")).hexdigest()[:8]

    def write(side: str, values: Sequence[Any]) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        for index, value in enumerate(values):
            for suffix, tensor in _tensors(value, str(index)):
                with _DUMPING:  # streams write to the same files
                    np.save(folder / f"{stem}.{side}{suffix}.npy", _storable(host(tensor)), allow_pickle=False)

    def run(*inputs: Any) -> Any:
        write("input", inputs)
        result = function(*inputs)
        write("output", result if isinstance(result, tuple) else [result])
        return result

    return run


def _tensors(value: Any, suffix: str) -> Iterator[tuple[str, Any]]:
    if isinstance(value, list):
        for index, item in enumerate(value):
            yield from _tensors(item, f"{suffix}.{index}")
    elif hasattr(value, "shape"):
        yield suffix, value


def _storable(array: Array) -> Array:
    """The format would pickle strings, and knows only NumPy's own element types."""
    if dtype_of(array) == BYTES:
        return np.array([item.hex() for item in array.flat], str).reshape(array.shape)
    if array.dtype == STRING:
        return array.astype(str)
    return array.astype(np.float32) if is_foreign(array.dtype) else array

"""Compiles a subgraph for PyTorch."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from hetero_async.plugin import (
    KNOWN_SIZE_LIMIT,
    Array,
    Cancel,
    ConfigError,
    KernelReport,
    Model,
    Node,
    Program,
    Runner,
    Settings,
)
from hetero_async.plugin.rewriting import array_of, computing_nodes, is_a, rewrite, sources, with_bodies

from ..kernels.control_flow import Stream
from ..kernels.copying import own_copy
from ..kernels.namespace import Tensor
from ..kernels.observation import Profile, kernel_reports
from ..kernels.optimise import optimise
from ..numpy_engine.program import evaluate
from .binding import bind, setting_inputs
from .launcher import Launcher
from .namespace import TorchNamespace
from .passes import fuse_bias, lower_precision, prepare_masks
from .runner import TorchRunner
from .streams import drop_unused_graphs
from .tensors import BFLOAT16, as_tensor

_HALVES = {"f32": None, "tf32": None, "f16": np.dtype(np.float16), "bf16": BFLOAT16}


class TorchProgram(Program):
    def __init__(self, model: Model, settings: Settings, device: Any, launcher_type: type[Launcher]) -> None:
        self._settings, self._device, self._launcher_type = settings, device, launcher_type
        self._precision = str(settings.properties.get("INFERENCE_PRECISION_HINT", "f32")).lower()
        if self._precision not in _HALVES:
            raise ConfigError(
                f"INFERENCE_PRECISION_HINT must be one of {', '.join(_HALVES)}, not {self._precision!r}"
            )
        self._kept_shapes = settings.properties.get("recorded_shapes", 0)
        if not isinstance(self._kept_shapes, int) or self._kept_shapes < 0:
            raise ConfigError(f"recorded_shapes must be 0 or more, not {self._kept_shapes!r}")
        self._output_names = [value.name for value in model.outputs]
        self._profile = Profile()
        self._graph = self._optimised(model)
        self._uploaded: dict[int, tuple[Array, Tensor]] = {}
        launcher = self._new_launcher()
        with torch.inference_mode(), launcher.working():
            self._upload_constants()
            launcher.wait()
        self._spare = [self._new_runner(launcher)]

    def _optimised(self, model: Model) -> Model:
        whole, half = own_copy(model), _HALVES[self._precision]
        optimise(whole, evaluate)
        for graph in with_bodies(whole):
            rewrite(graph, fuse_bias)
            prepare_masks(graph, half)
            if half is not None:
                lower_precision(graph, half)
        return whole

    def _upload_constants(self) -> None:
        """Once, for all streams. A convolution's result takes the layout of its weights."""
        # cuDNN has quick float32 kernels only for planar tensors.
        channels_last = self._device.type == "cpu" or self._precision != "f32"
        for graph in with_bodies(self._graph):
            filters = {op.inputs[1] for op in computing_nodes(graph) if is_a(op, "Conv") and channels_last}
            for edge in {*sources(graph), *(edge for op in computing_nodes(graph) for edge in op.inputs if edge)}:
                if (array := array_of(edge)) is not None and id(array) not in self._uploaded:
                    layout = torch.channels_last if edge in filters and array.ndim == 4 else torch.contiguous_format
                    self._uploaded[id(array)] = (
                        array,
                        as_tensor(array).to(self._device).contiguous(memory_format=layout),
                    )

    def _constant(self, array: Array) -> Any:
        """One that may be a size starts each call on the host."""
        return array if array.size <= KNOWN_SIZE_LIMIT else self._uploaded[id(array)][1]

    def _new_launcher(self) -> Launcher:
        return self._launcher_type(self._device, self._settings.threads, self._precision)

    def _new_runner(self, launcher: Launcher) -> TorchRunner:
        def timed(op: Node, function: Callable[..., Any]) -> Callable[..., Any]:
            def finished(*inputs: Any) -> Any:
                result = function(*inputs)
                launcher.wait()
                return result

            return self._profile.timed(op, finished)

        xp, stream = TorchNamespace(self._device, self._uploaded, allow_tf32=self._precision == "tf32"), Stream()
        profiling = self._settings.profiling
        return TorchRunner(
            bind(self._graph, xp, self._constant, stream, timed if profiling else None),
            xp,
            launcher,
            stream,
            setting_inputs=setting_inputs(self._graph),
            resident_outputs=self._settings.resident_outputs,
            weights={id(tensor) for _, tensor in self._uploaded.values()},
            kept_shapes=0 if profiling or self._settings.in_place else self._kept_shapes,
            in_place=self._settings.in_place,
        )

    def runner(self) -> Runner:
        try:
            return self._spare.pop()
        except IndexError:
            return self._new_runner(self._new_launcher())

    def rehearse(self, runner: Runner, inputs: Sequence[Any]) -> None:
        assert isinstance(runner, TorchRunner)
        runner(inputs, Cancel(), rehearses=True)

    def close(self) -> None:
        self._spare = []
        drop_unused_graphs()

    def kernels(self) -> Sequence[KernelReport]:
        return kernel_reports(
            self._graph, self._output_names, self._profile, lambda op: f"torch.{self._device.type}"
        )

"""One stream's calls. New shapes run op by op, are recorded when they come again, and are replayed from then on."""

from __future__ import annotations

import traceback
from collections import OrderedDict
from collections.abc import Container, Hashable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import torch
from attrs import define, field

from hetero_async.device import Cancel
from hetero_async.errors import OperandError
from hetero_async.graph.node import KNOWN_SIZE_LIMIT

from ..kernels.control_flow import Stream
from ..kernels.graph import Op
from ..kernels.steps import Schedule
from .lane import Fetch, Lane, Replay
from .namespace import TorchNamespace
from .tape import Recorder
from .tensors import each_tensor

_HELD_BYTES = 256 << 20
"""What one runner's recordings may keep, beside the weights."""
_REMEMBERED_SHAPES = 1024

_Complaints: TypeAlias = list[tuple[Op | None, str]]
"""If there are any, a run has one more output: a flag for each, which is false if it applies."""


class _Recording(NamedTuple):
    replay: Replay
    complaints: _Complaints


@define(eq=False)
class TorchRunner:
    _schedule: Schedule
    _xp: TorchNamespace
    _lane: Lane
    _stream: Stream
    _setting_inputs: Container[int]
    _resident_outputs: Container[int]
    _weights: Container[int]
    _kept_shapes: int
    recordings: OrderedDict[Hashable, _Recording] = field(factory=OrderedDict, init=False)
    _is_recordable: dict[Hashable, bool] = field(factory=dict, init=False)
    """For each shape that has been seen and has no recording."""

    def __call__(self, inputs: Sequence[Any], cancel: Cancel) -> list[Any]:
        self._stream.cancel = cancel
        try:
            return self._call(inputs, cancel)
        except Exception as error:
            causes = [each for each in (error, error.__cause__) if each]
            for each in causes:
                traceback.clear_frames(each.__traceback__)  # or whoever keeps the error keeps the call's tensors
            self._xp.checks.clear()
            if any(isinstance(each, torch.OutOfMemoryError) for each in causes):
                self.recordings.clear()
                self._lane.release_memory()
            raise

    def _call(self, inputs: Sequence[Any], cancel: Cancel) -> list[Any]:
        lane, kept = self._lane, self._resident_outputs
        with torch.inference_mode(), torch.autocast(lane.device.type, enabled=False), lane.working():
            values = [x if self._is_setting(at, x) else each_tensor(lane.upload, x) for at, x in enumerate(inputs)]
            outputs, complaints = self._run(values, cancel)
            fetches = [
                self._send(x, position in kept and type(x) is not list) for position, x in enumerate(outputs)
            ]
        if not all(position in kept and type(x) is not list for position, x in enumerate(outputs)):
            lane.wait()
        results = [each_tensor(lambda fetch: fetch(), each) for each in fetches]
        for holds, (op, complaint) in zip(results.pop() if complaints else (), complaints, strict=True):
            if not holds:
                raise OperandError(f"node {op}: {complaint}")
        return results

    def _is_setting(self, position: int, value: Any) -> bool:
        is_small = type(value) is np.ndarray and value.ndim <= 1 and value.size <= KNOWN_SIZE_LIMIT
        return is_small and value.dtype.kind in "biu" and position in self._setting_inputs

    def _send(self, output: Any, stays: bool) -> Any:
        def send(value: Any) -> Fetch:
            if isinstance(value, np.ndarray):
                return value.copy
            return self._lane.keep(value) if stays else self._lane.download(value)

        return each_tensor(send, output)

    def _run(self, values: list[Any], cancel: Cancel) -> tuple[list[Any], _Complaints]:
        if not self._kept_shapes or any(value is None or type(value) is list for value in values):
            return self._op_by_op(values, cancel)
        key = tuple([(x.dtype, x.shape, x.tobytes() if type(x) is np.ndarray else None) for x in values])
        if recording := self.recordings.get(key):
            self.recordings.move_to_end(key)
            return recording.replay.run(values, cancel), recording.complaints
        if self._is_recordable.get(key):
            return self._record(key, values, cancel)
        if len(self._is_recordable) == _REMEMBERED_SHAPES:
            self._is_recordable.clear()
        self._is_recordable.setdefault(key, True)
        return self._op_by_op(values, cancel)

    def _op_by_op(self, values: list[Any], cancel: Cancel) -> tuple[list[Any], _Complaints]:
        with np.errstate(all="ignore"):
            outputs = self._schedule.run(values, cancel)
        checks, self._xp.checks = self._xp.checks, []
        flags = [torch.stack([flag for flag, _, _ in checks])] if checks else []
        return outputs + flags, [(op, complaint) for _, op, complaint in checks]

    def _record(self, key: Hashable, values: list[Any], cancel: Cancel) -> tuple[list[Any], _Complaints]:
        # A recording may keep a setting, whose array is the caller's.
        values = [x.copy() if type(x) is np.ndarray else x for x in values]
        with Recorder(values, self._xp) as recorder:
            outputs, complaints = self._op_by_op(values, cancel)
        tape = recorder.tape(outputs, self._weights)
        if tape is None or tape.held_bytes > _HELD_BYTES:
            self._is_recordable[key] = False
        else:
            del self._is_recordable[key]
            self.recordings[key] = _Recording(self._lane.replay(tape, values), complaints)
            self._forget_oldest()
        return outputs, complaints

    def _forget_oldest(self) -> None:
        while len(self.recordings) > self._kept_shapes or (
            sum(each.replay.held_bytes for each in self.recordings.values()) > _HELD_BYTES
            and len(self.recordings) > 1
        ):
            self.recordings.popitem(last=False)

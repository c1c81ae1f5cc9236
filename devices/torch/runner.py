"""One stream's calls. New shapes run op by op, are recorded when they come again, and are replayed from then on.

Only a rehearsal captures a recording as a CUDA graph, and that is then kept for good.
"""

from __future__ import annotations

import traceback
from collections.abc import Container, Hashable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import torch
from attrs import define, field

from hetero_async.plugin import Cancel, Node, OperandError

from ..kernels.control_flow import Stream
from ..kernels.copying import label
from ..kernels.steps import Schedule
from ..recordings import Recordings
from .launcher import Fetch, Launcher, Replay
from .namespace import TorchNamespace
from .tape import Recorder, Tape
from .tensors import each_tensor

_HELD_BYTES = 256 << 20
"""What one runner's recordings may keep beside the weights, and likewise its graphs."""
_SETTING_BYTES = 1 << 16  # enough for a packed run's table of sizes

_Complaints: TypeAlias = list[tuple[Node | None, str]]
"""If there are any, a run has one more output: a flag for each, which is false if it applies."""


class _Recording(NamedTuple):
    replay: Replay
    complaints: _Complaints

    @property
    def held_bytes(self) -> int:
        return self.replay.held_bytes


@define(eq=False)
class TorchRunner:
    _schedule: Schedule
    _xp: TorchNamespace
    _launcher: Launcher
    _stream: Stream
    _setting_inputs: Container[int]
    _resident_outputs: Container[int]
    _weights: Container[int]
    _kept_shapes: int
    _in_place: int
    graphs: dict[Hashable, _Recording] = field(factory=dict, init=False)
    """Apart from the recordings, since a graph must never be evicted."""
    recordings: Recordings[_Recording] = field(init=False)
    _captures: int = field(default=0, init=False)
    """Those that failed count too, since their graphs cannot be destroyed either."""

    def __attrs_post_init__(self) -> None:
        self.recordings = Recordings(self._kept_shapes, _HELD_BYTES)

    def __call__(self, inputs: Sequence[Any], cancel: Cancel, *, rehearses: bool = False) -> list[Any]:
        self._stream.cancel = cancel
        try:
            return self._call(inputs, cancel, rehearses)
        except BaseException as error:  # Ctrl-C too, or the next call would inherit this one's checks
            causes = [each for each in (error, error.__cause__) if each]
            for each in causes:
                traceback.clear_frames(each.__traceback__)  # or whoever keeps the error keeps the call's tensors
            self._xp.checks.clear()
            self._launcher.finish()  # what it has launched may still write to a cache
            if any(isinstance(each, torch.OutOfMemoryError) for each in causes):
                self.recordings.kept.clear()
                self._launcher.release_memory()
            raise

    def _call(self, inputs: Sequence[Any], cancel: Cancel, rehearses: bool) -> list[Any]:
        launcher, kept = self._launcher, self._resident_outputs
        with torch.inference_mode(), torch.autocast(launcher.device.type, enabled=False):
            if rehearses:
                with launcher.working(captures=True):
                    self._capture(self._uploaded(inputs), cancel)
            with launcher.working():
                outputs, complaints = self._run(self._uploaded(inputs), cancel)
                fetches = [
                    self._send(x, position in kept and type(x) is not list) for position, x in enumerate(outputs)
                ]
        all_stay = all(position in kept and type(x) is not list for position, x in enumerate(outputs))
        if self._in_place or not all_stay:  # the next step may be on another stream
            launcher.finish()
        results = [each_tensor(lambda fetch: fetch(), each) for each in fetches]
        for holds, (op, complaint) in zip(results.pop() if complaints else (), complaints, strict=True):
            if not holds:
                raise OperandError(f"node {op and label(op)}: {complaint}")
        return results

    def _uploaded(self, inputs: Sequence[Any]) -> list[Any]:
        """Settings stay on the host, so that no kernel waits to read one back. Caches are on the device already."""
        own = len(inputs) - self._in_place
        return [
            x if at >= own or self._is_setting(at, x) else each_tensor(self._launcher.upload, x)
            for at, x in enumerate(inputs)
        ]

    def _is_setting(self, position: int, value: Any) -> bool:
        is_small = type(value) is np.ndarray and value.nbytes <= _SETTING_BYTES
        return is_small and value.dtype.kind in "biu" and position in self._setting_inputs

    def _send(self, output: Any, stays: bool) -> Any:
        def send(value: Any) -> Fetch:
            if isinstance(value, np.ndarray):
                return value.copy
            return self._launcher.keep(value) if stays else self._launcher.download(value)

        return each_tensor(send, output)

    def _key(self, values: list[Any]) -> Hashable | None:
        """None for a call that cannot be recorded."""
        if not self._kept_shapes or any(value is None or type(value) is list for value in values):
            return None
        return tuple([(x.dtype, x.shape, x.tobytes() if type(x) is np.ndarray else None) for x in values])

    def _run(self, values: list[Any], cancel: Cancel) -> tuple[list[Any], _Complaints]:
        if (key := self._key(values)) is None:
            return self._op_by_op(values, cancel)
        if recording := self.graphs.get(key) or self.recordings.use(key):
            return recording.replay.run(values, cancel), recording.complaints
        if self.recordings.is_due(key):
            outputs, complaints, tape = self._record(values, cancel)
            self._keep(key, tape, complaints)
            return outputs, complaints
        return self._op_by_op(values, cancel)

    def _op_by_op(self, values: list[Any], cancel: Cancel) -> tuple[list[Any], _Complaints]:
        with np.errstate(all="ignore"):
            outputs = self._schedule.run(values, cancel)
        del outputs[len(outputs) - self._in_place :]
        checks, self._xp.checks = self._xp.checks, []
        flags = [torch.stack([flag for flag, _, _ in checks])] if checks else []
        return outputs + flags, [(op, complaint) for _, op, complaint in checks]

    def _record(self, values: list[Any], cancel: Cancel) -> tuple[list[Any], _Complaints, Tape | None]:
        with Recorder(values := _with_own_settings(values), self._xp) as recorder:
            outputs, complaints = self._op_by_op(values, cancel)
        tape = recorder.tape(outputs, self._weights)
        return outputs, complaints, tape if tape and tape.held_bytes <= _HELD_BYTES else None

    def _keep(self, key: Hashable, tape: Tape | None, complaints: _Complaints) -> None:
        recording = _Recording(Replay(tape.schedule.run, tape.held_bytes), complaints) if tape else None
        self.recordings.keep(key, recording)

    def _capture(self, values: list[Any], cancel: Cancel) -> None:
        key, held = self._key(values), sum(each.held_bytes for each in self.graphs.values())
        has_room = self._captures < self._kept_shapes and held < _HELD_BYTES
        if key is None or key in self.graphs or not has_room:
            return
        _, complaints, tape = self._record(values, cancel)
        self._captures += tape is not None
        if tape and (replay := self._launcher.captured(tape, _with_own_settings(values))):
            self.graphs[key] = _Recording(replay, complaints)
            self.recordings.kept.pop(key, None)
        else:
            self._keep(key, tape, complaints)


def _with_own_settings(values: list[Any]) -> list[Any]:
    """A recording may keep a setting, whose array is the caller's."""
    return [x.copy() if type(x) is np.ndarray else x for x in values]

"""PyTorch's CUDA streams, which launchers may share, and the graphs that were captured on each.

Destroying a graph frees the cuBLAS workspace of its stream, which that stream's other graphs go on using. So a
stream owns its graphs, and drops them all together once none of them can be replayed.
"""

import threading
import weakref
from typing import Any

import torch

from ..turns import Turns, holds_any

_HIGH_PRIORITY = -1
"""PyTorch hands out each priority's 32 streams in turn. Other code mostly takes those of the default priority."""

SERVING = "serving"
ACTIVITY = Turns()
"""Held as SERVING by every call, and in a mode of its own by a capture, so that nothing else uses a GPU then."""


class SharedStream:
    def __init__(self, stream: Any) -> None:
        self.stream = stream
        self.lock = threading.RLock()
        self.orphans: list[Any] = []
        """Memory that the GPU may still be reading for launchers that have closed."""
        self._graphs: list[Any] = []
        self._users: weakref.WeakSet[object] = weakref.WeakSet()

    def new_graph(self, user: object) -> Any:
        """It lives at least as long as `user`, even if its capture fails."""
        self._users.add(user)
        self._graphs.append(graph := torch.cuda.CUDAGraph())
        return graph

    def drop_unused_graphs(self) -> None:
        with self.lock:
            orphans, is_unused = len(self.orphans), self._graphs and not self._users
            if is_unused or any(self.orphans[:orphans]):
                self.stream.synchronize()
            del self.orphans[:orphans]
            if is_unused:
                self._graphs = []


_streams: dict[tuple[int, int], SharedStream] = {}


def take_stream(device: Any) -> SharedStream:
    stream = torch.cuda.Stream(device, _HIGH_PRIORITY)
    return _streams.setdefault((device.index, stream.cuda_stream), SharedStream(stream))


def drop_unused_graphs() -> None:
    if holds_any():
        return  # the next new launcher, or the next model to close, will do it
    with ACTIVITY.held(SERVING):
        for stream in list(_streams.values()):
            stream.drop_unused_graphs()

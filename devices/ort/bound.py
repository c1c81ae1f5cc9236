"""A session that writes some of its outputs over some of its inputs."""

from collections.abc import Mapping, Sequence
from typing import Any

from hetero_async.plugin import Array

from .buffers import View
from .sessions import Graph


class BoundSession:
    """For one thread at a time. The last `count` inputs are bound again only when they are other objects."""

    def __init__(self, session: Any, graph: Graph, count: int) -> None:
        self._session, self._binding = session, session.io_binding()
        self._inputs, self._outputs = graph.inputs[:-count], graph.outputs[:-count]
        self._pairs = list(zip(graph.inputs[-count:], graph.outputs[-count:], strict=True))
        self._bound: dict[str, Array | View] = {}

    def run(self, _: Sequence[str], feed: Mapping[str, Any], options: Any) -> list[Array]:
        """Like a session's own, but it returns only the other outputs."""
        binding = self._binding
        for name in self._inputs:
            binding.bind_cpu_input(name, feed[name])
        for name in self._outputs:  # or the runtime would expect the shapes of the run before
            binding.bind_output(name)
        for before, after in self._pairs:
            if self._bound.get(before) is not (array := feed[before]):
                place = View.of(array).place
                binding.bind_input(before, *place)
                binding.bind_output(after, *place)
                self._bound[before] = array
        self._session.run_with_iobinding(binding, options)
        values = binding.get_outputs_as_ortvaluevector()
        return [values[index].numpy() for index in range(len(self._outputs))]

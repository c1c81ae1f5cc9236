"""Comparing a segment's answer with the reference's, and repairing the segment if they differ."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import partial
from time import perf_counter
from typing import Any

import numpy as np

from ..device import Cancel, Runner, Settings
from ..errors import DeviceError, OperandError
from ..graph.model import Model
from ..graph.node import KNOWN_SIZE_LIMIT, Node, is_computing
from ..graph.sizes.data_dependence import deciding_values
from .closeness import is_float
from .comparison import Comparison, Difference, named
from .context import Context
from .hosts import Host
from .layout import Layout
from .pieces import Values
from .rounding import draws
from .segment import Segment


class Deadline(Cancel):
    """Requested once the time is up or the model is closed. The reference polls it between nodes."""

    def __init__(self, seconds: float, is_closed: Callable[[], bool]) -> None:
        super().__init__()
        self._end, self._is_closed = perf_counter() + seconds, is_closed

    @property
    def requested(self) -> bool:
        return perf_counter() > self._end or self._is_closed()

    @requested.setter
    def requested(self, _: bool) -> None:
        pass


class SelfCheck:
    """The checks of one variant. Each goes on if its callers leave, or short deadlines would never let it end."""

    def __init__(self, context: Context, settings: Settings, trial: Callable[[Host, Model], Runner]) -> None:
        """`trial` compiles a piece as the variant would, but unchecked."""
        self._context, self._settings, self._trial = context, settings, trial
        self._seconds_left = context.verify_seconds

    def passes(self, layout: Layout, segment: Segment, given: Values, found: Values | Exception) -> bool:
        """False if the segment has been replaced. A failure that cannot be repaired is raised."""
        nodes, reference, start = layout.nodes_of(segment), self._context.hosts.reference, perf_counter()
        takes = reference.taker(layout.cutter.model)
        foreign = {node for node in nodes if not takes(node)}
        comparison = Comparison(
            layout.cutter,
            partial(self._trial, segment.host),
            reference.compile,
            lambda node: node not in foreign,
            segment.host.tolerance(nodes),
            Deadline(self._seconds_left, self._context.is_closed),
        )
        failure, difference = found if isinstance(found, Exception) else None, None
        try:
            difference = comparison.difference(nodes, given, found, thorough=segment.is_light)
            if not (difference or failure):
                difference = self._on_seeded_inputs(comparison, segment, nodes, given)
        except InterruptedError:
            if self._context.is_closed():
                raise
            if comparison.has_differed:
                difference = Difference(nodes, None, "and the self-check had no time left to find out where")
            else:
                layout.note(f"the self-check ran out of time, so {named(nodes)} went unchecked")
                segment.verifies = False
        except (OperandError, DeviceError):
            start = perf_counter()  # bad calls must not use up the time that is meant for good ones
            raise
        except Exception as error:
            if not failure:
                layout.note(f"{named(nodes)} went unchecked, since the reference failed: {error}")
        finally:
            self._seconds_left -= perf_counter() - start
            self._context.trim(0.0)
        if difference:
            self._repair(layout, segment, difference, failure)
        elif failure:
            raise failure
        elif foreign:
            kinds = ", ".join(sorted({kind for node in foreign for kind in _foreign_kinds(node, takes)}))
            layout.note(f"the reference cannot run {kinds}, so only the other nodes were checked")
        return difference is None

    def _on_seeded_inputs(
        self, comparison: Comparison, segment: Segment, nodes: Sequence[Node], given: Values
    ) -> Difference | None:
        """The call's own inputs may be all zeros, which hide most faults."""
        own = [given[value] for value in segment.piece.reads]
        # Other integers may be bad indices, which only a gate would keep from the device.
        if (inputs := seeded(segment.piece.model, own, integers=self._context.is_gated)) is None:
            return None
        given = dict(zip(segment.piece.reads, inputs, strict=True))
        # A run of the real program would be counted in a profile, move a seeded generator on, and could not be
        # stopped in a loop that these inputs make endless.
        is_harmless = not (self._settings.profiling or any(draws(node) or node.bodies for node in nodes))
        try:
            if segment.gate.judge(inputs)[1]:
                return None
            found = _attempt(segment, given) if is_harmless else None
            difference = comparison.difference(nodes, given, found, thorough=segment.is_light)
            return None if difference is None or comparison.leaves_range(nodes, given) else difference
        except (InterruptedError, DeviceError):
            raise
        except Exception:
            return None  # such inputs are not for this model

    def _repair(self, layout: Layout, segment: Segment, difference: Difference, failure: Exception | None) -> None:
        """A cut defeats a fusion. What is wrong without one goes to the next device."""
        nodes = difference.nodes
        if difference.is_narrowed and len(nodes) > 1:
            layout.cut(segment, after=nodes[0])
            layout.note(f"{difference}; repaired by a cut after {nodes[0]}")
        elif failure and not difference.is_narrowed and self._seconds_left > 0:
            raise failure  # it did not happen again
        elif host := layout.move(segment, nodes):
            layout.note(f"{difference}; repaired by a move to {host.name}")
        else:
            raise failure or RuntimeError(f"{difference}, and no other device can take over")


def _foreign_kinds(node: Node, takes: Callable[[Node], bool]) -> list[str]:
    """The operators that the device does not take: those in the node's bodies, if there are any."""
    inner = (each for body in node.bodies for each in body.get_ordered_ops() if is_computing(each))
    return [kind for each in inner if not takes(each) for kind in _foreign_kinds(each, takes)] or [
        node.qualified_type
    ]


def _attempt(segment: Segment, given: Values) -> Values | Exception:
    try:
        return segment.piece.call(segment.run_on_host, given, Cancel())
    except Exception as error:
        return error


def seeded(model: Model, inputs: Sequence[Any], *, integers: bool = True) -> list[Any] | None:
    """Other floats of the same shapes, and some ones among integers that are all zero. None if none can change."""
    generator, deciding, others = np.random.default_rng(0), deciding_values(model), list(inputs)
    for position, (value, given) in enumerate(zip(model.inputs, inputs, strict=True)):
        if not isinstance(given, np.ndarray) or not given.size or value.known is not None:
            continue
        if value in deciding and given.size <= KNOWN_SIZE_LIMIT:  # a scale or a count, which could make a run huge
            continue
        if is_float(given):
            low = 0 if given.min() >= 0 and given.any() else -1  # a logarithm or a root may follow
            others[position] = np.asarray(low + (1 - low) * generator.random(given.shape, np.float32), given.dtype)
        elif integers and given.dtype.kind in "biu" and not given.any():
            others[position] = np.asarray(generator.integers(0, 2, given.shape), given.dtype)
    return None if all(map(operator.is_, others, inputs)) else others

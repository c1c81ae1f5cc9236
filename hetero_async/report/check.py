"""Finding the first tensor in which a placement differs from a reference device."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from attrs import evolve, frozen

from ..graph.model import Model
from ..graph.node import Node, Result, Value, is_computing
from ..graph.types import Array
from ..planning.plan import Plan

Run: TypeAlias = Callable[[Model], tuple[Plan, Sequence[Any]]]
"""Compiles a model and calls it once. Returns its plan and its outputs."""

_ROUNDING_STEPS = 8
"""The least tolerance for a narrow float, in units of its last place."""


@frozen
class Difference:
    tensor: str
    node: str
    detail: str
    stage: int | None = None
    device: str | None = None
    only_when_fused: bool = False
    """With every tensor made an output, which stops most fusions, nothing differs."""

    def __str__(self) -> str:
        where = "" if self.stage is None else f" in stage {self.stage} on {self.device}"
        lines = [f"The first tensor that differs is {self.tensor!r}, from {self.node}{where}:", f"  {self.detail}"]
        if self.only_when_fused:
            lines.append("Node by node the results agree, so the cause is a fusion or rewrite that leads up to it.")
        return "\n".join(lines)


@frozen
class Comparison:
    plan: Plan
    tensors: int
    """How many were compared: the outputs, and those that pass between stages."""
    difference: Difference | None


def compare(model: Model, plan: Plan, run: Run, run_reference: Run, tolerance: float) -> Comparison:
    """Looks first where it disturbs nothing, at the ends of stages, and only after a difference inside them."""
    stage_of = {name: stage.index for stage in plan.stages for name in stage.nodes}
    nodes = [node for node in model.get_ordered_ops() if node.name in stage_of and is_computing(node)]
    reads = [(value, node) for node in (*nodes, *model.results) for value in node.inputs if value]
    ends = {value for value, reader in reads if _leaves_its_stage(value, reader, stage_of)}
    coarse = _first_difference(model, ends, run, run_reference, tolerance)
    if coarse is None:
        return Comparison(plan, len(ends), None)
    inner = {value for value, _ in reads if value.node.name in stage_of and is_computing(value.node)}
    fine = _first_difference(model, ends | inner, run, run_reference, tolerance)
    return Comparison(plan, len(ends), fine or evolve(coarse, only_when_fused=True))


def _leaves_its_stage(value: Value, reader: Node, stage_of: Mapping[str, int]) -> bool:
    if isinstance(reader, Result):
        return True
    return is_computing(value.node) and stage_of.get(value.node.name) not in (None, stage_of[reader.name])


def _first_difference(
    model: Model, watched: Collection[Value], run: Run, run_reference: Run, tolerance: float
) -> Difference | None:
    exposed = model.clone()
    pairs = zip(_values(model), _values(exposed), strict=True)
    values = [twin for value, twin in pairs if value in watched]
    positions = {output: index for index, output in enumerate(exposed.outputs)}
    indices = [positions.setdefault(output, len(positions)) for output in exposed.add_outputs(values)]
    plan, found = run(exposed)
    for node in exposed.all_nodes():
        node.affinity = None
    expected = run_reference(exposed)[1]
    for value, index in zip(values, indices, strict=True):
        if detail := mismatch(found[index], expected[index], tolerance):
            stage = next((stage for stage in plan.stages if value.node.name in stage.nodes), None)
            difference = Difference(value.name, str(value.node), detail)
            return evolve(difference, stage=stage.index, device=stage.device) if stage else difference
    return None


def _values(model: Model) -> Iterator[Value]:
    return (value for node in model.get_ordered_ops() for value in node.outputs)


def mismatch(found: Any, expected: Any, tolerance: float) -> str | None:
    """How two values differ, or None. Only floats may, by `tolerance` times their own size plus the mean size."""
    if isinstance(found, dict) and isinstance(expected, dict) and found.keys() == expected.keys():
        found, expected = np.array([found[key] for key in expected]), np.array(list(expected.values()))
    if isinstance(found, list) and isinstance(expected, list):
        if len(found) != len(expected):
            return f"{len(found)} items, expected {len(expected)}"
        details = (mismatch(*pair, tolerance) for pair in zip(found, expected, strict=True))
        return next((f"item {index}: {detail}" for index, detail in enumerate(details) if detail), None)
    if not (isinstance(found, np.ndarray) and isinstance(expected, np.ndarray)):
        return None if found is expected else f"{found!r:.60}, expected {expected!r:.60}"
    if (found.dtype, found.shape) != (expected.dtype, expected.shape):
        return f"{found.dtype}{list(found.shape)}, expected {expected.dtype}{list(expected.shape)}"
    wrong = _beyond_rounding(found, expected, tolerance) if "float" in expected.dtype.name else found != expected
    if not np.any(wrong):
        return None
    at = tuple(np.argwhere(wrong)[0].tolist())
    count = f"{np.count_nonzero(wrong)} of {expected.size} elements"
    return f"{count}; at {list(at)} it is {found[at]!s}, expected {expected[at]!s}"


def _beyond_rounding(found: Array, expected: Array, tolerance: float) -> Array:
    if expected.dtype.itemsize == 2:
        tolerance = max(tolerance, _ROUNDING_STEPS * float(np.spacing(np.ones((), expected.dtype))))
    found, expected = found.astype(np.float64), expected.astype(np.float64)
    sizes = np.abs(expected[np.isfinite(expected)])
    with np.errstate(all="ignore"):
        floor = tolerance * sizes.mean() if sizes.size else 0.0
        return ~np.isclose(found, expected, rtol=tolerance, atol=floor, equal_nan=True)

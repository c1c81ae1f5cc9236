"""`random_inputs`."""

from collections.abc import Mapping, Sequence
from typing import Any

from ..graph.model import Model
from ..graph.types import Port
from ..inventing import invent_for
from ..planning.plan import Plan
from .compiled import CompiledModel


def random_inputs(
    ports: CompiledModel | Plan | Model | Sequence[Port], seed: int = 0, like: Mapping[str, int] | None = None
) -> dict[str, Any]:
    """Plausible inputs for a trial run. `like` gives sizes by the name of a dimension.

    Given a model instead of its ports, it finds sizes that the nodes accept, and ids from all over their tables.
    """
    return invent_for(ports.parts.plan if isinstance(ports, CompiledModel) else ports, seed=seed, like=like)

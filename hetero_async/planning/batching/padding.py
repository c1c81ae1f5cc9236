"""Which axes have a call's length, where the user has declared that padding changes no result."""

from collections.abc import Mapping

import numpy as np
from attrs import evolve

from ...errors import ConfigError, suggest
from ...graph.node import Value
from ...graph.sizes.expressions import Atom, Dim, atom_of, members_of, symbols_in
from ...graph.types import Port
from ..plan import Batching, Leg, Plan
from .facts import Fact, Refusal
from .search import Attempt

_UNTRIMMABLE = "an output could not be cut back to a call's own length"


def fills_by_blob(plan: Plan, pad: Mapping[str, object]) -> dict[str, object]:
    ports = {name: port for port in plan.inputs for name in (*port.aliases, port.name)}
    for name, fill in pad.items():
        if name not in ports:
            raise ConfigError(f"pad names {name!r}, which is no input of the model{suggest(name, ports)}")
        if not _fits(fill, ports[name]):
            raise ConfigError(f"pad gives {fill!r} for {ports[name]}, which cannot hold that as an element")
    return {ports[name].name: fill for name, fill in pad.items()}


def _fits(fill: object, port: Port) -> bool:
    if port.dtype is None or port.dtype.hasobject:
        return port.dtype is not None and isinstance(fill, str)
    if not isinstance(fill, int | float | np.number | np.bool_):
        return False
    try:
        with np.errstate(invalid="ignore", over="ignore"):
            return port.dtype.kind not in "iub" or bool(np.array(fill).astype(port.dtype) == fill)
    except OverflowError:
        return False


def with_padding(batching: Batching, plan: Plan, leg: Leg, proof: Attempt, fills: Mapping[str, object]) -> Batching:
    """Raises Refusal unless all that leaves the leg can be trimmed back to what the call alone would give."""
    varying = {blob: found for blob in leg.reads if (found := _length_axes(proof.entered[blob], proof.blobs[blob]))}
    if not (axes := {blob: found for blob, found in varying.items() if blob in fills}):
        raise Refusal("none of the inputs that it names has a length that can vary")
    lengths = symbols_in(_dims(proof, blob)[axis] for blob in axes for axis in axes[blob])
    others = symbols_in(dim for blob in leg.reads for dim in _dims(proof, blob)) - lengths
    left_out = ", ".join(repr(blob) for blob in varying if blob not in axes)
    if _names(proof, leg, others) & _names(proof, leg, lengths):
        raise Refusal(f"it leaves out {left_out}, whose length is the same" if left_out else _UNTRIMMABLE)
    leaving = {blob: _trimmed_axes(proof.blobs[blob], lengths, others) for blob in leg.writes}
    trimmed = {blob: found for blob, found in leaving.items() if found}
    if None in leaving.values():
        raise Refusal(_UNTRIMMABLE + (f", and it leaves out {left_out}" if left_out else ""))
    # The promise is about the whole model. What this leg sums over a padded length, a later one may put right
    # by the padded length too, and that one would now see the true length.
    elsewhere = {blob for other in plan.legs if other is not leg for blob in other.reads}
    passed_on, inputs = elsewhere.intersection(leg.writes), {port.name for port in plan.inputs}
    lengths_go_on = not elsewhere.isdisjoint([*trimmed, *fills])
    if not inputs.issuperset(leg.reads) or (lengths_go_on and not passed_on <= trimmed.keys()):
        raise Refusal("other stages, which run apart from this one, work with the length too")
    return evolve(batching, fills={blob: fills[blob] for blob in axes}, length_axes=axes | trimmed)


def _length_axes(value: Value, fact: Fact) -> tuple[int, ...]:
    """The first axis that varies, besides the batch's, and any other of the same name."""
    varying = {
        axis: dim for axis, dim in enumerate(value.shape or ()) if axis != fact.axis and type(dim) is not int
    }
    first = min(varying, default=0)
    return tuple(i for i, dim in varying.items() if i == first or (isinstance(dim, str) and dim == varying[first]))


def _dims(proof: Attempt, blob: str) -> tuple[Dim, ...]:
    return proof.blobs[blob].dims or ()


def _names(proof: Attempt, leg: Leg, symbols: set[Atom]) -> set[str]:
    """The names under which these symbols enter."""
    pairs = (p for b in leg.reads for p in zip(proof.entered[b].shape or (), _dims(proof, b), strict=True))
    return {name for name, dim in pairs if isinstance(name, str) and atom_of(dim) in symbols}


def _trimmed_axes(fact: Fact, lengths: set[Atom], others: set[Atom]) -> tuple[int, ...] | None:
    """None if a size may depend on the length without being it."""
    axes = []
    for axis, dim in enumerate(fact.dims or ()):
        symbols = symbols_in([dim])
        if lengths.intersection(map(atom_of, members_of(dim, "broadcast"))) and not symbols & others:
            axes.append(axis)
        elif not symbols <= others:
            return None
    return None if fact.dims is None else tuple(axes)

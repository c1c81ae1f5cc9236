"""Choosing each activation's grid: plain, with scales or with copies, whichever adds the least noise."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from operator import itemgetter

import numpy as np
from attrs import evolve

from ..graph.node import Value
from ..graph.types import Array
from .calibration import Channels, Observed
from .grids import TOP_CODE, Grid
from .links import Link
from .noise import Noise
from .products import Product

_HEADROOM = 1.25
"""How far beyond the examples a channel may go, if its range is its own."""
_PRICE = 1.15
"""Scales and copies take time, so they must divide the noise by this much."""
_PRICE_OF_COPIES = 3
"""And by this much more, for as many copies as there are channels."""
_MOST_COPIES = 1 / 8


def choose_grids(
    products: Sequence[Product], links: Sequence[Link], observed: Mapping[Channels, Observed]
) -> dict[Channels, Grid]:
    readers: dict[Channels, list[Product]] = defaultdict(list)
    for product in products:
        readers[product.input, product.axis].append(product)
    grids = {key: _for_matrices(Noise(observed[key], each)) for key, each in readers.items() if key[1] != 1}
    ceilings = {link.output: link.ceiling for link in links}
    joined = {value for link in links if link.node.op_type == "Concat" for value in (*link.inputs, link.output)}
    for group in _groups(links):
        tensors = [observed[value, 1] for value in group]
        noises = [Noise(observed[value, 1], readers[value, 1]) for value in group if (value, 1) in readers]
        tops = [ceilings.get(value, np.inf) for value in group]
        if not joined.isdisjoint(group):
            found = _for_concatenation(tensors, tops)
        else:
            scale = min(_scales(noises), key=itemgetter(0))[1] if noises else np.ones_like(tensors[0].low)
            for tensor, top in zip(tensors, tops, strict=True):
                if top < np.inf:
                    scale = np.minimum(scale, np.float32(top) / (tensor.high / scale).max())
            found = [Grid.spanning(tensor, scale, top) for tensor, top in zip(tensors, tops, strict=True)]
        grids.update(((value, 1), grid) for value, grid in zip(group, found, strict=True))
    for link in links:
        if link.keeps_grid:
            grids[link.output, 1] = grids[link.inputs[0], 1]
    return grids


def _groups(links: Sequence[Link]) -> list[list[Value]]:
    """Tensors that meet in a sum or a pooling must have the same scales."""
    groups = {value: [value] for link in links for value in (*link.inputs, link.output)}
    for link in links:
        for value in () if link.product else link.inputs:
            if (group := groups[value]) is not (other := groups[link.output]):
                group += other
                groups.update(dict.fromkeys(other, group))
    return list({id(group): group for group in groups.values()}.values())


def _for_concatenation(tensors: Sequence[Observed], ceilings: Sequence[float]) -> list[Grid]:
    """On one step, if they can be, so that their codes are only copied."""
    grids = [Grid.spanning(each, np.ones_like(each.low), top) for each, top in zip(tensors, ceilings, strict=True)]
    step = max(grid.step for grid in grids)
    if any(grid.zero for grid in grids) or step > np.float32(min(ceilings) / TOP_CODE):
        return grids
    return [evolve(grid, step=step) for grid in grids]


def _for_matrices(noise: Noise) -> Grid:
    scaled = [(total, Grid.spanning(noise.tensor, scale)) for total, scale in _scales([noise])]
    return min([*scaled, *_copied(noise)], key=itemgetter(0))[1]


def _scales(noises: Sequence[Noise]) -> Iterator[tuple[float, Array]]:
    """Each with its noise. The channels that reach beyond some level get a range of their own."""
    tensors = [noise.tensor for noise in noises]
    reach = np.max([np.maximum(each.high, -each.low) / each.reach for each in tensors], axis=0)
    usual = np.max([np.maximum(each.usual_high, -each.usual_low) / each.reach for each in tensors], axis=0)
    level, lowest = 1.0, max(float(reach[reach > 0].min()), 1e-6)
    while level >= lowest / 2:
        scale, from_fewer = (np.where(each > level, _HEADROOM * each / level, 1) for each in (reach, usual))
        grids = [Grid.spanning(each, scale) for each in tensors]
        total = sum(
            noise.of(grid, evolve(grid, scale=from_fewer)) for noise, grid in zip(noises, grids, strict=True)
        )
        yield total * (_PRICE if level < 1 else 1), scale
        level *= 0.7 if level > 0.05 else 0.25


def _copied(noise: Noise) -> Iterator[tuple[float, Grid]]:
    """Each with its noise. The channels that come near some level get copies."""
    tensor = noise.tensor
    least, greatest = float(tensor.low.min(initial=0)), float(tensor.high.max(initial=0))
    for level in (tensor.reach * 0.85**turn for turn in range(1, 40)):
        # A side that ends within the level is spanned whole, as the small negative side of a GELU is.
        low, high = max(least, -level), min(greatest, level)
        limits = (low if low == least else -np.inf), (high if high == greatest else np.inf)
        grid, from_fewer = (
            Grid.with_copies(low, high, *(_HEADROOM * np.stack(ends).astype(float)).clip(*limits))
            for ends in ((tensor.low, tensor.high), (tensor.usual_low, tensor.usual_high))
        )
        if (share := (grid.below + grid.above).mean()) > _MOST_COPIES:
            return
        yield noise.of(grid, from_fewer) * (_PRICE + _PRICE_OF_COPIES * share), grid

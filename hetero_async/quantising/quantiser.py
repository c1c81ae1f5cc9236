"""Calibrates a model once, and writes it with any number of its products left in float."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from ..errors import ModelError
from ..formats.onnx.opsets import upgraded
from ..graph.model import Model
from ..graph.node import Node
from ..graph.transform.lowering import lowered
from ..graph.types import Array
from .calibration import Channels, Compile, Observed, calibrate
from .choosing import choose_grids
from .grids import Grid
from .harm import most_harmful_first
from .links import Link, find_links, in_integers
from .products import Product, find_products, readers_in
from .weights import Rounded, round_weights
from .writing import PER_CHANNEL_OPSET, write


class Quantiser:
    """`model` has no state and no Python functions, and is not changed. Each example has its inputs by position.

    `compile` gives a function that runs a model in float. Once `is_late()`, what work is left is done roughly.
    """

    def __init__(
        self, model: Model, examples: Sequence[Sequence[Any]], compile: Compile, is_late: Callable[[], bool]
    ) -> None:
        self._codes = codes = Codes(model, examples, compile, is_late)
        noises = {product: codes.noise(product) for product in codes.weights}
        self._ranked = most_harmful_first(codes.model, noises, codes.observed, examples, compile, is_late)
        self.products = len(self._ranked)
        """How many products with weights can be quantised."""
        codes.observed.clear()

    def quantised(self, in_float: int = 0) -> Model:
        """A new model with the same ports, in which so many of the most harmful products stay in float."""
        return self._codes.written(self._ranked[in_float:])


class Codes:
    """How each product among the `wanted` nodes, and each tensor around it, is to be rounded."""

    def __init__(
        self,
        model: Model,
        examples: Iterable[Sequence[Any]],
        compile: Compile,
        is_late: Callable[[], bool] = lambda: False,
        wanted: Callable[[Node], bool] = lambda node: True,
    ) -> None:
        self.weights: dict[Product, Rounded] = {}
        self.observed: dict[Channels, Observed] = {}
        self._links: list[Link] = []
        self._grids: dict[Channels, Grid] = {}
        try:
            self.model = upgraded(lowered(model), PER_CHANNEL_OPSET)
        except ModelError:  # some node has no meaning in ONNX's terms
            self.model = model
            return
        self.model.refresh_types()
        readers = readers_in(self.model)
        if not (products := find_products(self.model, readers, wanted)):
            return
        links = in_integers(find_links(self.model, readers, products, wanted), lambda product: True)
        sampled = {(each.input, each.axis): len(each.grouped) * each.weights.shape[1] for each in products}
        tensors = [
            *sampled,
            *((each.output, each.axis) for each in products),
            *(k for e in links for k in _ends(e)),
        ]
        self.observed = observed = calibrate(self.model, tensors, sampled, examples, compile, is_late)
        self._links = [link for link in links if all(observed[key].has_range for key in _ends(link))]
        linked = {link.product for link in self._links}
        products = [
            each
            for each in products
            if (each in linked or not each.is_convolution)
            and all(observed[value, each.axis].has_range for value in (each.input, each.output))
        ]
        self._grids = choose_grids(products, self._links, observed)
        for product in products:
            key = product.input, product.axis
            self.weights[product] = round_weights(product, observed[key], self._grids[key], quickly=is_late())

    def noise(self, product: Product) -> Array:
        """The variance that quantising it adds to each channel of its output."""
        noise = self.weights[product].noise
        for link in self._links:
            if link.product is product:
                grid = self._grids[link.output, 1]
                noise = noise + np.square(grid.step * grid.scale) / 12
        return noise

    def written(self, products: Iterable[Product]) -> Model:
        weights = {product: self.weights[product] for product in products}
        return write(self.model, weights, in_integers(self._links, weights.__contains__), self._grids)


def _ends(link: Link) -> list[Channels]:
    return [(value, 1) for value in (*link.inputs, link.output)]

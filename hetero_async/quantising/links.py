"""What lies between convolutions. It stays in integers too, or each such node would cost two conversions."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np
from attrs import frozen

from ..graph.model import Model
from ..graph.node import Node, Value, constant_of
from .products import Product, Readers, stored_floats

_RESHAPING = ("Flatten", "Reshape", "Transpose")
_POOLS = ("AveragePool", "MaxPool")
"""OpenVINO pools codes into codes whatever the model says, so these round to the grid that they read."""
_JOINS = ("Add", "Concat", "GlobalAveragePool", *_POOLS)


@frozen(eq=False)
class Link:
    """A node that can read codes and write codes: a convolution, a sum, a pooling or a concatenation."""

    node: Node
    inputs: Sequence[Value]
    output: Value
    """What is rounded to codes. It comes after a Relu or a Clip that the ends of the codes' range can replace."""
    ceiling: float = np.inf
    product: Product | None = None

    @property
    def keeps_grid(self) -> bool:
        return self.node.op_type in _POOLS


def find_links(
    model: Model, readers: Readers, products: Iterable[Product], wanted: Callable[[Node], bool]
) -> list[Link]:
    """In the model's order."""
    convolutions = {
        each.node: each for each in products if each.is_convolution and not _makes_tokens(each.output, readers)
    }
    links: dict[Value, Link] = {}
    for node in model.get_ordered_ops():
        inputs = list(filter(None, node.inputs))
        if product := convolutions.get(node):
            link = Link(node, inputs[:1], *_activated(product.output, readers, wanted), product)
        elif _is_join(node) and wanted(node) and any(value in links for value in inputs):
            link = Link(node, inputs, *_activated(node.outputs[0], readers, wanted))
        else:
            continue
        links[link.output] = link
    return list(links.values())


def in_integers(links: Sequence[Link], is_chosen: Callable[[Product], bool]) -> list[Link]:
    """The chosen convolutions, the links on a way from one of those to another, and the pools after them."""
    made, wanted = set[Value](), set[Value]()
    for link in links:
        if is_chosen(link.product) if link.product else not made.isdisjoint(link.inputs):
            made.add(link.output)
    found = []
    for link in reversed(links):
        if link.output in made and (link.product or link.keeps_grid or link.output in wanted):
            wanted.update(link.inputs)
            found.append(link)
    return found[::-1]


def _makes_tokens(value: Value, readers: Readers) -> bool:
    """Whether it is reshaped and joined to a learnt token. OpenVINO would put that token on the codes' grid too."""
    pending = [node for node in readers[value] if node.op_type in _RESHAPING]
    for node in pending:
        pending += (each for each in readers[node.outputs[0]] if node.op_type in _RESHAPING)
    return any(node.op_type == "Concat" for node in pending)


def _is_join(node: Node) -> bool:
    if node.qualified_type not in _JOINS or len(node.outputs) > 1 or len(shape := node.outputs[0].shape or ()) < 3:
        return False
    if node.op_type == "AveragePool" and (node.attributes.get("ceil_mode") or "dilations" in node.attributes):
        return False  # the integer kernels count such windows in another way
    return all(
        value
        and stored_floats(value) is None
        and value.shape
        and len(value.shape) == len(shape)
        and isinstance(value.shape[1], int)
        and (node.op_type == "Concat" or value.shape[1] == shape[1])
        for value in node.inputs
    )


def _activated(value: Value, readers: Readers, wanted: Callable[[Node], bool]) -> tuple[Value, float]:
    if value.node.op_type not in _POOLS and len(readers[value]) == 1 and wanted(node := readers[value][0]):
        if node.qualified_type == "Relu":
            return node.outputs[0], np.inf
        if node.qualified_type == "Clip" and len(node.inputs) == 3:
            low, high = map(constant_of, node.inputs[1:])
            if low is not None and high is not None and low.item() == 0 < high.item():
                return node.outputs[0], high.item()
    return value, np.inf

"""Operators that work element by element, or along axes that they name."""

from ....graph.sizes.rules.elementwise import BROADCASTING, UNARY
from ....graph.sizes.site import axis_in
from ....graph.traits import EVERY, REDUCTIONS
from ..facts import Fact, placed
from ..site import Site, by_sizes, rule

by_sizes(f"{UNARY} {REDUCTIONS} ArgMax ArgMin Clip DequantizeLinear Dropout QuantizeLinear")


@rule("CastLike", rows_at=(0, 1), counts_at=(1,))
def cast_like(site: Site) -> list[Fact]:
    return [placed(site.outputs[0], site[0].axis, site[0].outer)]


@rule(f"{BROADCASTING} Div Mod", rows_at=EVERY)
def broadcasting(site: Site) -> None:
    if site.attribute("broadcast"):  # before opset 7, along axes that the node names
        start = site.attribute("axis", len(site.dims()) - len(site.dims(1)))
        site.spare_rows(range(start, start + len(site.dims(1))))
        site.spare_rows(EVERY, 1)


@rule("PRelu")
def slope(site: Site) -> None:
    if site.node.opset < 7:
        site.rows_first(2)


@rule("Hardmax LogSoftmax Softmax")
def softmax(site: Site) -> None:
    site.spare_rows([site.axis(-1)] if site.node.opset >= 13 else range(site.axis(1), len(site.dims())))


@rule("LpNormalization TopK")
def along_an_axis(site: Site) -> None:
    site.spare_rows([site.axis(-1)])


@rule("MeanVarianceNormalization")
def standardise(site: Site) -> None:
    site.spare_rows([axis_in(axis, len(site.dims())) for axis in site.attribute("axes", (0, 2, 3))] or EVERY)


@rule("CumProd CumSum")
def running_total(site: Site) -> None:
    site.spare_rows(site.axes(1, len(site.dims())) or EVERY)


@rule("Trilu")
def triangle(site: Site) -> None:
    site.spare_rows(range(len(site.dims()))[-2:])


@rule("LayerNormalization RMSNormalization SimplifiedLayerNormalization")
def layer_normalisation(site: Site) -> None:
    site.spare_rows(range(site.axis(-1), len(site.dims())))

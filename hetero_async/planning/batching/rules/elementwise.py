"""Operators that work element by element, or along axes that they name."""

from attrs import evolve

from ..facts import MIXES, Fact, Index, Refusal
from ..site import ANY, Site, axis_in, broadcast_dims, rule, spare_rows


@rule(
    """Abs Acos Acosh Asin Asinh Atan Atanh BitwiseNot Cast Ceil Celu Clip Cos Cosh Elu Erf Exp Floor Gelu
    HardSigmoid HardSwish Identity IsInf IsNaN LeakyRelu Log Mish Neg Not Reciprocal RegexFullMatch Relu Round Selu
    Shrink Sigmoid Sign Sin Sinh Softplus Softsign Sqrt Swish Tan Tanh ThresholdedRelu
    ai.onnx.ml::Binarizer ai.onnx.ml::CategoryMapper ai.onnx.ml::LabelEncoder
    com.microsoft::Gelu com.microsoft::QuickGelu"""
)
def unary(site: Site) -> Fact:
    x = site[0]
    return x if x.contents is None and x.index is None else Fact(x.dims, x.axis, x.outer)


@rule("CastLike", rows_at=(0, 1), counts_at=(1,))
def cast_like(site: Site) -> Fact:
    return Fact(site[0].dims, site[0].axis, site[0].outer)


@rule("Dropout")
def dropout(site: Site) -> list[Fact]:
    return [site.result(site[0].dims)] * 2


@rule(
    """Add And BitShift BitwiseAnd BitwiseOr BitwiseXor Div Equal Greater GreaterOrEqual Less LessOrEqual Max Mean
    Min Mod Mul Or Pow StringConcat Sub Sum Where Xor""",
    rows_at=ANY,
)
@rule("PRelu com.microsoft::BiasGelu com.microsoft::FastGelu")
def broadcasting(site: Site) -> Fact:
    dims = site[0].dims
    for fact in site.inputs:
        if fact is not None and fact.dims is not dims:
            dims = broadcast_dims(dims, fact.dims)
    return site.result(dims)


@rule("QuantizeLinear DequantizeLinear")
def quantise(site: Site) -> Fact:
    x, scale = site[0], site[1]
    if site.attribute("block_size"):
        spare_rows(x, ANY)
    elif scale.dims not in ((), (1,)):
        spare_rows(x, [site.axis(1)])
    return site.result(x.dims)


def _reduced(site: Site, axes: list[int]) -> Fact:
    keeps = site.attribute("keepdims", 1)
    return site.result([1 if i in axes else dim for i, dim in enumerate(site[0].dims) if keeps or i not in axes])


@rule(
    """ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum
    ReduceSumSquare"""
)
def reduction(site: Site) -> Fact:
    rank = len(site[0].dims)
    return _reduced(site, site.axes(1, rank) or ([] if site.attribute("noop_with_empty_axes") else [*range(rank)]))


@rule("ArgMax ArgMin")
def position_of_extreme(site: Site) -> Fact:
    return _as_places(site, _reduced(site, [site.axis(0)]), site.axis(0))


def _as_places(site: Site, fact: Fact, axis: int) -> Fact:
    return evolve(fact, index=Index(site[0].dims[axis], is_uniform=site[0].is_shared))


@rule("Softmax LogSoftmax Hardmax")
def softmax(site: Site) -> Fact:
    x = site[0]
    spare_rows(x, [site.axis(-1)] if site.node.opset >= 13 else range(site.axis(1), len(x.dims)))
    return site.result(x.dims)


@rule("LpNormalization")
def unit_length(site: Site) -> Fact:
    spare_rows(site[0], [site.axis(-1)])
    return site.result(site[0].dims)


@rule("MeanVarianceNormalization")
def standardise(site: Site) -> Fact:
    x = site[0]
    axes = [axis_in(axis, len(x.dims)) for axis in site.attribute("axes", (0, 2, 3))]
    spare_rows(x, axes or ANY)
    return site.result(x.dims)


@rule("CumSum CumProd")
def running_total(site: Site) -> Fact:
    spare_rows(site[0], site.axes(1, len(site[0].dims)) or ANY)
    return site.result(site[0].dims)


@rule("Trilu")
def triangle(site: Site) -> Fact:
    rank = len(site[0].dims)
    spare_rows(site[0], (rank - 2, rank - 1))
    return site.result(site[0].dims)


@rule("TopK")
def top_k(site: Site) -> list[Fact]:
    axis = site.axis(-1)
    count, *_ = site.entries(1, "k") or [None]
    spare_rows(site[0], [axis])
    values = site.result([count if i == axis else dim for i, dim in enumerate(site[0].dims)])
    return [values, _as_places(site, values, axis)]


@rule("LayerNormalization RMSNormalization SimplifiedLayerNormalization")
def layer_normalisation(site: Site) -> list[Fact]:
    x, axis = site[0], site.axis(-1)
    for weight in site.given[1:]:
        broadcast_dims(x.dims, weight.dims)
    statistic = site.result(x.dims[:axis] + (1,) * (len(x.dims) - axis))
    return [site.result(x.dims), statistic, statistic]


@rule("com.microsoft::SkipLayerNormalization com.microsoft::SkipSimplifiedLayerNormalization", rows_at=(0, 1))
def skip_normalisation(site: Site) -> list[Fact]:
    x = site[0]
    if x.axis is None:
        raise Refusal(MIXES)
    total = site.result(broadcast_dims(x.dims, site[1].dims))
    statistic = site.result((*x.dims[:-1], 1))
    return [total, statistic, statistic, total]

"""Operators that work element by element, or along axes that they name."""

from ...traits import REDUCTIONS
from ..expressions import all_of, any_of, at_most, divide_up, equal, implies, less, maximum
from ..facts import Dims, Need
from ..site import Outcome, Site, axis_in, rank_from, replaced, rule

UNARY = """Abs Acos Acosh Asin Asinh Atan Atanh BitwiseNot Cast Ceil Celu Cos Cosh Elu Erf Exp Expm1 Floor Gelu
HardSigmoid HardSwish Identity IsInf IsNaN LeakyRelu Log Log1p Mish Neg Not Reciprocal RegexFullMatch Relu Round
Selu Shrink Sigmoid Sign Sin Sinh Softplus Softsign Sqrt Swish Tan Tanh ThresholdedRelu ai.onnx.ml::Binarizer
ai.onnx.ml::CategoryMapper ai.onnx.ml::LabelEncoder"""
"""Each element of the result comes from the element at the same place."""

BROADCASTING = """Add And BitShift BitwiseAnd BitwiseOr BitwiseXor Equal Greater GreaterOrEqual Less LessOrEqual Max
Mean Min Mul Or Pow StringConcat Sub Sum Where Xor"""


@rule(f"{UNARY} Bernoulli CastLike EyeLike LRN MeanVarianceNormalization RandomNormalLike RandomUniformLike")
@rule("Imputer Normalizer Scaler", "ai.onnx.ml")
def unary(site: Site) -> Outcome:
    return site[0].dims


@rule("Clip")
def clip(site: Site) -> Outcome:
    for position in site.given[1:]:
        site.same(site[position].count, 1, "numbers of limits")
    return site[0].dims


@rule("Dropout")
def dropout(site: Site) -> list[Outcome]:
    return [site[0].dims] * 2


@rule(BROADCASTING)
def broadcasting(site: Site) -> Dims:
    if site.attribute("broadcast"):  # before opset 7, along an axis that the node names
        return site.dims()
    return site.broadcast(*map(site.dims, site.given))


@rule("Div Mod")
def division(site: Site) -> Outcome:
    dims, divisor = broadcasting(site), site[1]
    if divisor.is_integer:
        is_used = all_of(less(0, dim) for dim in dims)
        if divisor.constant is not None:
            site.need(implies(is_used, int(divisor.constant.all())), "divides by zero")
        elif divisor.entries is not None:
            has_zero = any_of(equal(each, 0) for each in divisor.entries.flat)
            site.need(implies(is_used, 1 - has_zero), "divides by zero")
        elif (holds := implies(is_used, any_of([less(0, divisor.span.low), less(divisor.span.high, 0)]))) != 1:
            site.needs.append(Need(holds, site.node, is_on_contents=True, is_estimate=not divisor.span.is_tight))
    return dims


@rule("PRelu")
def slope(site: Site) -> Outcome:
    return site.dims() if site.node.opset < 7 else site.broadcast(site.dims(), site.dims(1))


@rule("QuantizeLinear DequantizeLinear")
def quantise(site: Site) -> Outcome:
    dims, block = site.dims(), site.attribute("block_size")
    for position in site.given[1:]:
        if block:
            axis = site.axis(1)
            site.same_dims(site.dims(position), replaced(dims, axis, divide_up(dims[axis], block)))
        elif site[position].count != 1:
            axis = site.attribute("axis", 1)
            site.stretch([site[position].count], [dims[axis] if -len(dims) <= axis < len(dims) else 1])
    return dims


@rule("DynamicQuantizeLinear")
def quantise_by_range(site: Site) -> list[Outcome]:
    return [site[0].dims, (), ()]


def _reduced(site: Site, axes: list[int]) -> Dims:
    keeps = site.attribute("keepdims", 1)
    return tuple([1 if i in axes else dim for i, dim in enumerate(site.dims()) if keeps or i not in axes])


@rule(REDUCTIONS)
def reduction(site: Site) -> Dims:
    rank = len(site.dims())
    return _reduced(site, site.axes(1, rank) or ([] if site.attribute("noop_with_empty_axes") else [*range(rank)]))


@rule("ArgMax ArgMin")
def position_of_extreme(site: Site) -> Dims:
    axis = site.axis(0)
    site.need(less(0, site.dims()[axis]), f"has nothing to choose from: axis {axis} is empty")
    return _reduced(site, [axis])


@rule("Hardmax LogSoftmax LpNormalization Softmax")
def along_an_axis(site: Site) -> Outcome:
    if site[0].dims is not None and site.node.opset >= 13:
        site.axis(-1)
    return site[0].dims


@rule("CumProd CumSum")
def running_total(site: Site) -> Dims:
    axis_in(site.number(site.entry(1)), len(site.dims()))
    return site.dims()


@rule("Trilu")
def triangle(site: Site) -> Dims:
    return site.dims(0, rank_from(2))


@rule("TopK")
def top_k(site: Site) -> list[Outcome]:
    dims, axis, count = site.dims(), site.axis(-1), site.entry(1, "k")
    fits = all_of([at_most(0, count), at_most(count, dims[axis])])
    site.need(fits, "cannot take the top {} of {}", count, dims[axis])
    return [replaced(dims, axis, maximum(count, 0))] * 2


@rule("LayerNormalization RMSNormalization SimplifiedLayerNormalization")
def layer_normalisation(site: Site) -> list[Outcome]:
    dims, axis = site.dims(), site.axis(-1)
    for position in site.given[1:]:
        site.stretch(site.dims(position), dims)
    statistic = dims[:axis] + (1,) * (len(dims) - axis)
    return [dims, statistic, statistic]

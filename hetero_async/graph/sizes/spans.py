"""The range of each integer tensor: whether indices stay in their table, and whether a runtime holds it exactly."""

from collections.abc import Callable
from functools import reduce

from ..traits import traits_of
from .expressions import Dim, absolute, highest, is_known, less, lowest, maximum, minimum, product, select, unknown
from .facts import Fact, Span, hull, span_of_numbers, span_of_type
from .site import Site

_CASTS = ("Cast", "CastLike")


def span_of(site: Site, index: int) -> Span | None:
    """Of an integer output, before it wraps round. None if no more is known than its type says."""
    node, traits = site.node, traits_of(site.node)
    if places := _PLACES.get((node.qualified_type, index)):
        return Span(0, places(site) - 1)
    data = [site[position] for position in site.given if position in traits.data]
    if node.op_type == "ConstantOfShape":
        return span_of_numbers([int(site.attribute("value").item())])
    if node.op_type == "Shape" and site.outputs[0].entries is None:  # even the rank is unknown
        return Span(0, unknown())
    if not data or not all(fact.is_integer for fact in data) or (index and node.op_type != "Split"):
        return None
    spans = [fact.span for fact in data]
    if traits.moves or (node.op_type.startswith("Scatter") and site.attribute("reduction", "none") == "none"):
        return spans[0] if len(spans) == 1 and traits.keeps_all else hull(spans)
    if node.op_type in _CASTS:
        return Span(0, 1) if site.outputs[0].dtype == bool else spans[0]
    compute = _ARITHMETIC.get(node.qualified_type)
    return compute(site, *spans) if compute else None


def columns_of(site: Site) -> Callable[[int], Span] | None:
    """Coordinates are joined along the last axis, and each has a range of its own."""
    if site.node.op_type in (*_CASTS, "Identity"):
        return site[0].columns
    if site.node.op_type != "Concat" or any(site.dims(position)[-1:] != (1,) for position in site.given):
        return None
    parts = [site[position] for position in site.given]
    return (lambda column: parts[column].span) if site.axis(1) == len(site.dims()) - 1 else None


def wrapped(span: Span | None, fact: Fact) -> Span:
    """What holds once the result is stored in its type. Sizes are taken to fit in 32 bits and more."""
    whole = span_of_type(fact.dtype)
    if span is None or fact.dtype is None:
        return whole
    is_wide = fact.dtype.kind == "i" and fact.dtype.itemsize >= 4
    may_wrap = highest(span.low) < lowest(whole.low) or lowest(span.high) > highest(whole.high)
    return span if span.lies_within(whole) or (is_wide and not may_wrap) else whole


def _is_one_number(span: Span) -> bool:
    return span.low == span.high


def _stays_tight(first: Span, second: Span) -> bool:
    return first.is_tight and second.is_tight and (_is_one_number(first) or _is_one_number(second))


def _add(site: Site, first: Span, second: Span) -> Span:
    return Span(first.low + second.low, first.high + second.high, _stays_tight(first, second))


def _negate(site: Site, span: Span) -> Span:
    return Span(-span.high, -span.low, span.is_tight)


def _multiply(site: Site, first: Span, second: Span) -> Span:
    if min(lowest(first.low), lowest(second.low)) >= 0:
        return Span(first.low * second.low, first.high * second.high, _stays_tight(first, second))
    corners = span_of_numbers([a * b for a in first[:2] for b in second[:2]])
    return corners._replace(is_tight=_stays_tight(first, second))


def _reach(span: Span) -> Dim:
    return maximum(absolute(span.low), absolute(span.high))


def _divide(site: Site, first: Span, second: Span) -> Span:
    if lowest(first.low) >= 0 and lowest(second.low) >= 0:
        return Span(0, first.high // maximum(second.low, 1))
    return Span(-_reach(first), _reach(first))


def _modulo(site: Site, first: Span, second: Span) -> Span:
    most, signed = maximum(_reach(second) - 1, 0), first if site.attribute("fmod") else second
    return Span(0 if lowest(signed.low) >= 0 else -most, most)


def _extreme(pick: Callable[[Dim, Dim], Dim]) -> Callable[..., Span]:
    return lambda site, *spans: Span(reduce(pick, [s.low for s in spans]), reduce(pick, [s.high for s in spans]))


def _clip(site: Site, span: Span, *_: Span) -> Span:
    for position, pick in ((1, maximum), (2, minimum)):
        span = span if site.get(position) is None else _extreme(pick)(site, span, site[position].span)
    return span


def _total(site: Site, span: Span) -> Span:
    dims, result = site.dims(), site.outputs[0]
    if site.node.op_type == "CumSum":
        count = product([dims[axis] for axis in site.axes(1, len(dims)) or ()])
    else:
        count = (
            product([dims[axis] for axis in site.axes(1, len(dims)) or range(len(dims))])
            if result.dims != dims
            else 1
        )
    return Span(minimum(span.low, 0) * count, maximum(span.high, 0) * count)


def _range(site: Site, *_: Span) -> Span:
    start, step = site.entry(0), site.entry(2)
    last = start + (site.outputs[0].count - 1) * step
    if lowest(step) > 0:  # there is a last element only if there is a first, so the order is known
        return Span(start, last if isinstance(step, int) or last == start else site.entry(1), isinstance(step, int))
    if not is_known(last):
        return hull([Span(start, start), Span(site.entry(1), site.entry(1))])
    return Span(select(less(0, step), start, last), select(less(0, step), last, start), True)


def _with_zero(site: Site, *spans: Span) -> Span:
    return hull([*spans, Span(0, 0)])


def _bitwise(site: Site, *spans: Span) -> Span:
    """No result has more bits than the widest operand."""
    bits = max(int(highest(_reach(span))).bit_length() for span in spans)
    return Span(0 if all(lowest(span.low) >= 0 for span in spans) else -(1 << bits), (1 << bits) - 1)


_ARITHMETIC: dict[str, Callable[..., Span]] = {
    "Abs": lambda site, span: Span(0, _reach(span)),
    "Add": _add,
    "BitwiseAnd": _bitwise,
    "BitwiseNot": lambda site, span: (
        Span(-span.high - 1, -span.low - 1)
        if lowest(span_of_type(site[0].dtype).low)
        else span_of_type(site[0].dtype)
    ),
    "BitwiseOr": _bitwise,
    "BitwiseXor": _bitwise,
    "Clip": _clip,
    "CumSum": _total,
    "Div": _divide,
    "Max": _extreme(maximum),
    "Min": _extreme(minimum),
    "Mod": _modulo,
    "Mul": _multiply,
    "Neg": _negate,
    "Pad": _with_zero,
    "Range": _range,
    "ReduceSum": _total,
    "Relu": lambda site, span: _extreme(maximum)(site, span, Span(0, 0)),
    "Sign": lambda site, span: Span(0 if lowest(span.low) >= 0 else -1, 1),
    "Sub": lambda site, first, second: _add(site, first, _negate(site, second)),
    "Trilu": _with_zero,
}


def _longest(site: Site, position: int = 0) -> Dim:
    return reduce(maximum, site.dims(position), 1)  # type: ignore[arg-type]


_PLACES: dict[tuple[str, int], Callable[[Site], Dim]] = {
    ("ArgMax", 0): lambda site: site.dims()[site.axis(0)],
    ("ArgMin", 0): lambda site: site.dims()[site.axis(0)],
    ("TopK", 1): lambda site: site.dims()[site.axis(-1)],
    ("MaxPool", 1): lambda site: site[0].count,
    ("NonZero", 0): _longest,
    ("NonMaxSuppression", 0): lambda site: _longest(site, 1),
    ("Unique", 1): lambda site: site[0].count,
    ("Unique", 2): lambda site: site[0].count,
    ("Unique", 3): lambda site: site[0].count + 1,
}
"""For each output that holds places in an input, how many places there are."""

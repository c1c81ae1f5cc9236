"""Products, convolutions, recurrent cells, attention and classical models."""

from collections import Counter
from collections.abc import Sequence

from ..facts import MIXES, Fact, Impossible, Refusal
from ..site import ANY, Site, broadcast_dims, matched, rows_first, rule, spare_rows
from ..sizes import Dim, has_rows
from .lifts import repeat_for_rows


def _product(site: Site, a: Fact, b: Fact) -> Fact:
    if not (a.dims and b.dims):
        raise Refusal("multiplies a scalar as a matrix")
    spare_rows(a, [len(a.dims) - 1])
    spare_rows(b, [max(len(b.dims) - 2, 0)])
    columns = b.dims[-1:] if len(b.dims) > 1 else ()
    return site.result(broadcast_dims(a.dims[:-2], b.dims[:-2]) + a.dims[-2:-1] + columns)


@rule("MatMul", rows_at=(0, 1))
def matmul(site: Site) -> Fact:
    return _product(site, site[0], site[1])


@rule("MatMulInteger QLinearMatMul")
def quantised_matmul(site: Site) -> Fact:
    second, per_row = (1, [2]) if site.node.op_type == "MatMulInteger" else (3, [1, 2, 6, 7])
    if any(fact.dims not in ((), (1,)) for fact in map(site.get, per_row) if fact) or len(site[second].dims) > 2:
        raise Refusal("has a scale or zero point for each row")
    return _product(site, site[0], site[second])


@rule("com.microsoft::MatMulNBits")
def packed_matmul(site: Site) -> Fact:
    return site.result((*site[0].dims[:-1], site.attribute("N")))


@rule("Gemm", rows_at=ANY)
def gemm(site: Site) -> Fact:
    a, b, c = site[0], site[1], site.get(2)
    if len(a.dims) != 2 or len(b.dims) != 2:
        raise Refusal("is not given two matrices")
    a_kept, b_kept = int(bool(site.attribute("transA"))), int(not site.attribute("transB"))
    spare_rows(a, [1 - a_kept])
    spare_rows(b, [1 - b_kept])
    dims = (a.dims[a_kept], b.dims[b_kept])
    if c is not None and list(map(has_rows, broadcast_dims(dims, c.dims))) != list(map(has_rows, dims)):
        raise Refusal(MIXES)
    return site.result(dims)


@rule("Einsum", rows_at=ANY)
def einsum(site: Site) -> Fact:
    left, arrow, right = site.attribute("equation", "").replace(" ", "").replace("...", ".").partition("->")
    terms = left.split(",")
    if len(terms) != len(site.given):
        raise Refusal("is not given one input for each term")
    sizes: dict[str, Sequence[Dim]] = {}
    for term, fact in zip(terms, site.given, strict=True):
        spanned = len(fact.dims) - len(term) + 1
        if spanned < 0 or (spanned != 1 and term.count(".") != 1):
            raise Refusal("is given an input whose rank is not that of its term")
        if fact.axis is not None and len(set(term)) < len(term):
            raise Refusal("takes a diagonal of a value that has rows")
        dims = iter(fact.dims)
        for label in term:
            own = [next(dims) for _ in range(spanned if label == "." else 1)]
            earlier = sizes.get(label, own)
            if any(map(has_rows, earlier)) != any(map(has_rows, own)) and earlier and own:
                raise Refusal("would have to broadcast a value along the rows")
            sizes[label] = broadcast_dims(earlier, own)
    if not arrow:
        right = "." + "".join(sorted(label for label, n in Counter(left).items() if n == 1 and label.isalpha()))
    if any(has_rows(dim) for label in sizes if label not in right for dim in sizes[label]):
        raise Refusal(MIXES)
    return site.result([dim for label in right for dim in sizes.get(label, ())])


@rule("STFT")
def spectrogram(site: Site) -> Fact:
    return site.result((*site[0].dims[:1], None, None, 2))


@rule("LSTM GRU RNN", rows_at=(0, 4, 5, 6))
def recurrent(site: Site) -> list[Fact]:
    x, batch_first = site[0], site.attribute("layout", 0)
    if any(len(fact.dims) != 3 for fact in (x, site[1], site[2], site.get(5), site.get(6)) if fact):
        raise Impossible("is given a value whose rank is not 3")
    axis = 0 if batch_first else 1
    if x.axis != axis:
        raise Refusal(MIXES)
    repeat_for_rows(site, {4: 0, 5: axis, 6: axis}, 0, zero_if_absent=(5, 6))
    rows, steps, directions, hidden = x.dims[axis], x.dims[1 - axis], site[2].dims[0], site[2].dims[2]
    for fact in site.given:
        if fact.axis is not None:
            matched(rows, fact.dims[fact.axis])
    every = (rows, steps, directions, hidden) if batch_first else (steps, directions, rows, hidden)
    last = site.result((rows, directions, hidden) if batch_first else (directions, rows, hidden))
    return [site.result(every), last, last]


@rule("Attention", rows_at=ANY)
def attention(site: Site) -> list[Fact]:
    query, key, value, mask = site[0], site[1], site[2], site.get(3)
    if len(query.dims) not in (3, 4) or any(f.axis != 0 for i, f in enumerate(site.inputs) if f and i != 3):
        raise Refusal(MIXES)
    rows = matched(matched(query.dims[0], key.dims[0]), value.dims[0])
    if mask is not None:
        broadcast_dims((rows, 1, 1, 1), mask.dims)
        spare_rows(mask, ANY if len(mask.dims) < 4 else (1, 2, 3))
    others = [site.result((rows, None, None, None), index) for index in (1, 2, 3)]
    return [site.result((*query.dims[:-1], value.dims[-1] if len(query.dims) == 4 else None)), *others]


@rule("RotaryEmbedding", rows_at=ANY)
def rotary_embedding(site: Site) -> Fact:
    expected = [0, 0, 0] if site.get(3) is None else [0, None, None, 0]
    if [fact.axis for fact in site.given] != expected:
        raise Refusal(MIXES)
    return site.result(site[0].dims)


@rule("ai.onnx.ml::LinearClassifier ai.onnx.ml::SVMClassifier ai.onnx.ml::TreeEnsembleClassifier")
def classifier(site: Site) -> list[Fact]:
    rows_first(site[0], 2)
    return [site.result(site[0].dims[:1]), site.result((site[0].dims[0], None), 1)]


@rule(
    """ai.onnx.ml::LinearRegressor ai.onnx.ml::SVMRegressor ai.onnx.ml::TreeEnsemble
    ai.onnx.ml::TreeEnsembleRegressor"""
)
def regressor(site: Site) -> Fact:
    rows_first(site[0], 2)
    return site.result((site[0].dims[0], None))


@rule("ai.onnx.ml::OneHotEncoder")
def categories(site: Site) -> Fact:
    return site.result((*site[0].dims, None))


@rule("ai.onnx.ml::ArrayFeatureExtractor")
def features(site: Site) -> Fact:
    rows_first(site[0], 2)
    return site.result((*site[0].dims[:-1], None))

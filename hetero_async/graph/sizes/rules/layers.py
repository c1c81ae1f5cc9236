"""Products, recurrent cells, attention, transforms and classical models."""

from collections import Counter

from ..expressions import Dim, all_of, any_of, at_most, equal, less, maximum, unknown
from ..facts import Dims, Misfit
from ..site import Outcome, Site, axis_in, rank_from, replaced, rule

_RANKED = rank_from(1)


def matrix_product(site: Site, first: Dims, second: Dims) -> Dims:
    if not (first and second):
        raise Misfit("cannot multiply a scalar as a matrix")
    site.same(first[-1], second[-2:][0], "inner sizes")
    return site.broadcast(first[:-2], second[:-2]) + first[-2:-1] + (second[-1:] if len(second) > 1 else ())


@rule("MatMul")
def matmul(site: Site) -> Dims:
    return matrix_product(site, site.dims(), site.dims(1))


@rule("MatMulInteger QLinearMatMul")
def quantised_matmul(site: Site) -> Dims:
    second, for_columns = (1, (3,)) if site.node.op_type == "MatMulInteger" else (3, (4, 5))
    for position in site.given[1:]:
        if position in for_columns:
            site.stretch(site.dims(position)[-1:], site.dims(second)[-1:])
        elif position != second:  # ONNX allows one for each row, and ONNX Runtime does not
            site.doubt(equal(site[position].count, 1))
    return matrix_product(site, site.dims(), site.dims(second))


def matrix(site: Site, position: int, flag: str, rank: int | range = 2) -> Dims:
    """An input, with its last two axes swapped if the attribute `flag` says so."""
    dims = site.dims(position, rank)
    return dims[:-2] + dims[-2:][::-1] if site.attribute(flag) else dims


@rule("Gemm")
def gemm(site: Site) -> Dims:
    first = matrix(site, 0, "transA", _RANKED if site.node.opset >= 29 else 2)
    dims = matrix_product(site, first, matrix(site, 1, "transB"))
    if site.get(2):
        site.stretch(site.dims(2), dims)
    return dims


def einsum_terms(site: Site) -> tuple[list[str], str]:
    """The labels of each input and of the output, with one dot for an ellipsis."""
    left, arrow, right = site.attribute("equation", "").replace(" ", "").replace("...", ".").partition("->")
    if not arrow:
        right = "." + "".join(sorted(label for label, n in Counter(left).items() if n == 1 and label.isalpha()))
    return left.split(","), right


@rule("Einsum")
def einsum(site: Site) -> Dims:
    terms, result = einsum_terms(site)
    if len(terms) != len(site.given):
        raise Misfit("is not given one input for each term")
    sizes: dict[str, Dims] = {}
    for position, term in enumerate(terms):
        dims = site.dims(position, rank_from(len(term) - 1) if "." in term else len(term))
        own: dict[str, Dims] = {}
        rest, spanned = iter(dims), len(dims) - len(term) + 1
        for label in term:
            taken = tuple([next(rest) for _ in range(spanned if label == "." else 1)])
            own[label] = site.same_dims(own.get(label, taken), taken)
        sizes |= {label: site.broadcast(sizes.get(label, each), each) for label, each in own.items()}
    return tuple([dim for label in result for dim in sizes.get(label, ())])


@rule("Det")
def determinant(site: Site) -> Dims:
    dims = site.dims(0, rank_from(2))
    site.same(dims[-2], dims[-1])
    return dims[:-2]


@rule("GRU LSTM RNN")
def recurrent(site: Site) -> list[Outcome]:
    batch_first = site.attribute("layout", 0)
    *outer, features = site.dims(0, 3)
    steps, rows = outer[:: -1 if batch_first else 1]
    directions = 2 if site.attribute("direction") == "bidirectional" else 1
    hidden, taken = site.attribute("hidden_size") or site.dims(2, 3)[2], site.dims(1, 3)[2]
    site.need(equal(features, taken), "is given {} features, and its weights take {}", features, taken)
    gates = hidden * {"RNN": 1, "GRU": 3, "LSTM": 4}[site.node.op_type]
    for position, dims in {1: (gates, taken), 2: (gates, hidden), 3: (2 * gates,), 7: (3 * hidden,)}.items():
        if site.get(position):
            site.same_dims(site.dims(position), (directions, *dims))
    state = (rows, directions, hidden) if batch_first else (directions, rows, hidden)
    for position in (5, 6):
        if site.get(position):
            site.same_dims(site.dims(position), state)
    if site.get(4):
        site.same(site.dims(4, 1)[0], rows, "numbers of lengths and rows")
        site.lies_between(site[4], 0, steps, "a length")
    return [(rows, steps, directions, hidden) if batch_first else (steps, directions, rows, hidden), state, state]


def in_heads(site: Site, position: int, heads: int | None) -> Dims:
    """An input of an attention as rows, heads, positions and the size of a head."""
    dims = site.dims(position, range(3, 5))
    if len(dims) == 4:
        return dims
    if not heads:
        raise Misfit("is not told the number of heads")
    site.need(equal(dims[2] % heads, 0), f"cannot share {{}} features among {heads} heads", dims[2])
    return dims[0], heads, dims[1], dims[2] // heads


@rule("Attention")
def attention(site: Site) -> list[Outcome]:
    rows, heads, queries, size = in_heads(site, 0, site.attribute("q_num_heads"))
    key, value = (in_heads(site, position, site.attribute("kv_num_heads")) for position in (1, 2))
    site.same_dims((rows, key[1], key[2], size), key)
    site.same_dims(key[:3], value[:3])
    site.need(equal(heads % maximum(key[1], 1), 0), "cannot share {} heads among {}", heads, key[1])
    keys = key[2]
    if site.get(4):
        past = site.dims(4, 4)[2]
        site.same_dims(site.dims(4), replaced(key, 2, past))
        site.same_dims(site.dims(5), replaced(value, 2, past))
        keys += past
    if site.get(3) and (mask := site.dims(3)):
        site.stretch(mask[:-1], (rows, heads, queries))
        site.need(at_most(mask[-1], maximum(keys, 1)), "has a mask for {} keys, and only {} keys", mask[-1], keys)
    if site.get(6):
        site.same_dims(site.dims(6), (rows,))
    result = (rows, heads, queries, value[3]) if len(site.dims()) == 4 else (rows, queries, heads * value[3])
    return [result, replaced(key, 2, keys), replaced(value, 2, keys), (rows, heads, queries, keys)]


@rule("RotaryEmbedding")
def rotary_embedding(site: Site) -> Dims:
    rows, _, length, size = in_heads(site, 0, site.attribute("num_heads"))
    table = site.same_dims(site.dims(1, _RANKED), site.dims(2))
    rotated = site.attribute("rotary_embedding_dim") or size
    site.need(at_most(rotated, size), "cannot rotate {} features of {}", rotated, size)
    site.doubt(equal(table[-1], rotated // 2))
    site.stretch(site.dims(3) if site.get(3) else table[:-1], (rows, length))
    if site.get(3):
        site.lies_between(site[3], 0, table[0] - 1, "a position")
    return site.dims()


@rule("DFT")
def transform(site: Site) -> Dims:
    dims = site.dims(0, rank_from(2))
    axis = axis_in(site.number(site.entry(2, "axis", 1 if site.node.opset < 20 else -2)), len(dims))
    site.need(any_of([equal(dims[-1], 1), equal(dims[-1], 2)]), "is given numbers of {} parts", dims[-1])
    is_real_inverse = site.attribute("onesided") and site.attribute("inverse")
    site.doubt(equal(dims[-1], 2) if is_real_inverse else 1)
    length = site.entry(1, default=2 * (dims[axis] - 1) if is_real_inverse else dims[axis])
    site.need(less(0, length), "is given a length of {}", length)
    kept: Dim = length // 2 + 1 if site.attribute("onesided") and not is_real_inverse else length
    return (*replaced(dims[:-1], axis, maximum(kept, 1)), 1 if is_real_inverse else 2)


@rule("STFT")
def spectrogram(site: Site) -> Dims:
    dims, step = site.dims(0, range(2, 4)), site.entry(1)
    frame = site.entry(3, default=site.dims(2, 1)[0] if site.get(2) else dims[1])
    site.need(all_of([less(0, step), less(0, frame)]), "is given a step of {} and frames of {}", step, frame)
    complaint = "has a window of {} that does not fit a size of {} on axis 1"
    site.need(at_most(frame, dims[1]), complaint, frame, dims[1])
    frames = maximum((dims[1] - frame) // maximum(step, 1) + 1, 1)
    return dims[0], frames, frame // 2 + 1 if site.attribute("onesided", 1) else frame, 2


@rule("NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss")
def loss(site: Site) -> list[Outcome]:
    dims = site.dims(0, rank_from(2))
    labels = site.same_dims(site.dims(1), replaced(dims, 1))
    if site.attribute("ignore_index") is None:
        site.indexes(site[1], dims[1])
    if site.get(2):
        site.doubt(equal(site[2].count, dims[1]))
    return [labels if site.attribute("reduction") == "none" else (), dims]


@rule("LinearClassifier SVMClassifier TreeEnsembleClassifier", "ai.onnx.ml")
@rule("LinearRegressor SVMRegressor TreeEnsemble TreeEnsembleRegressor", "ai.onnx.ml")
def classical_model(site: Site) -> list[Outcome]:
    dims = site.dims()
    rows, declared = dims[0] if len(dims) > 1 else 1, site.node.outputs[-1].shape
    scores = (rows, declared[1] if declared and len(declared) == 2 and isinstance(declared[1], int) else unknown(1))
    return [(rows,), scores] if site.node.op_type.endswith("Classifier") else [scores]


@rule("OneHotEncoder", "ai.onnx.ml")
def categories(site: Site) -> Dims:
    return (*site.dims(), len(site.attribute("cats_int64s") or site.attribute("cats_strings", ())))


@rule("ArrayFeatureExtractor", "ai.onnx.ml")
def features(site: Site) -> Dims:
    dims = site.dims(0, _RANKED)
    site.lies_between(site[1], 0, dims[-1] - 1, "an index")
    return (*(dims[:-1] or (1,)), site[1].count)

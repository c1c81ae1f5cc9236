"""Products, recurrent cells, attention and classical models."""

from ....graph.sizes.rules.layers import einsum_terms
from ....graph.traits import EVERY
from ..facts import MIXES, Refusal
from ..site import Site, by_sizes, rule
from .lifts import repeat_for_rows

by_sizes("Gemm MatMul", rows_at=EVERY)
by_sizes("ai.onnx.ml::OneHotEncoder")


@rule("MatMulInteger QLinearMatMul")
def quantised_matmul(site: Site) -> None:
    second, per_row = (1, [2]) if site.node.op_type == "MatMulInteger" else (3, [1, 2, 6, 7])
    if any(fact.count != 1 for fact in map(site.get, per_row) if fact) or len(site.dims(second)) > 2:
        raise Refusal("has a scale or zero point for each row")


@rule("Einsum", rows_at=EVERY)
def einsum(site: Site) -> None:
    terms, result = einsum_terms(site)
    # The label of each axis. An ellipsis stands for any number of them.
    labels = [term.replace(".", "." * (len(site.dims(i)) - len(term) + 1)) for i, term in enumerate(terms)]
    of_rows = [None if (axis := site[i].axis) is None else own[axis] for i, own in enumerate(labels)]
    for label in filter(None, of_rows):
        if label not in result or any(term.count(label) > 1 for term in terms):
            raise Refusal(MIXES)
        if any(label in own and label != theirs for own, theirs in zip(labels, of_rows, strict=True)):
            raise Refusal("would have to broadcast a value along the rows")


@rule("GRU LSTM RNN", rows_at=(0, 4, 5, 6))
def recurrent(site: Site) -> None:
    axis = 0 if site.attribute("layout") else 1
    if site[0].axis != axis:
        raise Refusal(MIXES)
    repeat_for_rows(site, {4: 0, 5: axis, 6: axis}, 0, zero_if_absent=(5, 6))


@rule("Attention", rows_at=EVERY)
def attention(site: Site) -> None:
    if any(site[position].axis != 0 for position in site.given if position != 3):
        raise Refusal(MIXES)


@rule("RotaryEmbedding", rows_at=EVERY)
def rotary_embedding(site: Site) -> None:
    if [site[position].axis for position in site.given] != ([0, None, None, 0] if site.get(3) else [0, 0, 0]):
        raise Refusal(MIXES)


@rule(
    """STFT ai.onnx.ml::ArrayFeatureExtractor ai.onnx.ml::Imputer ai.onnx.ml::LinearClassifier
    ai.onnx.ml::LinearRegressor ai.onnx.ml::Normalizer ai.onnx.ml::Scaler ai.onnx.ml::SVMClassifier
    ai.onnx.ml::SVMRegressor ai.onnx.ml::TreeEnsemble ai.onnx.ml::TreeEnsembleClassifier
    ai.onnx.ml::TreeEnsembleRegressor"""
)
def by_sample(site: Site) -> None:
    site.rows_first(2)

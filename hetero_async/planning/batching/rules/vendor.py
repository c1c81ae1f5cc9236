"""The operators that ONNX Runtime's optimiser and quantisers write."""

from collections.abc import Container

from ....graph.sizes.rules.vendor import MICROSOFT
from ....graph.sizes.site import qualified
from ....graph.traits import EVERY
from ..facts import MIXES, Refusal
from ..site import Site, by_sizes, rule
from .elementwise import layer_normalisation
from .images import by_image


def _names(names: str) -> str:
    return " ".join(qualified(names, MICROSOFT))


by_sizes(_names("BiasGelu DequantizeLinear FastGelu Gelu MatMulBnb4 MatMulNBits QGemm QuantizeLinear QuickGelu"))
by_sizes(_names("QLinearLeakyRelu QLinearSigmoid"))
by_sizes(_names("FusedGemm FusedMatMul"), rows_at=EVERY)
by_sizes(_names("QLinearAdd QLinearMul"), rows_at=(0, 3))
by_sizes(_names("GatherBlockQuantized"), rows_at=(1,))
rule(_names("QLinearAveragePool QLinearGlobalAveragePool"))(by_image)
rule(_names("SkipLayerNormalization SkipSimplifiedLayerNormalization"), rows_at=(0, 1))(layer_normalisation)


@rule(_names("QLinearConcat"), rows_at=range(2, 1 << 31, 3))
def quantised_concat(site: Site) -> None:
    for position in range(2, len(site.inputs), 3):
        if site[position].axis is None:
            raise Refusal(MIXES)
        site.spare_rows([site.axis(1, len(site.dims(position)))], position)


def _rows_lead(site: Site, positions: Container[int], or_shared: Container[int] = ()) -> None:
    """These inputs have one entry for each row along axis 0. Several of them mean other things at other sizes."""
    for position in site.given:
        fact = site[position]
        if position in positions and (fact.axis != 0 or fact.rows_size != site[0].rows_size):
            is_broadcast = position in or_shared and fact.is_shared and site.dims(position)[:1] in ((), (1,))
            if not is_broadcast:
                raise Refusal(MIXES)


@rule(_names("Attention"), rows_at=(0, 3, 5))
def packed_attention(site: Site) -> None:
    if site.get(4):
        raise Refusal("keeps its cache with the rows on the second axis")
    _rows_lead(site, (0, 3, 5), or_shared=(5,))


@rule(_names("MultiHeadAttention"), rows_at=(0, 1, 2, 4, 5, 6, 7))
def attention(site: Site) -> None:
    _rows_lead(site, (0, 1, 2, 4, 5, 6, 7, 8, 9), or_shared=(5,))


@rule(_names("EmbedLayerNormalization"), rows_at=(0, 1, 7, 8))
def embedding(site: Site) -> None:
    _rows_lead(site, (0, 1, 7, 8), or_shared=(8,))


@rule(_names("RotaryEmbedding"), rows_at=(0, 1))
def rotary_embedding(site: Site) -> None:
    """A single position is where every row starts, so with one row it would change its meaning."""
    _rows_lead(site, (0, 1) if len(site.dims(1)) == 2 else (0,))
    if len(site.dims(1)) != 2 and not site[1].is_shared:
        raise Refusal(MIXES)

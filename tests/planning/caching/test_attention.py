"""Which spellings of attention grow their caches in place. The self-check is off, so it cannot hide a mistake."""

import asyncio

import numpy as np
import pytest
from onnx import TensorProto

from tests.planning.caching.layers import IN_PLACE, PAIRS, Checked, Fused, Layer, variation


def product(g, queries, keys):
    return g.MatMul(queries, g.Transpose(keys, perm=[0, 1, 3, 2]))


def scores(write):
    return variation(scores=lambda self, g, q, k: write(g, q, k))()


def masked(write):
    return variation(masked=write)()


def weights(write):
    return variation(weights=lambda self, g, s: write(g, g.Softmax(s, axis=-1)))()


def caches(write):
    return variation(attend=lambda self, g, q, k, v: Layer.attend(self, g, q, *write(g, k, v)))()


def fused(**attributes):
    return variation(Fused, attributes=lambda self: attributes)(width=16)


def operator(*, own_past, flat=False, mask=Layer.visible, opset=23, **attributes):
    def result(self, g):
        if flat:
            new = [self.flat(g, heads) for heads in (self.heads, self.groups, self.groups)]
            attributes.update(q_num_heads=self.heads, kv_num_heads=self.groups)
        elif own_past:
            new = [self.by_head(g, heads) for heads in (self.heads, self.groups, self.groups)]
        else:
            new = [self.by_head(g, self.heads), *(self.grown(g, name) for name in PAIRS)]
        given = mask(self, g) if mask else ""
        if not own_past:
            return g.Attention(*new, given, **attributes)
        return g.Attention(*new, given, *PAIRS, more=[g.output(name) for name in PAIRS.values()], **attributes)

    return variation(result=result)(opset=opset)


class Flat(Layer):
    """Its caches have no axis for heads."""

    def cache_shape(self):
        return ["rows", "past", self.groups * self.width]

    def result(self, g):
        keys, values = (g.output(PAIRS[n], g.Concat(n, self.flat(g, self.groups), axis=1)) for n in PAIRS)
        queries = self.flat(g, self.heads)
        if self.opset >= 23:
            return g.Attention(
                queries, keys, values, self.visible(g), q_num_heads=self.heads, kv_num_heads=self.groups
            )
        found = g.MatMul(queries, g.Transpose(keys, perm=[0, 2, 1]))
        return g.MatMul(g.Softmax(g.Where(g.Squeeze(self.visible(g), [1]), found, -np.inf), axis=2), values)


class Broadcast(Layer):
    """The queries have an axis for the repeats, so that the caches need none."""

    axis = 2

    def result(self, g):
        keys, values = (g.unsqueeze(self.grown(g, name), self.axis) for name in PAIRS)
        queries = g.Reshape(self.flat(g, self.heads), [0, 0, 2, 2, self.width])
        found = g.MatMul(g.Transpose(queries, perm=[0, 2, 3, 1, 4]), g.Transpose(keys, perm=[0, 1, 2, 4, 3]))
        return g.MatMul(g.Softmax(g.Where(g.unsqueeze(self.visible(g), 1), found, -1e30), axis=-1), values)


def alibi(self, g, s):
    slopes = -np.arange(1.0, 5).reshape(4, 1, 1) / 8
    return Layer.masked(self, g, g.Add(s, g.Mul(g.Cast(self.distances(g), to=TensorProto.FLOAT), slopes)))


def window(self, g):
    return g.And(Layer.visible(self, g), g.Less(self.distances(g), 4))


def also_an_output(g, value):
    g.output("more", g.Identity(value))
    return value


def crossed(self, g, name):
    return g.output(PAIRS[name], g.Concat(*PAIRS.keys() - {name}, self.by_head(g, self.groups), axis=2))


def prepended(self, g, name):
    return g.output(PAIRS[name], g.Concat(self.by_head(g, self.groups), name, axis=2))


def scaled_past(self, g, name):
    return g.output(PAIRS[name], g.Concat(g.Mul(name, 0.5), self.by_head(g, self.groups), axis=2))


def by_length(g, q, k):
    return g.Div(product(g, q, k), g.Cast(g.size(k, 2), to=TensorProto.FLOAT))


TAKEN = {
    "plain": Layer(),
    "opset 11": Layer(opset=11),
    "one position": Layer(length=1),
    "multi-query": Layer(groups=1),
    "rank 3": Flat(heads=1, groups=1),
    "repeats by broadcasting": Broadcast(),
    "scales on both": scores(lambda g, q, k: product(g, g.Mul(q, 0.5), g.Div(k, -3.0))),
    "scale after the mask": masked(lambda self, g, s: g.Mul(2.0, Layer.masked(self, g, s))),
    "operator": operator(own_past=False),
    "operator, own past, flat": operator(own_past=True, flat=True, mask=None, is_causal=1),
    "fused": Fused(width=16),
}
MORE_TAKEN = {
    **{f"opset {opset}": Layer(opset=opset) for opset in (12, 13, 17, 21, 24)},
    "no groups": Layer(groups=4),
    "one head": Layer(heads=1, groups=1),
    "three repeats": Layer(heads=6, width=24),
    "no scale": scores(product),
    "scale of zero": scores(lambda g, q, k: g.Mul(product(g, q, k), 0.0)),
    "scale of rank 4": scores(lambda g, q, k: g.Div(product(g, q, k), [[[[-2.0]]]])),
    "hidden by choice": masked(lambda self, g, s: g.Where(g.Not(self.visible(g)), -1e4, s)),
    "mask first": masked(lambda self, g, s: g.Add(g.Where(self.visible(g), 0.0, -np.inf), s)),
    "guard against NaN": weights(lambda g, w: g.Where(g.IsNaN(w), 0.0, w)),
    "idle dropout": weights(lambda g, w: g.Dropout(w, 0.5, False)),
    "keys and values exchanged": caches(lambda g, k, v: (v, k)),
    "operator 24": operator(own_past=False, opset=24, scale=0.7),
    "operator, own past": operator(own_past=True),
    "operator, mask and is_causal": operator(own_past=True, is_causal=1),
    "operator, added mask": operator(own_past=True, mask=lambda self, g: g.Where(self.visible(g), 0.0, -1e30)),
    "operator, softcap": operator(own_past=True, softcap=1.5),
    "operator, rank 3": Flat(groups=1, opset=23),
    "fused, window": fused(local_window_size=3),
    "fused, softcap": fused(softcap=1.5, scale=0.9),
    "fused, interleaved": fused(do_rotary=1, rotary_interleaved=1),
    "fused, smooth": fused(smooth_softmax=1),
}
OTHERS = {
    "ALiBi": masked(alibi),
    "window": variation(visible=window)(),
    "no mask": masked(lambda self, g, s: s),
    "softcap": scores(lambda g, q, k: g.Tanh(product(g, q, k))),
    "repeats outermost": variation(repeat=lambda self, g, cache: Layer.repeat(self, g, cache, axis=1))(),
    "scale by length": scores(by_length),
    "cache as an output": caches(lambda g, k, v: (also_an_output(g, k), v)),
    "operator, heads in the last axis": Flat(opset=23),
    "head size 12": Layer(width=12),
}
MORE_OTHERS = {
    "mask turned over": masked(lambda self, g, s: g.Mul(g.Add(s, g.Where(self.visible(g), 0.0, -1e4)), -1e-4)),
    "weak mask": masked(lambda self, g, s: g.Add(s, g.Where(self.visible(g), 0.0, -3.0))),
    "scores replaced by zero": masked(lambda self, g, s: Layer.masked(self, g, g.Where(window(self, g), s, 0.0))),
    "scale for each head": scores(lambda g, q, k: g.Mul(product(g, q, k), g.random(4, 1, 1))),
    "scale from the data": scores(lambda g, q, k: g.Mul(product(g, q, k), g.ReduceMax("x", keepdims=0))),
    "reciprocal": scores(lambda g, q, k: g.Div(0.01, g.Add(product(g, q, k), 100.0))),
    "softmax over heads": variation(weights=lambda self, g, s: g.Softmax(s, axis=1))(),
    "softmax of opset 11": variation(weights=lambda self, g, s: g.Softmax(s))(opset=11),
    "scaled weights": weights(lambda g, w: g.Mul(w, 2.0)),
    "weights as an output": weights(also_an_output),
    "scaled values": caches(lambda g, k, v: (k, g.Mul(v, 2.0))),
    "keys read twice": caches(lambda g, k, v: (k, g.Add(k, v))),
    "values reversed": caches(lambda g, k, v: (k, g.Slice(v, [-1], [-(2**62)], [2], [-1]))),
    "heads exchanged": caches(lambda g, k, v: (k, g.Gather(v, [3, 2, 1, 0], axis=1))),
    "broadcast outermost": variation(Broadcast, axis=1)(),
    "variables crossed": variation(grown=crossed)(),
    "prepended": variation(grown=prepended)(),
    "fading": variation(grown=scaled_past)(),
    "operator, not causal": operator(own_past=True, mask=None),
    "operator, causal without its past": operator(own_past=False, is_causal=1),
    "operator, window": operator(own_past=True, mask=window),
}


def cases(usual, more):
    slow = [pytest.param(layer, id=name, marks=pytest.mark.slow) for name, layer in more.items()]
    return pytest.mark.parametrize("layer", [*(pytest.param(v, id=k) for k, v in usual.items()), *slow])


async def converse(layer, compiled):
    """Prompts and steps of several lengths, so that they meet in runs."""
    session, scripts = layer.session(), [(1, 1, 1, 5, 1), (3, 1, 6, 1), (7, 2, 1, 1, 1)]
    streams = [Checked(compiled, session, seed) for seed in range(len(scripts))]
    scripts = [[1] * len(script) for script in scripts] if layer.length == 1 else scripts
    await asyncio.gather(*(stream.steps(*script) for stream, script in zip(streams, scripts, strict=True)))
    return streams


@pytest.mark.asyncio
@cases(TAKEN, MORE_TAKEN)
async def test_causal_attention_grows_in_place(layer):
    with layer.compile(verify=False) as compiled:
        streams = await converse(layer, compiled)
        assert compiled.plan.cache == IN_PLACE
        assert None not in [stream.slot for stream in streams]


@pytest.mark.asyncio
@cases(OTHERS, MORE_OTHERS)
async def test_what_only_resembles_it_gives_the_models_own_answers(layer):
    with layer.compile(verify=False) as compiled:
        await converse(layer, compiled)


def test_dropout_that_is_training_is_not_passed_over():
    with weights(lambda g, w: g.Dropout(w, 0.5, True)).compile(verify=False) as compiled:
        assert compiled.plan.cache.startswith("copied")


def test_a_variable_that_is_no_cache_is_named():
    class Counting(Layer):
        def result(self, g):
            g.input("count", [1])
            g.output("next_count", g.Add("count", 1.0))
            return super().result(g)

        def model(self):
            model = super().model()
            model.make_stateful({"count": "next_count"})
            return model

    with Counting().compile() as compiled:
        assert "'count' is not a float32 cache" in compiled.plan.cache

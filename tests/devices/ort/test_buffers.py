"""Caches that stay in a provider's own memory, against plain ONNX Runtime on the CPU."""

import numpy as np
import pytest

import hetero_async as ha
from tests.decoders import assert_greedy, prompt, tiny
from tests.devices.ort.test_providers import on_gpu
from tests.generation.streams import answer
from tests.planning.caching.layers import Fused, Layer, variation
from tests.scheduling.test_steps import Rig


def fused(**attributes):
    return variation(Fused, attributes=lambda self: attributes)(width=16)


def with_sink(self, g):
    result = Fused.result(self, g)
    g.nodes[-1].input.extend(["", "", g._name(g.random(self.heads))])
    return result


def half_rotated(self, g):
    result = Fused.result(self, g)
    g.nodes[-1].input[7:] = [g._name(g.random(self.POSITIONS, self.width // 4)) for _ in range(2)]
    return result


LAYERS = {
    "spelt out": Layer(),
    "one head, an old opset": Layer(heads=1, groups=1, opset=12),
    "one position": Layer(length=1),
    "rotated": Fused(width=16),
    "interleaved": fused(do_rotary=1, rotary_interleaved=1),
    "half rotated": variation(Fused, result=half_rotated)(width=32),
    "a window": fused(local_window_size=3),
    "capped": fused(softcap=1.5, scale=0.7),
    "smooth": fused(smooth_softmax=1),
    "a sink": variation(Fused, result=with_sink)(width=16),
}


def on_cuda(layer, **options):
    return Rig(layer, devices="ORT.CUDA", **options)


@pytest.mark.parametrize("name", LAYERS)
def test_streams_of_any_length_share_steps_around_an_idle_one(any_cuda, name):
    longest = 1 if LAYERS[name].length == 1 else 7
    with on_cuda(LAYERS[name]) as rig:
        first, idle, *others = rig.streams(0, 1, 1, longest)
        for lengths in [(1, 1, 1), (5, 1, 2), (1, 1, 1)]:
            rig.step_together([first, *others], [min(each, longest) for each in lengths])
        idle.step_sync()
        idle.check_state()
        assert not rig.variant.refusal and None not in [each.slot for each in (first, idle, *others)]


def test_caches_survive_growing_and_being_set(any_cuda):
    with on_cuda(Layer()) as rig:
        short, long = rig.streams(3, 250)
        long.step_sync(20)
        for variable in short.request.query_state():
            variable.state = long.state[variable.name]
        short.state = long.state
        rig.step_together([short, long], [1, 2])
        assert not rig.variant.refusal


def test_a_position_past_the_table_of_rotations_is_an_error(any_cuda):
    with on_cuda(Fused(width=16), verify=False) as rig:
        (full,) = rig.streams(Fused.POSITIONS)
        with pytest.raises(ha.HeteroError):
            full.request.infer_sync(full.inputs())
        full.check_state()


def test_a_step_copies_no_cache_and_needs_no_kernel_that_cuda_lacks(pretend_cuda):
    with on_cuda(Layer(), verify=False, **on_gpu(1)) as rig:
        (stream,) = rig.streams(4)
        for _ in range(3):
            stream.step_sync()
        assert pretend_cuda.copies == 0 and set(pretend_cuda.allocations) == {("cuda", 1)}
        stream.check_state()
        assert pretend_cuda.copies
    assert not any("GroupQueryAttention" in operators for _, operators in pretend_cuda.sessions)


def test_what_is_not_finite_in_a_slot_never_reaches_its_next_stream(any_cuda):
    with on_cuda(Layer(), verify=False) as rig:
        bad, long = rig.streams(1, 9)
        inputs, slot = bad.inputs(8), bad.slot
        bad.request.infer_sync(inputs | {"x": np.full_like(inputs["x"], np.nan)})
        bad.request.reset_state()
        bad.forget()
        bad.step_sync()
        assert bad.slot == slot
        rig.step_together([bad, long], [1, 1])


@pytest.mark.slow
@pytest.mark.asyncio
@pytest.mark.parametrize(("architecture", "form"), [("llama", "optimum"), ("gpt2", "eager"), ("llama", "builder")])
async def test_a_decoder_generates_in_place(any_cuda, architecture, form):
    folder = tiny(architecture, form)
    with ha.compile_decoder(folder, "ORT.CUDA") as decoder:
        assert_greedy(folder, prompt(9), await answer(decoder, prompt(9), max_new_tokens=12, stop_ids=()))
        assert decoder.compiled.parts.caching.describe(False) == "grows in place"

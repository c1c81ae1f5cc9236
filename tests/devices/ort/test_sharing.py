"""Sessions that go through the runtime's C API."""

import threading

import numpy as np
import pytest

from hetero_async.device import Cancel, Settings
from hetero_async.formats import read_model
from hetero_devices.ort import OrtDevice, forms, opening, program, sharing
from tests.devices.ort.running import random
from tests.models import ort_outputs, parse

W = random(64, 64)
PRODUCT = parse("g (float[n,64] x) => (float[n,64] y) { y = MatMul (x, w) }", w=W)


@pytest.fixture(autouse=True)
def all_weights_are_heavy(monkeypatch):
    monkeypatch.setattr(program, "HEAVY_BYTES", 1)
    monkeypatch.setattr(opening, "_WORTH_SHARING_BYTES", 1)


def compiled(proto, *, shares=True, **settings):
    result = OrtDevice().compile(read_model(proto), Settings(**settings))
    assert result._sessions[0].copies_outputs == shares
    return result


def assert_multiplies(each):
    np.testing.assert_allclose(each.runner()([W], Cancel())[0], W @ W, atol=1e-4)


@pytest.mark.parametrize("x", [W, W.T, W[::2], W[:0], np.broadcast_to(W[0], (3, 64))], ids=range(5))
def test_inputs_may_lie_in_any_way_and_outputs_own_their_memory(x):
    text = """g (float[n,64] x, int64 k) => (float[n,64] y, float[n,64] same, bool[n,64] sign, int64 next) {
        y = MatMul (x, w) same = Identity (x) sign = Less (x, y) next = Add (k, k) }"""
    proto, feed = parse(text, w=W), {"x": x, "k": np.array(3)}
    outputs = compiled(proto).runner()(list(feed.values()), Cancel())
    for found, expected in zip(outputs, ort_outputs(proto, feed), strict=True):
        np.testing.assert_array_equal(found, expected, strict=True)
        assert found.flags.owndata and found.flags.writeable


def test_a_weight_that_the_optimiser_transposes_is_not_taken_for_the_original():
    text = "g (float[64,64] x) => (float[64,64] y) { t = Transpose (x) a = Add (t, w) y = Transpose (a) }"
    np.testing.assert_allclose(compiled(parse(text, w=W)).runner()([W], Cancel())[0], W + W.T)


def test_a_failed_run_raises_and_leaves_the_session_usable():
    each = compiled(PRODUCT)
    with pytest.raises(RuntimeError, match="invalid dimensions"):
        each.runner()([W[:, :3]], Cancel())
    each.trim()
    assert_multiplies(each)


def test_a_run_can_be_cancelled_inside_a_loop():
    text = """g (float[64,64] x, int64 count) => (float[64,64] y) {
        y = Loop (count, "", x) <body = b (int64 i, bool on, float[64,64] a) => (bool more, float[64,64] c) {
            more = Identity (on) c = MatMul (a, w) }> }"""
    run, cancel = compiled(parse(text, w=np.eye(64, dtype=np.float32))).runner(), Cancel()
    threading.Timer(0.02, cancel.request).start()
    with pytest.raises((RuntimeError, InterruptedError)):
        run([W, np.array(1 << 40)], cancel)
    np.testing.assert_array_equal(run([W, np.array(2)], Cancel())[0], W)


def test_outputs_are_written_over_inputs_when_that_is_asked_for():
    text = """g (float[64,64] x, float[n] state) => (float[64,64] y, float[n] next) {
        y = MatMul (x, w) next = Neg (state) }"""
    run = compiled(parse(text, w=W), in_place=1).runner()
    for state in (np.ones(3, np.float32), np.ones(5, np.float32)):
        for sign in (-1, 1):
            assert len(run([W, state], Cancel())) == 1 and (state == sign).all()


def test_ports_that_are_no_plain_tensors_get_an_ordinary_session():
    text = "g (float[n,64] x, string[1] s) => (float[n,64] y, string[1] t) { y = MatMul (x, w) t = Identity (s) }"
    run = compiled(parse(text, w=W), shares=False).runner()
    assert run([W, np.array(["a"], object)], Cancel())[1].tolist() == ["a"]


def test_a_build_without_the_c_library_still_works(monkeypatch):
    monkeypatch.setattr(sharing, "loaded", lambda: None)
    assert_multiplies(compiled(PRODUCT, shares=False))


def test_variants_share_what_the_optimiser_has_made_whatever_their_graphs():
    text = "g (float[{0},64] x) => (float[{0},64] y) {{ v = Neg (w) y = MatMul (x, v) }}"
    one, many = (compiled(parse(text.format(rows), w=W), family="a") for rows in (1, "n"))
    assert one._graph.matrix_files[0] is many._graph.matrix_files[0]


@pytest.mark.parametrize("threads", [1, 2])
def test_a_session_that_was_opened_early_serves_only_the_settings_that_it_guessed(threads):
    form, device = compiled(PRODUCT).export(), OrtDevice()
    with device.start_restoring(lambda: form):
        restored = device.restore(form, read_model(PRODUCT), Settings(threads=threads, family="b"))
    assert restored._recipe.threads == threads and "_source" not in vars(restored)
    assert compiled(PRODUCT, family="b")._family is restored._family
    assert_multiplies(restored)


def test_a_very_heavy_models_form_leaves_out_its_own_weights(monkeypatch):
    monkeypatch.setattr(forms, "_MOST_WHOLE_BYTES", 0)
    form, device = compiled(PRODUCT).export(), OrtDevice()
    with device.start_restoring(lambda: form):
        restored = device.restore(form, read_model(PRODUCT), Settings())
    assert len(form) < W.nbytes and restored.export() == form
    assert_multiplies(restored)


@pytest.mark.parametrize(("filters", "sessions"), [(16, 1), (256, 3)])
def test_streams_have_a_session_each_unless_that_would_copy_most_of_the_weights(monkeypatch, filters, sessions):
    monkeypatch.setattr(opening, "_WORTH_SHARING_BYTES", 1 << 30)
    text = "g (float[1,64,3,66] x) => (float[1,?,1,512] y) { c = Conv (x, k) y = MatMul (c, w) }"
    proto, x = parse(text, k=random(filters, 64, 3, 3), w=random(64, 512)), random(1, 64, 3, 66)
    each = compiled(proto, shares=False, threads=1, streams=3)
    for run in [each.runner() for _ in range(3)]:
        np.testing.assert_allclose(run([x], Cancel())[0], ort_outputs(proto, {"x": x})[0], rtol=1e-4, atol=1e-2)
    assert len(each._sessions) == sessions

"""The process's own PyTorch settings."""

import os
import re
import threading
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from hetero_devices.torch.process import CPU_FLOATS, CUDA_FLOATS, FloatMode, limited_threads
from tests.devices.numpy_engine.running import calls
from tests.devices.torch.running import compiled
from tests.models import parse

SWITCHES = (torch.backends.cuda.matmul, torch.backends.cudnn.conv, torch.backends.mkldnn.matmul)


def settings():
    return [switch.fp32_precision for switch in SWITCHES], torch.get_num_threads(), torch.is_grad_enabled()


@pytest.mark.parametrize("precision", ["f32", "tf32"])
@pytest.mark.parametrize("is_allowed", [False, True])
def test_a_call_has_its_own_float_mode_and_leaves_the_users(device, monkeypatch, allow_tf32, precision, is_allowed):
    switch = torch.backends.cuda.matmul if device.kind == "GPU" else torch.backends.mkldnn.matmul
    if is_allowed:
        allow_tf32(switch)
    seen, matmul = set(), torch.matmul
    monkeypatch.setattr(torch, "matmul", lambda a, b: seen.add(switch.fp32_precision == "tf32") or matmul(a, b))
    before, model = settings(), parse("g (float[2,2] x) => (y) { y = MatMul(x, x) }")
    calls(compiled(device, model, INFERENCE_PRECISION_HINT=precision), [np.eye(2, dtype=np.float32)])
    assert seen == {precision == "tf32" and device.kind == "GPU"}
    assert settings() == before


@pytest.mark.parametrize("precision", ["f32", "tf32"])
@pytest.mark.parametrize("users", ["highest", "high", "medium"])
def test_other_code_can_read_the_older_switches_during_a_call(device, monkeypatch, precision, users):
    def older():
        return torch.get_float32_matmul_precision(), torch.backends.cuda.matmul.allow_tf32

    seen, matmul, original = set(), torch.matmul, settings()[0]
    monkeypatch.setattr(torch, "matmul", lambda a, b: seen.add(older()[1]) or matmul(a, b))
    torch.set_float32_matmul_precision(users)
    try:
        before, model = (settings(), older()), parse("g (float[2,2] x) => (y) { y = MatMul(x, x) }")
        calls(compiled(device, model, INFERENCE_PRECISION_HINT=precision), [np.eye(2, dtype=np.float32)])
        assert seen == {precision == "tf32" if device.kind == "GPU" else users != "highest"}
        assert (settings(), older()) == before
    finally:
        torch.set_float32_matmul_precision("highest")
        for switch, value in zip(SWITCHES, original, strict=True):
            switch.fp32_precision = value


@pytest.mark.parametrize("mode", ["ieee", "tf32"])
@pytest.mark.parametrize("older", ["highest", "high", "medium"])
@pytest.mark.parametrize(("index", "newer"), [(0, "ieee"), (0, "tf32"), (2, "ieee"), (2, "bf16")])
def test_a_user_who_mixes_both_sets_of_switches_gets_them_back(mode, older, index, newer):
    def read(ask):
        try:
            return ask()
        except RuntimeError:
            return None

    def state():
        return read(lambda: SWITCHES[0].allow_tf32), read(torch.get_float32_matmul_precision), settings()

    original = settings()[0]
    torch.set_float32_matmul_precision(older)
    SWITCHES[index].fp32_precision = newer
    try:
        before = state()
        with CPU_FLOATS.held("ieee"), CUDA_FLOATS.held(mode):
            assert SWITCHES[0].fp32_precision == mode
            assert before[0] is None or SWITCHES[0].allow_tf32 == (mode == "tf32")
        assert state() == before
    finally:
        torch.set_float32_matmul_precision("highest")
        for switch, value in zip(SWITCHES, original, strict=True):
            switch.fp32_precision = value


@pytest.mark.parametrize("step", ["_enter", "begin", "_leave", "end"])
def test_ctrl_c_while_taking_or_leaving_a_turn_gives_the_turn_up(step):
    switch = SimpleNamespace(fp32_precision="none")
    mode = FloatMode([switch])

    def interrupted(*arguments):
        delattr(mode, step)
        if step in ("_enter", "begin"):
            getattr(mode, step)(*arguments)
        raise KeyboardInterrupt

    setattr(mode, step, interrupted)
    with pytest.raises(KeyboardInterrupt), mode.held("tf32"):
        pass
    assert switch.fp32_precision == "none"


@pytest.mark.skipif(not torch.backends.mkl.is_available(), reason="needs MKL")
def test_the_thread_limit_holds_for_mkl_once_it_has_a_count_of_its_own():
    def mkl_threads():
        return int(re.search(r"mkl_get_max_threads\(\) : (\d+)", torch.__config__.parallel_info())[1])

    torch.set_num_threads(torch.get_num_threads())
    before = mkl_threads()
    with limited_threads(1):
        assert mkl_threads() == 1
    assert mkl_threads() == before


def test_the_private_convolution_takes_the_switch_for_tf32_last():
    """It is the only way to choose for one call, and the reason for the upper bound on PyTorch's version."""
    names = [argument.name for argument in torch.ops.aten._convolution.default._schema.arguments]
    assert names[-5:] == ["groups", "benchmark", "deterministic", "cudnn_enabled", "allow_tf32"]


def test_a_call_in_another_float_mode_waits_for_those_in_progress():
    switch, seen = SimpleNamespace(fp32_precision="none"), []
    mode = FloatMode([switch])

    def other():
        with mode.held("ieee"):
            seen.append(switch.fp32_precision)

    thread = threading.Thread(target=other)
    with mode.held("tf32"):
        thread.start()
        thread.join(0.05)
        assert (seen, switch.fp32_precision) == ([], "tf32")
    thread.join()
    assert seen == ["none"]


def test_the_thread_limit_holds_for_one_thread_and_one_call():
    before, elsewhere = torch.get_num_threads(), []
    with limited_threads(before + 1):
        assert torch.get_num_threads() == before + 1
        thread = threading.Thread(target=lambda: elsewhere.append(torch.get_num_threads()))
        thread.start()
        thread.join()
    assert [torch.get_num_threads()] == elsewhere == [before]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_child_forked_during_another_threads_call_has_the_users_float_mode():
    switch, inside = SimpleNamespace(fp32_precision="none"), threading.Barrier(2)
    mode = FloatMode([switch])

    def call():
        with mode.held("tf32"):
            inside.wait()
            inside.wait()

    threading.Thread(target=call).start()
    inside.wait()
    if not (child := os.fork()):
        os._exit(switch.fp32_precision != "none")
    inside.wait()
    assert os.waitpid(child, 0)[1] == 0

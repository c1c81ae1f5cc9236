import pytest

pytest.importorskip("torch")


@pytest.fixture
def pretend_gpu(monkeypatch):
    from tests.devices.torch.pretend_cuda import PretendGpu

    yield (gpu := PretendGpu(monkeypatch))
    assert not gpu.violations


@pytest.fixture
def gpu():
    import torch

    from hetero_devices.torch import TorchDevice

    if not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")
    return TorchDevice.open("cuda")


@pytest.fixture
def cpu():
    from hetero_devices.torch import TorchDevice

    return TorchDevice()


@pytest.fixture(params=["pretend_gpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def any_gpu(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(params=["cpu", "pretend_gpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def device(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def allow_tf32():
    """Sets one of PyTorch's switches as a user would, for the length of a test."""
    saved = []

    def allow(switch):
        saved.append((switch, switch.fp32_precision))
        switch.fp32_precision = "tf32"

    yield allow
    for switch, value in saved:
        switch.fp32_precision = value

import pytest

import hetero_async as ha
from hetero_devices.ort import OrtDevice
from tests.devices.ort.pretend_cuda import PretendCuda, forget_devices


@pytest.fixture
def pretend_cuda(monkeypatch):
    forget_devices()
    yield PretendCuda(monkeypatch)
    forget_devices()


@pytest.fixture
def real_cuda():
    try:
        OrtDevice.open("CUDA").configured({})
    except ha.DeviceError as error:
        pytest.skip(f"needs onnxruntime-gpu and a CUDA device: {error}")


@pytest.fixture(params=["pretend_cuda", pytest.param("real_cuda", marks=pytest.mark.gpu)])
def any_cuda(request):
    request.getfixturevalue(request.param)

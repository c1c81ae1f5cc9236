"""Starting the device, and what it declines."""

import pytest
import torch

from hetero_async.errors import DeviceError
from hetero_devices.torch import TorchDevice
from tests.devices.torch.running import as_model, refusals
from tests.models import parse


def test_a_gpu_that_is_not_there_is_an_error_and_never_the_cpu():
    with pytest.raises(DeviceError, match="CUDA"):
        TorchDevice.open(f"cuda:{torch.cuda.device_count()}")


@pytest.mark.parametrize("variant", ["mps", "cuda:", "cuda:-1", "cuda:0:1"])
def test_an_unknown_variant_is_named(variant):
    with pytest.raises(DeviceError, match=f"no variant '{variant}'"):
        TorchDevice.open(variant)


@pytest.mark.parametrize(
    ("graph", "reason"),
    [
        ("(uint64[2] x) => (y) { y = Add(x, x) }", "no kernels for uint64"),
        ("(string[2] x) => (y) { y = Identity(x) }", "no kernels for strings"),
        ("(int64[2,2] x) => (y) { y = MatMul(x, x) }", "no kernel for int64"),
        ("(float[2] x) => (y) { y = RandomNormalLike(x) }", "no kernel for it"),
        ("(float[1,1,4] x) => (y, at) { y, at = MaxPool<kernel_shape=[2]>(x) }", "these attributes"),
        ("(float[2] x) => (y) { y = com.example.Blur(x) }", "unknown operator"),
    ],
)
def test_what_it_cannot_compute_is_declined_with_a_reason(cpu, graph, reason):
    (why,) = refusals(cpu, as_model(parse(f"g {graph}"))).values()
    assert reason in why

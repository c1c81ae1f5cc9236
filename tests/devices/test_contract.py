import pytest

import hetero_async as ha
from hetero_async.registry import open_installed
from hetero_async.testing import DeviceContract
from hetero_devices.simulated import SimulatedDevice


class TestDevices(DeviceContract):
    @pytest.fixture(params=["NUMPY", "ORT", "OPENVINO", "TORCH.cpu", "simulated"])
    def device(self, request):
        if request.param.startswith("TORCH"):
            pytest.importorskip("torch")
        return SimulatedDevice() if request.param == "simulated" else open_installed(request.param)


class Careless(ha.Device):
    """Returns its own input, as a device may unless it sets `isolates_outputs`."""

    def decline(self, node):
        return None if node.op_type == "Identity" else "only Identity"

    def compile(self, model, settings):
        return lambda inputs, cancel: inputs


class TestDeviceThatAliasesItsInputs(DeviceContract):
    @pytest.fixture
    def device(self):
        return Careless()

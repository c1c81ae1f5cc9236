import runpy

import pytest

from examples import custom_device
from hetero_async.testing import DeviceContract


class TestElementwiseDevice(DeviceContract):
    @pytest.fixture
    def device(self):
        return custom_device.ElementwiseDevice()


def test_the_example_shares_a_model_with_another_device(capsys):
    runpy.run_path(custom_device.__file__, run_name="__main__")
    output = capsys.readouterr().out
    assert "stage 0 on ELEMENTWISE" in output and "stage 1 on NUMPY" in output and "0.5517" in output

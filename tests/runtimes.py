"""The shipped devices as parameters, so that one whose runtime is missing shows as a skip."""

import re
from importlib.util import find_spec

import pytest

_PACKAGES = {"NUMPY": "numpy", "ORT": "onnxruntime", "OPENVINO": "openvino", "TORCH": "torch"}


def each_of(*device_lists):
    packages = (_PACKAGES[re.match(r"\w+", each)[0]] for each in device_lists)
    return [
        pytest.param(each, marks=pytest.mark.skipif(not find_spec(package), reason=f"{package} is not installed"))
        for each, package in zip(device_lists, packages, strict=True)
    ]


EVERY_DEVICE = each_of(*_PACKAGES)

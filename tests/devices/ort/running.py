"""The ORT device through the device protocol alone."""

import numpy as np

from hetero_async.device import Cancel, Settings
from hetero_async.formats import read_model
from hetero_async.planning.support import verdict_of
from hetero_devices.ort import OrtDevice
from tests.models import parse


def random(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def program(proto, **settings):
    return OrtDevice().compile(read_model(proto), Settings(**settings))


def run(proto, *inputs, **settings):
    return program(proto, **settings).runner()(inputs, Cancel())


def refusal(proto):
    """Of the last node."""
    model = read_model(proto)
    return verdict_of(OrtDevice(), model)(model.results[0].source.node)


def residual_block(channels=16):
    """From 256 channels on, its weights are heavy enough for sessions to share an optimised graph."""
    return parse(
        f"""block (float[1,{channels},4,5] x) => (float[1,{channels},4,5] y) {{
            first = Conv <pads=[1,1,1,1]> (x, w1)
            norm = BatchNormalization (first, scale, bias, bias, scale)
            relu = Relu (norm)
            second = Conv <pads=[1,1,1,1]> (relu, w2)
            sum = Add (second, relu)
            y = Relu (sum)
        }}""",
        w1=random(channels, channels, 3, 3) / channels,
        w2=random(channels, channels, 3, 3, seed=1) / channels,
        scale=np.abs(random(channels)) + 1,
        bias=random(channels),
    )

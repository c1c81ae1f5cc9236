"""Running a model on the NUMPY device alone."""

import numpy as np

from hetero_async.device import Cancel, Settings
from hetero_async.formats import read_model
from hetero_async.graph.model import Model
from hetero_async.graph.transform.lowering import lowered
from hetero_devices.numpy_engine import NumpyDevice


def compiled(model, *, threads=1, profiling=False, dump_dir=None, **properties):
    model = lowered(model if isinstance(model, Model) else read_model(model))
    return NumpyDevice().compile(model, Settings(threads, 1, properties, profiling, dump_dir))


def calls(program, inputs, count=3):
    """The outputs of a first call, of the call that is traced, and of a replay."""
    runner = program.runner()
    outputs = [runner(inputs, Cancel()) for _ in range(count - 1)]
    if count > 2 and getattr(program, "may_capture", False):
        program.rehearse(runner, inputs)
    return [*outputs, runner(inputs, Cancel())]


def layer_types(program):
    return [report.layer_type for report in program.kernels()]


def assert_close(actual, expected, rtol=1e-4, atol=1e-5):
    if isinstance(expected, list):
        assert len(actual) == len(expected)
        for pair in zip(actual, expected, strict=True):
            assert_close(*pair, rtol, atol)
    elif not isinstance(expected, np.ndarray):
        assert actual == expected
    else:
        assert type(actual) is np.ndarray
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        if "float" in expected.dtype.name:
            np.testing.assert_allclose(actual.astype(np.float64), expected.astype(np.float64), rtol, atol)
        else:
            np.testing.assert_array_equal(actual, expected)


def weights(*shape, seed=0):
    return (np.random.default_rng([seed, *shape]).normal(size=shape) / 4).astype(np.float32)


def plans(runner):
    return list(runner.replayer.plans.kept.values())

"""A device that goes wrong in a chosen way, and the small models that it is tried on."""

import asyncio
import threading
import weakref
from contextlib import contextmanager
from unittest.mock import patch

import numpy as np

import hetero_async as ha
from hetero_async.graph.node import is_computing
from hetero_devices.numpy_engine import NumpyDevice
from hetero_devices.simulated import SimulatedDevice
from tests.models import parse

CHAIN = parse("g (float[n,4] x) => (float[n,4] y) { a = Exp(x)  b = Sin(a)  c = Neg(b)  y = Tanh(c) }")


def rows(count, seed=0):
    return np.random.default_rng(seed).uniform(-1, 1, (count, 4)).astype(np.float32)


def chain(x):
    return np.tanh(-np.sin(np.exp(x)))


def assert_right(compiled, x):
    np.testing.assert_allclose(compiled.infer_sync(x)[0], chain(x), atol=1e-5)


async def crowd(compiled, inputs):
    """Each call's first output, or its error."""
    results = await asyncio.gather(*map(compiled.infer, inputs), return_exceptions=True)
    return [result if isinstance(result, Exception) else result[0] for result in results]


class Mock(SimulatedDevice):
    """NUMPY's arithmetic. `spoil` changes each output of any program that has all the operators in `when`."""

    needs_verifying = True
    version = "1"

    def __init__(self, when=(), spoil=lambda y: y + 1, **declared):
        super().__init__()
        self.when, self.spoil = set(when), spoil
        self.calls = []
        """The thread, the number of callers and the inputs of each run."""
        vars(self).update(declared)

    def fingerprint(self):
        return self.version

    def compile(self, model, settings):
        program = super().compile(model, settings)
        is_faulty = self.when and self.when <= {node.op_type for node in model.all_nodes() if is_computing(node)}

        def run(inputs, cancel):
            self.calls.append((threading.get_ident(), cancel.callers, list(inputs)))
            outputs = program.runner()(inputs, cancel)
            return [np.asarray(self.spoil(y), y.dtype) for y in outputs] if is_faulty else outputs

        return run


def fail(y):
    raise RuntimeError("out of order")


def core_with(**devices):
    core = ha.Core()
    for name, device in devices.items():
        core.register_device(name, device)
    return core


def compile_on(device, model=CHAIN, **options):
    return core_with(MOCK=device).compile_model(model, "MOCK", **options)


@contextmanager
def watching_the_reference():
    """Gives a list with a weak reference to each program that NUMPY compiles as the reference."""
    programs, compile_as_usual = [], NumpyDevice.compile

    def compile_watched(self, model, settings):
        program = compile_as_usual(self, model, settings)
        if settings.properties.get("optimise") is False:
            programs.append(weakref.ref(program))
        return program

    with patch.object(NumpyDevice, "compile", compile_watched):
        yield programs

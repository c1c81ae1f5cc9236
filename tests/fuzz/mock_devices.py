"""Devices that misbehave on purpose, to show that the fuzzer notices."""

import os
import signal
import threading

import numpy as np

import hetero_async as ha
from hetero_devices.simulated import SimulatedDevice
from tests.fuzz.cases import random_case
from tests.fuzz.checking import check


def honest(inputs, outputs, history):
    return outputs


def wrong(inputs, outputs, history):
    return [np.asarray(output + 1, output.dtype) for output in outputs]


def stale(inputs, outputs, history):
    earlier = [old for _, old in history if old[0].shape == outputs[0].shape]
    return [output.copy() for output in earlier[-1]] if earlier else outputs


def writes_input(inputs, outputs, history):
    inputs[0][...] = 7
    return outputs


def writes_earlier_input(inputs, outputs, history):
    for earlier, _ in history:
        earlier[0][...] = 7
    return outputs


def returns_input(inputs, outputs, history):
    return [inputs[0]] * len(outputs)


def fails(inputs, outputs, history):
    raise RuntimeError("out of order")


def dies(inputs, outputs, history):
    os.kill(os.getpid(), signal.SIGKILL)


def hangs(inputs, outputs, history):
    threading.Event().wait()


class MockDevice(SimulatedDevice):
    """NUMPY's answers, passed through `behaviour`. It asks to be trusted, so that nothing repairs it."""

    needs_verifying = False

    def __init__(self, behaviour):
        super().__init__()
        self.behaviour = behaviour

    def compile(self, model, settings):
        compute, history = super().compile(model, settings).runner(), []

        def run(inputs, cancel):
            outputs = list(compute(inputs, cancel))
            results = self.behaviour(inputs, outputs, history)
            history.append((inputs, outputs))
            return results

        return run


def check_mock(behaviour, seed):
    core = ha.Core()
    core.register_device("MOCK", MockDevice(behaviour))
    return check(random_case(seed), "MOCK", core=core)

"""One case on one device, against NUMPY. These run in child processes."""

import tempfile
import warnings
from pathlib import Path

import numpy as np

from hetero_async.device import Cancel, Settings
from hetero_async.errors import ModelError
from hetero_async.formats import read_model
from hetero_async.graph.node import is_computing
from hetero_async.planning.support import verdict_of
from hetero_async.registry import open_installed
from hetero_devices.numpy_engine import NumpyDevice
from hetero_devices.openvino import OpenVinoDevice
from hetero_devices.openvino.binding import ov
from hetero_devices.ort import OrtDevice
from tests.devices.unusual.cases import SIZES

DEVICES = {"ORT": OrtDevice(), "OPENVINO": OpenVinoDevice(), "IR": OpenVinoDevice()}
"""IR is OPENVINO, given the layers into which OpenVINO converts the case."""


def device_of(name):
    return DEVICES.get(name) or open_installed(name)


def model_for(name, proto, layer=None):
    """None if the device declines any of it."""
    if name == "IR" and layer:
        model = layer.model(dynamic=True)
    elif name == "IR":
        with tempfile.TemporaryDirectory() as folder:
            try:
                converted = ov.Core().read_model(proto.SerializeToString())
            except RuntimeError:
                return None
            ov.save_model(converted, path := Path(folder, "case.xml"), compress_to_fp16=False)
            try:
                model = read_model(path)
            except ModelError:
                return None
    else:
        model = read_model(proto)
    verdict = verdict_of(device_of(name), model)
    return None if any(verdict(node) for node in model.get_ordered_ops() if is_computing(node)) else model


def computing(model):
    return [node for node in model.all_nodes() if is_computing(node)]


def caller(device, model):
    run = device.compile(model, Settings(properties=device.default_properties)).runner()

    def call(inputs):
        try:
            with warnings.catch_warnings(action="ignore"):
                return run(inputs, Cancel())
        except Exception as error:
            return error

    return call


def drawn(model, sizes, rng):
    arrays = []
    for value in model.inputs:
        shape = [sizes.get(dim, dim) for dim in value.shape]
        data = rng.uniform(0.1, 0.9, shape) if value.dtype.kind == "f" else rng.integers(0, 2, shape)
        arrays.append(np.asarray(data, value.dtype))
    return arrays


def difference(outputs, expected):
    if isinstance(outputs, Exception):
        return f"raised {str(outputs)[-120:]!r}"
    for ours, right in zip(outputs, expected, strict=True):
        if (ours.dtype, ours.shape) != (right.dtype, right.shape):
            return f"{ours.dtype}{ours.shape} for {right.dtype}{right.shape}"
        if (wrong := ~np.isclose(ours, right, rtol=2e-3, atol=1e-4, equal_nan=True)).any():
            return f"{ours[wrong][0]} for {right[wrong][0]} in {wrong.sum()} places"
    return None


def _made_up(outputs, expected):
    """For a call that is not valid."""
    if isinstance(outputs, Exception) or not any(output.size for output in outputs):
        return None
    return (
        f"no error, where NUMPY says {expected}"
        if isinstance(expected, Exception)
        else difference(outputs, expected)
    )


def _fixed(proto, sizes):
    for dim in (dim for each in proto.graph.input for dim in each.type.tensor_type.shape.dim):
        if dim.dim_param:
            dim.dim_value = sizes[dim.dim_param]
    return proto


def empty_faults(name, case, *, static=False):
    """What goes wrong when each size in turn is 0, and then all: in a first call, and between ordinary ones."""
    device, rng, faults = device_of(name), np.random.default_rng(0), []
    source, model = read_model(case.proto(standard=True)), model_for(name, case.proto(), case.layer)
    reference, call = caller(NumpyDevice(), source), caller(device, model)
    names = sorted({dim for value in source.inputs for dim in value.shape if dim in SIZES})
    for zeros in dict.fromkeys([*names, "".join(names)]):
        sizes = SIZES | dict.fromkeys(zeros, 0)
        if static:
            try:
                fixed = model_for(name, _fixed(case.proto(), sizes))
                # The sizes of what a loop of no iterations stacks are not defined.
                is_taken = fixed and all(device.takes_empty(node) and not node.bodies for node in computing(fixed))
                steps = [(caller(device, fixed), sizes)] if is_taken else []
            except Exception:  # sizes that do not fit are refused while compiling
                steps = []
        else:
            steps = [(caller(device, model), sizes), (call, SIZES), (call, sizes), (call, SIZES)]
        for run, step in steps:
            inputs = drawn(source, step, rng)
            expected = reference(inputs)
            is_invalid = isinstance(expected, Exception) or not all(step[size] for size in case.refused)
            if step is SIZES or not is_invalid:
                why = f"NUMPY: {expected}" if isinstance(expected, Exception) else difference(run(inputs), expected)
            else:  # such a call never reaches a device that checks nothing
                why = device.checks_operands and _made_up(run(inputs), expected)
            if why:
                faults.append(f"{'after ' * (step is SIZES)}{zeros} = 0: {why}")
    return list(dict.fromkeys(faults))


def non_finite_faults(name, case):
    """What differs from NUMPY when one element of one input is NaN or infinite, or all of them are."""
    rng, source, faults = np.random.default_rng(0), read_model(case.proto(standard=True)), {}
    reference, call = (
        caller(NumpyDevice(), source),
        caller(device_of(name), model_for(name, case.proto(), case.layer)),
    )
    for index in [
        index for index, value in enumerate(source.inputs) if value.dtype.kind == "f" and 0 not in value.shape
    ]:
        for number in (np.nan, np.inf, -np.inf):
            for place in (0, 0.3, 0.5, 0.999, None):
                inputs = drawn(source, SIZES, rng)
                inputs[index].flat[slice(None) if place is None else int(place * inputs[index].size)] = number
                expected = reference(inputs)
                if not isinstance(expected, Exception) and (why := difference(call(inputs), expected)):
                    faults.setdefault((index, number), f"{number} in input {index}: {why}")
    return list(faults.values())

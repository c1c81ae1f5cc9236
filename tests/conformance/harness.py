"""ONNX's backend node suite, run on any engine and judged by ONNX's own comparison."""

import warnings
from functools import cache

import numpy as np
import onnx
from onnx import numpy_helper
from onnx.backend.test.loader import load_model_tests
from onnx.backend.test.runner import Runner

import hetero_async as ha
import tests.conftest  # noqa: F401  (switches the telemetry of the runtimes off)


@cache
def cases():
    """By name. Making them takes a few seconds."""
    state = np.random.get_state()
    with warnings.catch_warnings(action="ignore"):
        loaded = load_model_tests(kind="node")
    np.random.set_state(state)
    return {case.name.removeprefix("test_"): case for case in loaded}


def failure(case, engine):
    """Why a case fails, or None. An engine takes a protobuf and a list of inputs, and returns the outputs."""
    for inputs, expected in case.data_sets:
        try:
            with warnings.catch_warnings(action="ignore"):
                outputs = engine(case.model, list(map(_as_data, inputs)))
        except Exception as error:
            return f"error: {type(error).__name__}: {_one_line(error)}"
        try:
            _compare(list(map(_as_data, expected)), outputs, case)
        except Exception as error:
            return f"wrong: {_one_line(error)}"
    return None


def _compare(expected, outputs, case):
    """ONNX's comparison, which by itself overlooks a short sequence and cannot take an absent optional."""
    assert len(outputs) == len(expected), f"{len(outputs)} values, expected {len(expected)}"
    for wanted, given in zip(expected, outputs, strict=True):
        if wanted is None:
            assert given is None, "a value, expected none"
        elif isinstance(wanted, list):
            assert isinstance(given, list), "a tensor, expected a sequence"
            _compare(wanted, given, case)
        else:
            Runner.assert_similar_outputs([wanted], [given], case.rtol, case.atol)


def _as_data(value):
    if isinstance(value, onnx.TensorProto):
        return numpy_helper.to_array(value)
    if isinstance(value, list):
        return list(map(_as_data, value))
    return None if value is None else np.array(value)


def _one_line(error):
    return " ".join(str(error).split())[:300]


def _feed(proto, inputs):
    return {info.name: value for info, value in zip(proto.graph.input, inputs, strict=True)}


def ours(devices=None, **options):
    def engine(proto, inputs):
        with ha.compile_model(proto, devices, **options) as compiled:
            outputs = compiled.create_infer_request().infer_sync(inputs)
        return [outputs[index] for index in range(len(proto.graph.output))]

    return engine


def onnx_runtime(proto, inputs):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    session = onnxruntime.InferenceSession(proto.SerializeToString(), options, providers=["CPUExecutionProvider"])
    return session.run(None, _feed(proto, inputs))


def openvino(proto, inputs):
    core = _openvino_core()
    config = {"INFERENCE_PRECISION_HINT": "f32", "EXECUTION_MODE_HINT": "ACCURACY"}
    compiled = core.compile_model(core.read_model(proto.SerializeToString()), "CPU", config)
    names = {name for port in compiled.inputs for name in port.names}
    feed = {name: value for name, value in _feed(proto, inputs).items() if name in names}
    outputs = compiled(feed if len(feed) == len(compiled.inputs) else inputs)
    return [outputs[port] for port in compiled.outputs]


@cache
def _openvino_core():
    import openvino

    return openvino.Core()


def reference(proto, inputs):
    from onnx.reference import ReferenceEvaluator

    outputs = ReferenceEvaluator(proto).run(None, _feed(proto, inputs))
    return list(map(_as_data, outputs))


PEERS = {"onnxruntime": onnx_runtime, "openvino": openvino, "onnx.reference": reference}


def report_each(engine_name, names, results):
    engine = PEERS.get(engine_name) or ours(None if engine_name == "default" else engine_name)
    for name in names:
        results.send(failure(cases()[name], engine))

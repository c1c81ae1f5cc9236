"""Running a model on a TORCH device alone."""

from hetero_async.device import Settings
from hetero_async.formats.onnx.files import read_onnx
from hetero_async.graph.model import Model
from hetero_async.graph.node import is_computing
from hetero_async.graph.transform.lowering import lowered
from hetero_async.planning.support import verdict_of


def as_model(source):
    return lowered(source if isinstance(source, Model) else read_onnx(source))


def refusals(device, model):
    verdict = verdict_of(device, model)
    return {node.op_type: why for node in model.get_ordered_ops() if is_computing(node) and (why := verdict(node))}


def compiled(device, source, *, threads=1, profiling=False, resident=(), **properties):
    model = as_model(source)
    assert not refusals(device, model)
    properties = {**device.default_properties, **properties}
    program = device.compile(model, Settings(threads, 1, properties, profiling, None, frozenset(resident)))
    program.may_capture = device.captures and not profiling  # so that the last of `calls` is a graph's
    return program

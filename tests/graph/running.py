"""Running a Model on plain ONNX Runtime, so that these tests depend on the graph alone."""

import numpy as np

from hetero_async.formats.onnx.conversion import to_onnx
from hetero_async.graph.transform.stateless import without_state
from tests.models import ort_outputs


def run(model, *inputs):
    """Each output is also checked against the type that was inferred for it."""
    model.refresh_types()
    proto = to_onnx(model)
    ports = zip(proto.graph.input, model.inputs, inputs, strict=True)
    outputs = ort_outputs(proto, {info.name: np.asarray(data, port.dtype) for info, port, data in ports})
    for result, output in zip(model.results, outputs, strict=True):
        inferred = result.source.type
        if isinstance(output, np.ndarray):
            assert output.dtype == inferred.dtype and inferred.admits(output.shape), (inferred, output.shape)
    return outputs


def lists(model, *inputs):
    return [output.tolist() for output in run(model, *inputs)]


class Stream:
    """Feeds a stateful model's state back as its slots describe."""

    def __init__(self, model):
        self.model, self.slots = without_state(model)
        self.own_outputs = len(model.results)
        self.state = {slot.fresh_input_index: True for slot in self.slots if slot.fresh_input_index is not None}

    def __call__(self, *inputs):
        for slot in self.slots:
            self.state.setdefault(slot.input_index, slot.initial_for(list(map(np.asarray, inputs))))
        outputs = run(self.model, *inputs, *(self.state[index] for index in sorted(self.state)))
        for slot in self.slots:
            self.state[slot.input_index] = outputs[slot.output_index]
            if slot.fresh_input_index is not None:
                still_fresh = slot.fresh_output_index is not None and outputs[slot.fresh_output_index]
                self.state[slot.fresh_input_index] = still_fresh
        return [output.tolist() for output in outputs[: self.own_outputs]]

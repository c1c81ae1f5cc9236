"""The sizes that `make_stateful` finds for a state's open axes."""

import numpy as np
from onnx import TensorProto

import hetero_async as ha
from tests.planning.caching.layers import Checked, Layer, Writer, variation


def test_heads_and_their_size_are_found_from_what_is_appended():
    layer = variation(cache_shape=lambda self: ["rows", "heads", "past", "width"])()
    with layer.compile("NUMPY") as compiled:
        stream = Checked(compiled, Layer().session())
        stream.check_state()
        stream.step_sync(3)


def test_a_size_that_the_graph_does_not_show_is_named_and_may_come_with_the_state(caplog):
    g = Writer(18)
    g.input("x", [1, 1, 8])
    g.input("kept", [8], TensorProto.BOOL)
    g.input("past", [1, "past", "width"])
    g.output("y", g.Neg(g.output("present", g.Concat("past", g.Compress("x", "kept", axis=2), axis=1))))
    model = ha.read_model(g.proto().SerializeToString())
    model.make_stateful({"past": "present"})
    assert "does not show the size of axis 2 of 'past'" in caplog.text
    with ha.compile_model(model, "NUMPY") as compiled:
        request = compiled.create_infer_request()
        request.query_state()[0].state = np.zeros((1, 0, 3), np.float32)
        outputs = request.infer_sync([np.ones((1, 1, 8), np.float32), np.arange(8) < 3])
    assert outputs["y"].tolist() == [[[-1, -1, -1]]]

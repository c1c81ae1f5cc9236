import pickle

import ml_dtypes
import numpy as np
import pytest

import hetero_async as ha
from hetero_async import ops
from hetero_async.formats.onnx.conversion import to_onnx
from hetero_async.graph.dtypes import is_foreign, is_plain

TABLE = np.arange(1 << 16, dtype=np.float32).reshape(256, 256) % 7


def unpickled(value):
    return pickle.loads(pickle.dumps(value))


def product():
    return ha.Model(ops.parameter(["batch", 256], unpickled(TABLE.dtype)) @ unpickled(TABLE))


@pytest.mark.parametrize("travel", [lambda dtype: dtype, unpickled], ids=["as made", "unpickled"])
@pytest.mark.parametrize(
    ("dtype", "plain", "foreign"),
    [
        *((each, True, False) for each in (bool, np.int8, np.uint64, np.float16, np.float32, np.complex64)),
        *((each, False, True) for each in (ml_dtypes.bfloat16, ml_dtypes.float8_e5m2, ml_dtypes.int4)),
        *((each, False, False) for each in (object, "U3", np.dtype(np.float32).newbyteorder())),
    ],
)
def test_element_types_are_told_apart(travel, dtype, plain, foreign):
    dtype = travel(np.dtype(dtype))
    assert (is_plain(dtype), is_foreign(dtype)) == (plain, foreign)


def test_unpickled_weights_stay_out_of_the_protobuf():
    weights = {}
    assert to_onnx(product(), weights=weights).ByteSize() < 1024
    assert [array.nbytes for array in weights.values()] == [TABLE.nbytes]


@pytest.mark.parametrize("device", ["NUMPY", "ORT", "OPENVINO", "TORCH.cpu"])
def test_every_device_takes_unpickled_weights_and_inputs(device):
    pytest.importorskip({"ORT": "onnxruntime"}.get(device, device.partition(".")[0].lower()))
    with ha.compile_model(product(), device) as compiled:
        np.testing.assert_array_equal(compiled.infer_sync(unpickled(TABLE))[0], TABLE @ TABLE)

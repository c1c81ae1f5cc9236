import tempfile

import numpy as np
import onnx
import pytest

from hetero_async.device import Cancel, Settings
from hetero_async.errors import ModelError
from hetero_async.formats import read_model
from hetero_devices.ort import OrtDevice
from hetero_devices.ort.binding import CPU
from hetero_devices.ort.family import Family
from hetero_devices.ort.forms import restored
from hetero_devices.ort.sessions import graph_of
from tests.devices.ort.running import program, random, residual_block
from tests.models import ort_outputs

HEAVY, X = residual_block(256), random(1, 256, 4, 5)


def assert_right(compiled):
    np.testing.assert_allclose(compiled.runner()([X], Cancel())[0], ort_outputs(HEAVY, {"x": X})[0], atol=1e-5)


def test_programs_of_one_model_share_its_laid_out_weights_and_leave_no_file(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    model = read_model(HEAVY)
    narrow, wide = (OrtDevice().compile(model, Settings(threads=threads)) for threads in (1, 2))
    assert narrow._graph is wide._graph and narrow._graph.is_optimised
    assert not list(tmp_path.iterdir())
    assert_right(narrow)
    assert_right(wide)


def test_models_that_differ_only_in_their_weights_share_nothing():
    other = onnx.ModelProto.FromString(HEAVY.SerializeToString())
    other.graph.initializer[1].raw_data = bytes(len(other.graph.initializer[1].raw_data))
    held = program(other)
    assert_right(program(HEAVY))
    del held


def test_optimising_leaves_the_models_weights_as_they_were():
    model = read_model(HEAVY)
    weights = [node.array for node in model.get_ordered_ops() if node.op_type == "Constant"]
    before = [array.copy() for array in weights]
    OrtDevice().compile(model, Settings())
    assert all(map(np.array_equal, weights, before))


def test_compiling_needs_no_temporary_folder(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "missing"))
    assert_right(program(HEAVY))


def test_a_restored_program_is_not_optimised_again(tmp_path, monkeypatch):
    form = program(HEAVY).export()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "missing"))
    compiled = OrtDevice().restore(form, read_model(HEAVY), Settings())
    assert compiled.export() == form
    assert_right(compiled)


def test_a_light_model_exports_nothing():
    assert program(residual_block()).export() is None


@pytest.mark.parametrize("kept", [0, 5, 100, -1])
def test_a_form_that_is_cut_short_is_compiled_afresh(kept):
    assert_right(OrtDevice().restore(program(HEAVY).export()[:kept], read_model(HEAVY), Settings()))


def test_a_form_cannot_name_a_file():
    tensor = onnx.TensorProto(name="t", dims=[4], data_type=2, data_location=onnx.TensorProto.EXTERNAL)
    tensor.external_data.add(key="location", value="pyproject.toml")
    proto = onnx.ModelProto()
    proto.graph.node.append(onnx.helper.make_node("Constant", [], ["y"], value=tensor))
    form = b"".join(
        len(part).to_bytes(64, "little") + part + bytes(-len(part) % 64)
        for part in (proto.SerializeToString(), b"[]")
    )
    with pytest.raises(ModelError, match="refers to a file"):
        restored(form, lambda: graph_of(read_model(HEAVY), CPU), Family())

import numpy as np
import pytest

from hetero_async.errors import ConfigError
from tests.devices.numpy_engine.running import calls, compiled, weights
from tests.models import parse

TEXT = "g (float[N,3] x) => (int64[N,1] y) { m = MatMul(x, w)  r = Relu(m)  y = ArgMax<axis=1>(r) }"


def test_reports_link_kernels_and_count_the_runs_of_all_streams():
    program = compiled(parse(TEXT, w=weights(3, 4)), profiling=True)
    assert [report.runs for report in program.kernels()] == [0, 0]
    calls(program, [weights(2, 3)], 4)
    calls(program, [weights(2, 3)], 1)
    first, second = program.kernels()
    assert (first.origins, first.inputs, first.outputs) == (("m", "r"), ("x",), second.inputs)
    assert (second.outputs, second.precision, second.output_precisions) == (("y",), "float32", ("int64",))
    assert first.runs == second.runs == 5 and first.seconds > 0


def test_every_nodes_tensors_are_dumped(tmp_path):
    x, w = weights(2, 3), weights(3, 4)
    calls(compiled(parse(TEXT, w=w), dump_dir=str(tmp_path), dump_tensors=True), [x])
    np.testing.assert_array_equal(np.load(tmp_path / "m.input1.npy"), w)
    np.testing.assert_allclose(np.load(tmp_path / "r.input0.npy"), x @ w, atol=1e-6)
    np.testing.assert_array_equal(np.load(tmp_path / "y.output0.npy")[:, 0], np.maximum(x @ w, 0).argmax(1))


@pytest.mark.parametrize(
    "names", [("../up", "/root", "a\0b"), ("a/b", "a_b", "a?b"), ("x" * 400, "y" + "x" * 400, "..")]
)
def test_node_names_neither_leave_the_folder_nor_collide(tmp_path, names):
    model, folder = parse(TEXT, w=weights(3, 4)), tmp_path / "dumps"
    for node, name in zip(model.graph.node, names, strict=True):
        node.name = name
    calls(compiled(model, dump_dir=str(folder), dump_tensors=True), [weights(2, 3)], 1)
    assert list(tmp_path.iterdir()) == [folder]
    assert sum(path.is_file() for path in folder.iterdir()) == 7


def test_dumping_without_a_folder_is_an_error():
    with pytest.raises(ConfigError, match="dump_dir"):
        compiled(parse(TEXT, w=weights(3, 4)), dump_tensors=True)

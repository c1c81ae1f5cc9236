import json
import re
import shutil
import subprocess

import pytest

import hetero_async as ha
from tests.report.split import NODES, X, compiled, network

ODD_NAMES = ['a"]; evil -> x [y="', "back\\", "\\N&amp;<b>", "two\nlines\x00", "é\udc80", "n" * 20_000]
needs_graphviz = pytest.mark.skipif(not shutil.which("dot"), reason="Graphviz is not installed")


def drawn(path):
    """The lines and colour of each node and the number of edges, as Graphviz lays them out."""
    run = subprocess.run(["dot", "-Tjson", path], capture_output=True, check=True)
    assert not run.stderr
    graph = json.loads(run.stdout)
    nodes = [each for each in graph["objects"] if "pos" in each]
    texts = [[step["text"] for step in node["_ldraw_"] if "text" in step] for node in nodes]
    return {lines[0]: (lines, node["fillcolor"]) for lines, node in zip(texts, nodes, strict=True)}, len(
        graph["edges"]
    )


def odd_network():
    model = network("NUMPY")
    model.name = "../../up\\and/out"
    for node in model.get_ordered_ops():
        node.name = dict(zip(NODES, ODD_NAMES, strict=True)).get(node.name, node.name)
    return model


@needs_graphviz
def test_one_picture_is_coloured_by_device_and_one_by_subgraph(tmp_path):
    compiled(network("NUMPY"), dump_dir=tmp_path / "new").close()
    for kind, groups in (("affinity", 2), ("subgraphs", 3)):
        nodes, edges = drawn(tmp_path / "new" / f"hetero_{kind}_net.dot")
        assert nodes["conv"][0] == ["conv", "Conv", "NUMPY"] and edges == 8
        assert len({nodes[name][1] for name in NODES}) == groups
        assert nodes["conv"][1] == nodes["relu"][1] != nodes["twice"][1]


def test_names_stay_inside_labels_and_files_inside_the_folder(tmp_path):
    folder = tmp_path / "a" / "b" / "c"
    compiled(odd_network(), dump_dir=folder).close()
    files = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert [path.parent for path in files] == [folder] * 2
    for path in files:
        assert "evil" not in re.sub(r'"(\\.|[^"\\\n])*"', "", path.read_text("utf-8"))


@needs_graphviz
def test_graphviz_shows_odd_names_as_they_are(tmp_path):
    compiled(odd_network(), dump_dir=tmp_path).close()
    for path in tmp_path.iterdir():
        nodes, edges = drawn(path)
        assert {*ODD_NAMES[:3], "two\\nlines\\x00", "é\\udc80"} < nodes.keys() and (len(nodes), edges) == (8, 8)


@pytest.mark.parametrize(
    ("variable", "config", "files"),
    [("1", None, 2), ("0", None, 0), ("", None, 0), ("", {"HETERO_DUMP_GRAPH_DOT": "YES"}, 2)],
)
def test_openvinos_switches_write_to_the_current_folder(tmp_path, monkeypatch, variable, config, files):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OPENVINO_HETERO_VISUALIZE", variable)
    compiled(config=config).close()
    assert len(list(tmp_path.glob("hetero_*_net.dot"))) == len(list(tmp_path.iterdir())) == files


def test_a_folder_that_cannot_be_made_is_named(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(ha.ConfigError, match=r"cannot write the graph dumps to .*file"):
        compiled(dump_dir=tmp_path / "file")


@needs_graphviz
def test_a_runtime_model_is_drawn_with_its_implementations_and_times(tmp_path):
    with compiled(network("NUMPY"), profiling=True) as split:
        split.infer_sync(X)
        ha.save_model(split.get_runtime_model(), tmp_path / "runtime.dot")
    boxes = [lines for lines, _ in drawn(tmp_path / "runtime.dot")[0].values() if len(lines) > 1]
    assert all(re.fullmatch(r"\d+ µs", lines[-2]) for lines in boxes)
    assert {lines[-1] for lines in boxes} == {"NUMPY", "PYTHON"}

"""Building, cloning, reshaping and editing take time in proportion to the model, beside OpenVINO's Model."""

import gc
import time
from statistics import median

import numpy as np
import openvino as ov
import openvino.opset13 as ov_ops

from benchmarks.load import print_table
from hetero_async.graph.build import ops
from hetero_async.graph.model import Model
from hetero_async.graph.transform.editing import replace_node

SIZES = (10_000, 100_000)


def timings(nodes, ops, make_model, replace):
    """Seconds for each step on a chain of residual blocks. Both libraries take the same calls."""

    def build():
        x = value = ops.parameter([1, 16], np.float32, name="x")
        for _ in range(nodes // 2):
            value = ops.add(ops.relu(value), value)
        return make_model([value], [x])

    def replace_every_relu():
        for node in model.get_ordered_ops():
            if node.get_type_name() == "Relu":
                replace(node, ops.tanh(node.input_value(0)))
        model.validate_nodes_and_infer_types()

    seconds = {}

    def measure(name, step):
        gc.collect()
        start = time.perf_counter()
        outcome = step()
        seconds[name] = time.perf_counter() - start
        return outcome

    model = measure("build", build)
    measure("clone", model.clone)
    measure("reshape", lambda: model.reshape({"x": [8, 16]}))
    measure("replace", replace_every_relu)
    assert list(model.output(0).get_shape()) == [8, 16]
    assert sum(node.get_type_name() == "Tanh" for node in model.get_ops()) == nodes // 2
    return seconds


def main():
    small = [timings(SIZES[0], ops, Model, replace_node) for _ in range(5)]
    large = [timings(SIZES[1], ops, Model, replace_node) for _ in range(3)]
    peer = [timings(SIZES[0], ov_ops, ov.Model, ov.utils.replace_node) for _ in range(3)]
    rows = []
    for step in small[0]:
        few, many, theirs = (median(run[step] for run in runs) for runs in (small, large, peer))
        rows.append([step, f"{few:.3f} s", f"{many:.3f} s", f"{many / few:.1f}x", "about 10x", f"{theirs:.3f} s"])
    sizes = [f"{size:,} nodes" for size in SIZES]
    print_table(["Step", *sizes, "Growth", "Target", f"OpenVINO, {sizes[0]}"], rows)


if __name__ == "__main__":
    main()

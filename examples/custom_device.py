"""A device of your own: it runs a few element-wise operators, and leaves the rest to the next device in the list.

A package makes it known through the entry-point group "hetero_async.devices", in place of `register_device`.
"""

import numpy as np

import hetero_async as ha

KERNELS = {"Add": np.add, "Mul": np.multiply, "Tanh": np.tanh, "Relu": lambda x: np.maximum(x, 0)}


class ElementwiseDevice(ha.Device):
    def decline(self, node):
        if node.qualified_type not in KERNELS:
            return "not an operator that it knows"
        if any(value.dtype != np.float32 for value in node.inputs):
            return "it computes only in float32"
        return None

    def compile(self, model, settings):
        nodes, parameters = model.get_ordered_ops(), model.inputs
        weights = {node.outputs[0]: node.array for node in nodes if isinstance(node, ha.Constant)}
        steps = [node for node in nodes if node.qualified_type in KERNELS]
        results = [result.source for result in model.results]

        def run(inputs, cancel):  # called from several threads at once, so it keeps nothing between calls
            values = weights | dict(zip(parameters, inputs, strict=True))
            for node in steps:
                values[node.outputs[0]] = np.asarray(KERNELS[node.op_type](*map(values.get, node.inputs)))
            return [values[result] for result in results]

        return run


if __name__ == "__main__":
    core = ha.Core()
    core.register_device("ELEMENTWISE", ElementwiseDevice())
    model = ha.Model(ha.ops.softmax(ha.ops.tanh(ha.ops.parameter(["batch", 3], name="x")) * 2))
    with core.compile_model(model, "HETERO:ELEMENTWISE,NUMPY") as compiled:
        print(compiled.plan, compiled.infer_sync([[0, 1, 2]])[0], sep="\n")

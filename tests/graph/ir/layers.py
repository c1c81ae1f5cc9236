"""One IR layer as a file that OpenVINO and this library both read."""

from functools import cache, cached_property
from itertools import product

import numpy as np
from attrs import frozen

from hetero_async.formats.ir import parse_ir
from hetero_async.formats.ir.spelling import spell_dtype

_rng = np.random.default_rng(0)


@frozen(eq=False)
class Const:
    array: np.ndarray


def const(data, dtype=None):
    """Python's floats become float32."""
    array = np.array(data, dtype)
    return Const(array.astype(np.float32) if dtype is None and array.dtype == np.float64 else array)


def normal(*shape):
    return np.asarray(_rng.standard_normal(shape), np.float32)


def uniform(*shape, low=0.1, high=0.9):
    return np.asarray(_rng.uniform(low, high, shape), np.float32)


def integers(*shape, low=-9, high=10, dtype=np.int32):
    return np.asarray(_rng.integers(low, high, shape), dtype)


def booleans(*shape):
    return normal(*shape) > 0


def f32(*items):
    return np.array(items, np.float32)


def i32(*items):
    return np.array(items, np.int32)


BOTH = {True, False}
IMAGE = normal(2, 4, 7, 10)
BLOCK = normal(2, 3, 4, 5)


def _spelt(value):
    return ", ".join(map(_spelt, value)) if isinstance(value, list | tuple) else str(value)


class Layer:
    """`versioned_type` is like "Add-1". Arrays are inputs of the model, and other operands are constants.

    The lowering may need `fixed_shapes`. A layer that is valid only `as_written` is not tried with open shapes, or
    with inputs for its constants. With `reference`, the oracle is OpenVINO's reference implementation, as its CPU
    plug-in departs from that.
    """

    def __init__(
        self,
        versioned_type,
        *operands,
        outputs=1,
        fixed_shapes=False,
        as_written=False,
        reference=False,
        **attributes,
    ):
        self.op_type, opset = versioned_type.split("-")
        self.opset = int(opset)
        self.operands = [each if isinstance(each, np.ndarray | Const) else const(each) for each in operands]
        self.outputs = outputs
        self.needs_fixed_shapes, self.as_written, self._by_reference = fixed_shapes, as_written, reference
        self.attributes = {
            name.replace("exclude_", "exclude-"): _spelt(value) for name, value in attributes.items()
        }

    def __repr__(self):
        shown = [
            str(each.array.tolist())
            if isinstance(each, Const) and each.array.size < 7
            else f"{array.dtype}{list(array.shape)}"
            for each, array in zip(self.operands, self.arrays(), strict=True)
        ]
        settings = [f"{name}={value}" for name, value in self.attributes.items()]
        return f"{self.op_type}-{self.opset}({';'.join(shown + settings)})".replace(" ", "")

    def arrays(self):
        return [each.array if isinstance(each, Const) else each for each in self.operands]

    def inputs(self):
        return [each for each in self.operands if not isinstance(each, Const)]

    def files(self, *, dynamic=False, constants=True):
        """The XML and the weights. Without `constants`, every operand is an input of the model."""
        layers, edges, weights = [], [], b""
        count = len(self.operands)
        for index, (operand, array) in enumerate(zip(self.operands, self.arrays(), strict=True)):
            is_constant = isinstance(operand, Const)
            shape = ",".join("?" if dynamic and not is_constant else str(length) for length in array.shape)
            kind, data = "Parameter", f'element_type="{spell_dtype(array.dtype)}" shape="{shape}"'
            if is_constant and constants:
                kind, data = "Const", f'{data} offset="{len(weights)}" size="{len(_packed(array))}"'
                weights += _packed(array)
            layers.append(_layer(index, kind, 1, data, 0, 1))
            edges.append((index, 0, count, index))
        data = " ".join(f'{name}="{value}"' for name, value in self.attributes.items())
        layers.append(_layer(count, self.op_type, self.opset, data, count, self.outputs))
        for index in range(self.outputs):
            layers.append(_layer(count + 1 + index, "Result", 1, "", 1, 0))
            edges.append((count, count + index, count + 1 + index, 0))
        wires = [
            '<edge from-layer="{}" from-port="{}" to-layer="{}" to-port="{}"/>'.format(*edge) for edge in edges
        ]
        graph = f"<layers>{''.join(layers)}</layers><edges>{''.join(wires)}</edges>"
        return f'<net name="layer" version="11">{graph}</net>'.encode(), weights

    def model(self, **form):
        return parse_ir(*self.files(**form))

    @cached_property
    def expected(self):
        import openvino

        xml, weights = self.files()
        tensor = openvino.Tensor(np.frombuffer(weights or b"\0", np.uint8).copy())
        model = _core().read_model(xml, tensor)
        if not self._by_reference:
            return run_openvino(model, self.inputs())
        outputs = [openvino.Tensor(port.element_type, port.shape) for port in model.outputs]
        model.evaluate(outputs, [openvino.Tensor(array) for array in self.inputs()])
        return [output.data.copy() for output in outputs]


def _packed(array):
    if array.dtype.name not in ("int4", "uint4"):
        return array.tobytes()
    low, high = (array.astype(np.int8).view(np.uint8) & 15).reshape(-1, 2).T
    return (low | high << 4).tobytes()


def _layer(identity, kind, opset, data, inputs, outputs):
    ports = [f'<port id="{index}" precision="FP32"/>' for index in range(inputs + outputs)]
    return (
        f'<layer id="{identity}" name="layer{identity}" type="{kind}" version="opset{opset}"><data {data}/>'
        f"<input>{''.join(ports[:inputs])}</input><output>{''.join(ports[inputs:])}</output></layer>"
    )


def each(versioned_type, *operands, **attributes):
    """A layer for each combination of the attributes that are given as sets."""
    choices = [sorted(value) if isinstance(value, set) else [value] for value in attributes.values()]
    return [
        Layer(versioned_type, *operands, **dict(zip(attributes, row, strict=True))) for row in product(*choices)
    ]


@cache
def _core():
    import openvino

    return openvino.Core()


def run_openvino(model, inputs):
    config = {"INFERENCE_PRECISION_HINT": "f32", "EXECUTION_MODE_HINT": "ACCURACY", "INFERENCE_NUM_THREADS": 1}
    config["LP_TRANSFORMS_MODE"] = "NO"  # Its 8-bit products saturate on processors without VNNI.
    request = _core().compile_model(model, "CPU", config).create_infer_request()
    return list(request.infer(list(inputs)).to_tuple())

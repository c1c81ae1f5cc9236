import numpy as np
import pytest

import hetero_async as ha
from hetero_async.graph.sizes.non_finite import may_leave_domain
from tests.faults.test_faults import convert_to_ir
from tests.models import parse

SAFE = [
    "m = ReduceMean(x) d = Sub(x, m) p = Pow(d, two) v = ReduceMean(p) e = Add(v, small) s = Sqrt(e) y = Div(d, s)",
    "p = Mul(x, x) v = ReduceSum(p) e = Add(v, small) s = Sqrt(e) y = Reciprocal(s)",
    "n = ReduceL2(x) c = Clip(n, small) y = Div(x, c)",
    "m = ReduceMax(x) d = Sub(x, m) y = Exp(d)",
    "s = Shape(x) n = Cast<to = 1>(s) r = Sqrt(n) q = Div(two, r) y = Sqrt(q)",
    "a = Abs(x) e = Max(a, small) y = Log(e)",
    "y = Div(x, two)",
]
UNSAFE = [
    "y = Sqrt(x)",
    "a = Relu(x) y = Log(a)",
    "n = ReduceL2(x) y = Div(x, n)",
    'c = Clip(x, "", two) y = Sqrt(c)',
    "y = Pow(x, small)",
    "y = Exp(x)",
]


def unsafe_nodes(body, form, folder):
    source = parse(f"g (float[n,4] x) => (y) {{ {body} }}", two=np.float32(2), small=np.float32(1e-5))
    if form == "IR":
        convert_to_ir(source, folder / "model.xml")
    model = ha.read_model(folder / "model.xml" if form == "IR" else source)
    return list(filter(may_leave_domain, model.get_ordered_ops()))


@pytest.mark.parametrize("form", ["ONNX", "IR"])
@pytest.mark.parametrize("body", SAFE)
def test_the_usual_guards_are_seen(body, form, tmp_path):
    assert not unsafe_nodes(body, form, tmp_path)


@pytest.mark.parametrize("form", ["ONNX", "IR"])
@pytest.mark.parametrize("body", UNSAFE)
def test_an_operand_that_may_lie_outside_the_domain_is_seen(body, form, tmp_path):
    assert len(unsafe_nodes(body, form, tmp_path)) == 1

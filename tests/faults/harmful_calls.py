"""Calls that make a runtime hand over another caller's data, write where it must not, or end the process."""

import numpy as np

from tests.faults.fault import Fault, f32, floats
from tests.fuzz.checking import Refusal

TABLE = floats(4, 2)


def doubled(x):
    return np.apply_along_axis(
        lambda row: np.interp(np.arange(2 * len(row)) / 2 - 0.25, range(len(row)), row), -1, x
    )


def look_up(nodes, right, harmful):
    return Fault(
        f"(int64[N] tokens) => (float[] looked_up) {{ {nodes} }}",
        right,
        [np.array([2])],
        [np.array([harmful])],
        Refusal(("tokens", "looked_up")),
        {"table": TABLE, "one": 1},
    )


def scatter(data, places, updates):
    result = data.copy()
    np.put_along_axis(result, places, updates, 0)
    return result


HARMFUL_CALLS = {
    "concat_of_no_rows_and_two": Fault(
        "(float[N,4] heads, float[N,4] tails) => (float[] joined) { joined = Concat<axis=1>(heads, tails) }",
        lambda *parts: np.hstack(parts),
        [floats(2, 4), floats(2, 4, seed=1)],
        [floats(0, 4), floats(2, 4, seed=2)],
        Refusal(("heads", "tails", "joined")),
    ),
    # What the caller who sends infinity gets is left open, since a weight of 0 may or may not be multiplied by it.
    "infinity_beside_other_rows": Fault(
        '(float[N,2,4] x) => (float[] y) { y = Resize<mode="linear">(x, "", scales) }',
        lambda x: doubled(x) if np.isfinite(x).all() else None,
        [floats(1, 2, 4)],
        [np.full((1, 2, 4), np.inf, np.float32)],
        constants={"scales": f32([1, 1, 2])},
    ),
    "einsum_of_no_rows": Fault(
        '(float[N,2,3] a, float[N,4,3] b) => (float[] y) { y = Einsum<equation="bij,bkj->bik">(a, b) }',
        lambda a, b: a @ b.transpose(0, 2, 1),
        [floats(1, 2, 3), floats(1, 4, 3)],
        [floats(0, 2, 3), floats(0, 4, 3)],
        np.zeros((0, 2, 4), np.float32),
    ),
    "first_of_an_empty_sequence": Fault(
        "(float[N,L,2] sequence) => (float[] picked) { picked = Gather<axis=1>(sequence, zero) }",
        lambda x: x[:, 0],
        [floats(1, 3, 2)],
        [floats(1, 0, 2)],
        Refusal(("sequence", "picked")),
        {"zero": 0},
    ),
    "too_few_features_for_the_weights": Fault(
        "(float[N,K] features) => (float[] scored) { scored = MatMul(features, w) }",
        lambda x: x @ floats(4, 1),
        [floats(1, 4)],
        [floats(1, 2)],
        Refusal(("features", "scored")),
        {"w": floats(4, 1)},
    ),
    "column_past_the_end_of_its_row": Fault(
        """(float[N,K] features) => (float[] picked) {
            sizes = Shape(features) rows = Gather(sizes, zero) width = Gather(sizes, one)
            numbers = Range(zero, rows, one) starts = Mul(numbers, width) places = Add(starts, five)
            flat = Reshape(features, all) picked = Gather(flat, places) }""",
        lambda x: x[:, 5],
        [floats(1, 8)],
        [floats(1, 4)],
        Refusal(("features", "picked")),
        {"zero": 0, "one": 1, "five": 5, "all": [-1]},
    ),
    "cast_to_the_same_type": Fault(
        "(float[N,4] x) => (float[] y) { y = Cast<to=1>(x) }", np.copy, [floats(1, 4)], [floats(1, 4, seed=1)]
    ),
    # Only large inputs are read in place.
    "cast_of_a_large_input_to_the_same_type": Fault(
        "(float[N,L] x) => (float[] y) { y = Cast<to=1>(x) }",
        np.copy,
        [floats(1, 20_000)],
        [floats(1, 20_000, seed=1)],
    ),
    "range_with_a_step_of_zero": Fault(
        "(int32 stride) => (int32[] counted) { counted = Range(zero, six, stride) }",
        lambda stride: np.arange(0, 6, stride, np.int32),
        [np.array(2, np.int32)],
        [np.array(0, np.int32)],
        Refusal(("stride", "counted")),
        {"zero": np.int32(0), "six": np.int32(6)},
    ),
    "scatter_wider_than_the_data": Fault(
        """(float[N,2] canvas, int64[M,W] places, float[M,W] news) => (float[] scattered) {
            scattered = ScatterElements<axis=0>(canvas, places, news) }""",
        scatter,
        [floats(2, 2), np.array([[1, 0]]), floats(1, 2)],
        [floats(2, 2), np.ones((1, 100_000), np.int64), floats(1, 100_000)],
        Refusal(("canvas", "places", "scattered")),
    ),
    "index_past_the_table": look_up("looked_up = Gather(table, tokens)", lambda i: TABLE[i], 4),
    "index_before_the_table": look_up("looked_up = Gather(table, tokens)", lambda i: TABLE[i], -5),
    "index_that_is_valid_in_32_bits": look_up("looked_up = Gather(table, tokens)", lambda i: TABLE[i], 2**32 + 1),
    "computed_index_past_the_table": look_up(
        "next = Add(tokens, one) looked_up = Gather(table, next)", lambda i: TABLE[i + 1], 3
    ),
    "integer_beyond_32_bits": Fault(
        "(int64[N,2] x) => (int64[] y) { y = Add(x, one) }",
        lambda x: x + 1,
        [np.array([[1, 2]])],
        [np.array([[2**40, -(2**33)]])],
        constants={"one": 1},
    ),
    "body_that_reads_a_decoded_value": Fault(
        """(float[N,2] x, bool on) => (float[] y) {
            codes = QuantizeLinear(x, step)  decoded = DequantizeLinear(codes, step)  turned = Transpose(decoded)
            y = If(on) <then_branch = t () => (float[] a) { a = Neg(turned) },
                        else_branch = e () => (float[] b) { b = Abs(turned) }> }""",
        lambda x, on: -x.T if on else x.T,
        [f32([[1, 2]]), np.array(True)],
        [f32([[3, 4], [5, 6]]), np.array(False)],
        constants={"step": f32(0.5)},
        has_ir_form=False,
    ),
    "mask_beyond_32_bits": Fault(
        "(int64[N,2] mask) => (float[] y) { y = Cast<to=1>(mask) }",
        f32,
        [np.array([[1, 0]])],
        [np.array([[2**40, 1]])],
    ),
}

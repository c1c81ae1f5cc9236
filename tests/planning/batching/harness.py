"""Planning a model, and comparing what its legs make of a batch with what they make of each call alone."""

import numpy as np
import onnxruntime

import hetero_async as ha
from hetero_async.formats.onnx.conversion import to_onnx
from hetero_devices.ort import OrtDevice
from tests.models import parse


class Omnivore(OrtDevice):
    """Claims every node, so that models which no runtime takes can be planned too."""

    def decline(self, node):
        return None

    def survey(self, model):
        return self.decline


CORE = ha.Core()
CORE.register_device("ANY", Omnivore())


def plan_of(source, opset=21, **options):
    """The plan for a model, a file, a protobuf or ONNX's text syntax."""
    return CORE.plan_model(parse(source, opset) if isinstance(source, str) else source, "ANY", **options)


def only_leg(source, opset=21, **options):
    (leg,) = plan_of(source, opset, **options).legs
    return leg


def session(model):
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(to_onnx(model).SerializeToString(), options, ["CPUExecutionProvider"])


def leg_runner(plan, leg, models=None):
    stages = [plan.stages[index] for index in leg.stages]
    sessions = [session(model) for model in models or [stage.model for stage in stages]]

    def run(blobs):
        blobs = dict(blobs)
        for stage, each in zip(stages, sessions, strict=True):
            feeds = {port.name: blobs[blob] for port, blob in zip(stage.inputs, stage.reads, strict=True)}
            blobs.update(zip(stage.writes, each.run(None, feeds), strict=True))
        return {blob: blobs[blob] for blob in leg.writes}

    return run


def rows_of(leg, call):
    """None if the call's blobs disagree, so that it would run alone."""
    rows = {call[blob].shape[axis] for blob in leg.reads if (axis := leg.batching.axes[blob]) is not None}
    return rows.pop() if len(rows) == 1 else None


def may_share(leg, calls):
    def common(call, blob):
        axis = leg.batching.axes[blob]
        return (
            (call[blob].shape, call[blob].tobytes()) if axis is None else tuple(np.delete(call[blob].shape, axis))
        )

    alike = all(len({common(call, blob) for call in calls}) == 1 for blob in leg.reads)
    return alike and all(rows_of(leg, call) for call in calls)


def run_together(plan, leg, calls):
    axes, rows = leg.batching.axes, np.array([rows_of(leg, call) for call in calls])
    joined = {
        blob: calls[0][blob] if axes[blob] is None else np.concatenate([call[blob] for call in calls], axes[blob])
        for blob in leg.reads
    }
    parts = {}
    for blob, whole in leg_runner(plan, leg, leg.batching.lifted)(joined).items():
        if axes[blob] is None:
            parts[blob] = [whole] * len(calls)
        else:
            parts[blob] = np.split(whole, rows.cumsum()[:-1] * whole.shape[axes[blob]] // rows.sum(), axes[blob])
    return [{blob: each[index] for blob, each in parts.items()} for index in range(len(calls))]


def check_batches(plan, calls, tolerance=1e-5):
    """Run the calls alone, and together in each leg that lets them. Returns how many legs did."""
    calls, shared = [dict(call) for call in calls], 0
    for leg in plan.legs:
        alone = list(map(leg_runner(plan, leg), calls))
        if leg.batching and may_share(leg, calls):
            shared += 1
            for expected, got in zip(alone, run_together(plan, leg, calls), strict=True):
                for blob in leg.writes:
                    np.testing.assert_allclose(got[blob], expected[blob], tolerance, tolerance, strict=True)
        for call, outputs in zip(calls, alone, strict=True):
            call.update(outputs)
    return shared


def random_calls(plan, rows=(1, 2, 1), seed=0, length=5):
    """Calls whose axes named N have these sizes. Inputs with neither such an axis nor one of size 1 are equal."""
    rng = np.random.default_rng(seed)
    is_fixed = not any("N" in port.shape for port in plan.inputs)

    def draw(port, count):
        shape = [count if dim == "N" else dim if isinstance(dim, int) else length for dim in port.shape]
        data = rng.normal(size=shape) if port.dtype.kind == "f" else rng.integers(0, 2, shape)
        return np.asarray(data, port.dtype)

    common = {port.name: draw(port, 1) for port in plan.inputs if (1 if is_fixed else "N") not in port.shape}
    return [{port.name: draw(port, count) for port in plan.inputs} | common for count in rows]

import pytest

import hetero_async as ha
from hetero_async import ops
from hetero_executors.ray import RayExecutor

pytestmark = pytest.mark.usefixtures("cluster")


def test_bytes_pass_between_remote_stages_unchanged():
    files = [b"\xff\x00", b"", bytes(range(256)) * 2000]
    joined = ops.concat([ops.parameter("n", "bytes"), [b"\x80\x00"]], axis=0)
    model = ha.Model(ops.python(lambda files: [each[::-1] for each in files], [joined], "bytes[m]"))
    with ha.compile_model(model, "HETERO:ORT,NUMPY", executor={0: RayExecutor(), 1: RayExecutor()}) as compiled:
        assert [stage.device for stage in compiled.plan.stages] == ["NUMPY", "PYTHON"]
        found = compiled.create_infer_request().infer_sync(files)[0].tolist()
    assert found == [each[::-1] for each in (*files, b"\x80\x00")]

"""A real server in a process of its own, and the files that it serves."""

import re
import signal
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from pathlib import Path

import httpx
import numpy as np
import psutil
import tritonclient.grpc
import tritonclient.http
from prometheus_client.parser import text_string_to_metric_families
from tritonclient.utils import np_to_triton_dtype

import hetero_async as ha
from hetero_async import ops
from hetero_async.serving.tensors import DTYPES

ROOT = Path(__file__).parent.parent.parent
PATIENCE = 60
COMMAND = [sys.executable, "-c", "from hetero_async.cli import main; main()", "serve"]


def until(condition):
    """For what happens in the other process, which can send no event."""
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return result


class Server:
    def __init__(self, *arguments):
        command = [*COMMAND, *map(str, arguments), "--http-port", "0", "--grpc-port", "0"]
        self.process = subprocess.Popen(command, stderr=subprocess.PIPE, text=True, cwd=ROOT)
        self.log = []
        self._reader = threading.Thread(target=lambda: [self.log.append(line) for line in self.process.stderr])
        self._reader.start()

    def connect(self):
        self.address, self.grpc_address = self.logged(r"listening on http://(\S+), and for gRPC on (\S+)").groups()
        self.web = httpx.Client(base_url=f"http://{self.address}", timeout=PATIENCE, trust_env=False)
        self.logged("serving ")

    def logged(self, pattern):
        found = until(lambda: re.search(pattern, "".join(self.log)) or not self._reader.is_alive())
        assert found is not True, "".join(self.log)
        return found

    def client(self, protocol):
        return Client(protocol, self.address if protocol is tritonclient.http else self.grpc_address)

    def post(self, model, x, **parameters):
        tensor = {"name": "x", "datatype": "FP32", "shape": np.shape(x), "data": x}
        return self.web.post(f"/v2/models/{model}/infer", json={"inputs": [tensor], "parameters": parameters})

    def control(self, code=0):
        return self.post("control", [code]).json()["outputs"][0]["data"]

    def metrics(self):
        families = text_string_to_metric_families(self.web.get("/metrics").text)
        return {(each.name, *sorted(each.labels.items())): each.value for f in families for each in f.samples}

    def pending(self, model):
        return self.metrics()["nv_inference_pending_request_count", ("model", model), ("version", "1")]

    def states(self, model):
        index = self.web.post("/v2/repository/index").json()
        return {entry["version"]: entry["state"] for entry in index if entry["name"] == model}

    def peak_memory(self):
        return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{self.process.pid}/status").read_text())[1]) * 1024

    def listeners(self):
        return {each.laddr.ip for each in psutil.Process(self.process.pid).net_connections() if not each.raddr}

    def stop(self):
        self.process.send_signal(signal.SIGTERM)
        code = self.process.wait(PATIENCE)
        self._reader.join()
        return code


@contextmanager
def running(*arguments):
    server = Server(*arguments)
    try:
        server.connect()
        yield server
        assert server.stop() == 0, "".join(server.log)
    finally:
        server.process.kill()


class Client:
    """One of Triton's clients, in its default mode."""

    def __init__(self, protocol, address):
        self.protocol, self.triton = protocol, protocol.InferenceServerClient(address)
        self.as_json = {"as_json": True} if protocol is tritonclient.grpc else {}

    def inputs(self, arrays, **keywords):
        tensors = []
        for name, array in arrays.items():
            datatype = "BF16" if array.dtype == DTYPES["BF16"] else np_to_triton_dtype(array.dtype)
            tensors.append(self.protocol.InferInput(name, list(array.shape), datatype))
            tensors[-1].set_data_from_numpy(array, **keywords)
        return tensors

    def infer(self, model, x, **keywords):
        return self.triton.infer(model, self.inputs(x if isinstance(x, dict) else {"x": np.float32(x)}), **keywords)


def scaling(factor):
    return ha.Model(ops.mul(ops.parameter(["batch", 3], name="x"), np.float32(factor), name="y"))


def counting(factor=1):
    """The sum of a sequence's inputs, times a factor."""
    total = ops.read_value([0.0], "total") + ops.parameter([1], name="x")
    return ha.Model(ops.mul(total, np.float32(factor), name="y"), sinks=[ops.assign(total, "total")])


def echoing():
    ports = [ops.parameter([None, None], dtype, name=name) for name, dtype in DTYPES.items()]
    return ha.Model([ops.identity(port, name=f"{name}_out") for name, port in zip(DTYPES, ports, strict=True)])


def install(folder, model, version=1, config=None):
    (folder / str(version)).mkdir(parents=True, exist_ok=True)
    ha.save_model(model, folder / str(version) / ("model.xml" if model.get_sinks() else "model.onnx"))
    if config:
        (folder / "config.pbtxt").write_text(config)

"""The peers of `benchmarks.servers`. Each runs this file as a script, in its own environment.

Each serves one model file with ONNX Runtime, under the file's name, and listens only on loopback.
"""

import asyncio
import json
import logging
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

HOST = "127.0.0.1"
DATATYPES = {"float32": "FP32", "int64": "INT64"}
ORT_TYPES = {"tensor(float)": np.float32, "tensor(int64)": np.int64}


class Setting(NamedTuple):
    workers: int = 1
    """PyTriton's instances, or the others' processes."""
    threads: int = 1
    """ONNX Runtime's, for each run."""
    batch: int = 1
    delay_us: int = 0
    pool: int = 0
    """For MLServer and KServe: the threads of the batcher in `Model.infer`. With none, runs block the loop."""
    form: str = "binary"
    """Or "JSON", or "ragged": Triton batches only equal shapes, so a sentence goes as one string of bytes."""
    tensor_store: bool = False
    """PyTriton's default. It passes tensors in shared memory, which is slow for small ones."""

    def __str__(self):
        changed = {name: value for name, value in self._asdict().items() if value != self._field_defaults[name]}
        return " ".join(name if value is True else f"{name}={value}" for name, value in changed.items()) or "plain"


def take_batch(waiting, limit):
    """Removes the oldest call, and others within a quarter of its length. A call is its inputs and a tag."""
    lengths = [next(iter(inputs.values())).shape[-1] for inputs, _ in waiting]
    near = [index for index, length in enumerate(lengths) if abs(length - lengths[0]) <= lengths[0] / 4][:limit]
    return [waiting.pop(index) for index in reversed(near)]


class Model:
    """It loads at its first use, since KServe pickles it for each of its processes."""

    def __init__(self, path, setting):
        self.path, self.name, self.setting = path, Path(path).stem, setting
        self.waiting, self.idle = [], setting.pool

    @cached_property
    def session(self):
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.log_severity_level, options.intra_op_num_threads = 3, self.setting.threads
        # Threads that spin on after a run would take a core from the server's own work.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        return onnxruntime.InferenceSession(self.path, options, providers=["CPUExecutionProvider"])

    @cached_property
    def outputs(self):
        return [port.name for port in self.session.get_outputs()]

    @cached_property
    def pool(self):
        return ThreadPoolExecutor(self.setting.pool)

    def run(self, inputs):
        return dict(zip(self.outputs, self.session.run(None, inputs), strict=True))

    def run_batch(self, requests):
        """Pads sentences to the longest, and cuts their answers back."""
        if len(requests) == 1:
            return [self.run(requests[0])]
        lengths = [next(iter(inputs.values())).shape[-1] for inputs in requests]
        feed = {name: np.zeros((len(requests), max(lengths)), array.dtype) for name, array in requests[0].items()}
        for row, inputs in enumerate(requests):
            for name, array in inputs.items():
                feed[name][row, : lengths[row]] = array
        outputs = self.run(feed).items()
        return [
            {name: array[row, None, :length] if array.ndim > 2 else array[row, None] for name, array in outputs}
            for row, length in enumerate(lengths)
        ]

    async def infer(self, inputs):
        """MLServer's batcher cannot pad, and KServe's runs only in Kubernetes, so both may use this one."""
        if not self.setting.pool:
            return self.run(inputs)
        self.waiting.append((inputs, done := asyncio.get_running_loop().create_future()))
        if self.idle:
            self.idle -= 1
            self.work = asyncio.create_task(self.run_waiting())
        return await done

    async def run_waiting(self):
        while self.waiting:
            requests, futures = zip(*take_batch(self.waiting, self.setting.batch), strict=True)
            answers = await asyncio.get_running_loop().run_in_executor(self.pool, self.run_batch, requests)
            for done, outputs in zip(futures, answers, strict=True):
                if not done.cancelled():
                    done.set_result(outputs)
        self.idle += 1


def pytriton(model, http_port, grpc_port):
    import sysconfig

    from pytriton.decorators import batch
    from pytriton.model_config import DynamicBatcher, ModelConfig, Tensor
    from pytriton.triton import Triton, TritonConfig, TritonSecurityConfig

    # Triton's Python back end must find this interpreter and its library.
    for variable, folder in (
        ("PATH", Path(sys.executable).parent),
        ("LD_LIBRARY_PATH", sysconfig.get_config_var("LIBDIR")),
    ):
        os.environ[variable] = os.pathsep.join(filter(None, [str(folder), os.environ.get(variable)]))
    setting = model.setting
    batching = setting.batch > 1
    os.environ["PYTRITON_NO_TENSORSTORE"] = "" if setting.tensor_store else "1"

    def tensor(port):
        shape = tuple(size if isinstance(size, int) else -1 for size in port.shape)
        return Tensor(name=port.name, dtype=ORT_TYPES[port.type], shape=shape[1:] if batching else shape)

    def one_by_one(requests):
        return [model.run(request.data) for request in requests]

    @batch
    def stacked(**inputs):
        return model.run(inputs)

    def padded(requests):
        waiting = [
            ({name: np.frombuffer(array.item(), np.int64)[None] for name, array in request.items()}, index)
            for index, request in enumerate(requests)
        ]
        answers = {}
        while waiting:
            inputs, indices = zip(*take_batch(waiting, setting.batch), strict=True)
            answers.update(zip(indices, model.run_batch(inputs), strict=True))
        return [answers[index] for index in range(len(requests))]

    infer, inputs = stacked if batching else one_by_one, list(map(tensor, model.session.get_inputs()))
    if setting.form == "ragged":
        infer, inputs = padded, [Tensor(name=each.name, dtype=object, shape=(1,)) for each in inputs]
    batcher = DynamicBatcher(max_queue_delay_microseconds=setting.delay_us)
    config = TritonConfig(
        http_address=HOST, http_port=http_port, grpc_address=HOST, grpc_port=grpc_port, allow_metrics=False
    )
    # perf_analyzer reads the statistics, which by default need a token.
    security = TritonSecurityConfig(
        restricted_endpoints=sorted({*TritonSecurityConfig().restricted_endpoints} - {"statistics"})
    )
    with Triton(config=config, security_config=security, workspace=f"pytriton-{http_port}") as triton:
        triton.bind(
            model.name,
            [infer] * setting.workers,
            inputs,
            list(map(tensor, model.session.get_outputs())),
            config=ModelConfig(batching=batching, max_batch_size=setting.batch, batcher=batcher),
        )
        triton.serve()


def mlserver(model, http_port, grpc_port):
    import uvloop
    from mlserver import MLServer, ModelSettings, Settings

    setting = model.setting
    settings = Settings(
        host=HOST,
        http_port=http_port,
        grpc_port=grpc_port,
        # With none, the model runs in the server's own process.
        parallel_workers=setting.workers if setting.workers > 1 else 0,
        debug=False,
        gzip_enabled=False,
        metrics_endpoint=None,
    )
    batching = {} if setting.pool else {"max_batch_size": setting.batch, "max_batch_time": setting.delay_us / 1e6}
    served = ModelSettings(name=model.name, implementation=MLServerModel, **batching)

    async def serve():
        await MLServer(settings).start([served])

    uvloop.run(serve())


def kserve(model, http_port, grpc_port):
    import uvicorn
    import uvloop
    from kserve import ModelServer

    # It has no option for its address.
    make_config = uvicorn.Config
    uvicorn.Config = lambda app, **options: make_config(app, **options | {"host": HOST, "access_log": False})
    uvloop.install()
    asyncio.set_event_loop(uvloop.new_event_loop())
    served = KServeModel(model.name)
    served.ready = True
    workers = model.setting.workers
    ModelServer(http_port, workers=workers, enable_grpc=False, enable_latency_logging=False).start([served])


# The servers' worker processes look for these classes by name. KServe's import this file again to do so.
if __name__ in ("__main__", "__mp_main__"):
    peer, path, setting, *ports = sys.argv[1:]
    MODEL = Model(path, Setting(*json.loads(setting)))
    logging.disable(logging.INFO)

    if peer == "mlserver":
        from mlserver import MLModel
        from mlserver.codecs import NumpyCodec
        from mlserver.types import InferenceResponse

        class MLServerModel(MLModel):
            async def predict(self, payload):
                outputs = await MODEL.infer({each.name: NumpyCodec.decode_input(each) for each in payload.inputs})
                tensors = [NumpyCodec.encode_output(name, array) for name, array in outputs.items()]
                return InferenceResponse(model_name=self.name, outputs=tensors)

    if peer == "kserve":
        from kserve import InferOutput, InferResponse
        from kserve import Model as BaseModel

        class KServeModel(BaseModel):
            async def predict(self, payload, headers=None):
                outputs = await MODEL.infer({each.name: each.as_numpy() for each in payload.inputs})
                tensors = [
                    InferOutput(name, list(array.shape), DATATYPES[array.dtype.name], array)
                    for name, array in outputs.items()
                ]
                binary = MODEL.setting.form == "binary"
                return InferResponse(payload.id or "", self.name, tensors, use_binary_outputs=binary)


if __name__ == "__main__":
    globals()[peer](MODEL, *map(int, ports))

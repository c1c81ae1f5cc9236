"""TORCH against the same networks in eager PyTorch, both in float32 with TF32 off.

`python -m benchmarks.gpu [TORCH.cuda | TORCH.cpu]`. The targets are for a GPU.
"""

import asyncio
import io
import sys
import warnings

import batched
import numpy as np
import torch
import transformers

import hetero_async as ha
from hetero_async import ops
from tests.models import download, tokenize

ROUNDS = 3
SENTENCE = "Many requests move through the stages at once, and the event loop stays free."


class FirstOutput(torch.nn.Module):
    def __init__(self, network, names):
        super().__init__()
        self.network, self.names = network, names

    def forward(self, *tensors):
        return self.network(**dict(zip(self.names, tensors, strict=True)))[0]


def pretrained(kind, repository, request):
    download(repository, "config.json")
    network = kind.from_pretrained(download(repository, "model.safetensors").parent)
    return FirstOutput(network, list(request)).eval(), request


def workloads():
    """Each is a network and the inputs of one request."""
    image = {"pixel_values": np.random.default_rng(0).standard_normal((1, 3, 224, 224), np.float32)}
    return {
        "MiniLM": pretrained(
            transformers.AutoModel, "sentence-transformers/all-MiniLM-L6-v2", tokenize([SENTENCE])
        ),
        "ResNet-50": pretrained(transformers.AutoModelForImageClassification, "microsoft/resnet-50", image),
    }


def exported(network, request):
    file, names = io.BytesIO(), list(request)
    example = tuple(torch.from_numpy(np.concatenate([array, array])) for array in request.values())
    axes = {name: {0: "batch"} for name in names}
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        torch.onnx.export(
            network, example, file, input_names=names, dynamic_axes=axes, dynamo=False, opset_version=17
        )
    return ha.read_model(file.getvalue())


def eager(network, where):
    """A function from a list of requests to the list of their results."""
    network.to(where)

    @torch.inference_mode()
    def run(requests):
        columns = zip(*(request.values() for request in requests), strict=True)
        result = network(*(torch.from_numpy(np.concatenate(column)).to(where) for column in columns))
        return np.split(result.cpu().numpy(), len(requests))

    return run


async def rate(call, callers, seconds):
    """Requests per second in a closed loop. Every call that was started counts, with the time that it took."""
    start = time.perf_counter()

    async def caller():
        count = 0
        while not count or time.perf_counter() - start < seconds:
            await call()
            count += 1
        return count

    return sum(await asyncio.gather(*(caller() for _ in range(callers)))) / (time.perf_counter() - start)


async def race(calls, callers, seconds):
    """Median rates, after a round to warm up."""
    rounds = [[await rate(call, callers, seconds) for call in calls] for _ in range(1 + ROUNDS)]
    return [statistics.median(rates) for rates in zip(*rounds[1:], strict=True)]


def check(found, expected):
    np.testing.assert_allclose(found, expected, atol=1e-3 * np.abs(expected).max())


async def against_eager(name, model, run, request, device, seconds, crowd):
    expected = run([request])[0]
    in_batches = batched.aio.dynamically(run, batch_size=32, timeout_ms=1)
    peers = [
        ("`asyncio.to_thread`", 1, lambda: asyncio.to_thread(run, [request])),
        ("`batched`", crowd, lambda: in_batches(request)),
    ]
    async with await ha.compile_model_async(model, device) as compiled:
        for peer, callers, call in peers:
            ours, theirs = await race([lambda: compiled.infer(request), call], callers, seconds)
            for outputs in await asyncio.gather(*(compiled.infer(request) for _ in range(callers))):
                check(outputs[0], expected)
            print(f"| {name} | {callers} | {ours:,.1f} | {theirs:,.1f} ({peer}) | {ours / theirs:.2f}x | 2x |")


async def with_python_stage(name, model, request, device, seconds, crowd):
    """The body on the device, then a Python function, then the last layer on the CPU."""
    devices, host = ("HETERO:GPU,CPU", "CPU") if "cuda" in device.lower() else (f"HETERO:{device},NUMPY", "NUMPY")
    last = [node for node in model.get_ordered_ops() if node.op_type == "Gemm"][-1]
    features, *weights = last.inputs
    last.inputs = [ops.python(np.tanh, [features], features), *weights]
    last.affinity = host
    async with await ha.compile_model_async(model, devices) as compiled:
        blobs, calls = dict(request), [lambda: compiled.infer(request)]
        for stage in compiled.stages:
            calls.append(lambda stage=stage, given=blobs: stage.infer(given))
            blobs = await stage.infer(blobs)
        whole, *stages = await race(calls, crowd, seconds)
        check((await compiled.infer(request))[0], blobs[compiled.outputs[0].name])
    row = f"{whole:,.1f} | {min(stages):,.1f} (its slowest stage) | {whole / min(stages):.2f}x"
    print(f"| {name} with a Python stage | {crowd} | {row} | 0.9x |")


async def main(device, networks, seconds=1.5, crowd=64):
    where = device.partition(".")[2] or "cpu"
    hardware = torch.cuda.get_device_name(where) if where.startswith("cuda") else "the CPU, where no target applies"
    print(f"{device}, PyTorch {torch.__version__}, on {hardware}\n")
    print("| Model | Callers | Ours (requests/s) | Peer | Ratio | Target |\n|---|---|---|---|---|---|")
    for name, (network, request) in networks.items():
        model = exported(network, request)
        await against_eager(name, model, eager(network, where), request, device, seconds, crowd)
    await with_python_stage(name, model, request, device, seconds, crowd)


if __name__ == "__main__":
    torch.backends.cudnn.conv.fp32_precision = "ieee"
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    has_gpu = torch.cuda.is_available()
    chosen = sys.argv[1] if len(sys.argv) > 1 else "TORCH.cuda" if has_gpu else "TORCH.cpu"
    asyncio.run(main(chosen, workloads(), crowd=64 if "cuda" in chosen else 8))

"""TORCH against the same networks in eager PyTorch, both in float32 with TF32 off.

`python -m benchmarks.gpu [TORCH.cuda | TORCH.cpu]`. The targets are for a GPU.
"""

import asyncio
import io
import sys
import warnings
from functools import partial

import batched
import numpy as np
import torch
import transformers
from torch.nn.utils.rnn import pad_sequence

import hetero_async as ha
from benchmarks.load import print_table, race
from benchmarks.workloads import MIXED_LENGTHS, sentences
from hetero_async import ops
from tests.decoders import PRETRAINED, real
from tests.models import download, tokenize

SENTENCE = "Many requests move through the stages at once, and the event loop stays free."


class FirstOutput(torch.nn.Module):
    def __init__(self, network, names):
        super().__init__()
        self.network, self.names = network, names

    def forward(self, *tensors):
        return self.network(**dict(zip(self.names, tensors, strict=True)))[0]


def pretrained(kind, repository, requests):
    download(repository, "config.json")
    network = kind.from_pretrained(download(repository, "model.safetensors").parent)
    return FirstOutput(network, list(requests[0])).eval(), requests


def workloads():
    """Each is a network and the requests that its callers send."""
    image = {"pixel_values": np.random.default_rng(0).standard_normal((1, 3, 224, 224), np.float32)}
    minilm = partial(pretrained, transformers.AutoModel, "sentence-transformers/all-MiniLM-L6-v2")
    return {
        "MiniLM": minilm([tokenize([SENTENCE])]),
        "MiniLM, mixed lengths": minilm(sentences(MIXED_LENGTHS).requests),
        "ResNet-50": pretrained(transformers.AutoModelForImageClassification, "microsoft/resnet-50", [image]),
    }


def exported(network, request):
    file, names = io.BytesIO(), list(request)
    example = tuple(torch.from_numpy(np.concatenate([array, array])) for array in request.values())
    axes = {name: {0: "batch"} | ({1: "length"} if request[name].ndim == 2 else {}) for name in names}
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
        rows = ([torch.from_numpy(array[0]) for array in column] for column in columns)
        result = network(*(pad_sequence(each, batch_first=True).to(where) for each in rows))
        return np.split(result.cpu().numpy(), len(requests))

    return run


def check(found, expected):
    np.testing.assert_allclose(found, expected, atol=1e-3 * np.abs(expected).max())


async def against_eager(name, model, run, requests, device, seconds, crowd):
    request = requests[0]
    expected = run([request])[0]
    in_batches = batched.aio.dynamically(run, batch_size=32, timeout_ms=1)
    peers = [
        ("`asyncio.to_thread`", 1, lambda request: asyncio.to_thread(run, [request])),
        ("`batched`", crowd, in_batches),
    ]
    async with await ha.compile_model_async(model, device) as compiled:
        await compiled.warm_up(request)
        for peer, callers, infer in peers:
            ours, theirs = (await race({"ours": compiled.infer, peer: infer}, requests, callers, seconds)).values()
            for outputs in await asyncio.gather(*(compiled.infer(request) for _ in range(callers))):
                check(outputs[0], expected)
            yield name, callers, f"{ours:,.1f}", f"{theirs:,.1f} ({peer})", f"{ours / theirs:.2f}x", "2x"


async def with_python_stage(name, model, request, device, seconds, crowd):
    """The body on the device, then a Python function, then the last layer on the CPU."""
    devices, host = ("HETERO:GPU,CPU", "CPU") if "cuda" in device.lower() else (f"HETERO:{device},NUMPY", "NUMPY")
    last = [node for node in model.get_ordered_ops() if node.op_type == "Gemm"][-1]
    features, *weights = last.inputs
    last.inputs = [ops.python(np.tanh, [features], features), *weights]
    last.affinity = host
    async with await ha.compile_model_async(model, devices) as compiled:
        blobs, contenders = dict(request), {"whole": compiled.infer}
        for stage in compiled.stages:
            contenders[stage.index] = lambda request, stage=stage, given=blobs: stage.infer(given)
            blobs = await stage.infer(blobs)
        whole, *stages = (await race(contenders, [request], crowd, seconds)).values()
        check((await compiled.infer(request))[0], blobs[compiled.outputs[0].name])
    rates = f"{whole:,.1f}", f"{min(stages):,.1f} (its slowest stage)"
    return f"{name} with a Python stage", crowd, *rates, f"{whole / min(stages):.2f}x", "0.9x"


async def against_generate(device, where, crowd, prompt=32, answer=32):
    """SmolLM2's tokens per second. The peer has all the users' prompts at once, and of one length, as one batch."""
    network = transformers.AutoModelForCausalLM.from_pretrained(PRETRAINED["smollm2"], dtype=torch.float32).to(
        where
    )
    prompts = np.random.default_rng(0).integers(100, 40_000, (crowd, prompt))

    async def ours(users):
        async def reply(ids):
            return [token async for token in decoder.generate(ids.tolist(), max_new_tokens=answer, stop_ids=())]

        return await asyncio.gather(*map(reply, prompts[:users]))

    async def theirs(users):
        ids = torch.from_numpy(prompts[:users]).to(where)
        options = {"max_new_tokens": answer, "do_sample": False, "eos_token_id": None}
        return network.generate(ids, attention_mask=torch.ones_like(ids), **options)[:, prompt:].tolist()

    async with await ha.compile_decoder_async(real("smollm2"), device) as decoder:
        for users in (1, crowd):
            assert (await ours(users))[0] == (await theirs(users))[0]
            rates = await race({"ours": ours, "theirs": theirs}, [users], 1, seconds=0.1)
            own, peer = (users * answer * rate for rate in rates.values())
            yield "SmolLM2, tokens", users, f"{own:,.1f}", f"{peer:,.1f} (`generate`)", f"{own / peer:.2f}x", "2x"


async def main(device, networks, seconds=1.0, crowd=64, generates=False):
    where = device.partition(".")[2] or "cpu"
    hardware = torch.cuda.get_device_name(where) if where.startswith("cuda") else "the CPU, where no target applies"
    print(f"{device}, PyTorch {torch.__version__}, on {hardware}\n")
    rows = []
    for name, (network, requests) in networks.items():
        model, run = exported(network, requests[0]), eager(network, where)
        rows += [row async for row in against_eager(name, model, run, requests, device, seconds, crowd)]
    rows.append(await with_python_stage(name, model, requests[0], device, seconds, crowd))
    if generates:
        rows += [row async for row in against_generate(device, where, min(crowd, 16))]
    print_table(["model", "callers", "ours, calls/s", "peer", "ratio", "target"], rows)


if __name__ == "__main__":
    torch.backends.cudnn.conv.fp32_precision = "ieee"
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    has_gpu = torch.cuda.is_available()
    chosen = sys.argv[1] if len(sys.argv) > 1 else "TORCH.cuda" if has_gpu else "TORCH.cpu"
    asyncio.run(main(chosen, workloads(), crowd=64 if "cuda" in chosen else 8, generates=True))

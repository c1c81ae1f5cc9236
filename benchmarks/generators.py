"""The contenders of `benchmarks.generation`. Each runs this file as a script, in its own environment.

A contender takes an export's folder and a number of users. It gives a function from jobs, which are pairs of a
prompt and a number of tokens, to their greedy answers. Stop ids are ignored, so all do the same work.
"""

import asyncio
import itertools
import json
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from time import perf_counter

import numpy as np

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()


def model_settings(folder):
    if (built := Path(folder, "genai_config.json")).exists():
        return json.loads(built.read_text())["model"]
    return json.loads(Path(folder, "config.json").read_text())


def make_jobs(folder, count, seed=0):
    """Prompts of 16 to 128 tokens, and answers of 32 to 96. A longer list begins with the shorter one."""
    generator, vocabulary = np.random.default_rng(seed), model_settings(folder)["vocab_size"]

    def job():
        length = int(np.clip(generator.lognormal(3.8, 0.5), 16, 128))
        return (generator.integers(1000, 20000, length) % vocabulary).tolist(), int(generator.integers(32, 97))

    return [job() for _ in range(count)]


async def serve(decoder, jobs, users):
    """Each user takes the next job as soon as its last is answered."""
    waiting, answers = iter(enumerate(jobs)), [None] * len(jobs)

    async def user():
        for index, (prompt, count) in waiting:
            answers[index] = [token async for token in decoder.generate(prompt, count, stop_ids=())]

    await asyncio.gather(*(user() for _ in range(users)))
    return answers


def ours(folder, users):
    import hetero_async as ha

    decoder = ha.compile_decoder(folder)
    return lambda jobs: asyncio.run(serve(decoder, jobs, users))


def _threads_each(users):
    """One user has all the cores. More users have one each, and take turns."""
    return CORES // min(users, CORES)


def _in_threads(answer, users):
    pool = ThreadPoolExecutor(min(users, CORES))
    return lambda jobs: list(pool.map(answer, *zip(*jobs, strict=True)))


def plain_ort(folder, users):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 3, _threads_each(users)
    session = onnxruntime.InferenceSession(str(Path(folder, "model.onnx")), options)
    shapes = {port.name: port.shape for port in session.get_inputs()}
    head_size = model_settings(folder).get("decoder", {}).get("head_size")
    empty = {
        name: np.zeros((1, shape[1], 0, head_size or shape[3]), np.float32)
        for name, shape in shapes.items()
        if name.startswith("past")
    }
    outputs = ["logits", *(name.replace("past_key_values", "present") for name in empty)]

    def answer(prompt, count):
        cache, new, tokens = empty, prompt, []
        for total in range(len(prompt), len(prompt) + count):
            inputs = {"input_ids": np.int64([new]), "attention_mask": np.ones((1, total), np.int64)}
            if "position_ids" in shapes:
                inputs["position_ids"] = np.arange(total - len(new), total)[None]
            logits, *present = session.run(outputs, inputs | cache)
            cache, new = dict(zip(empty, present, strict=True)), [int(logits[0, -1].argmax())]
            tokens += new
        return tokens

    return _in_threads(answer, users)


def ort_genai(folder, users):
    import onnxruntime_genai as genai

    config = genai.Config(folder)
    decoder = {"session_options": {"intra_op_num_threads": _threads_each(users)}}
    # It cannot ignore its stop id, so it is given a rare one.
    config.overlay(
        json.dumps({"model": {"decoder": decoder, "eos_token_id": model_settings(folder)["vocab_size"] - 1}})
    )
    model = genai.Model(config)

    def answer(prompt, count):
        parameters = genai.GeneratorParams(model)
        parameters.set_search_options(max_length=len(prompt) + count, do_sample=False)
        generator = genai.Generator(model, parameters)
        generator.append_tokens(np.int32(prompt))
        while not generator.is_done():
            generator.generate_next_token()
        return generator.get_sequence(0)[len(prompt) :].tolist()

    return _in_threads(answer, users)


def openvino_genai(folder, users):
    import openvino
    import openvino_genai as genai

    exact = {"INFERENCE_PRECISION_HINT": "f32", "KV_CACHE_PRECISION": "f32"}
    pipeline, numbers = (
        genai.ContinuousBatchingPipeline(folder, genai.SchedulerConfig(), "CPU", exact),
        itertools.count(),
    )

    def run(jobs):
        handles, running = [], []
        while len(handles) < len(jobs) or running:
            for prompt, count in jobs[len(handles) : len(handles) + users - len(running)]:
                config = genai.GenerationConfig(max_new_tokens=count, ignore_eos=True)
                handles.append(pipeline.add_request(next(numbers), openvino.Tensor(np.int64([prompt])), config))
                running.append(handles[-1])
            pipeline.step()
            running = [handle for handle in running if handle.get_status() == genai.GenerationStatus.RUNNING]
        return [list(handle.read_all()[0].generated_ids) for handle in handles]

    return run


def measure(contender, folder, users, count):
    """After a round that warms it up with as many users."""
    run = contender(folder, users)
    run([(prompt, 16) for prompt, _ in make_jobs(folder, min(2 * users, count), seed=1)])
    jobs, start = make_jobs(folder, count), perf_counter()
    answers = run(jobs)
    return {"rate": sum(map(len, answers)) / (perf_counter() - start), "answers": answers}


if __name__ == "__main__":
    sys.modules["openvino_telemetry"] = None  # the other switches are inherited, in the environment
    name, folder, users, count = sys.argv[1:]
    print(json.dumps(measure(globals()[name], folder, int(users), int(count))))

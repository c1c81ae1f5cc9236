"""Text generation, on exports of one float32 model: tokens per second, a long prompt among short ones, and memory.

Give the folders that optimum, onnxruntime-genai's builder and optimum-intel wrote, or some of them. The two GenAI
packages need environments of their own, so they take part only if their interpreters are given.
"""

import argparse
import asyncio
import json
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from time import perf_counter

import numpy as np

from benchmarks import generators
from benchmarks.generators import CORES, make_jobs, serve
from benchmarks.load import background_work, print_table

EXPORTS = ["optimum", "builder", "ir"]
CONTENDERS = {
    # The title, the exports that it takes, and whether its users share runs.
    "plain_ort": ("ONNX Runtime", ["optimum", "builder"], False),
    "ort_genai": ("onnxruntime-genai", ["builder"], False),
    "openvino_genai": ("OpenVINO GenAI", ["ir"], True),
    "ours": ("hetero-async", EXPORTS, True),
}
TARGETS = {1: "1.25x the best", 16: "1.25x OpenVINO GenAI, 6x ONNX Runtime"}
FEWEST_JOBS = 6
HELD_PROMPT, HELD_ANSWER = 192, 48


def throughput(arguments, folders):
    """Answers are compared with the first that any row gave to the same job."""
    expected = {}
    pythons = {"ort_genai": arguments.ort_genai_python, "openvino_genai": arguments.openvino_genai_python}
    for users in arguments.users:
        for name, (title, exports, shares_runs) in CONTENDERS.items():
            python = pythons.get(name, sys.executable)
            # Users who only take turns are no faster for being many, and would take minutes.
            jobs = max(FEWEST_JOBS, arguments.jobs_per_user * (users if shares_runs else min(users, 2 * CORES)))
            for export in filter(folders.get, exports) if python and name in arguments.contenders else ():
                command = [python, "-P", generators.__file__, name, folders[export], str(users), str(jobs)]
                result = json.loads(subprocess.check_output(command).splitlines()[-1])
                same = [expected[job] == answer for job, answer in enumerate(result["answers"]) if job in expected]
                expected = dict(enumerate(result["answers"])) | expected
                agreement = f"{sum(same)} of {len(same)}" if same else ""
                target = TARGETS.get(users, "") if name == "ours" else ""
                yield [users, title, export, f"{result['rate']:.0f}", agreement, target]


async def long_prompt(decoder, folder, users, length):
    """The others' times between tokens, with nothing arriving and then while the prompt is read."""
    gaps = []

    async def user(prompt):
        last = None
        async for _ in decoder.generate(prompt, 2000, stop_ids=()):
            now = perf_counter()
            if last:
                gaps.append(now - last)
            last = now

    async def some_tokens():
        gaps.clear()
        while len(gaps) < 20 * users and not any(task.done() for task in tasks):
            await asyncio.sleep(0.005)
        return gaps.copy()

    prompts = [prompt for prompt, _ in make_jobs(folder, users)]
    tasks = [asyncio.create_task(user(prompt)) for prompt in prompts]
    await some_tokens()  # their own prompts are read meanwhile
    before = np.median(await some_tokens())
    gaps.clear()
    start = perf_counter()
    await serve(decoder, [(np.resize(prompts[0], length), 1)], 1)
    seconds, during = perf_counter() - start, np.percentile(gaps, [50, 95, 100])
    for task in tasks:
        task.cancel()
    await asyncio.wait(tasks)
    slowed = (f"{gap * 1e3:.1f} ({gap / before:.1f}x)" for gap in during)
    return [f"{before * 1e3:.1f}", *slowed, f"{seconds:.1f}", "3x at most"]


async def memory(decoder, folder, users):
    """Every stream stops one token short of its end, so that all the caches are held at once."""
    import psutil

    from tests.decoders import step_inputs

    async def hold(prompt):
        stream = decoder.generate(np.resize(prompt, HELD_PROMPT), HELD_ANSWER + 1, stop_ids=())
        for _ in range(HELD_ANSWER):
            await anext(stream)
        return stream

    request = decoder.compiled.create_infer_request()
    await request.infer(step_inputs([port.name for port in decoder.compiled.inputs], [1]))
    position_bytes = sum(variable.state.nbytes for variable in request.query_state())
    request.reset_state()
    await background_work()  # it frees memory, which would hide the growth
    before = psutil.Process().memory_info().rss
    streams = await asyncio.gather(*(hold(prompt) for prompt, _ in make_jobs(folder, users)))
    grown = psutil.Process().memory_info().rss - before
    true_size = len(streams) * (HELD_PROMPT + HELD_ANSWER - 1) * position_bytes
    return [f"{true_size / 1e6:.0f}", f"{grown / 1e6:.0f}", f"{grown / true_size:.2f}x", "1.5x at most"]


def warmed(measure, folder, users, *arguments):
    """Runs in the child. The warm-up's caches are short, so that they leave little memory to use again."""
    import hetero_async as ha

    async def run():
        async with ha.compile_decoder(folder) as decoder:
            await serve(decoder, [(prompt[:8], 6) for prompt, _ in make_jobs(folder, 2 * users, seed=1)], users)
            return await measure(decoder, folder, users, *arguments)

    return asyncio.run(run())


def rows(measure, folders, users, *arguments):
    for export, folder in folders.items():
        with ProcessPoolExecutor(1, get_context("spawn")) as child:
            yield [export, *child.submit(warmed, measure, folder, users, *arguments).result()]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for export in EXPORTS:
        parser.add_argument(f"--{export}", metavar="FOLDER")
    parser.add_argument("--ort-genai-python", metavar="INTERPRETER")
    parser.add_argument("--openvino-genai-python", metavar="INTERPRETER")
    tables = ["throughput", "long-prompt", "memory"]
    parser.add_argument("--tables", nargs="+", choices=tables, default=tables)
    parser.add_argument("--contenders", nargs="+", choices=CONTENDERS, default=CONTENDERS)
    parser.add_argument("--users", nargs="+", type=int, default=[1, 4, 16, 64], help="for the throughput")
    parser.add_argument("--jobs-per-user", type=int, default=3)
    parser.add_argument("--others", type=int, default=16, help="the users in the other two tables")
    parser.add_argument("--long-prompt", type=int, default=2000, metavar="TOKENS")
    arguments = parser.parse_args()
    if not (folders := {export: folder for export in EXPORTS if (folder := getattr(arguments, export))}):
        parser.error("give at least one export")
    if "throughput" in arguments.tables:
        header = ["Users", "Contender", "Export", "Output tokens per second", "Same answers", "Target"]
        print_table(header, throughput(arguments, folders))
        print()
    if "long-prompt" in arguments.tables:
        title = f"A prompt of {arguments.long_prompt} tokens among {arguments.others} users"
        header = [title, "Between tokens before, ms", "During: p50", "p95", "max", "Its first token, s", "Target"]
        print_table(header, rows(long_prompt, folders, arguments.others, arguments.long_prompt))
        print()
    if "memory" in arguments.tables:
        header = [f"Memory, {arguments.others} users", "Caches, MB", "Resident growth, MB", "Ratio", "Target"]
        print_table(header, rows(memory, folders, arguments.others))


if __name__ == "__main__":
    main()

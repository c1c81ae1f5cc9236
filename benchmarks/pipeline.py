"""The ranking example as one compiled model, beside the same steps chained by hand with `to_thread`."""

import asyncio
import random
import time
from statistics import median

import numpy as np
import onnxruntime as ort

import hetero_async as ha
from examples import ranking_pipeline as example
from tests.models import minilm

CALLERS, QUESTIONS, ROUNDS = 64, 512, 5


def by_hand(index, threads):
    tokenize, options = example.load_tokenizer(), ort.SessionOptions()
    options.intra_op_num_threads = threads
    session = ort.InferenceSession(minilm(), options)

    async def rank(question):
        ids, mask, types = await asyncio.to_thread(tokenize, np.array([question], object))
        feed = {"input_ids": ids, "attention_mask": mask, "token_type_ids": types}
        (tokens,) = await asyncio.to_thread(session.run, None, feed)
        total = (tokens * mask[..., None].astype(np.float32)).sum(1)
        queries = total / np.linalg.norm(total, axis=-1, keepdims=True)
        titles, vectors = await index.look_up(queries)
        scores = vectors[0] @ queries[0]
        order = np.argsort(-scores)[: example.RANKED]
        return titles[0, order], scores[order]

    return rank


async def serve(rank, questions):
    """Questions per second, and the answers."""
    waiting, answers = iter(enumerate(questions)), [None] * len(questions)

    async def caller():
        for position, question in waiting:
            answers[position] = await rank(question)

    start = time.perf_counter()
    await asyncio.gather(*(caller() for _ in range(CALLERS)))
    return len(questions) / (time.perf_counter() - start), answers


async def main():
    rng, words = random.Random(0), " ".join(example.ARTICLES).split()
    questions = [" ".join(rng.choices(words, k=rng.randint(3, 12))) for _ in range(QUESTIONS)]
    index = await example.Index.of(example.ARTICLES)
    with ha.compile_model(example.ranking_model(index)) as compiled:

        async def ours(question):
            outputs = await compiled.infer({"text": [question]})
            return outputs["titles"][0], outputs["scores"][0]

        ways = {
            "one compiled model": ours,
            "`to_thread`, default session": by_hand(index, threads=0),
            "`to_thread`, one thread per call": by_hand(index, threads=1),
        }
        rates, answers = {name: [] for name in ways}, {}
        for _ in range(ROUNDS):
            for name, rank in ways.items():
                rate, answers[name] = await serve(rank, questions)
                rates[name].append(rate)
    (our_name, our_rate), *peers = ((name, median(each)) for name, each in rates.items())
    print(f"| {CALLERS} callers | Questions/s | Ours / this | Target |\n|---|---|---|---|")
    print(f"| {our_name} | {our_rate:.0f} | | |")
    for name, rate in peers:
        for (titles, scores), (their_titles, their_scores) in zip(answers[our_name], answers[name], strict=True):
            np.testing.assert_allclose(scores, their_scores, atol=1e-4)
            assert set(titles) == set(their_titles)
        print(f"| {name} | {rate:.0f} | {our_rate / rate:.2f}x | 1x |")


if __name__ == "__main__":
    asyncio.run(main())

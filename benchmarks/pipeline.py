"""The ranking example as one compiled model, beside the same steps chained by hand with `to_thread`."""

import asyncio
import random

import numpy as np

import hetero_async as ha
from benchmarks.load import print_table, race
from benchmarks.peers import ort_session
from examples import ranking_pipeline as example
from tests.models import minilm

CALLERS, QUESTIONS, SECONDS = 64, 512, 2.0


def by_hand(index, threads):
    tokenize, session = example.load_tokenizer(), ort_session(minilm(), threads)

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


async def check(ours, peer, questions):
    answers = [await asyncio.gather(*map(rank, questions)) for rank in (ours, peer)]
    for (titles, scores), (their_titles, their_scores) in zip(*answers, strict=True):
        np.testing.assert_allclose(scores, their_scores, atol=1e-4)
        assert set(titles) == set(their_titles)


async def main():
    rng, words = random.Random(0), " ".join(example.ARTICLES).split()
    questions = [" ".join(rng.choices(words, k=rng.randint(3, 12))) for _ in range(QUESTIONS)]
    index = await example.Index.of(example.ARTICLES)
    with ha.compile_model(example.ranking_model(index)) as compiled:

        async def ours(question):
            outputs = await compiled.infer({"text": [question]})
            return outputs["titles"][0], outputs["scores"][0]

        peers = {
            "`to_thread`, every thread for each call": by_hand(index, threads=0),
            "`to_thread`, one thread per call": by_hand(index, threads=1),
        }
        rates = await race({"one compiled model": ours, **peers}, questions, CALLERS, SECONDS)
        for peer in peers.values():
            await check(ours, peer, questions)
    (our_name, our_rate), *others = rates.items()
    rows = [[name, f"{rate:.0f}", f"{our_rate / rate:.2f}x", "1x"] for name, rate in others]
    print_table(
        [f"{CALLERS} callers", "Questions/s", "Ours / this", "Target"],
        [[our_name, f"{our_rate:.0f}", "", ""], *rows],
    )


if __name__ == "__main__":
    asyncio.run(main())

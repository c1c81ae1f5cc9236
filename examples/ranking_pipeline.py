"""Text in, ranking out: a tokenizer, MiniLM, pooling and an async look-up, compiled as one model.

pip install onnxruntime huggingface_hub "tokenizers<1"
python examples/ranking_pipeline.py "my bread did not rise" "the bike makes a noise"
"""

import asyncio
import sys

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import hetero_async as ha
from hetero_async import ops

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
CANDIDATES, RANKED = 8, 3
QUESTIONS = ["my bread did not rise", "the bike makes a noise when I slow down", "I cannot log in"]
ARTICLES = [
    "Why dough stays flat: dead yeast and cold kitchens",
    "Keeping a sourdough starter alive",
    "How long to boil an egg",
    "Sharpening a kitchen knife",
    "Silencing squeaky bicycle brakes",
    "Mending a punctured tyre",
    "Adjusting gears that skip",
    "Resetting a forgotten password",
    "Turning on two-factor authentication",
    "Speeding up a slow home network",
    "Watering tomatoes in a heat wave",
    "Pruning roses in spring",
    "Bleeding a cold radiator",
    "Stopping a dripping tap",
    "Training for a first marathon",
    "Packing for a winter hike",
]


def load_tokenizer():
    """A function from an array of texts to MiniLM's three inputs."""
    tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
    tokenizer.enable_padding()  # to the longest text

    def tokenize(texts):
        encodings = tokenizer.encode_batch(texts.tolist())
        return [np.array([getattr(e, part) for e in encodings]) for part in ("ids", "attention_mask", "type_ids")]

    return tokenize


def embed(texts):
    """Builds the nodes that turn texts into unit vectors."""
    minilm = ha.read_model(hf_hub_download(REPOSITORY, "onnx/model.onnx"))
    ids, mask, types = ops.python(load_tokenizer(), texts, ["int64[batch,tokens]"] * 3, name="tokenize")
    tokens = ops.call(minilm, input_ids=ids, attention_mask=mask, token_type_ids=types, name="minilm")[0]
    total = ops.reduce_sum(tokens * ops.unsqueeze(ops.cast(mask, "f32"), -1), axes=1, keepdims=False)
    return ops.lp_normalization(total, axis=-1)


class Index:
    """Stands in for a vector database: a rough search by the vectors' signs, a round trip away."""

    def __init__(self, titles, vectors):
        self.titles, self.vectors, self.signs = np.array(titles, object), vectors, np.sign(vectors).T

    @classmethod
    async def of(cls, titles):
        with ha.compile_model(ha.Model(embed(ops.parameter(["batch"], "string")))) as encoder:
            return cls(titles, (await encoder.infer(np.array(titles)))[0])

    async def look_up(self, queries):
        await asyncio.sleep(0.002)
        nearest = np.argsort(-queries @ self.signs)[:, :CANDIDATES]
        return self.titles[nearest], self.vectors[nearest]


def ranking_model(index):
    queries = embed(ops.parameter(["batch"], "string", name="text"))
    found = [f"string[batch,{CANDIDATES}]", f"float32[batch,{CANDIDATES},384]"]
    titles, vectors = ops.python(index.look_up, queries, found, rowwise=True, name="look_up")
    scores, order = ops.top_k(ops.squeeze(vectors @ ops.unsqueeze(queries, -1), -1), RANKED)
    return ha.Model(
        [ops.result(ops.gather_elements(titles, order, axis=1), "titles"), ops.result(scores, "scores")]
    )


async def main(questions):
    async with await ha.compile_model_async(ranking_model(await Index.of(ARTICLES))) as ranker:
        print(ranker.plan)
        answers = await asyncio.gather(*(ranker.infer({"text": [question]}) for question in questions))
    for question, answer in zip(questions, answers, strict=True):
        print(f"\n{question}")
        for title, score in zip(answer["titles"][0], answer["scores"][0], strict=True):
            print(f"  {score:5.2f}  {title}")


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1:] or QUESTIONS))

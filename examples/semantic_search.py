"""Ranks passages by meaning, with MiniLM. Needs huggingface_hub and tokenizers.

python examples/semantic_search.py "how do I bake a loaf?"
"""

import asyncio
import sys

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import hetero_async as ha

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
PASSAGES = [
    "Knead the dough, let it rise overnight, and put the bread in a hot oven.",
    "A flat tyre can be mended with a patch and a little glue.",
    "The tide comes in twice a day because of the moon.",
    "An event loop runs other tasks while one of them waits.",
    "Tomatoes ripen best in full sun, with steady watering.",
]


async def search(query):
    tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))

    async def embed(text):
        encoding = tokenizer.encode(text)
        ids = np.array([encoding.ids[: sum(encoding.attention_mask)]])
        inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        mean = (await compiled.infer(inputs))["last_hidden_state"][0].mean(axis=0)
        return mean / np.linalg.norm(mean)

    async with await ha.compile_model_async(hf_hub_download(REPOSITORY, "onnx/model.onnx")) as compiled:
        wanted, *passages = await asyncio.gather(*map(embed, [query, *PASSAGES]))
    for score, passage in sorted(zip(np.array(passages) @ wanted, PASSAGES, strict=True), reverse=True):
        print(f"{score:5.2f}  {passage}")


asyncio.run(search(" ".join(sys.argv[1:]) or "why does the sea rise and fall?"))

"""A conversation with SmolLM2-135M-Instruct. Needs torch and transformers, which export the model on the first run.

python examples/chat.py                      # reads your turns from the terminal
python examples/chat.py "Hello!" "Who are you?"
"""

import argparse
import asyncio
import os
import sys
import tempfile
import warnings
from pathlib import Path

from tokenizers.decoders import DecodeStream
from transformers import AutoTokenizer

import hetero_async as ha

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "hetero-async", "smollm2-135m-instruct")


def export(folder):
    """Writes the ports that `optimum-cli export onnx --task text-generation-with-past` would."""
    import torch
    from transformers import AutoModelForCausalLM, DynamicCache

    class WithFlatCache(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.network = network

        def forward(self, ids, mask, positions, *past):
            cache = DynamicCache()
            for layer, (keys, values) in enumerate(zip(past[::2], past[1::2], strict=True)):
                cache.update(keys, values, layer)
                cache.layers[layer].keys, cache.layers[layer].values = keys, values  # not `update`'s copies
            logits = self.network(ids, attention_mask=mask, position_ids=positions, past_key_values=cache).logits
            return logits, *(tensor for layer in cache.layers for tensor in (layer.keys, layer.values))

    network = AutoModelForCausalLM.from_pretrained(REPOSITORY, dtype="float32")
    config = network.config
    parts = [f"{layer}.{part}" for layer in range(config.num_hidden_layers) for part in ("key", "value")]
    tokens = {0: "batch", 1: "length"}
    inputs = {"input_ids": tokens, "attention_mask": {0: "batch", 1: "total"}, "position_ids": tokens}
    inputs |= {f"past_key_values.{part}": {0: "batch", 2: "past"} for part in parts}
    outputs = {"logits": tokens} | {f"present.{part}": {0: "batch", 2: "total"} for part in parts}
    past = [torch.zeros(1, config.num_key_value_heads, 2, config.head_dim) for _ in parts]
    example = (torch.tensor([[1, 1, 1]]), torch.tensor([[0, 1, 1, 1, 1]]), torch.tensor([[2, 3, 4]]), *past)
    ports = {"input_names": list(inputs), "output_names": list(outputs), "dynamic_axes": inputs | outputs}
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        torch.onnx.export(WithFlatCache().eval(), example, folder / "model.onnx", dynamo=False, **ports)
    for part in (config, network.generation_config, AutoTokenizer.from_pretrained(REPOSITORY)):
        part.save_pretrained(folder)


def export_once(folder):
    if not folder.exists():
        print(f"Exporting {REPOSITORY} to {folder}", file=sys.stderr)
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            (unfinished := Path(scratch, folder.name)).mkdir()
            export(unfinished)
            unfinished.rename(folder)


async def reply(decoder, tokenizer, messages, **sampling):
    prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
    pieces, text = DecodeStream(skip_special_tokens=True), ""
    print("SmolLM2: ", end="", flush=True)
    async for token in decoder.generate(prompt, max_new_tokens=256, top_p=0.9, **sampling):
        piece = pieces.step(tokenizer.backend_tokenizer, token) or ""  # a character may span several tokens
        print(piece, end="", flush=True)
        text += piece
    print()
    return text


def turns(given):
    for turn in given:
        print(f"You: {turn}")
        yield turn
    while not given and (turn := input("You: ")):
        yield turn


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("turns", nargs="*")
    parser.add_argument("--folder", type=Path, default=CACHE, help="where the export is kept")
    parser.add_argument("--temperature", type=float, default=0.3)
    arguments = parser.parse_args()
    export_once(arguments.folder)
    tokenizer, messages = AutoTokenizer.from_pretrained(arguments.folder), []
    with ha.compile_decoder(arguments.folder) as decoder:
        try:
            for turn in turns(arguments.turns):
                messages.append({"role": "user", "content": turn})
                text = asyncio.run(reply(decoder, tokenizer, messages, temperature=arguments.temperature))
                messages.append({"role": "assistant", "content": text})
        except (EOFError, KeyboardInterrupt):
            print()
        except ha.InputError as error:
            sys.exit(str(error))


if __name__ == "__main__":
    main()

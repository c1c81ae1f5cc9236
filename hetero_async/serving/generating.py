"""Triton's `generate` extension: text in, text out."""

import asyncio
from collections.abc import AsyncGenerator
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct
from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream

from .. import Decoder, InputError, ModelError
from .request import Name

TOKENIZER = "tokenizer.json"

_LONG_TEXT = 2000  # characters, which take about a millisecond
_CONTEXT_TOKENS = 16


class _Sampling(Struct, forbid_unknown_fields=True, kw_only=True):
    """One that was ignored would change the text unnoticed, so an unknown one is refused."""

    max_tokens: int | None = None
    max_new_tokens: int | None = None
    temperature: float | None = None
    top_k: int | None = None
    top_p: float | None = None
    seed: int | None = None
    stream: bool | None = None
    """Triton's clients send it, though the address decides."""


class GenerateRequest(_Sampling, kw_only=True):
    text_input: str
    id: Name = ""
    parameters: _Sampling | None = None

    def sampling(self) -> dict[str, Any]:
        """Clients put these either beside the text or under `parameters`."""
        given = {
            "max_new_tokens" if key == "max_tokens" else key: value
            for place in (self, self.parameters)
            for key in _Sampling.__struct_fields__
            if key != "stream" and (value := getattr(place, key, None)) is not None
        }
        if given.get("top_k") in (0, -1):  # other servers' ways to say "all"
            del given["top_k"]
        return given


GENERATE_REQUEST = msgspec.json.Decoder(GenerateRequest)


class TextGenerator:
    def __init__(self, decoder: Decoder, tokenizer_file: Path) -> None:
        self.decoder = decoder
        try:
            self._tokenizer = Tokenizer.from_str(tokenizer_file.read_text("utf-8-sig"))
        except Exception as error:  # it raises nothing narrower
            decoder.close()
            raise ModelError(f"cannot read {TOKENIZER}: {error}") from None
        self._tokenizer.no_padding()
        self._tokenizer.no_truncation()

    async def pieces(self, request: GenerateRequest) -> AsyncGenerator[str, None]:
        """The answer's text, without the prompt, as it comes."""
        tokenizer, text = self._tokenizer, request.text_input
        if len(text) < _LONG_TEXT:
            prompt = tokenizer.encode(text).ids
        else:
            prompt = (await asyncio.to_thread(tokenizer.encode_batch_fast, [text]))[0].ids
        if not prompt:
            raise InputError("text_input is empty")
        # With the prompt as context, a first word keeps the space before it. But a context that ends in U+FFFD is
        # taken for half a character, and would be repeated.
        context = prompt[-_CONTEXT_TOKENS:]
        context = [] if tokenizer.decode(context).endswith("\ufffd") else context
        stream, waiting = DecodeStream(context, skip_special_tokens=True), []
        tokens = self.decoder.generate(prompt, **request.sampling())
        try:
            async for token in tokens:
                waiting.append(token)
                if piece := stream.step(tokenizer, token):  # a character may span several tokens
                    waiting.clear()
                    yield piece
        finally:
            await tokens.aclose()
        if rest := tokenizer.decode(waiting):
            yield rest

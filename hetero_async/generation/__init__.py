"""Text generation: a language model's export, made stateful, with one request for each stream of tokens."""

from .decoder import Decoder
from .loading import compile_decoder, compile_decoder_async
from .statistics import DecoderStatistics

__all__ = ["Decoder", "DecoderStatistics", "compile_decoder", "compile_decoder_async"]

"""A compiled language model."""

from collections.abc import Iterable
from typing import Self

from ..api.compiled import CompiledModel
from ..planning.plan import Plan
from .arguments import checked_ids, checked_integer, checked_prompt
from .folder import TextSettings
from .pacing import Pacer
from .ports import feed_for
from .sampling import chooser
from .statistics import DecoderStatistics
from .stream import Shared, TokenStream

_LARGEST_VOCABULARY = 2**31


class Decoder:
    """What `compile_decoder` gives. It belongs to no event loop or thread."""

    def __init__(self, compiled: CompiledModel, settings: TextSettings, *, one_by_one: bool = False) -> None:
        self.compiled = compiled
        self.stop_ids = settings.stop_ids
        self.context_limit = settings.context_limit
        """The most tokens in a prompt and its answer together. None if no file says."""
        width = (compiled.output().shape or [None])[-1]
        self._vocabulary = width if isinstance(width, int) else _LARGEST_VOCABULARY
        self._shared = Shared(feed_for(compiled.inputs), Pacer(one_by_one))

    def generate(
        self,
        prompt_ids: Iterable[int],
        max_new_tokens: int = 64,
        temperature: float = 0,
        top_k: int | None = None,
        top_p: float | None = None,
        seed: int | None = None,
        stop_ids: Iterable[int] | None = None,
    ) -> TokenStream:
        """The answer's token ids, for `async for`. A stop id ends it and is not yielded; None takes the model's."""
        prompt = checked_prompt(prompt_ids, self._vocabulary, self.context_limit)
        count = checked_integer("max_new_tokens", max_new_tokens, 0)
        if self.context_limit is not None:
            count = min(count, self.context_limit - len(prompt))
        choose = chooser(temperature, top_k, top_p, seed)
        stops = self.stop_ids if stop_ids is None else checked_ids("stop_ids", stop_ids, self._vocabulary)
        request = self.compiled.create_infer_request(reserve=len(prompt) + count)
        return TokenStream(self._shared, request, prompt, count, choose, frozenset(stops))

    @property
    def plan(self) -> Plan:
        return self.compiled.plan

    def statistics(self, *, reset: bool = False) -> DecoderStatistics:
        """With `reset`, counting starts again after these figures."""
        first, later = (waits.percentiles(reset) for waits in (self._shared.first_waits, self._shared.later_waits))
        return DecoderStatistics.of(self.compiled.statistics(reset=reset), first, later)

    def __repr__(self) -> str:
        return f"<Decoder of {self.compiled!r}>"

    # Closing

    def close(self) -> None:
        """Each unfinished stream raises ClosedError at its next step, or at once if that step is queued."""
        self.compiled.close()

    async def aclose(self) -> None:
        """Wait for the steps that were accepted. Each unfinished stream raises ClosedError at its next."""
        await self.compiled.aclose()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.aclose()

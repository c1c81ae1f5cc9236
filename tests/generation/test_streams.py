"""Streams of tokens: their arguments, their ends, and their neighbours."""

import asyncio
import gc
import json
import weakref
from concurrent.futures import ThreadPoolExecutor

import anyio
import numpy as np
import pytest

import hetero_async as ha
from tests.decoders import POSITIONS, VOCABULARY, assert_greedy, prompt, tiny
from tests.generation.streams import answer, counted, counting_model


@pytest.fixture(scope="module")
def decoder():
    with ha.compile_decoder(tiny(form="builder")) as decoder:
        yield decoder


@pytest.fixture
def caches(decoder, monkeypatch):
    """Gives the length of each cache that is still held. The collector is off, so it frees none of them."""
    create, requests = decoder.compiled.create_infer_request, weakref.WeakSet()

    def watched(**keywords):
        requests.add(request := create(**keywords))
        return request

    monkeypatch.setattr(decoder.compiled, "create_infer_request", watched)
    gc.disable()
    yield lambda: [length for request in requests if (length := request.query_state()[0].state.shape[2])]
    gc.enable()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"prompt_ids": []}, "empty"),
        ({"prompt_ids": "hello"}, "sequence of token ids"),
        ({"prompt_ids": 5}, "sequence of token ids"),
        ({"prompt_ids": [1, 2.0]}, r"prompt_ids\[1\] must be an integer"),
        ({"prompt_ids": [True]}, "must be an integer"),
        ({"prompt_ids": np.ones((2, 3), int)}, "must be an integer"),
        ({"prompt_ids": [-1]}, "run from 0 to 258"),
        ({"prompt_ids": [VOCABULARY]}, "run from 0 to 258"),
        ({"prompt_ids": [1] * POSITIONS}, "too long"),
        ({"max_new_tokens": -1}, "max_new_tokens"),
        ({"temperature": -1}, "temperature"),
        ({"temperature": float("nan")}, "temperature"),
        ({"top_k": 0}, "top_k"),
        ({"top_p": 1.5}, "top_p"),
        ({"seed": "x"}, "seed"),
        ({"stop_ids": ["</s>"]}, "stop_ids"),
    ],
)
def test_a_bad_argument_is_refused_at_the_call(decoder, arguments, message):
    with pytest.raises(ha.InputError, match=message):
        decoder.generate(**{"prompt_ids": [1]} | arguments)


async def test_the_prompt_is_copied_from_any_sequence(decoder):
    expected, array = await answer(decoder, [5, 6, 7], 4), np.uint8([5, 6, 7])
    assert await answer(decoder, range(5, 8), 4) == await answer(decoder, list(array), 4) == expected
    stream = decoder.generate(array, 4)
    array[:] = 0
    assert [token async for token in stream] == expected


async def test_an_answer_ends_before_a_stop_id_and_at_its_limits(tmp_path):
    ha.save_model(counting_model(), tmp_path / "model.onnx")
    (tmp_path / "config.json").write_text(json.dumps({"eos_token_id": 12, "n_positions": 8}))
    with ha.compile_decoder(tmp_path) as decoder:
        assert await answer(decoder, [1, 2]) == [3, 6]
        assert await answer(decoder, [1, 2], stop_ids=[24]) == [3, 6, 12]
        assert await answer(decoder, [1, 2], stop_ids=[]) == counted([1, 2], 6)
        assert await answer(decoder, [1, 2], 1) == [3]
        assert await answer(decoder, [1, 2], 0) == await answer(decoder, [12]) == []


async def test_a_break_or_an_error_frees_the_cache_at_once(decoder, caches):
    async for _ in decoder.generate(prompt(5)):
        assert caches() == [5]
        break
    assert caches() == []
    with pytest.raises(ZeroDivisionError):
        async for token in decoder.generate(prompt(5)):
            _ = token / 0
    assert caches() == []


async def test_a_stream_that_is_kept_frees_its_cache_when_it_ends(decoder, caches):
    finished, closed, cancelled = streams = [decoder.generate(prompt(5), 2) for _ in range(3)]
    for stream in streams:
        await anext(stream)
    assert caches() == [5] * 3
    await anext(finished)
    await closed.aclose()
    with anyio.CancelScope() as scope:
        scope.cancel()
        await anext(cancelled)
    assert caches() == []
    assert [await anext(stream, None) for stream in streams] == [None] * 3


async def test_a_stream_has_one_reader_and_another_task_may_close_it(decoder, caches):
    stream, tokens = decoder.generate(prompt(400), stop_ids=()), []

    async def read(task_status):
        task_status.started()
        tokens.extend([token async for token in stream])

    async with anyio.create_task_group() as group:
        await group.start(read)
        with pytest.raises(ha.RequestError, match="another task"):
            await anext(stream)
        await stream.aclose()
    assert len(tokens) < 64 and caches() == []


async def test_a_reader_that_stops_holds_up_nobody(decoder):
    expected, slow = await answer(decoder, prompt(5), 8), decoder.generate(prompt(5), 8)
    first = await anext(slow)
    assert await answer(decoder, prompt(5), 8) == expected
    assert [first, *[token async for token in slow]] == expected


async def test_a_long_prompt_goes_in_smaller_pieces_while_another_stream_decodes(monkeypatch):
    monkeypatch.setattr("hetero_async.generation.pacing._IDLE_SECONDS", 1e9)
    with ha.compile_decoder(counting_model()) as decoder:
        await anext(other := decoder.generate([1]))
        for pieces in (10, 2):
            decoder.statistics(reset=True)
            assert await answer(decoder, [1] * 301, 1) == [1]
            assert decoder.statistics().completed == pieces
            await other.aclose()


@pytest.mark.parametrize("form", ["builder", "optimum"])
async def test_a_hundred_interleaved_streams_each_match_a_lone_run(form):
    generator, answers, cancelled = np.random.default_rng(0), [[] for _ in range(100)], set()
    prompts = [prompt(length, seed) for seed, length in enumerate(generator.integers(1, 90, 100))]
    counts, turns = generator.integers(4, 14, 100), generator.integers(0, 30, 100)

    async def cancel(scope, turns):
        for _ in range(turns):
            await anyio.lowlevel.checkpoint()
        scope.cancel()

    async def user(index):
        for _ in range(turns[index]):
            await anyio.lowlevel.checkpoint()
        with anyio.CancelScope() as scope:
            if index % 10 == 0:
                group.start_soon(cancel, scope, index // 10)
            async for token in decoder.generate(prompts[index], counts[index], stop_ids=()):
                answers[index].append(token)
                if index % 10 == 5 and len(answers[index]) == 2:
                    group.start_soon(cancel, scope, 0)
        if scope.cancelled_caught:
            cancelled.add(index)

    async with ha.compile_decoder(tiny(form=form)) as decoder, anyio.create_task_group() as group:
        for index in range(100):
            group.start_soon(user, index)
    assert cancelled and all(index % 5 == 0 for index in cancelled)
    for index, tokens in enumerate(answers):
        assert index in cancelled or len(tokens) == counts[index]
        assert_greedy(tiny(form=form), prompts[index], tokens)


async def test_a_seed_gives_the_same_text_whoever_else_runs(decoder):
    together = {}

    async def sample(seed):
        together[seed] = await answer(decoder, prompt(40), 12, 1.5, top_k=100, top_p=0.95, seed=seed, stop_ids=())

    for seed in range(8):
        await sample(seed)
    alone = together.copy()
    async with anyio.create_task_group() as group:
        for seed in reversed(range(8)):
            group.start_soon(sample, seed)
            group.start_soon(answer, decoder, prompt(10 + seed), 12, 1)
    assert together == alone and len({*map(tuple, alone.values())}) == 8


def test_a_decoder_and_its_streams_belong_to_no_loop(decoder):
    stream = decoder.generate(prompt(5), 3, stop_ids=())
    tokens = [anyio.run(stream.__anext__, backend=backend) for backend in ("asyncio", "trio", "asyncio")]
    with ThreadPoolExecutor(4) as pool:
        answers = pool.map(lambda _: asyncio.run(answer(decoder, prompt(5), 3, stop_ids=())), range(4))
    assert list(answers) == [tokens] * 4


async def test_statistics_add_the_waits_for_tokens():
    with ha.compile_decoder(counting_model()) as decoder:
        await answer(decoder, [1], 1)
        first = decoder.statistics(reset=True)
        assert first.time_to_first_token.p50 > 0 == first.time_between_tokens.max
        assert decoder.statistics().time_to_first_token.max == 0
        await answer(decoder, [1], 5)
        figures = json.loads(decoder.statistics().to_json())
    assert isinstance(first, ha.Statistics)
    assert figures["completed"] == 5 and figures["time_between_tokens"]["p99"] > 0


async def test_closing_the_decoder_ends_its_streams():
    async with ha.compile_decoder(counting_model()) as decoder:
        await anext(stream := decoder.generate([1]))
    with pytest.raises(ha.ClosedError):
        await anext(stream)
    with pytest.raises(ha.ClosedError):
        decoder.generate([1])

"""The memory plan: where in one block each buffer of a trace lies."""

from collections.abc import Iterable, Sequence
from itertools import accumulate
from random import Random
from typing import Any

import numpy as np
from attrs import define, field, frozen

from hetero_async.plugin import Array

from .tracing import Buffer, Call, View, found

ALIGNMENT = 64
_ATTEMPTS = 16
_GOOD_ENOUGH = 1.03


@define(eq=False)
class Block:
    """Memory that is needed from one call to another, both included."""

    size: int
    first: int
    last: int
    offset: int | None = None
    rivals: list["Block"] = field(factory=list, repr=False)


@frozen
class MemoryPlan:
    offsets: dict[Buffer, int]
    size: int
    lower_bound: int
    """The most bytes that are alive at once."""

    def place(self, arena: Array, view: View) -> Array:
        if 0 in view.shape:
            return np.empty(view.shape, view.dtype)
        return np.ndarray(view.shape, view.dtype, arena, self.offsets[view.buffer] + view.offset, view.strides)


def allocate(size: int) -> Array:
    memory = np.empty(size + ALIGNMENT, np.uint8)
    return memory[-memory.ctypes.data % ALIGNMENT :][:size]


def plan_memory(inputs: Any, calls: Sequence[Call], outputs: Any) -> MemoryPlan:
    """`inputs` and `outputs` hold the views that are written before the calls and read after them."""
    touched = [
        found(View, each) for each in (inputs, *[(call.arguments, call.keywords) for call in calls], outputs)
    ]
    last_touch = {view.buffer: tick for tick, views in enumerate(touched) for view in views}
    blocks: dict[Buffer, Block] = {}
    for tick, views in enumerate(touched):
        for view in views:
            if view.buffer in blocks:
                continue
            donor = _overwritable(calls[tick - 1], view, views, tick, blocks) if 0 < tick <= len(calls) else None
            block = blocks[view.buffer] = donor or Block(-(-view.buffer.size // ALIGNMENT) * ALIGNMENT, tick, tick)
            block.last = last_touch[view.buffer]
    distinct = list(dict.fromkeys(blocks.values()))
    size = pack(distinct)
    return MemoryPlan({buffer: block.offset or 0 for buffer, block in blocks.items()}, size, peak(distinct))


def _overwritable(call: Call, out: View, views: list[View], tick: int, blocks: dict[Buffer, Block]) -> Block | None:
    """An elementwise call may write over an operand that nothing reads afterwards."""
    is_elementwise = call.function is np.clip or (
        isinstance(call.function, np.ufunc) and not call.function.signature
    )
    if not is_elementwise or call.keywords["out"] != out:
        return None
    for operand in views:
        block = blocks.get(operand.buffer)
        if block and block.last == tick and operand.buffer.size == out.buffer.size:
            sharing = [view for view in views if view.buffer is operand.buffer]
            if all(view[1:4] == out[1:4] and view.dtype.itemsize == out.dtype.itemsize for view in sharing):
                return block
    return None


def peak(blocks: Iterable[Block]) -> int:
    changes = sorted(
        change for block in blocks for change in ((block.first, block.size), (block.last + 1, -block.size))
    )
    return max(accumulate(change for _, change in changes), default=0)


def pack(blocks: Sequence[Block]) -> int:
    """Sets each block's offset, and returns the bytes needed. Takes the blocks in order of birth."""
    alive: list[Block] = []
    for block in blocks:
        alive = [other for other in alive if other.last >= block.first]
        block.rivals = alive.copy()
        for other in alive:
            other.rivals.append(block)
        alive.append(block)
    priority: dict[Block, float] = {block: block.size for block in blocks}
    good_enough, chance, attempts = peak(blocks) * _GOOD_ENOUGH, Random(0), []
    for _ in range(_ATTEMPTS):
        order = sorted(blocks, key=priority.__getitem__, reverse=True)
        if (size := _first_fit(order)) <= good_enough:
            return size
        attempts.append((size, order))
        for block in blocks:  # whatever stuck out chooses earlier next time
            if (block.offset or 0) + block.size > good_enough:
                priority[block] *= 1 + chance.random()
    return _first_fit(min(attempts, key=lambda attempt: attempt[0])[1])


def _first_fit(order: Sequence[Block]) -> int:
    for block in order:
        block.offset = None
    end = 0
    for block in order:
        offset = 0
        for start, size in sorted([(each.offset, each.size) for each in block.rivals if each.offset is not None]):
            if start - offset >= block.size:
                break
            offset = max(offset, start + size)
        block.offset, end = offset, max(end, offset + block.size)
    return end

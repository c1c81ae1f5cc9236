"""What the tests of generation share."""

import numpy as np

import hetero_async as ha
from hetero_async import ops


async def answer(decoder, *arguments, **keywords):
    return [token async for token in decoder.generate(*arguments, **keywords)]


def counting_model(past="past", present="present", dtype=np.int64, head=None, extra=(), vocabulary=50):
    """A decoder whose next token is the sum of all so far, modulo the vocabulary. `head` makes the logits."""
    ids = ops.parameter(["batch", "length"], dtype, name="input_ids")
    before = ops.parameter(["batch", 1, "past", 1], name=past)
    new = ops.cast(ids, "f32")
    after = ops.concat([before, ops.unsqueeze(new, [1, 3])], axis=2)
    sums = ops.cum_sum(new, np.int64(1)) + ops.reduce_sum(before, [2, 3], keepdims=False)
    hidden = ops.gather(np.eye(vocabulary, dtype=np.float32), ops.mod(ops.cast(sums, "i64"), vocabulary))
    logits = head(hidden) if head else hidden @ np.eye(vocabulary)
    return ha.Model([ops.result(logits, "logits"), ops.result(after, present)], parameters=[ids, before, *extra])


def counted(prompt, count, vocabulary=50):
    """What `counting_model` answers."""
    return [sum(prompt) * 2**step % vocabulary for step in range(count)]

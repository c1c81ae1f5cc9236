"""Seeded damage to ONNX models, of their fields and of their bytes."""

import random

import onnx
from google.protobuf.descriptor import FieldDescriptor

NUMBERS = [0, 0, -1, -1, 1, 2, 3, 5, 8, -7, 17, 255, 1 << 20, (1 << 31) - 1, -(1 << 31), (1 << 63) - 1, -(1 << 63)]
FLOATS = [0.0, -1.0, 0.5, 1e30, float("nan"), float("inf")]
OPERATORS = sorted({schema.name for schema in onnx.defs.get_all_schemas()})


def mutant(proto, seed):
    """The bytes of a model with one to three faults."""
    rng, damaged = random.Random(seed), onnx.ModelProto()
    damaged.CopyFrom(proto)
    if seed % 5 == 0:
        return _with_damaged_bytes(bytearray(damaged.SerializeToString()), rng)
    for _ in range(rng.choice([1, 1, 2, 3])):
        if places := list(_places(damaged)):
            # Choosing the kind of field first gives rare kinds their share.
            kind = rng.choice(sorted({field.full_name for _, field in places}))
            of_that_kind = [place for place in places if place[1].full_name == kind]
            _damage(*rng.choice(of_that_kind), of_that_kind, rng)
    return damaged.SerializeToString()


def _with_damaged_bytes(data, rng):
    for _ in range(rng.randint(1, 3)):
        start = rng.randrange(len(data))
        data[start : start + rng.choice([0, 1, 1, 1, 1, 4])] = rng.randbytes(1)
    return bytes(data[: rng.randrange(len(data))] if rng.random() < 0.1 else data)


def _places(message):
    for field, value in message.ListFields():
        yield message, field
        if field.message_type:
            for inner in value if field.is_repeated else [value]:
                yield from _places(inner)


def _damage(message, field, others, rng):
    value = getattr(message, field.name)
    if rng.random() < 0.15 or (field.message_type and not field.is_repeated):
        return message.ClearField(field.name)
    try:
        if not field.is_repeated:
            return setattr(message, field.name, _scalar(field, value, others, rng))
        index, action = rng.randrange(len(value)), rng.randrange(3 if field.message_type else 6)
        if action == 0:
            del value[index]
        elif action == 1:
            value.append(value[index])
        elif action == 2:
            value.reverse()
        else:
            value[index] = _scalar(field, value[index], others, rng)
    except ValueError:  # the number does not fit the field
        message.ClearField(field.name)


def _scalar(field, old, others, rng):
    if field.name == "op_type":
        return rng.choice(OPERATORS)
    if field.type == FieldDescriptor.TYPE_STRING:
        borrowed = getattr(rng.choice(others)[0], field.name)
        return rng.choice(["", "unknown", *(borrowed if field.is_repeated else [borrowed] * 2)])
    if field.type == FieldDescriptor.TYPE_BYTES:
        number = rng.choice(NUMBERS).to_bytes(8, "little", signed=True)
        return rng.choice([old[:-1], old * 2, rng.randbytes(len(old)), *[(number + old[8:])[: len(old)]] * 3])
    if field.type in (FieldDescriptor.TYPE_FLOAT, FieldDescriptor.TYPE_DOUBLE):
        return rng.choice(FLOATS)
    is_code = field.name in ("data_type", "elem_type", "type", "version")
    return rng.randrange(30) if is_code and rng.random() < 0.8 else rng.choice(NUMBERS)

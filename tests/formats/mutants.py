"""Damaged IR files and blobs. Each must load, or raise a HeteroError.

`python -m tests.formats.mutants SECONDS [FIRST_SEED]` fuzzes for that long, and prints the seeds that fail.
"""

import json
import random
import re
import sys
import tempfile
import time
import traceback
from functools import cache
from pathlib import Path

from lxml import etree

import tests.conftest  # noqa: F401  (switches OpenVINO's telemetry off)
from hetero_async import HeteroError, read_model
from hetero_async.formats.ir import serialise_ir
from tests.formats.blob.models import everything, exported, new_core, opened, sealed
from tests.formats.ir.models import EXAMPLES, saved, stateful

WORDS = re.findall(
    r"\S+",
    """0 1 2 3 -1 -7 99999999999999999999 4294967296 ? ... 2..1 1,2 0,0 x nan 1.5 true string u1 dynamic i64
    Const Result Parameter Loop If ReadValue Assign TensorIterator Reshape Split Convolution opset99
    Node Constant IrNode PythonOp NUMPY PYTHON float32 object [] {} null""",
)
ITEMS = [None, True, 0, 1, 2, -1, 2**70, 0.5, "", [], {}, [[]], [0], {"dict": []}, {"float": "nan"}]


def mutated_xml(xml, rng):
    root = etree.fromstring(xml)
    for _ in range(rng.randint(1, 3)):
        element = rng.choice(list(root.iter()))
        action, parent = rng.random(), element.getparent()
        if action < 0.55 and element.attrib:
            element.set(rng.choice(element.keys()), rng.choice([*WORDS, ""]))
        elif action < 0.65 and element.attrib:
            del element.attrib[rng.choice(element.keys())]
        elif action < 0.75:
            element.text = rng.choice(WORDS)
        elif action < 0.85 and parent is not None:
            parent.insert(0, etree.fromstring(etree.tostring(element, with_tail=False)))
        elif parent is not None:
            parent.remove(element)
    return mutated_bytes(etree.tostring(root), rng) if rng.random() < 0.1 else etree.tostring(root)


def mutated_bytes(data, rng):
    at = rng.randrange(len(data) + 1)
    return data[:at] + rng.randbytes(rng.randrange(3)) + data[at + rng.choice([0, 1, 8, len(data)]) :]


def mutated_json(text, rng):
    holders, places = [top := [json.loads(text)]], []
    for holder in holders:
        for key in range(len(holder)) if isinstance(holder, list) else holder:
            places.append((holder, key))
            holders += [holder[key]] if isinstance(holder[key], list | dict) else []
    (holder, key), (other, other_key), action = rng.choice(places), rng.choice(places), rng.random()
    if action < 0.15 and holder is not top:
        del holder[key]
    elif action < 0.35:
        holder[key] = json.loads(json.dumps(other[other_key]))
    elif action < 0.7 and isinstance(holder[key], int | str):
        holder[key] = rng.choice(WORDS) if isinstance(holder[key], str) else holder[key] + rng.choice([-1, 1, 5])
    else:
        holder[key] = rng.choice(ITEMS)
    return json.dumps(top[0]).encode()


@cache
def ir_files():
    with tempfile.TemporaryDirectory() as folder:
        paths = (saved(model, Path(folder)) for model in (*(each()[0] for each in EXAMPLES), stateful()))
        return [(path.read_bytes(), path.with_suffix(".bin").read_bytes()) for path in paths]


@cache
def blob_parts():
    core = new_core()
    models = (everything(), read_model(*ir_files()[0]))
    return [opened(exported(core.compile_model(model, "NUMPY", streams=1, max_queued=9))) for model in models]


def load_ir(rng):
    xml, weights = rng.choice(ir_files())
    serialise_ir(read_model(mutated_xml(xml, rng), mutated_bytes(weights, rng) if rng.random() < 0.2 else weights))


def load_blob(rng):
    """The checksums are made anew, or they would stop every mutant at the door."""
    line, payloads = rng.choice(blob_parts())
    payloads, number = payloads.copy(), rng.randrange(len(payloads))
    if rng.random() < 0.2:
        line = mutated_xml(line, rng)
    else:
        is_json = number and rng.random() < 0.95
        payloads[number] = (mutated_json if is_json else mutated_bytes)(payloads[number], rng)
    new_core().import_model(sealed(line, payloads), executor="immediate").close()


def loads(load, seed):
    try:
        load(random.Random(seed))
    except HeteroError:
        return False
    return True


def fuzz(seconds, seed=0):
    end, failures = time.monotonic() + seconds, 0
    while time.monotonic() < end:
        for load in (load_ir, load_blob):
            try:
                loads(load, seed)
            except Exception as error:
                failures += 1
                print(
                    load.__name__,
                    seed,
                    repr(error)[:200],
                    traceback.extract_tb(error.__traceback__)[-1],
                    flush=True,
                )
        seed += 1
    print(f"{failures} failures before seed {seed}")
    return failures


if __name__ == "__main__":
    sys.exit(bool(fuzz(*map(int, sys.argv[1:]))))

"""Makes a case's calls through the public API, and reports every broken promise."""

import asyncio
import tempfile
from itertools import combinations
from pathlib import Path

import numpy as np
import onnx
from attrs import define, field, frozen

import hetero_async as ha


@frozen
class Refusal:
    """The call must raise an InputError whose text has these words."""

    words: tuple = ()
    reason: str = ""


@frozen(eq=False)
class Call:
    inputs: dict
    expected: dict | Refusal | None = None
    """The outputs by name. With None any answer or any error of the library's will do."""
    tolerances: dict = field(factory=dict)
    """How far each float output may be off."""
    label: str = ""

    def __str__(self):
        return (
            f"{self.label} call ({', '.join(f'{name}{list(x.shape)}' for name, x in self.inputs.items())})".strip()
        )


@frozen(eq=False)
class Case:
    model: onnx.ModelProto
    rounds: list
    """Lists of calls. Those of one list are made at once."""
    options: dict = field(factory=dict)

    @property
    def calls(self):
        return [call for calls in self.rounds for call in calls]


@frozen
class Finding:
    kind: str
    detail: str


@define
class Report:
    findings: list = field(factory=list)
    ran: bool = True
    """False if the devices decline the model, or it cannot be written as IR."""
    shared_a_run: bool = False


def check(case, devices, *, as_ir=False, core=None, **options):
    """`as_ir` is True to go through `ha.save_model`, or another function that writes a ModelProto as IR."""
    core = core or ha.Core()
    with tempfile.TemporaryDirectory() as folder:
        source = case.model
        if as_ir:
            source = Path(folder, "model.xml")
            if not (save_as_ir if as_ir is True else as_ir)(case.model, source):
                return Report(ran=False)
        try:
            compiled = core.compile_model(source, devices, **case.options | options)
        except ha.PlacementError as error:
            if isinstance(error, ha.DeviceError):
                raise
            return Report(ran=False)
        except ha.ConfigError:
            raise
        except Exception as error:
            return Report([Finding("cannot compile", describe(error))])
        with compiled:
            findings = asyncio.run(make_calls(compiled, case.rounds))
            sizes = [size for stage in compiled.statistics().stages for size in stage.batch_sizes]
    return Report(findings, shared_a_run=max(sizes, default=1) > 1)


def save_as_ir(model, path):
    try:
        ha.save_model(ha.read_model(model), path)
    except ha.ModelError:
        return False
    return True


async def make_calls(compiled, rounds):
    findings, lent, received, answers = [], [], [], []
    for calls in rounds:
        given = [{name: array.copy() for name, array in call.inputs.items()} for call in calls]
        results = await asyncio.gather(*map(compiled.infer, given), return_exceptions=True)
        for call, inputs, result in zip(calls, given, results, strict=True):
            where = f"{call} {'in a crowd' if len(calls) > 1 else 'alone'}"
            lent += [(f"{name} of {where}", array, call.inputs[name]) for name, array in inputs.items()]
            if not isinstance(result, BaseException):
                result = {port.name: result[port.name] for port in compiled.outputs}
            if fault := judge(call, result, [array for source, array in answers if source is not call.inputs]):
                findings.append(Finding(fault[0], f"{where}: {fault[1]}"))
            if isinstance(result, dict):
                received += [(f"{name} of {where}", array, array.copy()) for name, array in result.items()]
                answers += [(call.inputs, array) for array in result.values()]
    return findings + list(ownership_faults(lent, received))


def judge(call, result, earlier_outputs):
    """The kind of fault and what was seen, or None."""
    expected = call.expected
    if isinstance(result, BaseException):
        if isinstance(expected, dict):
            return "error on a valid call", describe(result)
        if not isinstance(result, ha.HeteroError if expected is None else ha.InputError):
            return "not an InputError", describe(result)
        if expected and (missing := [word for word in expected.words if word not in str(result)]):
            return "unclear error", f"{missing} not in {describe(result)}"
    elif isinstance(expected, Refusal):
        return "answer to an invalid call", f"{expected.reason} gave {', '.join(map(show, result.values()))}"
    elif expected:
        for name, right in expected.items():
            if not agrees(result[name], right, call.tolerances.get(name, 1e-4)):
                kind = "stale data" if is_stale(result[name], right, earlier_outputs) else "wrong answer"
                return kind, f"{name} is {show(result[name])}, not {show(right)}"
    return None


def agrees(got, right, tolerance):
    if (got.shape, got.dtype) != (right.shape, right.dtype):
        return False
    if right.dtype.kind != "f":
        return np.array_equal(got, right)
    # The order of a sum can turn an infinity into NaN, so the two are not told apart.
    finite = np.isfinite(right)
    return np.array_equal(np.isfinite(got), finite) and np.all(np.abs(got[finite] - right[finite]) <= tolerance)


def is_stale(got, right, earlier_outputs):
    """Whether every wrong value is one that another call was given. Whole numbers recur by chance."""
    if got.shape != right.shape or got.dtype.kind != "f":
        return False
    wrong = got[~np.isclose(got, right, atol=1e-3, equal_nan=True)]
    return np.any(wrong != np.rint(wrong)) and any(np.isin(wrong, each).all() for each in earlier_outputs)


def ownership_faults(lent, received):
    """Looked for after the last call, since a later call may write to an earlier one's arrays."""
    for kind, arrays in (("written input", lent), ("written output", received)):
        for where, array, before in arrays:
            if array.tobytes() != before.tobytes():
                yield Finding(kind, f"{where} became {show(array)} from {show(before)}")
    for where, array, _ in received:
        if not array.flags.writeable:
            yield Finding("read-only output", where)
    pairs = [*combinations(received, 2), *((output, given) for output in received for given in lent)]
    for (first, a, _), (second, b, _) in pairs:
        if np.shares_memory(a, b):
            yield Finding("aliased output", f"{first} shares memory with {second}")


def show(array):
    return f"{array.dtype}{list(array.shape)} {np.array2string(array.ravel(), precision=3, threshold=12)}"


def describe(error):
    return f"{type(error).__name__}: {' '.join(str(error).split())[:400]}"

"""An exported model: its plan, options and compiled stages. docs/internals/blob.md has the layout."""

import io
import json
import math
import os
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any, TypeAlias

from attrs import evolve, field, frozen

from ...config import Options
from ...errors import ConfigError, ModelError
from ...graph.python_op import Function
from ...planning.plan import Plan, StagePlan
from .. import wrong_file_hints
from ..files import replacing
from .arrays import ArrayStore
from .framing import Chunks, aligned, container_size, read_line, read_payloads, write_container
from .graphs import GraphDecoder, GraphEncoder, UnknownFunction
from .header import Header, Subnetwork, parse_header, spell_header
from .leasing import LeasedFile
from .options import option_values, portable
from .wiring import check_wiring

__all__ = ["Blob", "BlobSource", "BlobTarget", "CompiledForm", "OpenBlob", "opened_blob", "write_blob"]

BlobTarget: TypeAlias = str | os.PathLike[str] | IO[bytes]
BlobSource: TypeAlias = BlobTarget | bytes | bytearray | memoryview

_PLAN_PAYLOAD = 1  # after the weights
_MISSHAPEN = (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError)


@frozen
class CompiledForm:
    data: bytes | memoryview = field(repr=False)
    fingerprint: str
    """Of the device and the properties that it is valid for."""


@frozen(eq=False)
class Blob:
    plan: Plan
    options: Options = field(factory=Options)
    forms: Mapping[int, CompiledForm] = field(factory=dict)
    """By stage index."""
    conditions: Mapping[str, Any] = field(factory=dict)
    """In a cache's entry, JSON data that must be unchanged for it to be used."""
    findings: Mapping[str, Any] = field(factory=dict)
    """JSON data on what the gate and the self-check have found out so far."""


def write_blob(blob: Blob, target: BlobTarget, functions: Mapping[str, Function], limit: float = math.inf) -> None:
    """A path is replaced only by a whole new file. A stream is left open, just after the blob."""
    with _blaming("cannot export", target):
        line, payloads = _encoded(blob, functions)
        if (size := container_size(line, payloads)) > limit:
            raise ModelError(f"its {size:,} bytes are beyond the limit of {limit:,}")
        if not isinstance(target, str | os.PathLike):
            write_container(_binary(target, "write"), line, payloads)
            return
        is_special = os.path.exists(target) and not os.path.isfile(target)  # a pipe or a device is not replaced
        with open(target, "wb") if is_special else replacing(Path(target)) as file:
            write_container(file, line, payloads)


class OpenBlob:
    """A blob that has been read, and of which nothing but the header is decoded until that is asked for."""

    def __init__(self, source: BlobSource, stream: IO[bytes], leased: LeasedFile | None) -> None:
        self._source, self._leased = source, leased
        line = read_line(stream)
        try:
            self.header = parse_header(line)
        except (ValueError, RecursionError) as error:
            raise ModelError(f"it is damaged: its header holds a value that is not JSON: {error}") from error
        self._payloads = read_payloads(stream, line, self.header.payloads, leased)
        if leased:
            leased.start()

    def payload(self, number: int) -> memoryview:
        with _blaming("cannot import", self._source):
            self._await_checksums(self._payloads[number])
        return self._payloads[number]

    def decoded(self, functions: Mapping[str, Function]) -> Blob:
        with _blaming("cannot import", self._source):
            try:
                return _decoded(self.header, self._payloads, functions)
            except UnknownFunction:
                raise
            except (ModelError, ConfigError) as error:
                raise ModelError(f"it is not valid: {error}") from error
            except _MISSHAPEN as error:
                raise ModelError(f"it is not valid: {error!r}") from error
            finally:
                self._await_checksums()  # decoding only points at the weights, so they are summed meanwhile

    def _await_checksums(self, only: memoryview | None = None) -> None:
        if self._leased:
            self._leased.await_checks(only)


@contextmanager
def opened_blob(source: BlobSource) -> Iterator[OpenBlob]:
    """A stream is read up to the blob's end, and no further.

    A file's weights may still be leased within the block. What is made of them is sound only if it ends well.
    """
    with ExitStack() as stack:
        with _blaming("cannot import", source):
            stream, leased = _stream_of(source, stack), None
            if isinstance(source, str | os.PathLike) and stream.seekable():
                stack.callback((leased := LeasedFile(stream)).end)
            opened = OpenBlob(source, stream, leased)
        yield opened
        if leased and (failure := leased.end()):
            with _blaming("cannot import", source):
                raise failure


def _stream_of(source: BlobSource, stack: ExitStack) -> IO[bytes]:
    if isinstance(source, bytes | bytearray | memoryview):
        return io.BytesIO(source)
    if not isinstance(source, str | os.PathLike):
        return _binary(source, "read")
    if os.path.isdir(source):
        raise ModelError("it is a folder")
    if hint := wrong_file_hints.mistaken_path(Path(source)):
        raise ModelError(hint)
    return stack.enter_context(open(source, "rb"))


def _binary(stream: IO[bytes], method: str) -> IO[bytes]:
    if isinstance(stream, io.TextIOBase) or not hasattr(stream, method):
        raise ModelError(f"give a path or a binary stream, not a {type(stream).__name__}")
    return stream


@contextmanager
def _blaming(failure: str, place: object) -> Iterator[None]:
    failure += f" {os.fspath(place)}" if isinstance(place, str | os.PathLike) else " the model"
    try:
        yield
    except ModelError as error:
        raise ModelError(f"{failure}: {error}") from error.__cause__
    except OSError as error:
        raise ModelError(f"{failure}: {error.strerror or error}") from error
    except (MemoryError, OverflowError) as error:
        raise ModelError(f"{failure}: it needs more memory than this process can get") from error


def _encoded(blob: Blob, functions: Mapping[str, Function]) -> tuple[bytes, list[Chunks]]:
    plan, payloads = blob.plan, dict[int, Chunks]()
    subnetworks, forms, last = [], {}, _PLAN_PAYLOAD
    for stage in plan.stages:
        subnetworks.append(Subnetwork(last := last + 1))
        if form := blob.forms.get(stage.index):
            subnetworks[-1] = Subnetwork(last, last := last + 1, form.fingerprint)
            forms[last] = form.data
    store = ArrayStore(forms)
    encoder = GraphEncoder(store.place, functions)
    for stage, stored in zip(plan.stages, subnetworks, strict=True):
        payloads[stored.graph] = [_json(encoder.encode(stage))]
    payloads[_PLAN_PAYLOAD] = [_json(encoder.encode(evolve(plan, stages=(), options=None)))]
    payloads |= {number: [data] for number, data in forms.items()}
    options = portable(option_values(blob.options))
    properties = options.pop("device_properties")
    header = Header(last + 1, tuple(subnetworks), options, properties, blob.conditions, blob.findings)
    in_order = [store.weights.chunks, *(payloads[number] for number in sorted(payloads))]
    return aligned(spell_header(header, plan), in_order, fixed=forms)


def _json(data: Any) -> bytes:
    return json.dumps(data, separators=(",", ":")).encode()


def _decoded(header: Header, payloads: list[memoryview], functions: Mapping[str, Function]) -> Blob:
    decoder = GraphDecoder(payloads, functions)

    def record(number: int, kind: type) -> Any:
        if not isinstance(found := decoder.decode(json.loads(bytes(payloads[number]))), kind):
            raise ModelError(f"payload {number} holds no {kind.__name__}")
        return found

    if len({each.graph % len(payloads) for each in header.subnetworks}) < len(header.subnetworks):
        raise ModelError("two stages have one payload")
    stages = tuple(record(each.graph, StagePlan) for each in header.subnetworks)
    plan = evolve(record(_PLAN_PAYLOAD, Plan), stages=stages)
    check_wiring(plan)
    forms = {
        index: CompiledForm(payloads[each.compiled], each.fingerprint)
        for index, each in enumerate(header.subnetworks)
        if each.compiled is not None
    }
    options = Options(**portable({**header.options, "device_properties": header.device_properties}))
    return Blob(plan, options, forms, header.conditions, header.findings)

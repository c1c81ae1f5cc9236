"""An inference request, whichever protocol brought it."""

import math
from collections.abc import Sequence
from typing import Annotated, TypeAlias

from msgspec import Meta, Struct

from .. import InputError
from .limits import MAX_NAME_LENGTH, MAX_STRINGS, MAX_TENSORS
from .tensors import BYTES, Array, DType, declared_type

Name: TypeAlias = Annotated[str, Meta(max_length=MAX_NAME_LENGTH)]
Count: TypeAlias = Annotated[int, Meta(ge=0)]


class Parameters(Struct, frozen=True, gc=False):
    """Others are ignored, as Triton ignores them."""

    binary_data_output: bool = False
    priority: Count = 0
    """1 is the most urgent, and 0 is the default, which comes last."""
    timeout: Count = 0
    """In microseconds."""
    sequence_id: Count | Name = 0
    sequence_start: bool = False
    sequence_end: bool = False


class OutputParameters(Struct, frozen=True, gc=False):
    binary_data: bool | None = None
    classification: Count = 0
    shared_memory_region: str = ""


class RequestedOutput(Struct, frozen=True, gc=False):
    name: Name
    parameters: OutputParameters = OutputParameters()


class Request(Struct, gc=False):
    id: str
    parameters: Parameters
    outputs: Sequence[RequestedOutput]
    inputs: dict[str, Array]


class Declarations:
    """Checks what one request says of its tensors, before their data is read."""

    def __init__(self, outputs: Sequence[RequestedOutput], most_elements: int) -> None:
        self._names: set[str] = set()
        self._strings, self._most_elements = 0, most_elements
        if outputs and len({output.name for output in outputs}) < len(outputs):
            raise InputError("an output is asked for twice")

    def add(self, name: str, datatype: str, shape: Sequence[int]) -> DType:
        if name in self._names:
            raise about_input(name, "it is given twice")
        if len(self._names) == MAX_TENSORS or len(name) > MAX_NAME_LENGTH:
            raise InputError(f"the limits are {MAX_TENSORS} inputs, with names of {MAX_NAME_LENGTH} characters")
        self._names.add(name)
        try:
            dtype = declared_type(datatype, shape, self._most_elements)
        except InputError as error:
            raise about_input(name, error) from None
        if dtype is BYTES:
            self._strings += math.prod(shape)
            if self._strings > MAX_STRINGS:
                raise InputError(f"a request may hold {MAX_STRINGS:,} strings at most")
        return dtype


def about_input(name: str, fault: object) -> InputError:
    return InputError(f"input {name[:100]!r}: {fault}")

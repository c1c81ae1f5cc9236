"""A copy of a module to run and export, since both may change buffers, weights and attributes."""

from contextlib import suppress
from copy import deepcopy
from types import CellType, FunctionType
from typing import Any


def working_copy(torch: Any, module: Any) -> Any:
    """In eval mode, on the CPU. `deepcopy` alone refuses a module that holds a lock or a computed tensor."""
    parts = list(module.modules())
    copies: dict[int, Any] = {id(part): object.__new__(type(part)) for part in parts}
    for part in parts:
        for value in (*part.parameters(recurse=False), *part.buffers(recurse=False), *vars(part).values()):
            if isinstance(value, torch.Tensor) and id(value) not in copies:
                tensor = value.detach().to("cpu", copy=True)
                is_weight = isinstance(value, torch.nn.Parameter)
                copies[id(value)] = torch.nn.Parameter(tensor, requires_grad=False) if is_weight else tensor
    for part in parts:
        vars(copies[id(part)]).update({name: _copied(value, copies) for name, value in vars(part).items()})
    copy = copies[id(module)]
    copy.eval()
    return copy


def _copied(value: Any, copies: dict[int, Any]) -> Any:
    if isinstance(value, FunctionType) and value.__closure__:
        # A lambda that mentions `self` would go on calling the original.
        cells = tuple(_redirected(cell, copies) for cell in value.__closure__)
        function = FunctionType(value.__code__, value.__globals__, value.__name__, value.__defaults__, cells)
        function.__kwdefaults__ = value.__kwdefaults__
        vars(function).update(vars(value))
        return function
    known = len(copies)
    try:
        return deepcopy(value, copies)
    except Exception:
        while len(copies) > known:  # these are unfinished
            copies.popitem()
        return value


def _redirected(cell: CellType, copies: dict[int, Any]) -> CellType:
    with suppress(KeyError, ValueError):
        return CellType(copies[id(cell.cell_contents)])
    return cell

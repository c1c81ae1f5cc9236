"""Python's operators on values: `x + y` builds an Add."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .node import Value


def _operator(op_type: str, *, swapped: bool = False) -> Callable[..., Value]:
    def method(*operands: Any) -> Value:
        from .build.operators import apply_symbol  # it builds on the classes that inherit this method

        return apply_symbol(op_type, operands[::-1] if swapped else operands)

    return method


def _both_ways(op_type: str) -> tuple[Callable[..., Value], Callable[..., Value]]:
    return _operator(op_type), _operator(op_type, swapped=True)


class Arithmetic:
    """`==` is left alone, since values are keys of dicts: use `ops.equal`."""

    __slots__ = ()
    __array_ufunc__ = None  # so that NumPy hands `array + value` over

    __add__, __radd__ = _both_ways("Add")
    __sub__, __rsub__ = _both_ways("Sub")
    __mul__, __rmul__ = _both_ways("Mul")
    __truediv__, __rtruediv__ = _both_ways("Div")
    __pow__, __rpow__ = _both_ways("Pow")
    __matmul__, __rmatmul__ = _both_ways("MatMul")
    __and__, __rand__ = _both_ways("And")
    __or__, __ror__ = _both_ways("Or")
    __xor__, __rxor__ = _both_ways("Xor")
    __lt__ = _operator("Less")
    __le__ = _operator("LessOrEqual")
    __gt__ = _operator("Greater")
    __ge__ = _operator("GreaterOrEqual")
    __neg__ = _operator("Neg")
    __abs__ = _operator("Abs")
    __invert__ = _operator("Not")

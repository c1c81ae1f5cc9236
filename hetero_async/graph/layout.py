"""What each axis of a tensor stands for."""

from __future__ import annotations

import re

from attrs import frozen

from ..errors import ModelError

_ANY_NUMBER = "..."
_UNNAMED = "?"
_SHORT_NAMES = {"BATCH": "N", "CHANNELS": "C", "DEPTH": "D", "HEIGHT": "H", "WIDTH": "W"}


@frozen(init=False, repr=False)
class Layout:
    """Written "NCHW" or "[N,C,H,W]". "?" is an axis with no name, and "..." is any number of them."""

    axes: tuple[str, ...]

    def __init__(self, text: str | Layout = "") -> None:
        text = str(text).replace(" ", "").upper()
        bracketed = text.startswith("[") and text.endswith("]")
        words = text[1:-1].split(",") if bracketed else re.findall(r"\.\.\.|.", text)
        axes = tuple(_SHORT_NAMES.get(word, word) for word in words) if text.strip("[]") else (_ANY_NUMBER,)
        for axis in axes:
            if not re.fullmatch(r"\w+|\?|\.\.\.", axis):
                raise ModelError(f"{text!r} is not a layout such as 'NCHW', 'N...C' or '[N,C,?,?]'")
            if axis != _UNNAMED and axes.count(axis) > 1:
                raise ModelError(f"layout {text!r} has {axis!r} twice")
        object.__setattr__(self, "axes", axes)

    @property
    def empty(self) -> bool:
        return self.axes == (_ANY_NUMBER,)

    @property
    def rank(self) -> int | None:
        return None if _ANY_NUMBER in self.axes else len(self.axes)

    def has_name(self, name: str) -> bool:
        return _SHORT_NAMES.get(name.upper(), name.upper()) in self.axes

    def get_index_by_name(self, name: str) -> int:
        """The axis of that name, counted from the end if it follows "..."."""
        if not self.has_name(name):
            raise ModelError(f"layout {self} has no axis {name!r}")
        index = self.axes.index(_SHORT_NAMES.get(name.upper(), name.upper()))
        return index - len(self.axes) if _ANY_NUMBER in self.axes[:index] else index

    def spelt_out(self, rank: int) -> tuple[str, ...]:
        """A name, or "?", for each axis of a tensor of this rank."""
        if self.rank == rank:
            return self.axes
        if self.rank is not None or rank < len(self.axes) - 1:
            raise ModelError(f"layout {self} does not fit a tensor of rank {rank}")
        gap = self.axes.index(_ANY_NUMBER)
        return (*self.axes[:gap], *[_UNNAMED] * (rank + 1 - len(self.axes)), *self.axes[gap + 1 :])

    def permutation_to(self, target: Layout, rank: int) -> list[int]:
        """The transposition that gives `target`. Axes that only one side names keep their order."""
        before, after = self.spelt_out(rank), target.spelt_out(rank)
        shared = set(before) & set(after) - {_UNNAMED}
        others = (index for index, name in enumerate(before) if name not in shared)
        order = [before.index(name) if name in shared else next(others) for name in after]
        for name, index in zip(after, order, strict=True):
            if name != before[index] and _UNNAMED not in (name, before[index]):
                raise ModelError(f"layout {self} cannot become {target}: it has no axis {name!r}")
        return order

    def __str__(self) -> str:
        return f"[{','.join(self.axes)}]"

    def __repr__(self) -> str:
        return f"Layout({str(self)!r})"

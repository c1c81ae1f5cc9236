"""Names that do not collide, and that can be shown."""

from collections.abc import Iterable


class Names:
    """Hands out each name once, adding a number to a name that is taken."""

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self._last_suffix = dict.fromkeys(taken, 0)

    def claim(self, wanted: str) -> str:
        name = wanted
        while name in self._last_suffix:
            self._last_suffix[wanted] += 1
            name = f"{wanted}_{self._last_suffix[wanted]}"
        self._last_suffix[name] = 0
        return name


def printable(text: str) -> str:
    """Control characters spelt out, since XML forbids them and terminals obey them."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def shortened(text: str, length: int) -> str:
    """Keeps both ends, as exported names often differ only in the last few characters."""
    text = printable(text)
    return text if len(text) <= length else f"{text[: (length - 1) // 2]}…{text[-(length // 2) :]}"

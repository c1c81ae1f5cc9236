"""SVG and HTML that read well on light and dark pages. Whatever is not `Markup` is escaped."""

from collections.abc import Iterable
from html import escape

from ..graph.names import printable

INK = "#1f2328"
"""For text on a colour of the palette."""
GREY = "#737b85"
"""A contrast of 4.2 or more against both white and GitHub's dark page."""
PLAIN = "#d8dde3"
CHARACTER_WIDTH = 7.25

_PALETTE = ("#6cb6f5", "#f5b14c", "#62c9a0", "#e793c4", "#b3a1f2", "#d6cf55", "#f28e7a", "#7fd3de")
_FONT = "ui-monospace, Menlo, Consolas, 'DejaVu Sans Mono', monospace"


class Markup(str):
    """Text that needs no more escaping."""


def colour(number: int) -> str:
    return _PALETTE[number % len(_PALETTE)]


def colours_of(names: Iterable[str]) -> dict[str, str]:
    return {name: colour(number) for number, name in enumerate(dict.fromkeys(names))}


def joined(parts: Iterable[str]) -> Markup:
    return Markup("".join(part if isinstance(part, Markup) else escape(printable(part)) for part in parts))


def tag(name: str, *children: str, **attributes: object) -> Markup:
    values = {key: f"{value:.2f}" if isinstance(value, float) else str(value) for key, value in attributes.items()}
    spelt = "".join(f' {key.replace("_", "-")}="{joined([value])}"' for key, value in values.items())
    return Markup(f"<{name}{spelt}>{joined(children)}</{name}>")


def block(*children: str, style: str = "") -> Markup:
    """Without these classes, Jupyter would typeset whatever lies between two dollar signs."""
    return tag("div", *children, style=style, **{"class": "tex2jax_ignore mathjax_ignore"})


class Canvas:
    def __init__(self, description: str) -> None:
        self.width = self.height = 0.0
        self._description = description
        self._shapes: list[Markup] = []

    def text(self, x: float, y: float, text: str, anchor: str = "start", fill: str = "currentColor") -> None:
        """Centred on `y`. The canvas grows to hold it, as it does for every shape."""
        beyond = {"start": 1, "middle": 0.5, "end": 0}[anchor] * len(printable(text)) * CHARACTER_WIDTH
        shape = tag("text", text, x=x, y=y + 4, text_anchor=anchor, fill=fill, pointer_events="none")
        self._add(shape, x + beyond, y + 8)

    def box(self, x: float, y: float, width: float, height: float, fill: str, *hints: str) -> None:
        hint = tag("title", Markup("\n".join(joined([line]) for line in hints)))
        self._add(tag("rect", hint, x=x, y=y, width=width, height=height, rx=3, fill=fill), x + width, y + height)

    def dot(self, x: float, y: float, fill: str, hint: str) -> None:
        self._add(tag("circle", tag("title", hint), cx=x, cy=y, r=4.5, fill=fill, stroke=GREY), x + 5, y + 5)

    def line(self, *points: tuple[float, float], stroke: str = GREY, **style: object) -> None:
        path = " ".join(f"{x:.1f},{y:.1f}" for x, y in points)
        shape = tag("polyline", points=path, fill="none", stroke=stroke, **style)
        self._add(shape, max(x for x, _ in points), max(y for _, y in points))

    def _add(self, shape: Markup, right: float, bottom: float) -> None:
        self._shapes.append(shape)
        self.width, self.height = max(self.width, right), max(self.height, bottom)

    def svg(self) -> str:
        """A file of its own, which cannot know the colour of the page."""
        return str(self._element(color=GREY))

    def html(self) -> Markup:
        """Takes the page's text colour, and scrolls where shrinking would make it illegible."""
        return block(self._element(style="max-width:none;height:auto"), style="overflow:auto;max-height:640px")

    def _element(self, **attributes: object) -> Markup:
        width, height = round(self.width + 8), round(self.height + 8)
        frame = {"width": width, "height": height, "viewBox": f"0 0 {width} {height}"}
        font = {"font_family": _FONT, "font_size": 12}
        role = {"xmlns": "http://www.w3.org/2000/svg", "role": "img", "aria_label": self._description}
        return tag("svg", *self._shapes, **role, **frame, **font, **attributes)

"""Reading XML elements, with errors that say where in the file they arose."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TypeAlias

from lxml import etree

from ...errors import ModelError

Element: TypeAlias = etree._Element


class LocatedError(ModelError):
    """Its message starts with a line number already."""


def fault(element: Element, cause: object) -> LocatedError:
    layer = element if element.tag == "layer" else next(element.iterancestors("layer"), None)
    name = "" if layer is None else f", layer {layer.get('name', layer.get('id'))!r} ({layer.get('type')})"
    return LocatedError(f"line {element.sourceline}{name}: {cause}")


@contextmanager
def located(element: Element) -> Iterator[None]:
    """Names the element in any error that its contents cause in the block."""
    try:
        yield
    except LocatedError:
        raise
    except ModelError as error:
        raise fault(element, error) from error
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
        raise fault(element, f"its attributes or inputs are not valid: {error!r}") from error


def text(element: Element, name: str) -> str:
    value = element.get(name)
    if value is None:
        raise fault(element, f"<{element.tag}> has no {name}")
    return value


def integer(element: Element, name: str, default: int | None = None) -> int:
    if default is not None and element.get(name) is None:
        return default
    try:
        return int(text(element, name))
    except ValueError:
        raise fault(element, f"{name}={element.get(name)!r} is not an integer") from None


def child(element: Element, tag: str) -> Element:
    for found in element.iterchildren(tag):
        return found
    raise fault(element, f"<{element.tag}> has no <{tag}>")


def grandchildren(element: Element, tag: str, inner_tag: str) -> list[Element]:
    return [inner for outer in element.iterchildren(tag) for inner in outer.iterchildren(inner_tag)]


def attributes_of(element: Element) -> dict[str, str]:
    return dict(element.items())  # type: ignore[arg-type]

"""XML as OpenVINO's lenient parser takes it, for a parser that keeps to the standard."""

import json
import re
from typing import Any

from lxml import etree

from ...errors import ModelError
from .elements import Element

_DECLARATION = r"\A((?:\s|<!--.*?-->)*+)<\?xml\s[^>]*>"
_DECLARED_ENCODING = rb"""(?:\s|<!--.*?-->)*+<\?xml\s[^>]*encoding\s*=\s*["']([\w.:-]+)"""

# OpenVINO writes control characters, which XML 1.0 forbids. They pass the parser as private-use characters.
_PRIVATE = 0x10FF00
_HIDDEN = {code: _PRIVATE + code for code in range(32) if chr(code) not in "\t\n\r"}
_SHOWN = {hidden: code for code, hidden in _HIDDEN.items()}
_CONTROL = r"&#0*([12]?\d|3[01]);|&#x0*(1?[0-9a-fA-F]);"


class _WithControls(etree.ElementBase):
    def get(self, key: Any, default: Any = None) -> Any:
        value = super().get(key)
        return default if value is None else value.translate(_SHOWN)

    def items(self) -> Any:
        return [(name, self.get(name)) for name in self.attrib]


def parsed(xml: bytes) -> Element:
    """The root. No entity is expanded, and nothing is fetched."""
    text = _decoded(xml).rstrip("\0\x1a")
    text = re.sub(_DECLARATION, lambda found: "\n" * found[0].count("\n"), text, flags=re.DOTALL)
    plain = re.sub(_CONTROL, _hidden_reference, text).translate(_HIDDEN)
    parser = etree.XMLParser(resolve_entities=False, no_network=True, remove_comments=True, encoding="utf-8")
    if plain != text:
        parser.set_element_class_lookup(etree.ElementDefaultClassLookup(element=_WithControls))
    try:
        return etree.fromstring(plain.encode(errors="surrogatepass"), parser)
    except etree.XMLSyntaxError as error:
        raise ModelError(f"line {error.lineno}: it is not well-formed XML: {error.msg}") from error


def _hidden_reference(reference: re.Match[str]) -> str:
    code = int(reference[1]) if reference[1] else int(reference[2], 16)
    return chr(_HIDDEN[code]) if code in _HIDDEN else reference[0]


def _decoded(xml: bytes) -> str:
    """A byte order mark or the width of the first character counts for more than the declaration."""
    encoding: str = json.detect_encoding(xml)
    declared = re.match(_DECLARED_ENCODING, xml, re.DOTALL) if encoding == "utf-8" else None
    if declared and not declared[1].lower().startswith((b"utf", b"ucs", b"unicode", b"us-ascii")):
        encoding = declared[1].decode()
    try:
        return xml.decode(encoding)
    except UnicodeDecodeError as error:
        line = xml.count(b"\n", 0, error.start) + 1
        raise ModelError(f"line {line}: it is not {encoding} text; save it as UTF-8") from error
    except (LookupError, UnicodeError) as error:
        raise ModelError(f"line 1: it declares the unknown encoding {encoding!r}; save it as UTF-8") from error


def hidden(value: object) -> str:
    """A value as an attribute can hold it, until `with_controls`."""
    return str(value).translate(_HIDDEN)


def with_controls(xml: bytes) -> bytes:
    for code, private in _HIDDEN.items():
        for spelling in (chr(private).encode(), b"&#%d;" % private):
            xml = xml.replace(spelling, b"&#%02d;" % code)
    return xml

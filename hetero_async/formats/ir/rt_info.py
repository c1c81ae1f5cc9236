"""`<rt_info>`. Users' entries are strings. OpenVINO's own, such as `decompression`, are dicts of strings."""

import re
from collections.abc import Mapping
from typing import Any

from lxml import etree

from .elements import Element, attributes_of, grandchildren
from .xml_text import hidden


def read_entries(owner: Element) -> dict[str, Any]:
    """Those of a layer or a port."""
    entries: dict[str, Any] = {}
    for entry in grandchildren(owner, "rt_info", "*"):
        fields = attributes_of(entry)
        name = fields.pop("name", None)
        if name == "layout":
            entries[name] = _short_layout(fields.get("layout", fields.get("value", "")))
        elif name == "affinity" or (name and entry.tag == "user_data"):
            entries[name] = fields.get("value", "")
        elif name and entry.tag == "attribute":
            entries[name] = fields
    return entries


def _short_layout(layout: str) -> str:
    axes = layout.strip("[]").split(",")
    return "".join(axes) if all(re.fullmatch(r"[A-Za-z?]|\.\.\.", axis) for axis in axes) else layout


def write_entries(owner: Element, entries: Mapping[str, Any]) -> None:
    written = []
    for name, value in entries.items():
        if name == "layout" and isinstance(value, str):
            written.append(etree.Element("attribute", name=name, version="0", layout=value))
        elif isinstance(value, str | int | float):
            written.append(etree.Element("user_data", name=hidden(name), value=hidden(value), version=""))
        elif isinstance(value, dict) and "version" in value:
            written.append(etree.Element("attribute", {"name": name, **value}))
    if written:
        etree.SubElement(owner, "rt_info").extend(written)


def read_model_entries(net: Element) -> dict[str, Any]:
    entries = _read_tree(grandchildren(net, "rt_info", "*") + grandchildren(net, "meta_data", "*"))
    return entries | _read_tree(list(net.iterchildren("quantization_parameters")))


def _read_tree(elements: list[Element]) -> dict[str, Any]:
    tree: dict[str, Any] = {}
    for element in elements:
        name = element.get("name", "info") if element.tag == "info" else element.tag
        value = element.get("value")
        tree[name] = _read_tree(list(element.iterchildren("*"))) if value is None else value
    return tree


def write_model_entries(parent: Element, entries: Mapping[str, Any]) -> None:
    for name, value in entries.items():
        if isinstance(value, Mapping):
            write_model_entries(etree.SubElement(parent, "info", name=hidden(name)), value)
        elif isinstance(value, str | int | float):
            etree.SubElement(parent, "info", name=hidden(name), value=hidden(value))

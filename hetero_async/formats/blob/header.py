"""The line of XML that says what a blob holds."""

import json
import re
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from lxml import etree

from ...errors import ModelError
from ...graph.types import Port
from ...planning.plan import Plan
from ..ir.elements import Element, child, grandchildren, integer, text

VERSION = 1

_NOT_IN_XML = "[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]"


class Subnetwork(NamedTuple):
    graph: int
    """The number of its payload."""
    compiled: int | None = None
    fingerprint: str = ""
    device: str = ""
    """Only a hint. The plan's own value is the one that counts."""


class Header(NamedTuple):
    """The part that reading relies on. The ports and the blob-name map are there for people and other tools."""

    payloads: int
    subnetworks: tuple[Subnetwork, ...]
    options: Mapping[str, Any]
    """As JSON data, like the values of those below."""
    device_properties: Mapping[str, Mapping[str, Any]]
    conditions: Mapping[str, Any]
    findings: Mapping[str, Any]


def spell_header(header: Header, plan: Plan) -> bytes:
    root = etree.Element("hetero", version=str(VERSION), name=_shown(plan.name), payloads=str(header.payloads))
    _add_ports(root, plan.inputs, plan.outputs)
    subnetworks = _add(root, "subnetworks")
    for stage, stored in zip(plan.stages, header.subnetworks, strict=True):
        element = _add(subnetworks, "subnetwork", device=stage.device, graph=stored.graph)
        if stored.compiled is not None:
            _add(element, "compiled", payload=stored.compiled, fingerprint=stored.fingerprint)
        _add_ports(element, stage.inputs, stage.outputs)
    _add_entries(_add(root, "hetero_config"), header.options)
    devices = _add(root, "device_config")
    for device, properties in header.device_properties.items():
        _add_entries(_add(devices, "device", name=device), properties)
    names = _add(root, "blob_names_map")
    for parameter, result in plan.blob_name_map.items():
        _add(names, "blob_name_map", key=parameter, value=result)
    if header.conditions:
        _add_entries(_add(root, "conditions"), header.conditions)
    if header.findings:
        _add_entries(_add(root, "findings"), header.findings)
    return etree.tostring(root)


def _add(parent: Element, tag: str, **attributes: object) -> Element:
    return etree.SubElement(parent, tag, {name: _shown(str(value)) for name, value in attributes.items()})


def _shown(words: str) -> str:
    return re.sub(_NOT_IN_XML, "\ufffd", words)


def _add_ports(parent: Element, inputs: Iterable[Port], outputs: Iterable[Port]) -> None:
    for tag, ports in (("input", inputs), ("output", outputs)):
        group = _add(parent, f"{tag}s")
        for port in ports:
            element = _add(group, tag, name=port.name, type=port.type)
            for name in port.aliases:
                _add(element, "alias", name=name)


def _add_entries(parent: Element, entries: Mapping[str, Any]) -> None:
    for key, value in entries.items():
        _add(parent, "config", key=key, value=json.dumps(value))


def check_version(line: bytes) -> None:
    """Before anything else is parsed, since a later version may change all the rest."""
    stated = re.match(rb'<hetero version="([0-9]{1,9})"', line)
    if not stated:
        raise ModelError("it states no format version; a blob of OpenVINO's own HETERO cannot be read")
    if not 1 <= int(stated[1]) <= VERSION:
        raise ModelError(
            f"it is in format version {int(stated[1])}, and this release reads up to {VERSION}; "
            "upgrade hetero-async, or export the model again"
        )


def parse_header(line: bytes) -> Header:
    check_version(line)
    try:
        root = etree.fromstring(line, etree.XMLParser(resolve_entities=False, huge_tree=True))
    except etree.XMLSyntaxError as error:
        raise ModelError(f"it is damaged: its header is not well-formed XML: {error.msg}") from error
    return Header(
        integer(root, "payloads"),
        tuple(map(_subnetwork, grandchildren(root, "subnetworks", "subnetwork"))),
        _entries(child(root, "hetero_config")),
        {text(each, "name"): _entries(each) for each in grandchildren(root, "device_config", "device")},
        next(map(_entries, root.iterchildren("conditions")), {}),
        next(map(_entries, root.iterchildren("findings")), {}),
    )


def _subnetwork(element: Element) -> Subnetwork:
    for form in element.iterchildren("compiled"):
        numbers = integer(element, "graph"), integer(form, "payload")
        return Subnetwork(*numbers, text(form, "fingerprint"), element.get("device", ""))
    return Subnetwork(integer(element, "graph"))


def _entries(parent: Element) -> dict[str, Any]:
    return {text(each, "key"): json.loads(text(each, "value")) for each in parent.iterchildren("config")}

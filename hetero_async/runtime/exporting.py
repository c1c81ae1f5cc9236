"""A compiled model as a blob."""

import json
from collections.abc import Mapping
from typing import Any

from ..device import Device
from ..formats.blob import Blob, CompiledForm
from ..formats.blob.options import plain, without_files
from ..planning.plan import Plan
from .pipeline import Pipeline


def blob_of(plan: Plan, pipeline: Pipeline) -> Blob:
    pipeline.check_open()
    forms = {}
    for index, station in enumerate(pipeline.stations):
        try:
            data = station.export()
        except Exception as error:
            raise station.error("failed to export", error) from error
        if data is not None:
            forms[index] = CompiledForm(data, form_fingerprint(station.device, station.settings.properties))
    return Blob(plan, pipeline.options, forms)


def form_fingerprint(device: Device, properties: Mapping[str, Any]) -> str:
    """A form compiled under other properties may, for one, compute at another precision."""
    return f"{type(device).__name__} {device.fingerprint()} {json.dumps(without_files(plain(properties)))}"

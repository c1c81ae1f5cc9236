"""A compiled model as a blob."""

import io
from collections.abc import Mapping

from ..formats.blob import Blob, BlobTarget, CompiledForm, write_blob
from ..graph.python_op import Function
from ..planning.plan import Plan
from .pipeline import Pipeline


def export(
    plan: Plan, pipeline: Pipeline, functions: Mapping[str, Function], target: BlobTarget | None
) -> io.BytesIO | None:
    stream = io.BytesIO()
    write_blob(blob_of(plan, pipeline), stream if target is None else target, functions)
    stream.seek(0)
    return stream if target is None else None


def blob_of(plan: Plan, pipeline: Pipeline) -> Blob:
    pipeline.check_open()
    forms = {}
    for index, station in enumerate(pipeline.stations):
        try:
            data = station.export()
        except Exception as error:
            raise station.error("failed to export", error) from error
        if data is not None:
            forms[index] = CompiledForm(data, station.context.hosts.own.fingerprint())
    return Blob(plan, pipeline.options, forms, findings=pipeline.findings.to_json())

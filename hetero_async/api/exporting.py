"""A compiled model as a blob."""

import io

from ..formats.blob import Blob, BlobTarget, CompiledForm, write_blob
from .parts import Parts


def export(parts: Parts, target: BlobTarget | None) -> io.BytesIO | None:
    stream = io.BytesIO()
    write_blob(blob_of(parts), stream if target is None else target, parts.functions)
    stream.seek(0)
    return stream if target is None else None


def blob_of(parts: Parts) -> Blob:
    parts.dispatcher.check_open()
    forms = {}
    (plan, stages), *_ = parts.compiled.by_plan()  # a plan for lone calls is stored in portable form alone
    for index, stage in enumerate(stages):
        try:
            data = stage.export()
        except Exception as error:
            raise stage.error("failed to export", error) from error
        if data is not None:
            forms[index] = CompiledForm(data, stage.context.hosts.own.fingerprint())
    return Blob(plan, parts.dispatcher.options, forms, findings=parts.findings.to_json())

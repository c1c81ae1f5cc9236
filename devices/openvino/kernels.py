"""What OpenVINO really runs, from its runtime model."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from hetero_async.plugin import KernelReport, Model, is_computing

from .runner import Executable


def kernels_of(executables: Sequence[Executable], model: Model, profiling: bool) -> list[KernelReport]:
    runtime_models = [executable.compiled.get_runtime_model() for executable in executables]
    microseconds: Counter[str] = Counter()
    for executable, runtime_model in zip(executables, runtime_models, strict=True):
        for node in runtime_model.get_ops():
            if (mean := _fact(node, "execTimeMcs")).isdigit():
                microseconds[node.friendly_name] += int(mean) * executable.runs
    runs, graph = sum(each.runs for each in executables) if profiling else 0, runtime_models[0]

    ports = [*(each.output(0) for each in graph.get_parameters()), *(r.input_value(0) for r in graph.get_results())]
    port_names = dict(
        zip(ports[::-1], [value.name for value in (*model.inputs, *model.outputs)][::-1], strict=False)
    )

    weights: set[str] = set()  # with the nodes that prepare them, which run once
    for node in graph.get_ordered_ops():
        sources = [port.node.friendly_name for port in node.input_values()]
        if _fact(node, "layerType") == "Const" or (sources and weights.issuperset(sources)):
            weights.add(node.friendly_name)

    def tensor(port: Any) -> str:
        return port_names.get(port) or f"{port.node.friendly_name}:{port.index}"

    # OpenVINO names a node that computes an output after that output, and the parts of a node "<name>/<part>".
    origins = {result.outputs[0].name: result.source.node for result in model.results}
    origins |= {node.name: node for node in model.get_ordered_ops()}

    def report(node: Any) -> KernelReport:
        layers = (node.friendly_name, *_fact(node, "originalLayersNames").split(","))
        found = (origins.get(name) or origins.get(name.rpartition("/")[0]) for name in layers)
        return KernelReport(
            node.friendly_name,
            _fact(node, "layerType"),
            _fact(node, "primitiveType"),
            origins=tuple(dict.fromkeys(each.name for each in found if each and is_computing(each))),
            inputs=tuple(tensor(port) for port in node.input_values() if port.node.friendly_name not in weights),
            outputs=tuple(map(tensor, node.outputs())),
            output_precisions=tuple(_fact(node, "outputPrecisions").split(",")),
            output_layouts=tuple(_fact(node, "outputLayouts").split(",")),
            precision=_fact(node, "runtimePrecision"),
            runs=runs,
            seconds=microseconds[node.friendly_name] * 1e-6,
        )

    running = (node for node in graph.get_ordered_ops() if node.friendly_name not in weights)
    kernels = [node for node in running if _fact(node, "layerType") not in ("", "Input", "Output")]
    return [report(node) for node in sorted(kernels, key=lambda node: int(_fact(node, "execOrder") or 0))]


def _fact(node: Any, key: str) -> str:
    return str(node.rt_info[key].value) if key in node.rt_info else ""

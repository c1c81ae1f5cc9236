"""benchmark_app's ways to say what goes into a model: -shape, -b, -data_shape and -i."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from attrs import evolve

from ..api.inputs import InputReader
from ..errors import InputError
from ..graph.model import Model
from ..graph.node import Value
from ..graph.transform.reshaping import set_batch
from ..graph.types import BYTES, Array, Port, Shape, TensorType, parse_shape
from ..inventing import invent_for
from ..planning.plan import ports_of
from .arguments import load_inputs

_NAMED_SHAPES = r"([^\[\]]*)((?:\[[^\[\]]*\])+),?"
_SUFFIXES = (".npy", ".npz", ".bin")


def reshape(model: Model, shape: str | None, batch: int | None) -> None:
    if shape:
        shapes = _shapes("-shape", shape, ports_of(model.inputs))
        if any(len(each) > 1 for each in shapes.values()):
            raise InputError("-shape takes one shape for each input; -data_shape takes several")
        model.reshape({position: each[0] for position, each in shapes.items()})
    if batch:
        for port in model.inputs:
            if (
                port.layout.empty
                and port.shape
                and (port.shape[0] in (1, batch) or not isinstance(port.shape[0], int))
            ):
                port.layout = "N..."
        if not any(port.layout.has_name("N") for port in model.inputs):
            raise InputError("-b finds no input whose first size is 1 or open: give the shapes with -shape")
        set_batch(model, batch)


def samples_for(
    model: Model, data_shape: str | None, files: Sequence[str], lengths: Sequence[int] = ()
) -> tuple[list[dict[str, Any]], set[str]]:
    """The inputs of each call in the cycle, and the names of those that are invented. Shorter lists repeat."""
    ports = ports_of(model.inputs)
    shapes = _shapes("-data_shape", data_shape, ports) if data_shape else {}
    sources, archives = _sources(files, ports)
    samples, invented = [], set[str]()
    for turn in range(
        max([1, len(lengths), len(archives), *map(len, shapes.values()), *map(len, sources.values())])
    ):
        sized = _sized(ports, {position: each[turn % len(each)] for position, each in shapes.items()})
        chosen = [(sized[position], each[turn % len(each)]) for position, each in sources.items()]
        raw = [(port, path) for port, path in chosen if path.suffix == ".bin" and port.dtype != BYTES]
        given = {port.name: _read_raw(path, port) for port, path in raw}
        for port, path in chosen:
            if port.name not in given:
                rows = port.shape[0] if port.dtype == BYTES and port.shape and isinstance(port.shape[0], int) else 1
                given |= load_inputs([f"{port.name}={path}"] * rows, sized)
        given |= load_inputs([str(archives[turn % len(archives)])] if archives else (), sized)
        fixed = {port.name: port.shape for port in sized if port.type.is_static}
        others = invent_for(
            model, given, seed=turn, shapes=fixed, length=lengths[turn % len(lengths)] if lengths else None
        )
        samples.append({port.name: (given | others)[port.name] for port in ports if port.name in given | others})
        invented.update(others)
    if len(set(lengths)) > 1 and len({tuple(map(np.shape, each.values())) for each in samples}) == 1:
        raise InputError("--lengths changes no input: it is for invented ones with an open length, such as tokens")
    return samples, invented


def frames_per_call(model: Model, samples: Sequence[dict[str, Any]]) -> float:
    """As benchmark_app counts them: along the layout's N, or the first axis of an image. Else 1."""
    for port in model.inputs:
        if (axis := _batch_axis(port)) is not None:
            return float(np.mean([np.shape(sample[port.name])[axis] for sample in samples]))
    return 1.0


def _batch_axis(port: Value) -> int | None:
    if port.layout.has_name("N"):
        return int(port.layout.get_index_by_name("N"))
    return 0 if port.shape and len(port.shape) == 4 and 3 in port.shape[1::2] else None


def _shapes(flag: str, text: str, ports: Sequence[Port]) -> dict[int, list[Shape]]:
    """By input position, from "a[1,3][2,3],b[4]". Shapes with no name are for every input."""
    if not re.fullmatch(r"(?:[^\[\]]*\[[^\[\]]*\])+,?", text):
        raise InputError(f'{flag} must look like "[1,3]" or "a[1,3],b[4]", not {text!r}')
    found: dict[int, list[Shape]] = {}
    for name, brackets in re.findall(_NAMED_SHAPES, text):
        positions = [InputReader(ports).position(name.strip())] if name.strip() else range(len(ports))
        found |= {position: list(map(parse_shape, re.findall(r"\[.*?\]", brackets))) for position in positions}
    return found


def _sized(ports: Sequence[Port], shapes: dict[int, Shape]) -> list[Port]:
    """A size that has a name carries over to the inputs that were given no shape."""
    named: dict[object, Any] = {}
    for position, shape in shapes.items():
        declared, given = ports[position].type, TensorType(ports[position].dtype, shape)
        if not (isinstance(declared, TensorType) and given.is_static and declared.admits(shape)):  # type: ignore[arg-type]
            raise InputError(f"-data_shape must give sizes that fit input {ports[position]}, not {given}")
        named |= {
            dim: size for dim, size in zip(declared.shape or (), shape or (), strict=False) if isinstance(dim, str)
        }
    sized = list(ports)
    for position, port in enumerate(ports):
        if position in shapes or port.shape:
            sizes = shapes.get(position, [named.get(dim, dim) for dim in port.shape or ()])
            sized[position] = evolve(port, type=TensorType(port.dtype, sizes))
    return sized


def _sources(specifications: Sequence[str], ports: Sequence[Port]) -> tuple[dict[int, list[Path]], list[Path]]:
    """Files by input position, from "a:one.npy,two.npy,b:folder". Those with no name are dealt out in turn.

    An `.npz` with no name holds the inputs of one call by their names, so those come apart.
    """
    named: dict[int, list[Path]] = {}
    unnamed: list[Path] = []
    for specification in specifications:
        files, takers = unnamed, ports
        for item in [specification] if Path(specification).exists() else specification.split(","):
            if not Path(item).exists() and (parts := _split_name(item, ports)):
                position, item = InputReader(ports).position(parts[0]), parts[1]
                files, takers = named.setdefault(position, []), [ports[position]]
            files += _files_at(Path(item), any_kind=any(port.dtype == BYTES for port in takers))
    others = [position for position in range(len(ports)) if position not in named]
    if unnamed and not others:
        raise InputError(f"the model has no input left for {unnamed[0]}")
    archives = [path for path in unnamed if path.suffix == ".npz"]
    unnamed = [path for path in unnamed if path not in archives]
    dealt = {position: unnamed[turn :: len(others)] for turn, position in enumerate(others)}
    return named | {position: files for position, files in dealt.items() if files}, archives


def _split_name(item: str, ports: Sequence[Port]) -> tuple[str, str] | None:
    """An input's own name may hold a colon, as TensorFlow's do."""
    known = sorted(
        (re.escape(name) for port in ports for name in (port.name, *port.aliases)), key=len, reverse=True
    )
    match = re.fullmatch(f"({'|'.join([*known, '[^:=]+'])})[:=](.*)", item)
    return (match[1], match[2]) if match else None


def _files_at(path: Path, *, any_kind: bool) -> list[Path]:
    files = sorted(file for file in path.iterdir() if file.is_file()) if path.is_dir() else [path]
    if any_kind and (visible := [file for file in files if file == path or not file.name.startswith(".")]):
        return visible
    if not (usable := [file for file in files if file.suffix in _SUFFIXES]):
        raise InputError(f"-i takes {', '.join(_SUFFIXES)} files or a folder of them, which {path} is not")
    return usable


def _read_raw(path: Path, port: Port) -> Array:
    if not (isinstance(port.type, TensorType) and port.type.is_static and port.dtype and not port.dtype.hasobject):
        raise InputError(f"{path} has no shape, and input {port} fixes none: give -data_shape")
    try:
        return np.frombuffer(path.read_bytes(), port.dtype).reshape(port.shape)  # type: ignore[arg-type]
    except ValueError:
        raise InputError(f"the {path.stat().st_size} bytes of {path} are not the size of input {port}") from None

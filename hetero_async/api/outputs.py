"""What a call returns."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ..errors import InputError, suggest
from ..graph.types import Port, type_of


class PortIndex:
    """Finds a port by its name, another name of its tensor, its position, or the port itself."""

    def __init__(self, ports: Sequence[Port]) -> None:
        self.ports = tuple(ports)
        self.names = tuple(dict.fromkeys(port.name for port in ports))
        numbered = list(enumerate(ports))[::-1]
        self.positions: dict[Any, int] = {alias: index for index, port in numbered for alias in port.aliases}
        for index, port in numbered:
            self.positions |= {port.name: index, index: index, index - len(ports): index}

    def find(self, key: Any) -> int | None:
        return self.positions.get(getattr(key, "name", key))

    def port(self, key: Any, role: str) -> Port:
        """With no key, the only one."""
        position = 0 if key is None and len(self.ports) == 1 else self.find(key)
        if position is None:
            raise InputError(f"{key!r} is no {role} of the model: give one of {list(self.names)}")
        return self.ports[position]


class Outputs(Mapping[Any, Any]):
    """Arrays by name, in the model's order. An index or a port works as a key too."""

    __slots__ = ("_index", "_values")

    def __init__(self, index: PortIndex, values: Sequence[Any]) -> None:
        self._index = index
        self._values = values

    def __getitem__(self, key: Any) -> Any:
        position = self._index.positions.get(key)
        if position is None and (position := self._index.find(key)) is None:
            names = self._index.names
            raise KeyError(f"there is no output {key!r}, only {list(names)}{suggest(key, names)}")
        return self._values[position]

    def __iter__(self) -> Iterator[str]:
        return iter(self._index.names)

    def __len__(self) -> int:
        return len(self._index.names)

    def to_tuple(self) -> tuple[Any, ...]:
        return tuple(self._values)

    def __repr__(self) -> str:
        return f"<Outputs {', '.join(f'{name}: {type_of(value)}' for name, value in self.items())}>"

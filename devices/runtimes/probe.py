"""Whether a runtime takes a node, found by trying it alone. Graphs repeat themselves, so answers are kept."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable

from hetero_async.plugin import Node

UNCLEAR = "it depends on the node's sizes or constants"
_MOST_ANSWERS = 8192


class Probe(ABC):
    """Each answer is why the runtime refuses, or None."""

    def __init__(self) -> None:
        self.answers: dict[Hashable, str | None] = {}

    def refusal(self, node: Node) -> str | None:
        why = self._kept(self._form(node), self._try_form, node)
        return self._try_node(node) if why is UNCLEAR else why

    def _kept(self, key: Hashable, attempt: Callable[[Node], str | None], node: Node) -> str | None:
        try:
            return self.answers[key]
        except KeyError:
            if len(self.answers) >= _MOST_ANSWERS:
                self.answers.clear()
        answer = self.answers[key] = attempt(node)
        return answer

    @abstractmethod
    def _form(self, node: Node) -> Hashable:
        """What nodes have in common if one trial may do for them all. It must not keep the graph alive."""

    @abstractmethod
    def _try_form(self, node: Node) -> str | None:
        """The answer for all nodes of this one's form, or `UNCLEAR` if each has to be tried."""

    @abstractmethod
    def _try_node(self, node: Node) -> str | None: ...

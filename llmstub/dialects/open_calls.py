"""Pairing results with calls, for the APIs in which a call need not have an id."""

from collections import OrderedDict, defaultdict, deque

from llmstub.core.conversation import ToolCall


class OpenCalls:
    """The calls of one turn that await a result. Taking one takes as long in any order."""

    def __init__(self) -> None:
        self._open: OrderedDict[int, ToolCall] = OrderedDict()
        self._by_id: dict[str, deque[int]] = defaultdict(deque)
        self._by_name: dict[str, deque[int]] = defaultdict(deque)
        self._added = 0

    def __len__(self) -> int:
        return len(self._open)

    def add(self, call: ToolCall) -> None:
        self._open[self._added] = call
        self._by_id[call.id].append(self._added)
        self._by_name[call.name].append(self._added)
        self._added += 1

    def clear(self) -> None:
        self._open.clear()

    def take(self, call_id: str, name: str) -> ToolCall | None:
        """A result takes the call that it names, or else the next one."""
        for numbers in (self._by_id[call_id], self._by_name[name]):
            while numbers:
                if call := self._open.pop(numbers.popleft(), None):
                    return call
        return self._open.popitem(last=False)[1] if self._open else None

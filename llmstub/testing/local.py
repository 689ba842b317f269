"""A stub on a server in this process, with the methods of ``client.Remote``.

It uses no socket, so a test that mocks or records HTTP does not see the stub being driven.
"""

from collections.abc import Callable
from typing import IO

from llmstub.log.state import Counters, State
from llmstub.script.model import Script
from llmstub.server.process import Server
from llmstub.server.registry import ServedSource


class Local(ServedSource):
    def __init__(self, server: Server, name: str) -> None:
        super().__init__(server.registry, name)
        self._server = server
        self.server_url = server.registry.url

    def open(self, offset: int) -> tuple[State, Counters, IO[bytes]]:
        self._server.settle()
        return super().open(offset)

    def load(self, script: Script, fresh: bool = False, keep_position: bool = False) -> None:
        self._once_settled(lambda: self._registry.load(self.name, script, fresh, keep_position))

    def unload(self) -> None:
        self._once_settled(lambda: self._registry.unload(self.name))

    def _once_settled(self, change: Callable[[], object]) -> None:
        """A call that was sent before the change belongs to the old script."""

        async def settle_and_change() -> None:
            await self._registry.settled()
            change()

        self._server.wait(settle_and_change)

    def release(self, gate: str, timeout: float) -> int:
        waits = self._server.call(lambda: self._registry.get(self.name).waits)
        return self._server.wait(lambda: waits.release(gate, timeout))

"""A stub on a server in this process, with the methods of ``client.Remote``.

It uses no socket, so a test that mocks or records HTTP does not see the stub being driven.
"""

from typing import IO

from llmstub.log.files import Files
from llmstub.log.source import LocalSource
from llmstub.log.state import LogState
from llmstub.script.model import Script
from llmstub.server.process import Server


class Local(LocalSource):
    def __init__(self, server: Server, name: str) -> None:
        super().__init__(Files(server.registry.dir, name))
        self._server = server
        self._registry = server.registry
        self.server_url = server.registry.url

    def open(self, offset: int) -> tuple[LogState, IO[bytes]]:
        self._server.settle()
        return super().open(offset)

    def load(self, script: Script, fresh: bool = False, keep_position: bool = False) -> None:
        self._server.settle()  # A call that was sent before this belongs to the old script.
        self._server.call(lambda: self._registry.load(self.name, script, fresh, keep_position))

    def unload(self) -> None:
        self._server.settle()
        self._server.call(lambda: self._registry.unload(self.name))

    def release(self, gate: str, timeout: float) -> int:
        waits = self._server.call(lambda: self._registry.get(self.name).waits)
        return self._server.wait(lambda: waits.release(gate, timeout))

"""A stub on a server in this process, with the methods of ``client.Remote``.

It uses no socket, so a test that mocks or records HTTP does not see the stub being driven.
"""

from __future__ import annotations

from typing import IO, Any

from llmstub.script.model import Script
from llmstub.server.process import Server
from llmstub.sink.files import Files
from llmstub.sink.source import LocalSource, Marks


class Local(LocalSource):
    def __init__(self, server: Server, name: str) -> None:
        super().__init__(Files(server.host.dir, name))
        self._server, self._host = server, server.host
        self.server_url = server.host.url

    def open(self, offset: int) -> tuple[Marks, IO[bytes]]:
        self._server.settle()
        return super().open(offset)

    def load(
        self, script: dict[str, Any], fresh: bool = False, keep_position: bool = False
    ) -> dict[str, Any]:
        loaded = Script(script)
        return self._server.call(lambda: self._host.load(self.name, loaded, fresh, keep_position))

    def unload(self) -> None:
        self._server.settle()
        self._server.call(lambda: self._host.unload(self.name))

    def release(self, gate: str, timeout: float) -> int:
        waits = self._server.call(lambda: self._host.get(self.name).waits)
        return self._server.wait(lambda: waits.release(gate, timeout))

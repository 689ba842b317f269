"""One server for a pytest process, and on it a stub for each test.

No name is ever used twice, so a late request from one test cannot land in another.
"""

from __future__ import annotations

import os
import re
import warnings
from collections.abc import Callable
from contextlib import suppress

from llmstub.client import Remote
from llmstub.core.errors import LlmstubError
from llmstub.core.text import count, quote
from llmstub.report.transcript import Pen, Transcript
from llmstub.script.model import Script
from llmstub.server.process import Server
from llmstub.server.settings import Settings
from llmstub.sink.entry import Request
from llmstub.sink.reader import Reader
from llmstub.testing import environment
from llmstub.testing.local import Local
from llmstub.testing.stub import Stub, StubWarning

_UNSCRIPTED = {"steps": [{"reply": "stub reply"}]}
_LINES_SHOWN = 200


class Lender:
    def __init__(self, make_dir: Callable[[], str]) -> None:
        self._make_dir = make_dir
        self._server: Server | None = None
        self._mark = os.urandom(6).hex()
        self._lent = 0
        self._own: dict[str, Reader] = {}

    def lend(self, test: str) -> Loan:
        self._lent += 1
        readable = re.sub(r"[^A-Za-z0-9_]+", "-", test)[:60].strip("-_") or "test"
        backend = self._backend(f"{readable}-{self._mark}-{self._lent}")
        if (url := backend.server_url) not in self._own:
            self._own[url] = Reader(self._backend(None))
            self._own[url].skip_to_end()
        return Loan(backend, lambda: self._strays(url))

    def _backend(self, name: str | None) -> Local | Remote:
        """With no name, the server's own stub."""
        if url := os.environ.get("LLMSTUB_URL"):
            return Remote(url, name, os.environ.get("LLMSTUB_TOKEN"))
        if self._server is None:
            dir = os.environ.get("LLMSTUB_DIR") or self._make_dir()
            settings = Settings(f"pytest-{self._mark}", dir, port=0)
            self._server = Server(settings, Script({"then": "fail"})).start_thread()
        return Local(self._server, name or self._server.own.name)

    def _strays(self, url: str) -> list[Request]:
        """New calls that reached no test's stub. On a sidecar, only those for this run's stubs."""
        private = isinstance((own := self._own[url]).source, Local)
        return [request for request in own.new() if private or f"-{self._mark}-" in request.path]

    def close(self) -> None:
        if self._server:
            self._server.stop()


class Loan:
    def __init__(self, backend: Local | Remote, strays: Callable[[], list[Request]]) -> None:
        self._backend, self._strays = backend, strays
        backend.load(_UNSCRIPTED)
        self.stub = Stub._on(backend, f"{backend.server_url}/stubs/{backend.name}")
        self.variables = environment.variables(self.stub.url)
        self.settled = False
        """The test has failed or was skipped, so its teardown has nothing to add."""

    def check(self) -> None:
        __tracebackhide__ = True
        self.stub.check(allow_empty=True)
        if not (strays := self._strays()):
            return
        told = (
            f"{count(len(strays), 'call')} went to {quote(strays[0].path)}, not to this test's "
            f"{self.stub.base_url}. Is it late, from an earlier test's client, or missing a prefix?"
        )
        # A late call is not this test's fault. But if its own script saw none, it tested nothing.
        if self.stub._reader.marks.load and not self.stub.requests:
            raise AssertionError(told)
        warnings.warn(told, StubWarning, stacklevel=1)

    def explain(self) -> str:
        self.settled = True
        try:
            lines = list(Transcript(Reader(self._backend), Pen(False, False)).lines())
        except LlmstubError as error:
            return error.message
        if not any(line.startswith("call") for line in lines):
            return f"The stub at {self.stub.base_url} got no call."
        if len(lines) > _LINES_SHOWN:
            lines[20 : 20 - _LINES_SHOWN] = ["…"]
        return "\n".join([*lines[1:], f"log: {self._backend.where}"])

    def end(self) -> None:
        """Calls that other fixtures make as they are torn down are checked too."""
        __tracebackhide__ = True
        with suppress(LlmstubError):
            self._backend.unload()
        if not self.settled:
            return self.check()
        with suppress(LlmstubError):
            self._strays()
        return None

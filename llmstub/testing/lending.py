"""One server for a pytest process, and on it a stub for each test.

No name is ever used twice, so a late request from one test cannot land in another.
"""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from contextlib import suppress

from llmstub.client import Remote
from llmstub.core.errors import LlmstubError
from llmstub.report.transcript import Pen, Transcript
from llmstub.script.model import Script
from llmstub.server.process import Server
from llmstub.server.settings import Settings
from llmstub.sink.reader import Reader
from llmstub.testing import environment
from llmstub.testing.local import Local
from llmstub.testing.stub import Stub

_UNSCRIPTED = {"steps": [{"reply": "stub reply"}]}
_LINES_SHOWN = 200


class Lender:
    def __init__(self, make_dir: Callable[[], str]) -> None:
        self._make_dir = make_dir
        self._server: Server | None = None

    def lend(self, test: str) -> Loan:
        readable = re.sub(r"[^A-Za-z0-9_]+", "-", test)[:60].strip("-_") or "test"
        name = f"{readable}-{os.urandom(6).hex()}"
        if url := os.environ.get("LLMSTUB_URL"):
            return Loan(Remote(url, name, os.environ.get("LLMSTUB_TOKEN")))
        if self._server is None:
            dir = os.environ.get("LLMSTUB_DIR") or self._make_dir()
            settings = Settings(f"pytest-{os.urandom(4).hex()}", dir, port=0)
            self._server = Server(settings, Script({"then": "fail"})).start_thread()
        return Loan(Local(self._server, name))

    def close(self) -> None:
        if self._server:
            self._server.stop()


class Loan:
    def __init__(self, backend: Local | Remote) -> None:
        self._backend = backend
        backend.load(_UNSCRIPTED)
        self.stub = Stub._on(backend, f"{backend.server_url}/stubs/{backend.name}")
        self.variables = environment.variables(self.stub.url)
        self.settled = False
        """The test has failed or was skipped, so its teardown has nothing to add."""

    def check(self) -> None:
        __tracebackhide__ = True
        self.stub.check(allow_empty=True)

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
            self.check()

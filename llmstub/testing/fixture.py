"""One server for a pytest process, and on it a stub for each test.

No name is ever used twice, so a late request from one test cannot land in another. A shared URL
gives that up: there each test's stub has the same name, and a fresh log.
"""

import os
import re
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from llmstub.client import Remote
from llmstub.core import kinds
from llmstub.core.errors import LlmstubError
from llmstub.dialects import environment
from llmstub.log.entry import LogEntry
from llmstub.log.reader import Log
from llmstub.script import loader
from llmstub.server.process import Server
from llmstub.server.settings import Settings
from llmstub.testing.stub import AttachedStub, Local, StubWarning
from llmstub.views.verdict import calls_as_text

_UNSCRIPTED = loader.from_steps(["reply:stub reply"], {"allow": ["script_unplayed"]})


class Options(NamedTuple):
    strict: bool | None
    """None leaves it to the script and the server."""
    all_played: bool
    allow: Sequence[str]

    @property
    def script_defaults(self) -> dict[str, Any]:
        defaults: dict[str, Any] = {}
        if self.strict is not None:
            defaults["strict"] = bool(self.strict)
        if self.allow:
            codes = [self.allow] if isinstance(self.allow, str) else self.allow
            defaults["allow"] = kinds.checked_codes(codes, "allow")
        return defaults


class FixtureServer:
    def __init__(self, make_dir: Callable[[], str]) -> None:
        self._make_dir = make_dir
        self._server: Server | None = None
        self._run_id = os.urandom(6).hex()
        self._tests = 0
        self._shared_name = self.shared_url = ""
        self._own: dict[str, Log] = {}

    def share_url(self) -> dict[str, str | None]:
        """Give all further stubs one URL, and return the variables that point at it."""
        self._shared_name = f"shared-{self._run_id}-0"
        url = self._backend(self._shared_name).server_url
        self.shared_url = f"{url}/stubs/{self._shared_name}"
        return environment.variables(self.shared_url)

    def stub_for(self, test: str, options: Options) -> "FixtureStub":
        self._tests += 1
        readable = re.sub(r"[^A-Za-z0-9_]+", "-", test)[:60].strip("-_") or "test"
        backend = self._backend(self._shared_name or f"{readable}-{self._run_id}-{self._tests}")
        url = backend.server_url
        if url not in self._own:
            self._own[url] = Log(self._backend(None)).skip_to_end()
        return FixtureStub(backend, lambda: self._strays(url), options, bool(self._shared_name))

    def _backend(self, name: str | None) -> Local | Remote:
        """With no name, this is the server's own stub."""
        if url := os.environ.get("LLMSTUB_URL"):
            return Remote(url, name, os.environ.get("LLMSTUB_TOKEN"))
        if self._server is None:
            dir = os.environ.get("LLMSTUB_DIR") or self._make_dir()
            settings = Settings(f"pytest-{self._run_id}", dir, port=0)
            self._server = Server(settings, loader.from_data({"then": "fail"})).start_thread()
        return Local(self._server, name or self._server.own.name)

    def _strays(self, url: str) -> list[LogEntry]:
        """New calls that reached no test's stub. On a sidecar, only those for this run's stubs."""
        own = self._own[url]
        is_private = isinstance(own.source, Local)
        return [entry for entry in own.read() if is_private or f"-{self._run_id}-" in entry.path]

    def close(self) -> None:
        if self._server:
            self._server.stop()


class FixtureStub:
    def __init__(
        self,
        backend: Local | Remote,
        strays: Callable[[], list[LogEntry]],
        options: Options,
        is_shared: bool,
    ) -> None:
        self._backend = backend
        self._strays = strays
        self._all_played = options.all_played
        self._is_shared = is_shared
        defaults = options.script_defaults
        backend.load(loader.with_defaults(_UNSCRIPTED, defaults), fresh=is_shared)
        url = f"{backend.server_url}/stubs/{backend.name}"
        self.stub = AttachedStub(backend, url, defaults)
        self.variables = environment.variables(self.stub.url)
        self.is_judged = False
        """The test has failed or was skipped, so its teardown has nothing to add."""

    def check(self) -> None:
        __tracebackhide__ = True
        verdict = self.stub.judge(self._strays(), self._all_played)
        if verdict.stray_warning:
            warnings.warn(verdict.stray_warning, StubWarning, stacklevel=1)

    def explain(self) -> str:
        self.is_judged = True
        # Under a shared URL the next test takes over that file's name.
        footer = None if self._is_shared else f"log: {self._backend.where}"
        return calls_as_text(self._backend, self.stub.base_url, footer)

    def end(self) -> None:
        """Calls that other fixtures make as they are torn down are checked too."""
        __tracebackhide__ = True
        with suppress(LlmstubError):
            self._backend.unload()
        if self.is_judged:
            with suppress(LlmstubError):
                self._strays()  # Reading them here keeps them from the next test.
        else:
            self.check()

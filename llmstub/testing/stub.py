"""``Stub`` and ``Request``: a stub and its calls as a test sees them."""

import asyncio
import os
import shutil
import tempfile
import warnings
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack, suppress
from typing import IO, Any, Self

from llmstub.client import Remote
from llmstub.core import clock, names, values
from llmstub.core.conversation import Message
from llmstub.core.errors import Failed, UsageError
from llmstub.core.kinds import Finding
from llmstub.core.text import quote
from llmstub.dialects import environment
from llmstub.log.effects import Effect
from llmstub.log.entry import LogEntry
from llmstub.log.reader import Log, Mark
from llmstub.log.state import Counters, Since, State
from llmstub.script import loader
from llmstub.script.loader import FilePath, GivenStep
from llmstub.script.model import Script
from llmstub.server.process import Server
from llmstub.server.registry import ServedSource
from llmstub.server.settings import Settings
from llmstub.trace import diff
from llmstub.trace.check import CallFinding, Demands, describe
from llmstub.trace.trace import Pair, diffs, pairs
from llmstub.trace.watch import Wait, Watch, mark_at_end
from llmstub.views.snapshot import snapshot
from llmstub.views.verdict import Verdict, judge


class Request:
    """A request that an agent sent, and what the stub did with it."""

    def __init__(self, entry: LogEntry) -> None:
        self._entry = entry
        self.call: int = entry.call
        """Its place in the log, from 0."""
        self.path: str = entry.path
        self.headers: dict[str, str] = entry.headers
        """The names are in lower case, and credentials are redacted."""
        self.body: Any = entry.body
        """The whole request, or None if it was not JSON."""
        self.raw: str | None = entry.raw
        """The text of a request that was not JSON."""
        self.step: dict[str, Any] | None = entry.step
        """The step as it was played, or None."""
        self.status: int | None = entry.status
        """The status of its answer, or None if a fault sent none."""
        self.agent: str | None = entry.agent
        """The script's agent that took it, or None."""
        self.problems: list[Finding] = entry.problems
        self.warnings: list[Finding] = entry.warnings

    @property
    def messages(self) -> list[Message]:
        """The history that was sent, alike in every dialect, system prompt first."""
        conversation = self._entry.conversation
        return conversation.messages if conversation else []

    @property
    def model(self) -> str | None:
        conversation = self._entry.conversation
        return conversation.model if conversation else None

    @property
    def tools(self) -> list[str]:
        """The names of the tools that were offered."""
        conversation = self._entry.conversation
        return [tool.name for tool in conversation.tools] if conversation else []

    def __repr__(self) -> str:
        if not self.messages:
            return f"<Request {self.call} {self.path}>"
        last = self.messages[-1]
        return f"<Request {self.call} {self.path} {last.role}: {quote(last.text, 60)}>"


class Local(ServedSource):
    """A stub on a server in this process, with the methods of ``client.Remote``.

    It uses no socket, so a test that mocks or records HTTP does not see the stub being driven.
    """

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


class StubWarning(UserWarning):
    """Something that may be a mistake, such as an answer that no provider would give."""


class Stub:
    """A stub in this process. It serves at once, until ``close`` or the end of ``with``.

    Give it steps, or ``script=`` a file, or ``name=`` a script to look up; further keywords are
    script options. The log goes to a temporary folder unless ``dir`` is given.
    """

    url: str
    """The address without ``/v1``. ``base_url`` has it."""

    def __init__(
        self,
        *steps: GivenStep,
        script: FilePath | None = None,
        name: str = names.DEFAULT,
        dir: FilePath | None = None,
        port: int = 0,
        **options: Any,
    ) -> None:
        loaded = loader.from_arguments(steps, script, names.checked(name), options)
        with ExitStack() as undo:
            if dir is None:
                dir = tempfile.mkdtemp(prefix="llmstub-")
                undo.callback(shutil.rmtree, dir, ignore_errors=True)
            server = Server(Settings(name, os.fspath(dir), port=port), loaded).start_thread()
            undo.callback(lambda: self._watch.close())
            undo.callback(server.stop)
            backend = Local(server, name)
            log = Log(backend).skip_to_end()
            start = log.mark(event=log.state.window("start").event)
            self._attach(backend, server.registry.url, Watch(backend, start))
            self._undo = undo.pop_all()

    @classmethod
    def connect(cls, url: str, name: str | None = None, *, token: str | None = None) -> Self:
        """Drive a stub on a running server, and see its calls from now on."""
        remote = Remote(url, name, token or os.environ.get("LLMSTUB_TOKEN"))
        listed = remote.stubs()
        stub = cls.__new__(cls)
        url = names.url_of(remote.name, remote.server_url, listed["own"])
        watch = Watch(remote, mark_at_end(remote), loads_on_use=remote.name in listed["scripts"])
        cls._attach(stub, remote, url, watch)
        return stub

    def _attach(self, backend: Local | Remote, url: str, watch: Watch) -> None:
        self.url = url
        self._backend = backend
        self._watch = watch
        self._requests: dict[int, Request] = {}
        """Those that the test has asked for, by their index among the entries."""
        self._undo = ExitStack()
        self._default_options: dict[str, Any] = {}
        self._warned: list[CallFinding] = []
        self._calls_raised_on = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *exception: object) -> None:
        """It raises on a problem of a call that no ``check`` has raised on."""
        __tracebackhide__ = True
        self.close()
        if kind is None:
            result = self._watch.check_calls(self._calls_raised_on)
            if result.problems:
                raise AssertionError(result.failure)

    def close(self) -> None:
        """Stop a stub that this process runs. Its requests can still be read and checked."""
        self._undo.close()

    def __repr__(self) -> str:
        return f"<Stub {self.url}>"

    @property
    def name(self) -> str:
        return self._backend.name

    @property
    def base_url(self) -> str:
        """The address with ``/v1``."""
        return f"{self.url}/v1"

    @property
    def env(self) -> dict[str, str]:
        """The environment with the SDKs pointed at the stub, for an agent's process."""
        return environment.with_changes(environment.variables(self.url))

    def load(
        self,
        *steps: GivenStep,
        script: FilePath | None = None,
        keep_position: bool = False,
        **options: Any,
    ) -> None:
        """Swap the script. ``script`` is a file or a name; keywords are script options."""
        __tracebackhide__ = True
        if not (steps or script or options):
            raise UsageError("load needs steps, script= or rules=.")
        loaded = loader.from_arguments(steps, script, None, options)
        loaded = loader.with_defaults(loaded, self._default_options)
        self._backend.load(loaded, keep_position=keep_position)

    @property
    def requests(self) -> list[Request]:
        """Every request so far, also those that are still hanging."""
        with _AsAssertion():
            return list(map(self._request, range(len(self._watch.requests()))))

    def _request(self, index: int) -> Request:
        if index not in self._requests:
            self._requests.setdefault(index, Request(self._watch.entries[index]))
        return self._requests[index]

    @property
    def effects(self) -> list[Effect]:
        """What tools have reported to ``$LLMSTUB_EFFECTS_URL``. Those with one key count once."""
        with _AsAssertion():
            return self._watch.effects()

    # Waiting

    def wait_for(
        self, count: int = 1, timeout: float = 10, *, since: Since = None, **match: Any
    ) -> Request:
        """The ``count``-th request that matches, once it has come.

        Only calls since the last ``load`` count, unless ``since`` is ``"start"``, ``"all"`` or a
        call number.
        """
        __tracebackhide__ = True
        return self._wait(Wait(self._watch, match, count, timeout, since, False))

    async def wait_for_async(
        self, count: int = 1, timeout: float = 10, *, since: Since = None, **match: Any
    ) -> Request:
        __tracebackhide__ = True
        return await self._wait_async(Wait(self._watch, match, count, timeout, since, False))

    def wait_for_hangup(
        self, count: int = 1, timeout: float = 10, *, since: Since = None, **match: Any
    ) -> Request:
        """Like ``wait_for``, among the calls whose client left while they were waiting."""
        __tracebackhide__ = True
        return self._wait(Wait(self._watch, match, count, timeout, since, True))

    async def wait_for_hangup_async(
        self, count: int = 1, timeout: float = 10, *, since: Since = None, **match: Any
    ) -> Request:
        __tracebackhide__ = True
        return await self._wait_async(Wait(self._watch, match, count, timeout, since, True))

    def _wait(self, wait: Wait) -> Request:
        __tracebackhide__ = True
        for pause in wait.pauses():
            clock.sleep(pause)
        try:
            return self._awaited(wait)
        except AssertionError as error:
            with suppress(RuntimeError):
                asyncio.get_running_loop()
                error.add_note("This wait blocked the running event loop. Await its _async twin.")
            raise

    async def _wait_async(self, wait: Wait) -> Request:
        __tracebackhide__ = True
        for pause in wait.pauses():
            # The pause is in a thread, because a test may have frozen the loop's own clock.
            await asyncio.to_thread(clock.sleep, pause)
        return self._awaited(wait)

    def _awaited(self, wait: Wait) -> Request:
        __tracebackhide__ = True
        with _AsAssertion():
            return self._request(wait.result(self.base_url))

    def release(self, gate: str = "default", timeout: float = 10) -> int:
        """Free the calls held at a gate, waiting for one if need be. Returns how many."""
        __tracebackhide__ = True
        try:
            return self._backend.release(gate, values.seconds(timeout, "timeout"))
        except Failed as error:
            raise AssertionError(str(error)) from None

    async def release_async(self, gate: str = "default", timeout: float = 10) -> int:
        __tracebackhide__ = True
        # It polls, so that once it is cancelled it frees nothing.
        for pause in clock.backoff(values.seconds(timeout, "timeout")):
            with suppress(Failed):
                return await asyncio.to_thread(self._backend.release, gate, 0)
            await asyncio.to_thread(clock.sleep, pause)
        try:
            return await asyncio.to_thread(self._backend.release, gate, 0)
        except Failed as error:
            raise AssertionError(
                f"Waited {timeout:g} s for a call at {gate!r}. {error.hint}"
            ) from None

    # Asserting

    def check(
        self, all_played: bool = False, allow_empty: bool = False, fail_on_warning: bool = False
    ) -> None:
        """Raise AssertionError on a problem, on no call, and if asked on any step unplayed."""
        __tracebackhide__ = True
        result = self._watch.check(Demands(all_played, allow_empty, fail_on_warning))
        if not result.ok:
            self._calls_raised_on = len(self._watch.entries)
            raise AssertionError(result.failure)
        self._warn_once(result.warnings)

    def _warn_once(self, findings: list[CallFinding]) -> None:
        for warning in findings:
            if warning not in self._warned:
                self._warned.append(warning)
                warnings.warn(describe(warning), StubWarning, stacklevel=3)

    def diff(self, a: int | Request | None = None, b: int | Request | None = None) -> diff.Diff:
        """What changed between two calls; by default the last two of the conversation."""
        __tracebackhide__ = True
        first, second = (call.call if isinstance(call, Request) else call for call in (a, b))
        if (first is None) != (second is None):
            raise UsageError("Give two call numbers, or none for the last two.")
        with _AsAssertion():
            entries = self._watch.requests(bodies=True)
            if first is None or second is None:
                first, second, _ = pairs(entries, self._watch.events())[-1]
            return next(diffs(entries, [Pair(first, second)]))

    def snapshot(self, scrub: str | Sequence[str] = ()) -> str:
        """The run as short, stable text. What a regex of ``scrub`` matches becomes a label."""
        __tracebackhide__ = True
        regexes = [scrub] if isinstance(scrub, str) else scrub
        with _AsAssertion():
            return snapshot(self._watch.requests(bodies=True), self._watch.events(), regexes)


class AttachedStub(Stub):
    """A stub with a new log, on a server that something else runs and stops."""

    def __init__(self, backend: Local | Remote, url: str, options: dict[str, Any]) -> None:
        self._attach(backend, url, Watch(backend, Mark()))
        self._default_options = options

    def judge(self, strays: list[LogEntry], all_played: bool) -> Verdict:
        """Raise AssertionError if the test fails, and warn of what the log's check has found."""
        __tracebackhide__ = True
        verdict = judge(self._watch, strays, self.base_url, all_played)
        if verdict.error:
            raise AssertionError(verdict.error)
        self._warn_once(verdict.findings)
        return verdict


class _AsAssertion(AbstractContextManager[None]):
    """What a test asked for and did not get fails it, as its own ``assert`` would."""

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        __tracebackhide__ = True
        if isinstance(error, Failed):
            raise AssertionError(error.message) from None

"""``Stub``: a stub as a test sees it."""

import asyncio
import os
import shutil
import tempfile
import threading
import warnings
from collections import deque
from collections.abc import Generator, Sequence
from contextlib import ExitStack, suppress
from typing import Any, Self, TypeVar

from llmstub.client import Remote
from llmstub.core import clock, names, values
from llmstub.core.errors import Failed, NotFound, UsageError
from llmstub.core.match import Match
from llmstub.core.text import count as counted
from llmstub.dialects import environment
from llmstub.report.snapshot import snapshot
from llmstub.script import loader
from llmstub.script.loader import FilePath, GivenStep
from llmstub.server.process import Server
from llmstub.server.settings import Settings
from llmstub.sink import check, diff
from llmstub.sink.effects import Effect, effects_in
from llmstub.sink.entry import LogEntry
from llmstub.sink.gaps import gaps_in
from llmstub.sink.reader import Reader, Since, checked_since
from llmstub.sink.source import hung_up_calls
from llmstub.sink.spool import Spool
from llmstub.testing.local import Local
from llmstub.testing.request import Request

T = TypeVar("T")
# A wait yields how long to pause, so that one piece of code serves sync and async callers.
Waiting = Generator[float, None, T]


class StubWarning(UserWarning):
    """A request that a real provider would refuse, or a step that did not fit its call."""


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
            undo.callback(self._read_last)
            undo.callback(server.stop)
            self._attach(Local(server, name), server.registry.url)
            self._undo = undo.pop_all()

    @classmethod
    def connect(cls, url: str, name: str | None = None, *, token: str | None = None) -> Self:
        """Drive a stub on a running server, and see its calls from now on."""
        remote = Remote(url, name, token or os.environ.get("LLMSTUB_TOKEN"))
        listed = remote.stubs()
        stub = cls.__new__(cls)
        url = names.url_of(remote.name, remote.server_url, listed["own"])
        cls._attach(stub, remote, url, has_script=remote.name in listed["scripts"])
        return stub

    def _attach(self, backend: Local | Remote, url: str, has_script: bool = False) -> None:
        self.url = url
        self._backend = backend
        self._reader = Reader(backend)
        self._reading = threading.Lock()
        self._entries = Spool()
        self._requests: dict[int, Request] = {}
        """Those that the test has asked for, by their index among the entries."""
        self._undo = ExitStack()
        self._closed = False
        self._default_options: dict[str, Any] = {}
        self._warned: list[dict[str, Any]] = []
        self._last_events: list[dict[str, Any]] = []
        self._earlier_events: list[dict[str, Any]] = []
        with suppress(NotFound):
            self._reader.skip_to_end()
            self._earlier_events = backend.events()
        self._loads_on_use = has_script and not self._reader.state.epoch
        self._state_before = self._reader.state

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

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
        loaded = loader.from_arguments(steps, script, None, self._default_options | options)
        self._backend.load(loaded, keep_position=keep_position)

    @property
    def requests(self) -> list[Request]:
        """Every request so far, also those that are still hanging."""
        self._read_whole()
        return list(map(self._request, range(len(self._entries))))

    def _request(self, index: int) -> Request:
        if index not in self._requests:
            self._requests.setdefault(index, Request(self._entries[index]))
        return self._requests[index]

    @property
    def effects(self) -> list[Effect]:
        """What tools have reported to ``$LLMSTUB_EFFECTS_URL``. Those with one key count once."""
        self._read_whole()
        return effects_in(self._events())

    def _read_whole(self, bodies: bool = False) -> None:
        self._read()
        for gap in gaps_in(self._reader, bodies=bodies, before=self._state_before):
            raise AssertionError(f"{gap.message}.")

    def _missing(self) -> int:
        return max(0, self._reader.state.missing - self._state_before.missing)

    def _read(self) -> None:
        with self._reading:
            try:
                for entry in () if self._closed else self._reader.read():
                    self._entries.append(entry)
                self._loads_on_use = False
            except NotFound:
                if not self._loads_on_use:  # A misspelt name must not read as "no requests".
                    raise

    def _read_last(self) -> None:
        with suppress(NotFound):
            self._read()
        self._last_events = self._events()
        self._closed = True

    def _events(self) -> list[dict[str, Any]]:
        if self._closed:
            return self._last_events
        events, earlier = self._backend.events(), self._earlier_events
        return events[len(earlier) :] if events[: len(earlier)] == earlier else events

    # Waiting

    def wait_for(
        self, count: int = 1, timeout: float = 10, *, since: Since = None, **match: Any
    ) -> Request:
        """The ``count``-th request that matches, once it has come.

        ``since`` is a call number, ``"load"`` or ``"start"``. Earlier calls do not count.
        """
        __tracebackhide__ = True
        return _wait(self._waiting(count, timeout, since, match, False))

    async def wait_for_async(
        self, count: int = 1, timeout: float = 10, *, since: Since = None, **match: Any
    ) -> Request:
        __tracebackhide__ = True
        return await _wait_async(self._waiting(count, timeout, since, match, False))

    def wait_for_hangup(
        self, count: int = 1, timeout: float = 10, *, since: Since = None, **match: Any
    ) -> Request:
        """Like ``wait_for``, among the calls whose client left while they were waiting."""
        __tracebackhide__ = True
        return _wait(self._waiting(count, timeout, since, match, True))

    async def wait_for_hangup_async(
        self, count: int = 1, timeout: float = 10, *, since: Since = None, **match: Any
    ) -> Request:
        __tracebackhide__ = True
        return await _wait_async(self._waiting(count, timeout, since, match, True))

    def _waiting(
        self, count: int, timeout: float, since: Since, given: dict[str, Any], hung_up: bool
    ) -> Waiting[Request]:
        __tracebackhide__ = True
        if type(count) is not int or count < 1:
            raise UsageError(
                f"count must be a whole number from 1 up, not {count!r}.",
                "For text, use contains=.",
            )
        match = Match(given)
        since = None if since is None else checked_since(str(since))
        pauses = clock.backoff(values.seconds(timeout, "timeout"))
        matches: list[tuple[int, int]] = []  # Each is an index among the entries, and a call.
        misses: deque[LogEntry] = deque(maxlen=3)
        seen = 0
        while True:
            with suppress(NotFound):  # Someone may yet load it.
                self._read()
            while seen < len(self._entries):
                entry = self._entries[seen]
                if match.matches(entry):
                    matches.append((seen, entry.call))
                else:
                    misses.append(entry)
                seen += 1
            first = self._reader.state.first_call(since)
            found = [(index, call) for index, call in matches if call >= first]
            if hung_up and found:
                hangups = hung_up_calls(self._events())
                found = [(index, call) for index, call in found if call in hangups]
            if len(found) >= count:
                return self._request(found[count - 1][0])
            pause = next(pauses, None)
            if pause is None:
                break
            yield pause
        wanted = counted(count, "request")
        if given:
            wanted += f" with {match}"
        if since is not None:
            wanted += f" since {since}"
        if hung_up:
            wanted += " whose client hung up"
        lines = [f"Waited {timeout:g} s for {wanted}; {len(found)} came."]
        if not self._entries:
            lines.append(f"The stub got no call at all. Is the agent's base URL {self.base_url}?")
        lines += [f"Call {miss.call}: {'; and '.join(match.explain(miss))}." for miss in misses]
        raise AssertionError("\n".join(lines))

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
        """Raise AssertionError on a problem, on no call, and if asked on steps never reached."""
        __tracebackhide__ = True
        self._read()
        evidence = check.Evidence(
            lambda: self._entries, self._events(), self._reader.state, self._missing()
        )
        result = check.check(evidence, check.Demands(all_played, allow_empty, fail_on_warning))
        if not result["ok"]:
            raise AssertionError(result["error"])
        for warning in result["warnings"]:
            if warning not in self._warned:
                self._warned.append(warning)
                warnings.warn(check.describe(warning), StubWarning, stacklevel=2)

    def diff(self, a: int | Request | None = None, b: int | Request | None = None) -> diff.Diff:
        """What changed between two calls; by default the last two of the conversation."""
        __tracebackhide__ = True
        first, second = (call.call if isinstance(call, Request) else call for call in (a, b))
        self._read_whole(bodies=True)
        try:
            return diff.compare(*diff.pick(self._entries, first, second))
        except Failed as error:
            raise AssertionError(error.message) from None

    def snapshot(self, scrub: str | Sequence[str] = ()) -> str:
        """The run as short, stable text. What a regex of ``scrub`` matches becomes a label."""
        __tracebackhide__ = True
        self._read_whole(bodies=True)
        try:
            regexes = [scrub] if isinstance(scrub, str) else scrub
            return snapshot(self._entries, self._events(), regexes)
        except Failed as error:
            raise AssertionError(error.message) from None


class AttachedStub(Stub):
    """A stub on a server that something else runs and stops."""

    def __init__(self, backend: Local | Remote, url: str, options: dict[str, Any]) -> None:
        self._attach(backend, url)
        self._default_options = options

    @property
    def has_calls(self) -> bool:
        """This and the next two are as of the last look at the log, such as a check."""
        return bool(self._entries)

    @property
    def has_script(self) -> bool:
        """Whether the test has loaded one of its own."""
        return bool(self._reader.state.load)

    @property
    def is_unplayed(self) -> bool:
        """Whether a script that awaits calls was loaded and no call came."""
        state = self._reader.state
        is_waived = "script_unplayed" in state.allow
        awaits_calls = bool(state.steps or state.awaited_rules)
        return self.has_script and awaits_calls and not (self.has_calls or is_waived)


def _wait(waiting: Waiting[T]) -> T:
    __tracebackhide__ = True
    try:
        while True:
            clock.sleep(next(waiting))
    except StopIteration as done:
        return done.value  # type: ignore[no-any-return]
    except AssertionError as error:
        with suppress(RuntimeError):
            asyncio.get_running_loop()
            error.add_note("This wait blocked the running event loop. Await its _async twin.")
        raise


async def _wait_async(waiting: Waiting[T]) -> T:
    __tracebackhide__ = True
    try:
        while True:
            # The pause is in a thread, because a test may have frozen the loop's own clock.
            await asyncio.to_thread(clock.sleep, next(waiting))
    except StopIteration as done:
        return done.value  # type: ignore[no-any-return]

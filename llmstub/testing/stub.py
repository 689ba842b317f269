"""``Stub``: a stub as a test sees it."""

from __future__ import annotations

import asyncio
import os
import shutil
import tempfile
import threading
import time
import warnings
from collections.abc import Generator, Mapping
from contextlib import ExitStack, suppress
from typing import TYPE_CHECKING, Any, Self, TypeVar

from llmstub.core import names, values
from llmstub.core.errors import Failed, NotFound, UsageError
from llmstub.core.match import Match
from llmstub.core.text import count as counted
from llmstub.script import library, loader
from llmstub.script.model import Script
from llmstub.sink import check, diff
from llmstub.sink.entry import Request
from llmstub.sink.query import hung_up_calls
from llmstub.sink.reader import Reader, pauses
from llmstub.testing import environment

if TYPE_CHECKING:
    from llmstub.client import Remote
    from llmstub.testing.local import Local

T = TypeVar("T")
Step = str | Mapping[str, Any]
FilePath = str | os.PathLike[str]
Waiting = Generator[float, None, T]  # Yields how long to pause, so it serves sync and async alike.


class StubWarning(UserWarning):
    """A request that a real provider would refuse, or a step that did not fit its call."""


class Stub:
    """A stub in this process. It serves at once, until ``close`` or the end of ``with``.

    Give it steps, or ``script=`` a file, or ``name=`` a script to look up; further keywords are
    script options. The log goes to a temporary folder unless ``dir`` is given.
    """

    url: str
    """Without ``/v1``, as the Anthropic and Gemini SDKs want it."""

    def __init__(
        self,
        *steps: Step,
        script: FilePath | None = None,
        name: str = names.DEFAULT,
        dir: FilePath | None = None,
        port: int = 0,
        **options: Any,
    ) -> None:
        from llmstub.server.process import Server
        from llmstub.server.settings import Settings
        from llmstub.testing.local import Local

        loaded = _script(steps, script, names.checked(name), options)
        with ExitStack() as undo:
            if dir is None:
                undo.callback(shutil.rmtree, dir := tempfile.mkdtemp(prefix="llmstub-"), True)
            server = Server(Settings(name, os.fspath(dir), port=port), loaded).start_thread()
            undo.callback(self._read_last)
            undo.callback(server.stop)
            self._attach(Local(server, name), server.host.url)
            self._undo = undo.pop_all()

    @classmethod
    def connect(cls, url: str, name: str | None = None, *, token: str | None = None) -> Self:
        """Drive a stub on a running server, and see its calls from now on."""
        from llmstub.client import Remote

        remote = Remote(url, name, token or os.environ.get("LLMSTUB_TOKEN"))
        listed = remote.stubs()
        stub = cls._on(remote, names.url_of(remote.name, remote.server_url, listed["own"]))
        stub._loads_on_use = remote.name in listed["scripts"] and not stub._reader.marks.epoch
        return stub

    @classmethod
    def _on(cls, backend: Local | Remote, url: str) -> Self:
        stub = cls.__new__(cls)
        stub._attach(backend, url)
        return stub

    def _attach(self, backend: Local | Remote, url: str) -> None:
        self.url, self._backend, self._reader = url, backend, Reader(backend)
        self._undo, self._closed = ExitStack(), False
        self._seen: list[Request] = []
        self._reading = threading.Lock()
        self._warned = 0
        self._loads_on_use = False
        self._last_hangups: set[int] = set()
        with suppress(NotFound):
            self._reader.skip_to_end()
        self._missing_before = self._reader.marks.missing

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
        """With ``/v1``, as OpenAI's SDK wants it."""
        return f"{self.url}/v1"

    @property
    def env(self) -> dict[str, str]:
        """The environment with the SDKs pointed at the stub, for an agent's process."""
        return environment.changed(environment.variables(self.url))

    def load(
        self,
        *steps: Step,
        script: FilePath | None = None,
        keep_position: bool = False,
        **options: Any,
    ) -> None:
        """Swap the script. ``script`` is a file or a name; keywords are script options."""
        __tracebackhide__ = True
        if not (steps or script or options):
            raise UsageError("load needs steps, script= or rules=.")
        self._backend.load(_script(steps, script, None, options).data, keep_position=keep_position)

    @property
    def requests(self) -> list[Request]:
        """Every request so far, also those that are still hanging."""
        self._read()
        if missing := self._missing():
            raise AssertionError(f"{counted(missing, 'request')} could not be written to the log.")
        return list(self._seen)

    def _missing(self) -> int:
        return max(0, self._reader.marks.missing - self._missing_before)

    def _read(self) -> None:
        with self._reading:
            try:
                self._seen += () if self._closed else list(self._reader.new())
                self._loads_on_use = False
            except NotFound:
                if not self._loads_on_use:  # A misspelt name must not read as "no requests".
                    raise

    def _read_last(self) -> None:
        with suppress(NotFound):
            self._read()
        self._closed, self._last_hangups = True, self._hangups()

    def _hangups(self) -> set[int]:
        return self._last_hangups if self._closed else hung_up_calls(self._backend)

    # Waiting

    def wait_for(self, count: int = 1, timeout: float = 10, **match: Any) -> Request:
        """The ``count``-th request that matches, once it has come."""
        __tracebackhide__ = True
        return _wait(self._waiting(count, timeout, match, False))

    async def wait_for_async(self, count: int = 1, timeout: float = 10, **match: Any) -> Request:
        __tracebackhide__ = True
        return await _wait_async(self._waiting(count, timeout, match, False))

    def wait_for_hangup(self, count: int = 1, timeout: float = 10, **match: Any) -> Request:
        """Like ``wait_for``, among the calls whose client left while they were waiting."""
        __tracebackhide__ = True
        return _wait(self._waiting(count, timeout, match, True))

    async def wait_for_hangup_async(
        self, count: int = 1, timeout: float = 10, **match: Any
    ) -> Request:
        __tracebackhide__ = True
        return await _wait_async(self._waiting(count, timeout, match, True))

    def _waiting(
        self, count: int, timeout: float, given: dict[str, Any], hung_up: bool
    ) -> Waiting[Request]:
        __tracebackhide__ = True
        if type(count) is not int or count < 1:
            raise UsageError(
                f"count must be a whole number from 1 up, not {count!r}.",
                "For text, use contains=.",
            )
        match, waits = Match(given), pauses(values.seconds(timeout, "timeout"))
        matches: list[Request] = []
        looked = 0
        while True:
            with suppress(NotFound):  # Someone may yet load it.
                self._read()
            new = self._seen[looked:]
            matches, looked = matches + list(filter(match.matches, new)), looked + len(new)
            left = self._hangups() if hung_up and matches else set()
            found = [request for request in matches if not hung_up or request.call in left]
            if len(found) >= count:
                return found[count - 1]
            if (pause := next(waits, None)) is None:
                break
            yield pause
        which = f" with {match}" * bool(given) + " whose client hung up" * hung_up
        lines = [f"Waited {timeout:g} s for {counted(count, 'request')}{which}; {len(found)} came."]
        if not self._seen:
            lines.append(f"The stub got no call at all. Is the agent's base URL {self.base_url}?")
        for request in [request for request in self._seen if request not in matches][-3:]:
            lines.append(f"Call {request.call}: {'; and '.join(match.explain(request))}.")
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
        # Polled, so that once it is cancelled it frees nothing.
        for pause in pauses(values.seconds(timeout, "timeout")):
            with suppress(Failed):
                return await asyncio.to_thread(self._backend.release, gate, 0)
            await asyncio.sleep(pause)
        try:
            return await asyncio.to_thread(self._backend.release, gate, 0)
        except Failed as error:
            raise AssertionError(
                f"Waited {timeout:g} s for a call at {gate!r}. {error.hint}"
            ) from None

    # Asserting

    def check(self, all_played: bool = False, allow_empty: bool = False) -> None:
        """Raise AssertionError on a problem, on no call, and if asked on steps never reached."""
        __tracebackhide__ = True
        self._read()
        result = check.check(
            self._seen,
            self._reader.marks,
            missing=self._missing(),
            all_played=all_played,
            allow_empty=allow_empty,
        )
        if not result["ok"]:
            raise AssertionError(result["error"])
        news, self._warned = result["warnings"][self._warned :], len(result["warnings"])
        for warning in news:
            warnings.warn(check.describe(warning), StubWarning, stacklevel=2)

    def diff(self, a: int | Request | None = None, b: int | Request | None = None) -> diff.Diff:
        """What changed between two calls; by default the last two of the conversation."""
        __tracebackhide__ = True
        first, second = (call.call if isinstance(call, Request) else call for call in (a, b))
        try:
            return diff.compare(*diff.pick(self.requests, first, second))
        except Failed as error:
            raise AssertionError(error.message) from None


def _script(
    steps: tuple[Step, ...], file: FilePath | None, name: str | None, options: dict[str, Any]
) -> Script:
    __tracebackhide__ = True
    options = {key: value for key, value in options.items() if value is not None}
    if len(steps) == 1 and isinstance(steps[0], list | tuple):
        steps = tuple(steps[0])
    if steps and (file or "steps" in options):
        raise UsageError("Give steps or a script, not both.")
    if steps or (file is None and (name is None or options.keys() & {"steps", "rules"})):
        return loader.from_steps(steps, options)
    wanted = os.fspath(file or name or "")
    if names.is_name(wanted) and not (file and os.path.isfile(wanted)):
        is_file = wanted.endswith((".yaml", ".yml", ".json"))
        wanted = wanted if is_file else library.require(wanted, os.environ.get("LLMSTUB_STEPS_DIR"))
    return loader.from_file(wanted, options)


def _wait(waiting: Waiting[T]) -> T:
    __tracebackhide__ = True
    try:
        while True:
            time.sleep(next(waiting))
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
            await asyncio.sleep(next(waiting))
    except StopIteration as done:
        return done.value  # type: ignore[no-any-return]

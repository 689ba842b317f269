"""``llmstub run``: a command against a fresh stub, then the check."""

import math
import os
import shlex
import signal
import subprocess
import sys
import threading
from collections.abc import Awaitable, Iterator, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple

from llmstub.backends.backend import Backend, Backends
from llmstub.core import clock
from llmstub.core.cursor import Cursor
from llmstub.core.errors import LlmstubError, Unavailable
from llmstub.core.names import EFFECTS_PATH, EFFECTS_URL, RUN_ID
from llmstub.core.text import count
from llmstub.dialects import environment
from llmstub.engine.decide import Decision, Findings, decide, fail_test
from llmstub.engine.request import ParsedRequest
from llmstub.log.files import Files
from llmstub.log.source import LocalSource
from llmstub.script.model import Script
from llmstub.server.deliver import Delivery
from llmstub.server.process import Server
from llmstub.server.responder import Call, Responder
from llmstub.server.settings import Settings
from llmstub.server.waits import Ending
from llmstub.testing.processes import ProcessTree
from llmstub.testing.workdir import Layout, WorkFolder
from llmstub.trace.check import CheckResult, Demands, check_source

_POLL = 0.02
_TO_WIND_DOWN = 10


class Job(NamedTuple):
    """A command, and what it is given."""

    command: Sequence[str]
    layout: Layout
    timeout: float | None
    max_calls: int
    is_scripted: bool
    """False if it was given no script, and so may use only stubs that it loads itself."""
    backends: Sequence[Backend]


class CallLimit(Responder):
    """Plays the script for so many calls. It refuses any more, and sets ``is_exceeded``."""

    def __init__(self, max_calls: int) -> None:
        self.is_exceeded = threading.Event()
        self._max_calls = max_calls
        self._calls = 0

    def decide(self, script: Script, cursor: Cursor, request: ParsedRequest) -> Decision:
        if request.is_logged and self._calls >= self._max_calls:
            message = f"The command made more than {count(self._max_calls, 'call')} (--max-calls)."
            return fail_test(request, [{"code": "too_many_calls", "message": message}], Findings())
        return self.play(script, cursor, request)

    def play(self, script: Script, cursor: Cursor, request: ParsedRequest) -> Decision:
        return decide(script, cursor, request)

    def deliver(self, call: Call, delivery: Delivery) -> Awaitable[Ending]:
        self.count(call)
        return super().deliver(call, delivery)

    def count(self, call: Call) -> None:
        self._calls += call.request.is_logged
        if self._calls > self._max_calls:
            self.is_exceeded.set()


def note(server: Server, event: str, **facts: object) -> None:
    """Add an event to the log of a server's own stub, after all that has been sent to it."""
    writer = server.own.writer
    server.settle()
    with suppress(Unavailable):  # The command may have stopped the stub.
        server.call(lambda: writer.note(event, writer.log.calls, **facts))


def command_environment(server: Server, work: WorkFolder) -> dict[str, str]:
    """It also lets the command call ``llmstub load`` or ``sink read`` with no options."""
    registry = server.registry
    own = {
        "LLMSTUB_URL": registry.url,
        "LLMSTUB_DIR": registry.dir,
        "LLMSTUB_TOKEN": registry.settings.token,
        "LLMSTUB_NAME": None,
        "LLMSTUB_BIN": _program(server.own.writer.files, registry.url),
        "LLMSTUB_RESTARTED": None,
        "LLMSTUB_UNFINISHED": None,
        RUN_ID: f"run_f{os.urandom(8).hex()}",  # With the f, a snapshot always labels it as an id.
    }
    return environment.with_changes(environment.variables(registry.url) | own | work.variables)


def _program(files: Files, url: str) -> str:
    """One path that runs this llmstub, whatever the environment and folder of its caller are."""
    if sys.platform == "win32":
        return os.path.join(os.path.dirname(sys.executable), "llmstub.exe")
    package_parent = str(Path(__file__).parents[2])
    code = f"import sys; sys.path.append({package_parent!r}); import llmstub.__main__"
    program = Path(files.path("llmstub"))
    lines = [
        "#!/bin/sh",
        f"export {EFFECTS_URL}={shlex.quote(url + EFFECTS_PATH)}",
        f'exec {shlex.join([sys.executable, "-P", "-c", code])} "$@"',
    ]
    program.write_text("\n".join(lines) + "\n")
    program.chmod(0o755)
    return str(program)


class Outcome(NamedTuple):
    code: int
    """The command's exit code. It is 0 if llmstub stopped the command."""
    check: CheckResult
    log: str
    workdir: str

    @property
    def ok(self) -> bool:
        return self.check.ok and not self.code

    @property
    def summary(self) -> str:
        check = self.check
        verdict = "ok" if check.ok else "failed"
        if self.code:
            verdict = f"the command exited with {self.code}"
        totals = (check.requests, "call"), (len(check.problems), "problem")
        counts = (count(*each) for each in (*totals, (len(check.warnings), "warning")))
        return f"{verdict}: {', '.join(counts)}"


def run(settings: Settings, script: Script, job: Job, demands: Demands) -> Outcome:
    limit = CallLimit(job.max_calls)
    server = Server(settings, script, limit).start_thread()
    # The lines do not show the verdict, as the command or an unreached `expect` can fail a run.
    writer = server.own.writer
    try:
        outcome = _run(server, limit, job, demands)
    except LlmstubError as error:
        writer.note(
            "verdict", writer.counters.calls, ok=False, words="no verdict", error=error.message
        )
        raise
    facts = {"ok": outcome.ok, "words": outcome.summary, "error": outcome.check.error}
    writer.note("verdict", writer.counters.calls, problems=len(outcome.check.problems), **facts)
    return outcome


def _run(server: Server, limit: CallLimit, job: Job, demands: Demands) -> Outcome:
    files = server.own.writer.files
    with ExitStack() as cleanup:
        cleanup.callback(server.stop)
        work = WorkFolder(files.path("work"), job.layout, files.dir)
        env = command_environment(server, work)
        backends = Backends(job.backends, server, env[RUN_ID])
        cleanup.callback(backends.close)
        env |= backends.start()
        command = work.command(job.command, work.cwd)
        code = _wait(command, env, work.cwd, job.timeout, limit.is_exceeded)
        timeout = job.timeout if code is None and not limit.is_exceeded.is_set() else None
        backends.settle(_TO_WIND_DOWN)
        note(server, "exit", who="The command", code=code, timeout=timeout)
    backends.check_relayed()
    result = _check(server, demands, job.is_scripted)
    if code == 0 and result.ok:
        backends.check_used()
    if code is None and not limit.is_exceeded.is_set():
        error = f"The command did not end within {job.timeout:g} s (--timeout), and was killed."
        result = result.with_error(error, "`llmstub sink show` lists the calls.")
    if limit.is_exceeded.is_set():
        hint = "If it loops, `llmstub sink show` shows on what. If not, raise --max-calls."
        result = result._replace(hint=hint)
    return Outcome(code or 0, result, files.log, work.path)


def _check(server: Server, demands: Demands, is_scripted: bool) -> CheckResult:
    """Check the server's own stub, and any that the command loaded beside it."""
    writer = server.own.writer
    others = {}
    for name in sorted(server.registry.started - {writer.files.name}):
        beside = LocalSource(Files(writer.files.dir, name))
        its_demands = demands._replace(all_played=False).unless_unscripted(beside.state().script)
        others[name] = check_source(beside, None, its_demands)
    if is_scripted:
        demands = demands.unless_unscripted(writer.state.script)
    elif any(other.requests for other in others.values()):
        demands = demands._replace(allow_empty=True)
    result = check_source(LocalSource(writer.files), None, demands)
    if result.ok and writer.problems_set_aside:
        error = "There was a problem in a log that --fresh has since set aside."
        result = result.with_error(error, f"See {writer.files.path('archive')}.")
    for name, other in others.items():
        result = result.with_stub(name, other)
    return result


def ending_signals() -> Iterator[int]:
    """Those that end a test. Under nohup, a hang-up does not."""
    yield from (signal.SIGINT, signal.SIGTERM)
    if sys.platform != "win32" and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
        yield signal.SIGHUP


def _wait(
    command: Sequence[str],
    env: dict[str, str],
    cwd: str | None,
    timeout: float | None,
    stop: threading.Event,
) -> int | None:
    """Run the command, and return its exit code, or None if it had to be killed.

    A run that was interrupted has the code of that signal, whatever the command made of it.
    """
    received: list[tuple[float, int]] = []
    for number in ending_signals():
        signal.signal(number, lambda number, _: received.append((clock.monotonic(), number)))
    tree = ProcessTree(command, env, cwd=cwd)
    deadline = math.inf if timeout is None else clock.monotonic() + timeout
    passed_on = 0
    while tree.process.poll() is None and not stop.is_set() and clock.monotonic() < deadline:
        with suppress(subprocess.TimeoutExpired):
            tree.process.wait(_POLL)
        for at, number in received[passed_on:]:
            # Ctrl-C in a terminal reaches the command by itself, which may then be tidying up.
            if number == signal.SIGINT and clock.monotonic() < at + 1:
                break
            if number != signal.SIGINT:
                deadline = min(deadline, at + _TO_WIND_DOWN)
            tree.signal_group(number)
            passed_on += 1
    code = tree.process.poll()
    if received or code is None:
        tree.kill()
    if received:
        return 128 + received[0][1]
    return code if code is None or code >= 0 else 128 - code

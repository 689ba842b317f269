"""Driving the processes of one point or unharmed run, on a stub of its own.

It judges nothing. How each process ended goes into the log, with the calls, kills and restarts.
"""

import os
import re
import shlex
import socket
import subprocess
import threading
from collections.abc import Callable, Collection, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path
from signal import Signals
from string import Template

from llmstub.backends.backend import Backend, Backends
from llmstub.core import clock, limits
from llmstub.core.credentials import redact_text
from llmstub.core.errors import Failed, Unavailable, UsageError
from llmstub.core.http import Exchange
from llmstub.core.names import RUN_ID
from llmstub.core.text import shorten
from llmstub.crash import judge
from llmstub.crash.habits import Habits
from llmstub.crash.placing import Oracle, Placer
from llmstub.crash.points import UNHARMED, Boundary, Coverage, Point, Saves
from llmstub.crash.responder import GATE, CrashResponder, Harms
from llmstub.crash.run import Run
from llmstub.crash.saves import SaveWatcher
from llmstub.log.files import Files
from llmstub.log.reader import Log
from llmstub.log.source import LocalSource
from llmstub.script.model import Script
from llmstub.server.process import Server
from llmstub.server.settings import Settings
from llmstub.testing.processes import ProcessTree
from llmstub.testing.run import command_environment, note
from llmstub.testing.workdir import Layout, WorkFolder

_POLL = 0.02
_LONGEST_WINDING_DOWN = 10
_LARGEST_SEARCHED = 64 << 20
_THROUGH_A_SHELL = ("/bin/sh", "-c", 'exec "$@"', "sh")
_NODE_VERSION = re.compile(r"Node\.js v[0-9.]+")
_NODE_ERROR = re.compile(r"\w*(Error|Exception)\b")

# Each point gets a free port under this name, so that several copies of a service can run at once.
SERVICE_PORT = "LLMSTUB_SERVICE_PORT"


@dataclass(frozen=True)
class Trial:
    settings: Settings
    script: Script
    command: list[str]
    layout: Layout
    coverage: Coverage
    backends: Sequence[Backend] = ()
    timeout: float = 60
    max_calls: int = limits.CALLS
    delay: float = 0.2
    allow: Collection[str] = ()
    restart: list[str] | None = None
    service: list[str] | None = None
    ready: str = ""
    verify: list[str] | None = None
    setup: list[str] | None = None
    teardown: list[str] | None = None
    signal: Signals | None = None
    """The signal that comes before the kill, if the agent is to have a chance to wind down."""
    jobs: int = 1
    repeat: int = 1
    cancelled: threading.Event = field(default_factory=threading.Event)


def command_line(text: str, flag: str) -> list[str]:
    """A command that was given as one argument. A shell runs it if it needs one."""
    if re.search(r"[$|&;<>*?`()!~\n]|^\s*(\w+=|(exit|exec|cd)\b)", text) and os.name == "posix":
        return ["/bin/sh", "-c", text]
    try:
        words = shlex.split(text, posix=os.name == "posix")
    except ValueError as error:
        raise UsageError(f"{flag} is not a command line: {error}.") from None
    if not words:
        raise UsageError(f"{flag} is empty.")
    return words


def read_run(files: Files) -> Run:
    log = Log(LocalSource(files))
    entries, events = log.news()
    return Run(entries, events, log.counters.missing)


class _ServiceFailed(Exception):
    """The service did not start, or has died, so the run cannot go on."""


class Attempt:
    """With no habits it is an unharmed run, and with no oracle the first of those."""

    def __init__(
        self,
        trial: Trial,
        label: str,
        watches: bool,
        oracle: Oracle | None = None,
        habits: Habits | None = None,
        point: Point = UNHARMED,
    ) -> None:
        self._trial = trial
        self._habits = habits
        self._point = point
        self._watches = watches
        self._wake = threading.Event()
        self._cleanup = ExitStack()
        self._agent_cleanup = ExitStack()
        """It comes before ``--teardown``, which may need the agent's connections gone."""
        self._watcher: SaveWatcher | None = None
        self._client: ProcessTree | None = None
        self._output_start = 0
        self._has_service_ended = False
        self.teardown_failure = ""
        self._harms = Harms(point, habits.runs if habits else (), self._wake.set)
        # The second unharmed run gets new ids, so that whatever is made from one shows as noise.
        placer = Placer(trial.script, oracle, earlier_plays=int(bool(oracle) and not habits))
        self._responder = CrashResponder(placer, self._harms, trial.delay, trial.max_calls)
        self._settings = trial.settings._replace(name=f"{trial.settings.name[:64]}.{label}")
        self.files = Files(self._settings.dir, self._settings.name)
        self.output = self.files.path("output.txt")

    @property
    def is_reached(self) -> bool:
        return self._harms.reached == len(self._point)

    def make(self) -> "Attempt":
        """Afterwards, ``run`` is what its log says."""
        trial, began = self._trial, clock.monotonic()
        with self._cleanup:
            self._server = Server(self._settings, trial.script, self._responder)
            self._cleanup.callback(self._server.start_thread().stop)
            self.writer = self._server.own.writer
            self._output = self._cleanup.enter_context(open(self.output, "wb", buffering=0))  # noqa: SIM115
            self._work = WorkFolder(self.files.path("work"), trial.layout, self.files.dir)
            self._env = command_environment(self._server, self._work)
            own_texts = [self._work.path, self._server.registry.url, self._env[RUN_ID]]
            if trial.service:
                own_texts.append(f"127.0.0.1:{self._choose_port()}")
            self.backends = Backends(trial.backends, self._server, self._env[RUN_ID])
            try:
                self._set_up()
                self._play(own_texts)
            finally:
                self._tear_down()
        self.backends.check_relayed()
        self.run = read_run(self.files)
        self.seconds = clock.monotonic() - began
        return self

    def _play(self, own_texts: list[str]) -> None:
        with self._agent_cleanup:
            self._agent_cleanup.callback(self.backends.close)
            self._env |= self.backends.start()
            own_texts += self.backends.addresses
            note(self._server, "crashtest", point=str(self._point), own=own_texts)
            self._server.call(self._harms.begin)
            self._output_start = self._output.tell()
            with suppress(_ServiceFailed):
                code = self._live()
                self.backends.settle(self._trial.timeout)
                self._note_exit(code)
                self._verify()
            note(self._server, "outcome", reached=self.is_reached)

    @property
    def blind_spot(self) -> str:
        """Why some of the command's saves could not be seen, if that is so."""
        return self._watcher.blind_spot if self._watcher else ""

    def saves(self) -> Saves:
        """Those that were watched, and the files that ended up holding an answer."""
        texts = [step.entry.stamp for step in self.run.steps]
        texts += [max((s.turn.answer.text or "").split("\n"), key=len) for s in self.run.steps]
        needles = [text.encode(errors="replace") for text in texts if len(text) > 3]
        with_answers = []
        for path in {save.path for save in self._responder.saves}:
            if not os.path.isfile(os.path.join(self._work.path, path)):
                continue  # Opening a named pipe would wait for ever.
            with suppress(OSError), Path(self._work.path, path).open("rb") as file:
                content = file.read(_LARGEST_SEARCHED)
                if any(needle in content for needle in needles):
                    with_answers.append(path)
        return Saves(self._responder.saves, with_answers)

    # The agent's lives

    def _live(self) -> int | None:
        """Run the agent through each harm and to its end. Returns the command's last exit code."""
        trial = self._trial
        command = trial.service or trial.command
        agent = self._start(command, watched=self._watches)
        code = self._until_harm_or_end(agent)
        for boundary in self._point:
            if boundary.kind.is_fault and not self._has_given_up(code):
                continue
            if boundary.kind.is_fault and self._client:
                self._kill(self._client, boundary)
                self._client = None
            else:
                self._kill(agent, boundary)
                agent = self._start(trial.restart or command)
            code = self._until_harm_or_end(agent)
        if not trial.service:
            agent.kill()
        return code

    def _until_harm_or_end(self, agent: ProcessTree) -> int | None:
        """The command's exit code. A service's client is started once, and outlives the kills."""
        if not self._trial.service:
            return self._wait_for_exit(agent)
        if self._trial.ready:
            self._wait_until_ready(agent)
        if self._harms.is_holding:
            return None
        if self._client and self._client.process.returncode is not None:
            self._wait(lambda: False, self._trial.delay)  # It may take up a finished task again.
        self._client = self._client or self._start(self._trial.command)
        code = self._wait_for_exit(self._client, agent)
        if code is None and agent.process.returncode and not self._harms.is_holding:
            self._note_end(self._service_name, agent.process.returncode, is_late=False)
            raise _ServiceFailed
        self._has_service_ended = agent.process.returncode == 0
        return code

    def _has_given_up(self, code: int | None) -> bool:
        """Whether a command that met a fault has ended with an error, or unfinished."""
        self._server.settle()
        assert self._habits
        unplayed = judge.unplayed_steps(self._habits, read_run(self.files))
        is_unfinished = any(found["code"] == "script_unfinished" for found in unplayed)
        return code is not None and (code != 0 or is_unfinished)

    def _kill(self, tree: ProcessTree, boundary: Boundary) -> None:
        """End a process tree, and make ready for the next life."""
        trial = self._trial
        is_running = tree.process.returncode is None
        signal = trial.signal.name if trial.signal else "SIGKILL"
        note(self._server, "kill", point=str(boundary), signal=signal, was_running=is_running)
        if trial.signal and is_running:
            tree.signal_group(trial.signal)
            if not self._wait(lambda: tree.process.returncode is not None, trial.delay):
                self._server.call(self._harms.let_go)
                self._release()
                patience = min(trial.timeout, _LONGEST_WINDING_DOWN)
                self._wait(lambda: tree.process.returncode is not None, patience)
        tree.kill()
        # What the agent sent just before it died may still be on its way to the log or a backend.
        self.backends.settle(trial.timeout)
        # A fault has begun a life already.
        self._server.call(self._harms.let_go if boundary.kind.is_fault else self._harms.begin_life)
        self._release()
        note(self._server, "restart")
        self._output.write(b"\n--- killed by llmstub, and started again ---\n")
        self._output_start = self._output.tell()
        self._env = {**self._env, "LLMSTUB_RESTARTED": "1"}

    def _release(self) -> None:
        if self._watcher:
            self._watcher.release()
        with suppress(Failed):  # Nothing is held if all that was has been killed.
            self._server.wait(lambda: self._server.own.waits.release(GATE, 0))

    # Processes

    def _start(self, command: Sequence[str], watched: bool = False) -> ProcessTree:
        cwd = self._work.cwd
        words = self._work.command(command, cwd)
        if watched:
            # A failed exec would write, and so wait for the watcher, while it holds Python's lock.
            words = [*_THROUGH_A_SHELL, *ProcessTree.checked(words, self._env, cwd)]
            self._watcher = SaveWatcher(self._work.path, self._responder.on_save)
            self._agent_cleanup.callback(self._watcher.close)
            tree = self._watcher.start(lambda: self._spawn(words, self._env, cwd))
        else:
            tree = self._spawn(words, self._env, cwd)
        self._agent_cleanup.callback(tree.kill)
        tree.on_exit(self._wake.set)
        return tree

    def _spawn(self, words: Sequence[str], env: dict[str, str], cwd: str | None) -> ProcessTree:
        streams = {"stdin": subprocess.DEVNULL, "stdout": self._output, "stderr": self._output}
        return ProcessTree(words, env, cwd=cwd, start_new_session=True, **streams)

    def _wait(self, is_over: Callable[[], bool], seconds: float) -> bool:
        """Returns false if the time ran out."""
        deadline = clock.monotonic() + seconds
        while not is_over():
            if self._trial.cancelled.is_set():
                raise KeyboardInterrupt
            left = deadline - clock.monotonic()
            if left <= 0:
                return False
            self._wake.wait(min(left, _POLL))
            self._wake.clear()
        return True

    def _wait_for_exit(self, tree: ProcessTree, service: ProcessTree | None = None) -> int | None:
        """The exit code. None if a kill is due, the service died, or time or calls ran out."""

        def is_over() -> bool:
            has_died = bool(service and service.process.returncode)
            has_exited = has_died or tree.process.returncode is not None
            return has_exited or self._harms.is_holding or self._responder.is_exceeded.is_set()

        self._wait(is_over, self._trial.timeout)
        return tree.process.returncode

    # A service

    @property
    def _service_name(self) -> str:
        return "The restarted service" if self._harms.life else "The service"

    def _choose_port(self) -> int:
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port: int = probe.getsockname()[1]
        self._env[SERVICE_PORT] = str(port)
        if self._trial.ready and self._is_ready():
            message = f"Something answers at {self._trial.ready} before the service is started."
            raise UsageError(message, f"Stop it, or have the service listen on ${SERVICE_PORT}.")
        return port

    def _is_ready(self) -> bool:
        url = Template(self._trial.ready).safe_substitute(self._env)
        with suppress(Unavailable), Exchange("GET", url, timeout=2) as answer:
            return answer.status < 400
        return False

    def _wait_until_ready(self, service: ProcessTree) -> None:
        """It also returns if a kill is due first."""

        def is_over() -> bool:
            return self._harms.is_holding or bool(service.process.returncode) or self._is_ready()

        is_late = not self._wait(is_over, self._trial.timeout)
        if is_late or service.process.returncode:
            code = service.process.returncode
            self._note_end(self._service_name, code, is_late, ready=self._trial.ready)
            raise _ServiceFailed

    # How they ended

    def _note_exit(self, code: int | None) -> None:
        who = "The second run" if "LLMSTUB_RESTARTED" in self._env else "It"
        is_late = code is None and not self._responder.is_exceeded.is_set()
        if self._trial.service:
            has_ended = is_late and self._has_service_ended
            who = "The service exited with code 0, and the command" if has_ended else "The command"
        self._note_end(who, code, is_late)

    def _note_end(self, who: str, code: int | None, is_late: bool, **facts: str) -> None:
        output = self._last_words() if code != 0 else ""
        timeout = self._trial.timeout if is_late else None
        note(self._server, "exit", who=who, code=code, timeout=timeout, output=output, **facts)

    def _last_words(self) -> str:
        with open(self.output, "rb") as file:
            file.seek(max(self._output_start, os.path.getsize(self.output) - 4096))
            return last_words(redact_text(file.read().decode(errors="replace")))

    # The user's own commands, which reach the backends directly

    def _set_up(self) -> None:
        if self._trial.setup and (code := self._run_own(self._trial.setup, self._work.cwd)) != 0:
            message = self._failure("--setup", code)
            raise Unavailable(message, f"There is no verdict. Its output is in {self.output}.")

    def _verify(self) -> None:
        if self._trial.verify:
            code = self._run_own(self._trial.verify, self._work.path)
            self._note_end("--verify", code, is_late=code is None)

    def _tear_down(self) -> None:
        if self._trial.teardown:
            code = self._run_own(self._trial.teardown, self._work.cwd, can_be_cancelled=False)
            self.teardown_failure = self._failure("--teardown", code) if code != 0 else ""

    def _run_own(
        self, command: list[str], cwd: str | None, can_be_cancelled: bool = True
    ) -> int | None:
        """The exit code, or None if it outlasts the time limit."""
        self._output_start = self._output.tell()
        env = self._env | self.backends.real_urls
        tree = self._spawn(self._work.command(command, cwd), env, cwd)
        self._cleanup.callback(tree.kill)  # What it leaves running lasts for the whole run.
        tree.on_exit(self._wake.set)
        if can_be_cancelled:
            self._wait(lambda: tree.process.returncode is not None, self._trial.timeout)
        else:
            with suppress(subprocess.TimeoutExpired):
                tree.process.wait(self._trial.timeout)
        return tree.process.returncode

    def _failure(self, flag: str, code: int | None) -> str:
        how = "outlasted --timeout" if code is None else f"exited with code {code}"
        return f"{flag} {how}. {self._last_words()}".strip()


def last_words(output: str) -> str:
    """The words that say why a command failed, out of what it printed last."""
    lines = output.strip().split("\n")
    shown = lines[-1:]
    if _NODE_VERSION.fullmatch(lines[-1]):
        # Node prints an uncaught error first, then its stack, and last its own version.
        shown = list(filter(_NODE_ERROR.match, lines))[-1:] or lines[-8:]
    elif re.match(r"\s*(HINT|DETAIL|CONTEXT|LINE \d+):|\s*\^$|\s+Is the server", lines[-1]):
        shown = lines[-3:]  # PostgreSQL's programs print the error before these.
    elif not any(map(str.isalnum, lines[-1])):
        # An error that is printed as indented JSON ends in a line with only a bracket.
        shown = lines[-8:]
    return shorten(" ".join(map(str.strip, shown)), 300)
